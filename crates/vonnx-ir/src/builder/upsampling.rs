//! Nearest upsampling.

use super::{Builder, Coordinate, Result};
use crate::DType;
use crate::primitive::View;
use crate::symbolic::Dim;

impl Builder<'_> {
    /// Along each axis, index `i` of the result has what `x` has at `i * old size / new size`. No axis is empty.
    pub fn upsample(&self, x: &View, shape: &[Dim]) -> Result<View> {
        let coordinate = |(axis, (old, new)): (usize, (&Dim, &Dim))| match old == new {
            true => Ok(Coordinate::Axis(axis)),
            false => Ok(Coordinate::Index(self.along(&self.upsampling_index(old, new)?, axis, x.rank()))),
        };
        self.take(x, shape, &x.shape().iter().zip(shape).enumerate().map(coordinate).collect::<Result<Vec<_>>>()?)
    }

    /// `i * old / new` for each `i` below `new`.
    pub(crate) fn upsampling_index(&self, old: &Dim, new: &Dim) -> Result<View> {
        let (step, divisor) = new.exact_div(old).map_or((old.clone(), new.clone()), |factor| (Dim::ONE, factor));
        let positions = self.iota(if self.at_most(&step * new, 1 << 29) { DType::I32 } else { DType::I64 }, new);
        self.div(if step == 1 { positions } else { self.mul(positions, step)? }, divisor)
    }
}
