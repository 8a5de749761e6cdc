//! Attention: as one primitive where the kernel can compute it, and otherwise in pieces.

use super::{Builder, Result};
use crate::DType;
use crate::format::Format;
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{Attention, Function, Masking, Op, Reduction, View};
use crate::symbolic::Dim;

// The kernel gives all of a query's keys to one workgroup, which leaves the GPU idle in a decoder's step.
const MANY_KEYS: i64 = 512;
const FEW_QUERIES: i64 = 32;

#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    pub scale: f64,
    /// Scaled scores become `softcap * tanh(score / softcap)`.
    pub softcap: Option<f64>,
    /// Floats that broadcast to `[batch, heads, queries, keys]`.
    pub mask: Option<View>,
    /// If present, the mask has only this many entries, and the batch goes through them again and again.
    pub mask_period: Option<Dim>,
    pub masking: Masking,
    /// A query sees the keys up to its own position plus this.
    pub causal_offset: Option<Dim>,
    /// Of the keys up to there, it sees only this many.
    pub window: Option<i64>,
    /// Int32, `[batch, 2]`: what each entry adds to the causal offset, and how many keys it has. Later keys and
    /// values may hold anything.
    pub bounds: Option<View>,
    /// For each head, one more score that takes part in the softmax but has no value.
    pub sinks: Option<View>,
    /// A query that sees no key gives zeros rather than NaN.
    pub zero_when_all_masked: bool,
    /// So does a query whose scores make its softmax NaN.
    pub zero_when_nan: bool,
}

