//! Attention's masks, in the forms that [`Masking`] names.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, Layout, Masking, Op, View};

/// Stands in for zero in a value whose lowest bit is set, which would be subnormal. No softmax shows the difference.
const NEAR_ZERO: f64 = 1e-30;

/// A number that is yet to be rounded to f16 becomes infinite from here on.
const F16_OVERFLOW: f64 = 65520.0;

/// The kernels load a mask fastest if its rows start on multiples of this many elements.
const ROW_ALIGNMENT: i64 = 8;
/// With fewer queries, loading the mask takes less time than a dispatch that pads it.
const QUERIES_WORTH_PADDING: i64 = 16;

impl Builder<'_> {
    /// `[entries, heads, queries, keys]` with its rows padded, if it is computed anyway or is read several times.
    pub(super) fn loadable_mask(&self, mask: &View) -> View {
        let Layout { shape, strides, offset } = &mask.layout;
        let mut starts = strides[..3].iter().chain([offset, &shape[3]]);
        let is_aligned = strides[3] == 1 && starts.all(|size| size.exact_div(&ROW_ALIGNMENT.into()).is_some());
        let varying: Vec<usize> = (0..4).filter(|&axis| strides[axis] != 0).collect();
        let distinct = mask.select(&varying);
        let is_cheap = distinct.count() != mask.count() || matches!(self.op(mask), Op::Map(..) | Op::Take { .. });
        if is_aligned || !is_cheap || strides[3] == 0 || self.typical(&shape[2]) < QUERIES_WORTH_PADDING {
            return self.forward_strided(mask);
        }
        let pitch = (&shape[3] + (ROW_ALIGNMENT - 1)).floor_div(&ROW_ALIGNMENT.into()) * ROW_ALIGNMENT;
        let padded = Layout::ordered(&[&shape[..3], &[pitch]].concat(), &varying);
        let place = Layout { shape: shape.clone(), ..padded.clone() }.select(&varying);
        self.push(Op::Assemble(vec![(distinct, place)]), mask.dtype, padded.select(&varying).count(), padded)
    }

    /// The mask that replaces the scores by `values` where `hidden` is true, and adds them elsewhere.
    pub(crate) fn mixed_mask(&self, values: &View, hidden: &View) -> Result<View> {
        let values = self.cast(values, DType::F32);
        let size = self.unary(Function::Abs, &values);
        let is_marked = self.and(hidden, self.lt(&size, f64::INFINITY)?)?;
        let bits = self.bitcast(&self.select(&self.lt(&size, NEAR_ZERO)?, NEAR_ZERO, &values)?, DType::U32);
        Ok(self.bitcast(&self.or(self.and(bits, !1)?, self.cast(&is_marked, DType::U32))?, DType::F32))
    }

    /// The mask that fills the scores where `hidden` is true, and adds `bias` elsewhere. In f16 it stays so small.
    pub(crate) fn filling_mask(&self, bias: &View, hidden: &View) -> Result<View> {
        let overflow = if bias.dtype == DType::F16 { F16_OVERFLOW } else { f64::INFINITY };
        // A bias of plus infinity makes the softmax NaN, just as this does.
        let below_infinity = self.select(&self.lt(self.widen(bias), overflow)?, bias, f64::NAN)?;
        self.select(hidden, f64::INFINITY, below_infinity)
    }

    /// What the attention kernel does with a mask.
    pub(super) fn apply_mask(&self, scores: &View, mask: &View, masking: Masking) -> Result<View> {
        match masking {
            Masking::Adds => self.add(scores, mask),
            Masking::Replaces => self.select(&self.eq(mask, 0)?, scores, mask),
            Masking::AddsOrFills(fill) => {
                self.select(&self.eq(mask, f64::INFINITY)?, f64::from(f32::from_bits(fill)), self.add(scores, mask)?)
            }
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
