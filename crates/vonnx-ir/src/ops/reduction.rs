//! Reductions along axes.

use super::call::axis_set;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ArgMax", 1..=1, arg_types, |b, call| arg_extreme(b, call, Reduction::Max)),
    operator("ArgMin", 1..=1, arg_types, |b, call| arg_extreme(b, call, Reduction::Min)),
    operator("ReduceL1", 1..=2, reduced_numbers, |b, call| {
        reduce(b, call, |x, axes| b.sum(&b.unary(Function::Abs, x), axes))
    }),
    operator("ReduceL2", 1..=2, reduced_numbers, |b, call| {
        reduce(b, call, |x, axes| Ok(b.unary(Function::Sqrt, &sum_of_squares(b, &b.real(x), axes)?)))
    }),
    operator("ReduceLogSum", 1..=2, reduced_numbers, |b, call| {
        reduce(b, call, |x, axes| Ok(b.unary(Function::Log, &b.sum(&b.real(x), axes)?)))
    }),
    operator("ReduceLogSumExp", 1..=2, reduced_numbers, |b, call| {
        reduce(b, call, |x, axes| log_sum_exp(b, &b.real(x), axes))
    }),
    operator("ReduceMax", 1..=2, rearranged, |b, call| plain(b, call, Reduction::Max)),
    operator("ReduceMean", 1..=2, reduced_numbers, |b, call| reduce(b, call, |x, axes| mean(b, x, axes))),
    operator("ReduceMin", 1..=2, rearranged, |b, call| plain(b, call, Reduction::Min)),
    operator("ReduceProd", 1..=2, reduced_numbers, |b, call| plain(b, call, Reduction::Product)),
    operator("ReduceSum", 1..=2, reduced_numbers, |b, call| plain(b, call, Reduction::Sum)),
    operator("ReduceSumSquare", 1..=2, reduced_numbers, |b, call| {
        reduce(b, call, |x, axes| sum_of_squares(b, x, axes))
    }),
];

fn reduced_numbers(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], NUMBER).and(rearranged(site))
}

fn arg_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], NUMBER).map(|()| vec![DType::I64])
}

fn plain(b: &Builder, call: &Call, reduction: Reduction) -> Result<Vec<View>> {
    reduce(b, call, |x, axes| b.reduce(reduction, x, axes))
}

/// Integers are summed in 64 bits, as their mean fits their type even if their sum does not.
fn mean(b: &Builder, x: &View, axes: &[usize]) -> Result<View> {
    let x = if x.dtype().is_integer() && x.dtype().bits() < 64 { b.cast(x, DType::I64) } else { x.clone() };
    // In ONNX Runtime, the mean of nothing is 0.
    let is_empty = b.equal(product(axes.iter().map(|&axis| &x.shape()[axis])), 0);
    if is_empty { b.sum(&x, axes) } else { b.mean(&x, axes) }
}

pub(super) fn sum_of_squares(b: &Builder, x: &View, axes: &[usize]) -> Result<View> {
    b.sum(&b.mul(x, x)?, axes)
}

fn log_sum_exp(b: &Builder, x: &View, axes: &[usize]) -> Result<View> {
    let largest = b.reduce(Reduction::Max, x, axes)?;
    let shift = b.select(&b.lt(b.unary(Function::Abs, &largest), f64::INFINITY)?, &largest, 0)?;
    b.add(b.unary(Function::Log, &b.sum(&b.unary(Function::Exp, &b.sub(x, &shift)?), axes)?), shift)
}

/// `combine` gets the widened input and its axes, and keeps those with size 1.
fn reduce(b: &Builder, call: &Call, combine: impl Fn(&View, &[usize]) -> Result<View>) -> Result<Vec<View>> {
    let x = call.input(0);
    // ONNX Runtime takes any axes for a scalar.
    let given = call.ints_or_input(b, "axes", 1)?.filter(|_| x.rank() > 0);
    let mut reduced = axis_set(&given.unwrap_or_default(), x.rank())?;
    if reduced.is_empty() && !call.flag("noop_with_empty_axes", false)? {
        reduced.extend(0..x.rank());
    }
    drop_axes(b, call, b.narrow(&combine(&b.widen(x), &reduced)?, x.dtype()), &reduced)
}

fn arg_extreme(b: &Builder, call: &Call, extreme: Reduction) -> Result<Vec<View>> {
    if call.input(0).rank() == 0 {
        return Ok(vec![b.full(DType::I64, &[], 0)?]);
    }
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    let has_no_rows = || b.equal(product(&[&x.shape()[..axis], &x.shape()[axis + 1..]].concat()), 0);
    ensure!(b.below(0, &x.shape()[axis]) || has_no_rows(), "axis {axis} is empty");
    drop_axes(b, call, b.arg_extreme(extreme, x, axis, call.flag("select_last_index", false)?)?, &[axis])
}

fn drop_axes(b: &Builder, call: &Call, result: View, axes: &[usize]) -> Result<Vec<View>> {
    Ok(vec![if call.flag("keepdims", true)? { result } else { b.squeeze(&result, axes)? }])
}
