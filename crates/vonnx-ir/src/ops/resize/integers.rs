//! Interpolates integers. ONNX does not say how to round them, so this follows ONNX Runtime's CPU provider.

use super::mapping::Axis;
use super::{Options, resample};
use crate::builder::Coordinate;
use crate::ops::prelude::*;
use crate::ops::taps::{Filter, Position};

/// Bytes with channels last are weighted in fixed point, in which this is 1.
const FIXED_ONE: i64 = 1 << 10;

pub(super) fn interpolate(b: &Builder, x: &View, shape: &[Dim], changed: &[Axis], options: &Options) -> Result<View> {
    let is_last = x.rank() == 4 && changed.iter().any(|axis| axis.index == 1 && axis.scale.new != axis.scale.old);
    let is_cubic = options.filter != Some(Filter::Linear);
    if options.antialias || (is_cubic && is_last) {
        // As in Pillow, each axis from the last to the first gives integers, and halves go away from zero.
        let mut axes: Vec<&Axis> = changed.iter().collect();
        axes.sort_by_key(|axis| axis.index);
        return axes.into_iter().try_rfold(x.clone(), |result, axis| {
            let blended = resample(b, &result, std::slice::from_ref(axis), options)?;
            let rounded = b.select(&b.lt(&blended, 0)?, b.sub(&blended, 0.5)?, b.add(&blended, 0.5)?)?;
            truncate(b, &rounded, x.dtype())
        });
    }
    let spatial = if is_last { 1..3 } else { x.rank().saturating_sub(if x.rank() == 4 { 2 } else { 3 })..x.rank() };
    if is_cubic || options.excludes_outside {
        // ONNX Runtime refuses these, and ONNX's reference rounds them.
        return truncate(b, &b.unary(Function::Round, &resample(b, x, changed, options)?), x.dtype());
    }
    // ONNX Runtime resizes no other axes. They may only seem to change, if their crop is not a constant.
    let x = &changed.iter().filter(|axis| !spatial.contains(&axis.index)).try_fold(x.clone(), |x, axis| {
        truncate(b, &resample(b, &x, std::slice::from_ref(axis), options)?, x.dtype())
    })?;
    let dtype = if is_last && x.dtype().bits() == 8 { DType::I32 } else { DType::F32 };
    let neighbours = |index: usize| {
        let position = match changed.iter().find(|axis| axis.index == index) {
            Some(axis) => axis.float_positions(b, options, x.rank())?,
            None => b.cast(&b.coordinate(shape, index), DType::F32),
        };
        Ok((index, neighbours(b, &position, &x.shape()[index], dtype)?))
    };
    let sum = sum_of_corners(b, x, shape, &spatial.rev().map(neighbours).collect::<Result<Vec<_>>>()?, dtype)?;
    if dtype.is_float() { truncate(b, &sum, x.dtype()) } else { Ok(b.cast(&b.div(sum, FIXED_ONE.pow(2))?, x.dtype())) }
}

/// An index along an axis, and its weight.
type Neighbour = (View, View);

/// The elements on both sides of each position. At the end of the axis, the last element is both, with half each.
fn neighbours(b: &Builder, position: &View, size: &Dim, dtype: DType) -> Result<[Neighbour; 2]> {
    let Position { whole, fraction } = Position::of(b, &b.clamp(position, 0, size - 1)?)?;
    let fraction = b.select(&b.eq(&whole, size - 1)?, 0.5, fraction)?;
    let one = if dtype.is_float() { 1 } else { FIXED_ONE };
    let upper = b.cast(&b.mul(fraction, one)?, dtype);
    Ok([(whole.clone(), b.sub(one, &upper)?), (b.add(whole, 1)?, upper)])
}

/// Truncation shows the last bit of the sum, so its terms are formed and added in ONNX Runtime's order.
fn sum_of_corners(
    b: &Builder,
    x: &View,
    shape: &[Dim],
    axes: &[(usize, [Neighbour; 2])],
    dtype: DType,
) -> Result<View> {
    let term = |corner: usize| {
        let (mut coordinates, mut weight) =
            (Vec::from_iter((0..x.rank()).map(Coordinate::Axis)), b.full(dtype, &[], 1)?);
        for (bit, (axis, sides)) in axes.iter().enumerate() {
            let (index, share) = &sides[corner >> bit & 1];
            coordinates[*axis] = Coordinate::Index(index.clone());
            weight = b.mul(weight, share)?;
        }
        b.mul(weight, b.cast(&b.take(x, shape, &coordinates)?, dtype))
    };
    (1..1 << axes.len()).try_fold(term(0)?, |sum, corner| b.add(sum, term(corner)?))
}

/// Rounds toward zero, and keeps within the range of `dtype`.
fn truncate(b: &Builder, x: &View, dtype: DType) -> Result<View> {
    // The greatest 32-bit integers round up as floats, so the second bound is an integer.
    let (low, high) = dtype.integer_range();
    Ok(b.cast(&b.min(b.cast(&b.clamp(x, low, high)?, DType::I64), high)?, dtype))
}
