//! The types of 4 and 2 bits, which share bytes outside a trace and are one to a byte inside.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, View};
use crate::symbolic::{Dim, product};

fn per_byte(dtype: DType) -> i64 {
    8 / dtype.bits() as i64
}

/// The bytes that hold `count` elements.
pub(crate) fn packed_size(dtype: DType, count: &Dim) -> Dim {
    (count + (per_byte(dtype) - 1)).floor_div(&per_byte(dtype).into())
}

impl Builder<'_> {
    /// The values in each of `bytes`, low bits first, along a new last axis.
    pub fn split_bytes(&self, bytes: &View, dtype: DType) -> Result<View> {
        let shifts =
            self.mul(self.cast(&self.iota(DType::I32, &per_byte(dtype).into()), DType::U8), dtype.bits() as i64)?;
        Ok(self.cast(&self.binary(Function::ShiftRight, self.unsqueeze(bytes, bytes.rank()), shifts)?, dtype))
    }

    /// The tensor that a vector of bytes holds.
    pub(crate) fn unpack_bytes(&self, bytes: &View, dtype: DType, shape: &[Dim]) -> Result<View> {
        let all = self.flatten(&self.split_bytes(bytes, dtype)?)?;
        self.reshape(&self.slice(&all, 0, &Dim::ZERO, &product(shape), 1)?, shape)
    }

    /// The vector of bytes that holds a tensor.
    pub(crate) fn pack_bytes(&self, x: &View) -> Result<View> {
        let (bits, per_byte, bytes) = (x.dtype.bits() as i64, per_byte(x.dtype), packed_size(x.dtype, &x.count()));
        let codes = self.and(self.cast(&self.flatten(x)?, DType::U8), (1i64 << bits) - 1)?;
        let whole = self.pad(&codes, &[[Dim::ZERO, &bytes * per_byte - x.count()]], 0)?;
        let part = |place: i64| self.slice(&whole, 0, &place.into(), &bytes, per_byte);
        (1..per_byte).try_fold(part(0)?, |low, place| {
            self.or(low, self.binary(Function::ShiftLeft, part(place)?, place * bits)?)
        })
    }
}
