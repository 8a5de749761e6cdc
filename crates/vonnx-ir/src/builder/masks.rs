//! Attention's masks, in the forms that [`Masking`] names.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, Masking, View};

/// Stands in for zero in a value whose lowest bit is set, which would be subnormal. No softmax shows the difference.
const NEAR_ZERO: f64 = 1e-30;

impl Builder<'_> {
    /// The mask that replaces the scores by `values` where `hidden` is true, and adds them elsewhere.
    pub(crate) fn mixed_mask(&self, values: &View, hidden: &View) -> Result<View> {
        let values = self.cast(values, DType::F32);
        let size = self.unary(Function::Abs, &values);
        let is_marked = self.and(hidden, self.lt(&size, f64::INFINITY)?)?;
        let bits = self.bitcast(&self.select(&self.lt(&size, NEAR_ZERO)?, NEAR_ZERO, &values)?, DType::U32);
        Ok(self.bitcast(&self.or(self.and(bits, !1)?, self.cast(&is_marked, DType::U32))?, DType::F32))
    }

    /// What the attention kernel does with a mask.
    pub(super) fn apply_mask(&self, scores: &View, mask: &View, masking: Masking) -> Result<View> {
        match masking {
            Masking::Adds => self.add(scores, mask),
            Masking::Replaces => self.select(&self.eq(mask, 0)?, scores, mask),
            Masking::AddsOrReplaces => {
                let bits = self.bitcast(mask, DType::U32);
                let values = self.bitcast(&self.and(&bits, !1)?, DType::F32);
                let is_infinite = self.eq(self.unary(Function::Abs, mask), f64::INFINITY)?;
                let replaces = self.or(self.eq(self.and(&bits, 1)?, 1)?, is_infinite)?;
                self.select(&replaces, &values, self.add(scores, &values)?)
            }
        }
    }
}
