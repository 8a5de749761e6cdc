//! Softmax, its relatives, and the losses that are built on it.

use super::arithmetic::widened;
use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Hardmax", 1..=1, floats, hardmax),
    operator("LogSoftmax", 1..=1, floats, |b, call| {
        let axes = softmax_axes(call)?;
        widened(b, call, |b, x| log_softmax(b, &along_rows(b, x, &axes), &axes))
    }),
    operator("NegativeLogLikelihoodLoss", 2..=3, loss_types, |b, call| {
        Ok(vec![loss(b, call, &b.widen(call.input_of_rank(0, 2)?))?])
    }),
    operator("Softmax", 1..=1, floats, |b, call| {
        let axes = softmax_axes(call)?;
        Ok(vec![b.softmax(&along_rows(b, call.input(0), &axes), &axes)?])
    }),
    operator("SoftmaxCrossEntropyLoss", 2..=3, |site| Ok(loss_types(site)?.repeat(2)), cross_entropy),
];

/// One thread takes a row of up to this length, so neighbouring threads still load neighbours.
const LONGEST_MOVED_AXIS: i64 = 16;

/// Before opset 13, the input counts as a matrix that is cut at the axis.
fn softmax_axes(call: &Call) -> Result<Vec<usize>> {
    Ok(if call.input(0).rank() == 0 {
        Vec::new()
    } else if call.opset < 13 {
        (call.axis("axis", 1)?..call.input(0).rank()).collect()
    } else {
        vec![call.axis("axis", -1)?]
    })
}

/// `x` with a short outer axis innermost in memory, as a detector's bins are. Both reductions then share one kernel.
fn along_rows(b: &Builder, x: &View, axes: &[usize]) -> View {
    let (&[axis], last) = (axes, x.rank().saturating_sub(1)) else { return x.clone() };
    let is_short = x.shape()[axis].fixed().is_some_and(|length| (2..=LONGEST_MOVED_AXIS).contains(&length));
    if axis == last || !is_short || x.layout().strides[axis] == 1 {
        return x.clone();
    }
    b.move_axis(&b.row_major(&b.move_axis(x, axis, last)), last, axis)
}

fn log_softmax(b: &Builder, x: &View, axes: &[usize]) -> Result<View> {
    let shifted = b.sub(x, b.reduce(Reduction::Max, x, axes)?)?;
    // The largest element's 1 is kept out of the sum, where it would swamp a log probability near 0.
    let is_largest = b.eq(&shifted, 0)?;
    let smaller = b.sum(&b.select(&is_largest, 0, b.unary(Function::Exp, &shifted))?, axes)?;
    let ties = b.sub(b.sum(&b.cast(&is_largest, x.dtype()), axes)?, 1)?;
    b.sub(&shifted, b.unary(Function::Log1p, &b.add(smaller, ties)?))
}

fn hardmax(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axes) = (call.input(0), softmax_axes(call)?);
    let Some(&axis) = axes.first() else { return Ok(vec![b.full(x.dtype(), &[], 1)?]) };
    let end = axis + axes.len();
    let rows = b.reshape(x, &[&x.shape()[..axis], &[product(&x.shape()[axis..end])], &x.shape()[end..]].concat())?;
    let position = b.cast(&b.coordinate(rows.shape(), axis), DType::I64);
    let is_first_largest = b.eq(position, b.arg_extreme(Reduction::Max, &rows, axis, false)?)?;
    Ok(vec![b.reshape(&b.cast(&is_first_largest, x.dtype()), x.shape())?])
}

fn loss_reduction(node: &Node) -> Result<&'static str> {
    node.choice("reduction", &["mean", "sum", "none"])
}

fn loss_types(site: &Site) -> Result<Vec<DType>> {
    loss_reduction(site)?;
    site.expect([1], INTEGER)?;
    Ok(vec![site.same([0, 2], FLOAT)?])
}

fn cross_entropy(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let scores = call.input_of_rank(0, 2)?;
    let log_probabilities = log_softmax(b, &b.widen(scores), &[1])?;
    Ok(vec![loss(b, call, &log_probabilities)?, b.narrow(&log_probabilities, scores.dtype())])
}

/// The weighted negative log likelihood of the node's targets. Classes lie along axis 1.
fn loss(b: &Builder, call: &Call, log_probabilities: &View) -> Result<View> {
    let (targets, mut shape) = (b.cast(call.input(1), DType::I64), log_probabilities.shape().to_vec());
    let classes = shape.remove(1);
    let [given, wanted] = [targets.shape(), &shape].map(|shape| b.hints(shape));
    ensure!(b.equal_shapes(targets.shape(), &shape), "its targets have the shape {given:?}, but need {wanted:?}");
    let is_ignored = match call.optional_int("ignore_index")? {
        Some(&ignored) => b.eq(&targets, ignored)?,
        None => b.full(DType::Bool, &shape, 0)?,
    };
    let targets = b.checked_indices(&b.select(&is_ignored, 0, targets)?, &classes)?;
    let mut coordinates: Vec<_> = (0..shape.len()).map(Coordinate::Axis).collect();
    coordinates.insert(1, Coordinate::Index(targets.clone()));
    let surprise = b.unary(Function::Neg, &b.take(log_probabilities, &shape, &coordinates)?);
    let weights = match call.optional(2) {
        Some(weights) => b.widen(&b.take_along(&b.reshape(weights, &[classes])?, 0, &targets)?),
        None => b.full(surprise.dtype(), &shape, 1)?,
    };
    let losses = b.select(&is_ignored, 0, b.mul(surprise, &weights)?)?;
    let total = |x: &View| b.scalar(&b.sum(x, &Vec::from_iter(0..shape.len()))?);
    let result = match loss_reduction(call)? {
        "none" => losses,
        "sum" => total(&losses)?,
        _ => b.div(total(&losses)?, total(&b.select(&is_ignored, 0, weights)?)?)?,
    };
    Ok(b.narrow(&result, call.input(0).dtype()))
}
