//! Attention, and its recognition among the pieces that exporters write.

use super::products::split_batch;
use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Attention, Function, Op, View};
use crate::symbolic::{Dim, product};

/// How far back a match looks. Exporters put a few casts, scales and masks between the two products.
const MAX_STEPS: usize = 12;

/// How a tensor came about, in the model's own shapes.
#[derive(Clone)]
pub(super) enum Provenance {
    Map(Function, Vec<View>),
    Reshape(View),
    /// Along the last axis.
    Softmax(View),
    MatMul(View, View),
}

#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    pub scale: f64,
    /// Floats that broadcast to `[batch, heads, queries, keys]`, added to the scaled scores.
    pub mask: Option<View>,
    /// A query sees the keys up to its own position plus this.
    pub causal_offset: Option<Dim>,
    /// A query that sees no key gives zeros rather than NaN.
    pub zero_when_all_masked: bool,
}

/// Scores as `scale * query * key + sum of factor * mask`.
struct Scores {
    query: View,
    transposed_key: View,
    scale: f64,
    masks: Vec<(View, f64)>,
}

impl Builder<'_> {
    pub(super) fn remember(&self, result: &View, provenance: impl FnOnce() -> Provenance) {
        if result.dtype.is_float() || result.dtype == DType::Bool {
            self.provenance.borrow_mut().entry(result.clone()).or_insert_with(provenance);
        }
    }

    /// Attention over `[batch, heads, positions, size]`. Keys and values may have fewer heads, which groups share.
    pub fn attention(&self, query: &View, key: &View, value: &View, options: &AttentionOptions) -> Result<View> {
        let describe = || [query, key, value].map(|view| format!("{} {:?}", view.dtype, self.hints(view.shape())));
        let ([batch, heads, queries, size], [_, kv_heads, keys, _], [.., value_size]) =
            (query.shape(), key.shape(), value.shape())
        else {
            bail!("query, key and value must have rank 4, but are {}", describe().join(", "))
        };
        let group = self.floor_div(heads, kv_heads).filter(|group| self.equal(group * kv_heads, heads));
        let kv_shape = |size: &Dim| [batch.clone(), kv_heads.clone(), keys.clone(), size.clone()];
        let fits = self.equal_shapes(key.shape(), &kv_shape(size))
            && self.equal_shapes(value.shape(), &kv_shape(value_size))
            && [key, value].iter().all(|view| view.dtype == query.dtype);
        let Some(group) = group.filter(|_| fits) else {
            bail!("query, key and value differ: {}", describe().join(", "))
        };
        let scores_shape = [batch.clone(), heads.clone(), queries.clone(), keys.clone()];
        let mask = options.mask.as_ref().map(|mask| self.expand(mask, &scores_shape)).transpose()?;
        if !self.can_fuse_attention(query.dtype, keys, size, value_size) {
            let [key, value] = [key, value].map(|view| self.repeat_heads(view, &group));
            return self.attention_in_pieces(query, &key?, &value?, &AttentionOptions { mask, ..options.clone() });
        }
        let stored = |mask: View| if mask.dtype == DType::F16 { mask } else { self.narrow(&mask, DType::F32) };
        let attention = Attention {
            query: self.forward_strided(query),
            key: self.forward_strided(key),
            value: self.forward_strided(value),
            mask: mask.map(|mask| self.forward_strided(&stored(mask))),
            scale: (options.scale as f32).to_bits(),
            causal_offset: options.causal_offset.clone(),
            zero_when_all_masked: options.zero_when_all_masked,
        };
        let shape = [batch.clone(), queries.clone(), heads.clone(), value_size.clone()];
        Ok(self.move_axis(&self.push_dense(Op::Attention(Box::new(attention)), query.dtype, &shape), 2, 1))
    }

    fn can_fuse_attention(&self, dtype: DType, keys: &Dim, size: &Dim, value_size: &Dim) -> bool {
        // The head size is part of the shader, so a symbolic one would compile a shader for each value.
        let fits = |size: &Dim| size.fixed().is_some_and(|size| (1..=self.features.largest_head).contains(&size));
        matches!(dtype, DType::F16 | DType::F32) && fits(size) && fits(value_size) && self.below(0, keys)
    }

    fn repeat_heads(&self, x: &View, times: &Dim) -> Result<View> {
        let mut shape = x.shape().to_vec();
        shape.insert(2, times.clone());
        let repeated = self.expand(&self.unsqueeze(x, 2), &shape)?;
        self.reshape(&repeated, &[shape[0].clone(), &shape[1] * times, shape[3].clone(), shape[4].clone()])
    }

    fn attention_in_pieces(&self, query: &View, key: &View, value: &View, options: &AttentionOptions) -> Result<View> {
        let products = self.matmul(&self.widen(query), &self.move_axis(&self.widen(key), 3, 2))?;
        let mut scores = self.mul(products, options.scale)?;
        if let Some(mask) = &options.mask {
            scores = self.add(&scores, self.narrow(mask, scores.dtype))?;
        }
        if let Some(offset) = &options.causal_offset {
            let [queries, keys] = [2, 3].map(|axis| self.cast(&self.coordinate(scores.shape(), axis), DType::I64));
            scores = self.select(&self.le(keys, self.add(queries, offset)?)?, &scores, f64::NEG_INFINITY)?;
        }
        let mut weights = self.softmax(&scores, &[3])?;
        if options.zero_when_all_masked {
            let peak = self.reduce(crate::primitive::Reduction::Max, &scores, &[3])?;
            weights = self.select(&self.eq(peak, f64::NEG_INFINITY)?, 0.0, weights)?;
        }
        // Matching this product would only lead back here.
        self.provenance.borrow_mut().remove(&weights);
        Ok(self.narrow(&self.matmul(&weights, &self.widen(value))?, query.dtype))
    }

    /// The product of `weights` and `value` as one primitive, if the weights are the softmax of a product.
    pub(super) fn match_attention(&self, weights: &View, value: &View) -> Result<Option<View>> {
        let Some((scores, zero_when_all_masked)) = self.match_softmax(weights) else { return Ok(None) };
        let Some(Scores { query, transposed_key, mut scale, masks }) = self.match_scores(&scores, 1.0, 0) else {
            return Ok(None);
        };
        let (keys, size, value_size) = (&split_batch(value).1[0], &split_batch(&query).1[1], &split_batch(value).1[1]);
        if query.dtype != value.dtype || !self.can_fuse_attention(value.dtype, keys, size, value_size) {
            return Ok(None);
        }
        // Exporters merge batch and heads for the products, and part them only to add a mask.
        let views = masks.iter().map(|(mask, _)| mask).chain([&query, value]);
        let batch =
            views.map(|view| split_batch(view).0).find(|batch| batch.len() == 2).unwrap_or(split_batch(value).0);
        let (outer, heads) = batch.split_at(batch.len().saturating_sub(1));
        let by_head =
            |view: &View| self.reshape(view, &[&[product(outer), product(heads)], split_batch(view).1].concat());

        let mut mask: Option<View> = None;
        for (term, factor) in &masks {
            let term = if *factor == 1.0 { by_head(term)? } else { self.mul(self.widen(&by_head(term)?), factor)? };
            mask = Some(mask.map_or(Ok(term.clone()), |sum| self.add(self.widen(&sum), self.widen(&term)))?);
        }
        let query = by_head(&self.without_scale(&query, &mut scale))?;
        let key = self.move_axis(&by_head(&self.without_scale(&transposed_key, &mut scale))?, 3, 2);
        let options = AttentionOptions { scale, mask, causal_offset: None, zero_when_all_masked };
        let result = self.attention(&query, &key, &by_head(value)?, &options)?;
        let shape = [&weights.shape()[..weights.rank() - 1], std::slice::from_ref(value_size)].concat();
        self.reshape(&result, &shape).map(Some)
    }

    /// The last step that made `view`, looking past changes of float type and of the batch axes.
    fn origin_of(&self, view: &View) -> Option<(View, Provenance)> {
        let mut view = view.clone();
        for _ in 0..MAX_STEPS {
            let provenance = self.provenance.borrow().get(&view)?.clone();
            view = match provenance {
                Provenance::Map(Function::Copy | Function::Cast, x) if x[0].dtype.is_float() => x[0].clone(),
                Provenance::Reshape(x) if x.rank() >= 2 && split_batch(&x).1 == split_batch(&view).1 => x,
                other => return Some((view, other)),
            };
        }
        None
    }

    /// The scores under a softmax, and whether its NaNs are replaced with zeros.
    fn match_softmax(&self, weights: &View) -> Option<(View, bool)> {
        match self.origin_of(weights)?.1 {
            Provenance::Softmax(scores) => Some((scores, false)),
            Provenance::Map(Function::Select, x) if self.uniform_value(&x[1]) == Some(0.0) => {
                match (self.provenance.borrow().get(&x[0])?, self.origin_of(&x[2])?.1) {
                    (Provenance::Map(Function::IsNan, tested), Provenance::Softmax(scores)) if tested[0] == x[2] => {
                        Some((scores, true))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn match_scores(&self, scores: &View, scale: f64, depth: usize) -> Option<Scores> {
        let inner = |view: &View, scale: f64| (depth < MAX_STEPS).then(|| self.match_scores(view, scale, depth + 1))?;
        let (scores, provenance) = self.origin_of(scores)?;
        if let Some((unscaled, factor)) = self.as_scaled(&provenance) {
            return inner(&unscaled, scale * factor);
        }
        let masked = |mut found: Scores, mask: View| {
            found.masks.push((mask, scale));
            found
        };
        match provenance {
            Provenance::MatMul(query, transposed_key) => {
                Some(Scores { query, transposed_key, scale, masks: Vec::new() })
            }
            Provenance::Map(Function::Add, x) => {
                [(0, 1), (1, 0)].into_iter().find_map(|(a, b)| Some(masked(inner(&x[a], scale)?, x[b].clone())))
            }
            // Filling with a value that swallows any score is the same as adding it.
            Provenance::Map(Function::Select, x) => [(1, 2), (2, 1)].into_iter().find_map(|(fill, kept)| {
                self.uniform_value(&x[fill]).filter(|&value| value < -1e30 && scale == 1.0)?;
                let found = inner(&x[kept], scale).filter(|found| found.masks.is_empty())?;
                let mut choices = x.clone();
                choices[kept] = self.full(scores.dtype, &[], 0.0).ok()?;
                Some(masked(found, self.select(&choices[0], &choices[1], &choices[2]).ok()?))
            }),
            _ => None,
        }
    }

    /// A tensor and the ordinary positive constant that it is multiplied by.
    fn as_scaled(&self, provenance: &Provenance) -> Option<(View, f64)> {
        let constant = |view: &View| self.uniform_value(view).filter(|value| (1e-6..1e6).contains(value));
        match provenance {
            Provenance::Map(Function::Div, x) => Some((x[0].clone(), 1.0 / constant(&x[1])?)),
            Provenance::Map(Function::Mul, x) => (0..2).find_map(|at| Some((x[at].clone(), constant(&x[1 - at])?))),
            _ => None,
        }
    }

    fn without_scale(&self, view: &View, scale: &mut f64) -> View {
        let provenance = self.provenance.borrow().get(view).cloned();
        let (unscaled, factor) = provenance.and_then(|found| self.as_scaled(&found)).unwrap_or((view.clone(), 1.0));
        *scale *= factor;
        unscaled
    }
}
