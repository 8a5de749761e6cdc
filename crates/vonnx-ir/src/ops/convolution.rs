//! Convolutions.

use super::MatrixAxes;
use super::prelude::*;
use super::sliding::Sliding;
use crate::builder::Window;

pub(super) const OPERATORS: &[Operator] =
    &[operator("Conv", 2..=3, |site| Sliding::parse(site).and(floats(site)), conv).matrix(1, filters)];

/// The sum of two convolutions with one tap. Its inputs are an image, both filters side by side, the other image, and a
/// bias. The first image has `channels`, and `strides` has those of both in turn.
pub(super) const SUM: Operator = operator("ConvSum", 3..=4, floats, conv_sum).matrix(1, filters);

/// Channels are innermost, as they are in the input. A volume's depth counts among them.
pub(super) fn filters(_: &Node, rank: usize) -> Option<MatrixAxes> {
    let summed = if rank == 5 { vec![3, 4, 2, 1] } else { (2..rank).chain([1]).collect() };
    matches!(rank, 3..=5).then(|| MatrixAxes { summed, kept: vec![0] })
}

fn conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![convolve(b, call, call.input_of_rank(0, 3)?, call.input_of_rank(1, 3)?)?])
}

fn conv_sum(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (weights, strides) = (call.input(1), call.ints("strides")?.unwrap_or_default());
    let window = |size: &Dim, stride: i64| {
        let count = (size + (stride - 1)).floor_div(&stride.into());
        Window { size: Dim::ONE, stride, dilation: 1, before: Dim::ZERO, count }
    };
    let first = Dim::from(call.int("channels", 0)?);
    let ranges = [[Dim::ZERO, first.clone()], [first.clone(), &weights.shape()[1] - &first]];
    let (mut terms, mut samples) = (Vec::new(), Vec::new());
    for ((x, strides), [start, count]) in
        [0, 2].map(|at| call.input(at)).into_iter().zip(strides.chunks(weights.rank() - 2)).zip(ranges)
    {
        let windows = Vec::from_iter(x.shape().iter().skip(2).zip(strides).map(|(size, &stride)| window(size, stride)));
        terms.push(b.conv(x, &b.slice(weights, 1, &start, &count, 1)?, 1, &windows)?);
        let sample =
            |x: View, (axis, window): (usize, &Window)| b.slice(&x, axis, &Dim::ZERO, &window.count, window.stride);
        samples.push((2..).zip(&windows).try_fold(x.clone(), sample)?);
    }
    // The sum may broadcast, and planes of channels would have to be copied twice.
    let joins = samples.iter().all(|sample| sample.layout().strides[1] == 1)
        && b.equal_shapes(terms[0].shape(), terms[1].shape());
    let sum = if joins {
        let windows = Vec::from_iter(samples[0].shape()[2..].iter().map(|size| window(size, 1)));
        b.conv(&b.concat(&samples, 1)?, weights, 1, &windows)?
    } else {
        b.add(&terms[1], &terms[0])?
    };
    Ok(vec![call.optional(3).map_or(Ok(sum.clone()), |bias| b.add(&sum, per_channel(b, bias, &sum)?))?])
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
