//! Convolutions.

use super::MatrixAxes;
use super::prelude::*;
use super::sliding::Sliding;

pub(super) const OPERATORS: &[Operator] =
    &[operator("Conv", 2..=3, |site| Sliding::parse(site).and(floats(site)), conv).matrix(1, filters)];

/// Channels are innermost, as they are in the input. A volume's depth counts among them.
pub(super) fn filters(_: &Node, rank: usize) -> Option<MatrixAxes> {
    let summed = if rank == 5 { vec![3, 4, 2, 1] } else { (2..rank).chain([1]).collect() };
    matches!(rank, 3..=5).then(|| MatrixAxes { summed, kept: vec![0] })
}

fn conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![convolve(b, call, call.input_of_rank(0, 3)?, call.input_of_rank(1, 3)?)?])
}

/// By the node's attributes, and with its bias. Channels are the second axis.
pub(super) fn convolve(b: &Builder, call: &Call, x: &View, weights: &View) -> Result<View> {
    let (windows, _) = Sliding::parse(call)?.windows(b, &x.shape()[2..], &weights.shape()[2..])?;
    let result = call.multiply(b, [x, weights], |x, weights| b.conv(x, weights, call.int("group", 1)?, &windows))?;
    call.optional(2).map_or(Ok(result.clone()), |bias| b.add(&result, per_channel(b, bias, &result)?))
}

/// A vector with a value for each channel of `x`, in a shape that broadcasts to it.
pub(super) fn per_channel(b: &Builder, values: &View, x: &View) -> Result<View> {
    Ok(b.along(&b.expand(values, &x.shape()[1..2])?, 1, x.rank()))
}