impl Builder<'_> {
    /// Attention over `[batch, heads, positions, size]`. Keys and values may have fewer heads, which groups share.
    pub fn attention(&self, query: &View, key: &View, value: &View, options: &AttentionOptions) -> Result<View> {
        let [batch, heads, queries, keys] = self.scores_shape(query, key)?;
        let fits = value.rank() == 4 && self.equal_shapes(&key.shape()[..3], &value.shape()[..3]);
        ensure!(fits, "the key {:?} and value {:?} differ", self.hints(key.shape()), self.hints(value.shape()));
        let (size, value_size) = (&query.shape()[3], &value.shape()[3]);
        let fusion = self.can_fuse_attention([query.dtype, value.dtype], &keys, [size, value_size]);
        // In f16 the pieces would store widened keys, and with bounds they would read the whole of a cache.
        let is_faster_in_pieces = query.dtype == DType::F32
            && options.bounds.is_none()
            && self.typical(&keys) >= MANY_KEYS
            && self.at_most(&batch * &heads * &queries, FEW_QUERIES);
        if is_faster_in_pieces || fusion.is_err() {
            fusion.err().and_then(|why| why.into_miss("attention")).into_iter().for_each(|miss| self.note(miss));
            let [.., weights] = self.attention_scores(query, key, options)?;
            let mut value = self.narrow(value, weights.dtype);
            if let Some(bounds) = &options.bounds {
                // A weight of zero would not clear a NaN.
                value = self.select(&self.lt(self.position(value.shape(), 2), self.bound(bounds, 1)?)?, &value, 0)?;
            }
            return Ok(self.narrow(&self.grouped_product(&weights, &value)?, query.dtype));
        }
        if let Some(blocks) = self.blocks_of_wide_heads(query, value, options) {
            return self.attention_in_blocks(query, key, value, options, blocks);
        }
        let stored = |mask: &View| {
            let entries = options.mask_period.as_ref().unwrap_or(&batch);
            let mask = if mask.dtype == DType::F16 { mask.clone() } else { self.narrow(mask, DType::F32) };
            Ok(self.loadable_mask(&self.expand(&mask, &[entries, &heads, &queries, &keys].map(Dim::clone))?))
        };
        let attention = Attention {
            query: self.forward_strided(query),
            key: self.forward_strided(key),
            value: self.forward_strided(value),
            mask: options.mask.as_ref().map(stored).transpose()?,
            masking: options.masking,
            scale: (options.scale as f32).to_bits(),
            softcap: options.softcap.map(|cap| (cap as f32).to_bits()),
            causal_offset: options.causal_offset.clone(),
            window: options.window,
            bounds: options.bounds.as_ref().map(|bounds| self.dense(bounds)),
            sinks: self.stored_sinks(options, query)?,
            zero_when_all_masked: options.zero_when_all_masked,
            zero_when_nan: options.zero_when_nan,
        };
        let shape = [batch, queries, heads, value_size.clone()];
        Ok(self.move_axis(&self.push_dense(Op::Attention(Box::new(attention)), query.dtype, &shape), 2, 1))
    }

    /// The sinks as the kernels load them.
    pub(super) fn stored_sinks(&self, options: &AttentionOptions, query: &View) -> Result<Option<View>> {
        let stored = |sinks| Ok(self.dense(&self.expand(&self.narrow(sinks, query.dtype), &query.shape()[1..2])?));
        options.sinks.as_ref().map(stored).transpose()
    }

    /// The widened scores after each step: scaling, capping, masking and the softmax.
    pub fn attention_scores(&self, query: &View, key: &View, options: &AttentionOptions) -> Result<[View; 4]> {
        let shape = self.scores_shape(query, key)?;
        let products = self.grouped_product(&self.widen(query), &self.move_axis(&self.widen(key), 3, 2))?;
        let scaled = self.mul(products, options.scale)?;
        let capped = match options.softcap {
            Some(cap) => self.mul(self.unary(Function::Tanh, &self.div(&scaled, cap)?), cap)?,
            None => scaled.clone(),
        };
        let mut masked = capped.clone();
        if let Some(mask) = &options.mask {
            let mut mask = self.narrow(mask, masked.dtype);
            if let Some(period) = &options.mask_period {
                let rounds = [&[shape[0].floor_div(period), period.clone()], &shape[1..]].concat();
                mask = self.reshape(&self.expand(&mask, &rounds)?, &shape)?;
            }
            let mask = self.expand(&mask, &shape)?;
            masked = self.apply_mask(&masked, &mask, options.masking)?;
        }
        for condition in self.conditions(&shape, options)? {
            masked = self.select(&condition, &masked, f64::NEG_INFINITY)?;
        }
        let peak = self.reduce(Reduction::Max, &masked, &[3])?;
        let sinks = options.sinks.as_ref().map(|sinks| self.expand(&self.narrow(sinks, masked.dtype), &shape[1..2]));
        let sinks = sinks.transpose()?.map(|sinks| self.along(&sinks, 1, 4));
        let reference = sinks.iter().try_fold(peak.clone(), |peak, sinks| self.max(peak, sinks))?;
        let weight = |score: &View| self.sub(score, &reference).map(|lowered| self.unary(Function::Exp, &lowered));
        let total = self.sum(&weight(&masked)?, &[3])?;
        let total = sinks.iter().try_fold(total, |total, sinks| self.add(total, weight(sinks)?))?;
        let mut weights = self.div(weight(&masked)?, total)?;
        if options.zero_when_nan {
            weights = self.select(&self.unary(Function::IsNan, &weights), 0.0, &weights)?;
        } else if options.zero_when_all_masked {
            weights = self.select(&self.eq(peak, f64::NEG_INFINITY)?, 0.0, weights)?;
        }
        Ok([scaled, capped, masked, weights])
    }

    /// What must hold for a query to see a key.
    fn conditions(&self, shape: &[Dim], options: &AttentionOptions) -> Result<Vec<View>> {
        let (mut query, key, mut conditions) = (self.position(shape, 2), self.position(shape, 3), Vec::new());
        if let Some(bounds) = &options.bounds {
            query = self.add(query, self.bound(bounds, 0)?)?;
            conditions.push(self.lt(&key, self.bound(bounds, 1)?)?);
        }
        if let Some(offset) = &options.causal_offset {
            let last = self.add(query, offset)?;
            conditions.push(self.le(&key, &last)?);
            conditions.extend(options.window.map(|size| self.lt(self.sub(&last, &key)?, size)).transpose()?);
        }
        Ok(conditions)
    }

    fn position(&self, shape: &[Dim], axis: usize) -> View {
        self.cast(&self.coordinate(shape, axis), DType::I64)
    }

    /// One column of [`AttentionOptions::bounds`], as int64 along the first axis of four.
    pub(crate) fn bound(&self, bounds: &View, column: i64) -> Result<View> {
        Ok(self.along(&self.cast(&self.slice(bounds, 1, &column.into(), &Dim::ONE, 1)?, DType::I64), 0, 4))
    }

    /// `[batch, heads, queries, keys]`, if the query and the key fit each other.
    fn scores_shape(&self, query: &View, key: &View) -> Result<[Dim; 4]> {
        if let ([batch, heads, queries, size], [key_batch, kv_heads, keys, key_size]) = (query.shape(), key.shape())
            && self.floor_div(heads, kv_heads).is_some_and(|group| self.equal(group * kv_heads, heads))
            && self.equal(batch, key_batch)
            && self.equal(size, key_size)
            && query.dtype == key.dtype
        {
            return Ok([batch, heads, queries, keys].map(Dim::clone));
        }
        let [query, key] = [query, key].map(|view| format!("{} {:?}", view.dtype, self.hints(view.shape())));
        bail!("the query {query} and the key {key} do not fit, as [batch, heads, positions, size]")
    }

    /// Whether the kernel takes queries and values of these types, and heads of these sizes.
    pub(crate) fn can_fuse_attention(&self, dtypes: [DType; 2], keys: &Dim, sizes: [&Dim; 2]) -> Match<()> {
        let largest = self.features.largest_head;
        if largest == 0 || !self.below(0, keys) || !sizes.iter().all(|size| self.below(0, *size)) {
            return Err(Mismatch::Unrelated);
        }
        let is_loadable = dtypes[0] == dtypes[1] && Format::plain(dtypes[0]).is_some();
        require(is_loadable, "its queries and values are not floats of one type, of at most 32 bits")?;
        let fits = sizes.iter().all(|size| self.at_most(*size, largest));
        require(fits, &format!("its heads have more than {largest} elements"))
    }

    /// The product of each head of `x` with the head of `shared` that serves its group.
    pub(super) fn grouped_product(&self, x: &View, shared: &View) -> Result<View> {
        let [batch, heads, rows, depth] = std::array::from_fn(|axis| x.shape()[axis].clone());
        let (groups, columns) = (&shared.shape()[1], &shared.shape()[3]);
        let stacked = [batch.clone(), groups.clone(), heads.floor_div(groups) * &rows, depth];
        // A rewrite would find attention in it, and lead back here.
        let result = self.matmul_then(&self.reshape(x, &stacked)?, shared, |_, plain| plain)?;
        self.reshape(&result, &[batch, heads, rows, columns.clone()])
    }
}
