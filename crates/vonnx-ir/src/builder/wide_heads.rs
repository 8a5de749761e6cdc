//! Attention with very wide heads, as in a VAE.
//!
//! The fused kernel has registers for only a few such queries, so it waits for keys and values. Two products are faster,
//! although they store their scores.

use super::{AttentionOptions, Builder, Result};
use crate::primitive::{Function, Reduction, View};
use crate::symbolic::product;

const NARROWEST_HEAD: i64 = 257;
/// With fewer scores, the dispatches cost more than they save.
const FEWEST_SCORES: i64 = 1 << 18;
/// This bounds the memory. Each takes 4 bytes, and its weight as many as a value.
const SCORES_IN_A_BLOCK: i64 = 1 << 24;
/// Each number of blocks needs a trace of its own.
const BLOCKS: [i64; 3] = [1, 4, 16];

impl Builder<'_> {
    /// Into how many blocks to cut the queries, if this way suits.
    pub(super) fn blocks_of_wide_heads(&self, query: &View, value: &View, options: &AttentionOptions) -> Option<i64> {
        let AttentionOptions { softcap: None, mask: None, causal_offset: None, bounds: None, .. } = options else {
            return None;
        };
        let is_wide = query.shape()[3].fixed().is_some_and(|size| size >= NARROWEST_HEAD);
        let scores = product(&query.shape()[..3]) * &value.shape()[2];
        // Scores that are all minus infinity make the softmax NaN too.
        let is_plain = options.zero_when_all_masked == options.zero_when_nan;
        (is_wide && is_plain && self.at_most(FEWEST_SCORES, &scores)).then_some(())?;
        let blocks = BLOCKS.into_iter().find(|blocks| self.at_most(&scores, blocks * SCORES_IN_A_BLOCK))?;
        self.at_most(blocks, &query.shape()[2]).then_some(blocks)
    }

    /// Scores stay in f32 and the greatest weight is 1, as in the fused kernel.
    pub(super) fn attention_in_blocks(
        &self,
        query: &View,
        key: &View,
        value: &View,
        options: &AttentionOptions,
        blocks: i64,
    ) -> Result<View> {
        let (queries, keys) = (&query.shape()[2], self.move_axis(key, 3, 2));
        let each = queries.floor_div(&blocks.into());
        let block = |index: i64| {
            let length = if index + 1 == blocks { queries - &each * index } else { each.clone() };
            let own = self.slice(query, 2, &(&each * index), &length, 1)?;
            let scores =
                self.unary(Function::Store, &self.mul(self.widen(&self.grouped_product(&own, &keys)?), options.scale)?);
            let weights = self.unary(Function::Exp, &self.sub(&scores, self.reduce(Reduction::Max, &scores, &[3])?)?);
            let weights = self.unary(Function::Store, &self.narrow(&weights, value.dtype));
            let totals = self.unary(Function::Store, &self.sum(&self.widen(&weights), &[3])?);
            let sums = self.widen(&self.grouped_product(&weights, value)?);
            let mut result = self.div(sums, &totals)?;
            if options.zero_when_nan {
                result = self.select(&self.unary(Function::IsNan, &totals), 0, result)?;
            }
            // The division must stay in the product's kernel, as the sums may not fit 16 bits.
            Ok(self.unary(Function::Store, &self.narrow(&result, value.dtype)))
        };
        self.concat(&(0..blocks).map(block).collect::<Result<Vec<_>>>()?, 2)
    }
}
