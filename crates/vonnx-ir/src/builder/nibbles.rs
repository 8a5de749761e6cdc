//! The 4-bit types, which are two to a byte outside a trace and one to a byte inside.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, View};
use crate::symbolic::{Dim, product};

impl Builder<'_> {
    /// The 4-bit values in `bytes`, low half first, along a new last axis of size 2.
    pub fn split_nibbles(&self, bytes: &View, dtype: DType) -> Result<View> {
        let shifts = self.mul(self.cast(&self.iota(DType::I32, &2.into()), DType::U8), 4)?;
        Ok(self.cast(&self.binary(Function::ShiftRight, self.unsqueeze(bytes, bytes.rank()), shifts)?, dtype))
    }

    /// The tensor that a vector of bytes holds.
    pub(crate) fn unpack_nibbles(&self, bytes: &View, dtype: DType, shape: &[Dim]) -> Result<View> {
        let all = self.flatten(&self.split_nibbles(bytes, dtype)?)?;
        self.reshape(&self.slice(&all, 0, &Dim::ZERO, &product(shape), 1)?, shape)
    }

    /// The vector of bytes that holds a 4-bit tensor.
    pub(crate) fn pack_nibbles(&self, x: &View) -> Result<View> {
        let bytes = (x.count() + 1).floor_div(&2.into());
        let nibbles = self.and(self.cast(&self.flatten(x)?, DType::U8), 15)?;
        let even = self.pad(&nibbles, &[[Dim::ZERO, &bytes * 2 - x.count()]], 0)?;
        let [low, high] = [0, 1].map(|start| self.slice(&even, 0, &start.into(), &bytes, 2));
        self.or(low?, self.binary(Function::ShiftLeft, high?, 4)?)
    }
}
