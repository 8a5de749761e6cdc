//! Recognises attention among the pieces that exporters write.

use super::attention::Provenance;
use super::products::split_batch;
use super::{AttentionOptions, Builder, Result};
use crate::DType;
use crate::primitive::{Function, View};
use crate::symbolic::{Dim, product};

/// How far back a match looks. Exporters put a few casts, scales and masks between the two products.
const MAX_STEPS: usize = 12;

/// Scores as `scale * query * key + sum of factor * mask`.
struct Scores {
    query: View,
    transposed_key: View,
    scale: f64,
    masks: Vec<(View, f64)>,
    /// One of the masks stands for a choice between each score and a fill.
    mask_fills: bool,
}

impl Builder<'_> {
    pub(super) fn remember(&self, result: &View, provenance: impl FnOnce() -> Provenance) {
        if result.dtype.is_float() || result.dtype == DType::Bool {
            self.provenance.borrow_mut().entry(result.clone()).or_insert_with(provenance);
        }
    }

    /// The product of `weights` and `value` as one primitive, if the weights are the softmax of a product.
    pub(super) fn match_attention(&self, weights: &View, value: &View) -> Result<Option<View>> {
        let Some((scores, zero_when_nan)) = self.match_softmax(weights) else { return Ok(None) };
        let Some(Scores { query, transposed_key, mut scale, masks, mask_fills }) =
            self.match_scores(&scores, value.dtype, 1.0, 0)
        else {
            return Ok(None);
        };
        let (keys, size, value_size) = (&split_batch(value).1[0], &split_batch(&query).1[1], &split_batch(value).1[1]);
        let has_wide_mask = masks.iter().any(|(mask, _)| mask.dtype == DType::F64);
        if has_wide_mask || query.dtype != value.dtype || !self.can_fuse_attention(value.dtype, keys, size, value_size)
        {
            return Ok(None);
        }
        let query = self.without_scale(&query, &mut scale);
        let batch = self.batch_and_heads(&query, value, &masks);
        if self.equal(&batch[1], 0) {
            return Ok(None);
        }
        let by_head = |view: &View| self.reshape(view, &[&batch, split_batch(view).1].concat());

        let mut mask: Option<View> = None;
        // PyTorch exports `baddbmm` with a term of zeros.
        for (term, factor) in masks.iter().filter(|(term, _)| self.uniform_value(term) != Some(0.0)) {
            let term = if *factor == 1.0 { by_head(term)? } else { self.mul(self.widen(&by_head(term)?), factor)? };
            mask = Some(mask.map_or(Ok(term.clone()), |sum| self.add(self.widen(&sum), self.widen(&term)))?);
        }
        let query = by_head(&query)?;
        let key = self.move_axis(&by_head(&self.without_scale(&transposed_key, &mut scale))?, 3, 2);
        let [key, value] = self.without_repeated_heads([key, by_head(value)?]);
        let options = AttentionOptions {
            scale,
            mask_fills: mask_fills && mask.is_some(),
            mask,
            zero_when_all_masked: zero_when_nan,
            zero_when_nan,
            ..AttentionOptions::default()
        };
        let result = self.attention(&query, &key, &value, &options)?;
        let shape = [&weights.shape()[..weights.rank() - 1], std::slice::from_ref(value_size)].concat();
        self.reshape(&result, &shape).map(Some)
    }

    /// Exporters merge the two axes for the products, which takes a copy, and part them only to add a mask.
    fn batch_and_heads(&self, query: &View, value: &View, masks: &[(View, f64)]) -> [Dim; 2] {
        let is_by_head = |original: &View| original.rank() == 4 && split_batch(original).1 == split_batch(query).1;
        let original = self.copied_from(query).filter(|found| is_by_head(found) && found.count() == query.count());
        let views = masks.iter().map(|(mask, _)| mask).chain([query, value]).chain(&original);
        match views.map(|view| split_batch(view).0).find(|batch| batch.len() == 2).unwrap_or(split_batch(value).0) {
            // Heads would lie side by side in a position's row.
            [batch] if query.layout.is_dense() && self.copied_from(value).is_none() => [batch.clone(), Dim::ONE],
            [outer @ .., heads] => [product(outer), heads.clone()],
            [] => [Dim::ONE, Dim::ONE],
        }
    }

    /// The last step that made `view`, looking past changes of the batch axes, and conversions that a result of
    /// `dtype` would not show.
    fn origin_of(&self, view: &View, dtype: DType) -> Option<(View, Provenance)> {
        let mut view = view.clone();
        for _ in 0..MAX_STEPS {
            let provenance = self.provenance.borrow().get(&view)?.clone();
            view = match provenance {
                Provenance::Map(function, x) if function.keeps_values(x[0].dtype, view.dtype, dtype) => x[0].clone(),
                Provenance::Reshape(x) if x.rank() >= 2 && split_batch(&x).1 == split_batch(&view).1 => x,
                other => return Some((view, other)),
            };
        }
        None
    }

    /// The scores under a softmax, and whether its NaNs are replaced with zeros.
    fn match_softmax(&self, weights: &View) -> Option<(View, bool)> {
        match self.origin_of(weights, weights.dtype)?.1 {
            Provenance::Softmax(scores) => Some((scores, false)),
            Provenance::Map(Function::Select, x) if self.uniform_value(&x[1]) == Some(0.0) => {
                match (self.provenance.borrow().get(&x[0])?, self.origin_of(&x[2], weights.dtype)?.1) {
                    (Provenance::Map(Function::IsNan, tested), Provenance::Softmax(scores)) if tested[0] == x[2] => {
                        Some((scores, true))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn match_scores(&self, scores: &View, dtype: DType, scale: f64, depth: usize) -> Option<Scores> {
        let inner =
            |view: &View, scale: f64| (depth < MAX_STEPS).then(|| self.match_scores(view, dtype, scale, depth + 1))?;
        let (scores, provenance) = self.origin_of(scores, dtype)?;
        if let Some((unscaled, factor)) = self.as_scaled(&provenance) {
            return inner(&unscaled, scale * factor);
        }
        let masked = |mut found: Scores, mask: View| {
            found.masks.push((mask, scale));
            found
        };
        match provenance {
            Provenance::MatMul(query, transposed_key) => {
                Some(Scores { query, transposed_key, scale, masks: Vec::new(), mask_fills: false })
            }
            Provenance::Map(Function::Add, x) => {
                [(0, 1), (1, 0)].into_iter().find_map(|(a, b)| Some(masked(inner(&x[a], scale)?, x[b].clone())))
            }
            // Filling with a value that swallows any score is the same as adding it, unless the score is not finite.
            Provenance::Map(Function::Select, x) => [(1, 2), (2, 1)].into_iter().find_map(|(fill, kept)| {
                self.uniform_value(&x[fill]).filter(|&value| value < -1e30 && scale == 1.0)?;
                let found = inner(&x[kept], scale).filter(|found| found.masks.is_empty())?;
                let mut choices = x.clone();
                choices[kept] = self.full(scores.dtype, &[], 0.0).ok()?;
                Some(masked(
                    Scores { mask_fills: true, ..found },
                    self.select(&choices[0], &choices[1], &choices[2]).ok()?,
                ))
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

    /// Exporters copy each key and value head for the queries that share it. The kernel needs no copies.
    fn without_repeated_heads(&self, views: [View; 2]) -> [View; 2] {
        let original = |view: &View| {
            let (repeated, shape) = (self.copied_from(view)?, view.shape());
            let [batch, heads, group, positions, size] = repeated.shape() else { return None };
            let merged = [batch.clone(), heads * group, positions.clone(), size.clone()];
            let repeats =
                view.layout.is_dense() && repeated.layout.strides[2] == 0 && self.equal_shapes(shape, &merged);
            repeats.then(|| repeated.select(&[0, 1, 3, 4]))
        };
        match (original(&views[0]), original(&views[1])) {
            (Some(key), Some(value)) if key.shape()[1] == value.shape()[1] => [key, value],
            _ => views,
        }
    }
}
