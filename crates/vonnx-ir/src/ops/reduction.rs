//! Reductions along axes.

use super::call::axes;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ArgMax", 1..=1, arg_types, |b, call| arg_extreme(b, call, Reduction::Max)),
    operator("ArgMin", 1..=1, arg_types, |b, call| arg_extreme(b, call, Reduction::Min)),
    operator("ReduceMax", 1..=2, rearranged, |b, call| plain(b, call, Reduction::Max)),
    operator("ReduceMean", 1..=2, reduced_numbers, |b, call| reduce(b, call, |x, axes| b.mean(x, axes))),
    operator("ReduceMin", 1..=2, rearranged, |b, call| plain(b, call, Reduction::Min)),
    operator("ReduceProd", 1..=2, reduced_numbers, |b, call| plain(b, call, Reduction::Product)),
    operator("ReduceSum", 1..=2, reduced_numbers, |b, call| plain(b, call, Reduction::Sum)),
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

/// `combine` gets the widened input and its axes, and keeps those with size 1.
fn reduce(b: &Builder, call: &Call, combine: impl Fn(&View, &[usize]) -> Result<View>) -> Result<Vec<View>> {
    let x = call.input(0);
    let mut reduced = axes(&call.ints_or_input(b, "axes", 1)?.unwrap_or_default(), x.rank())?;
    if reduced.is_empty() && !call.flag("noop_with_empty_axes", false)? {
        reduced.extend(0..x.rank());
    }
    drop_axes(b, call, b.narrow(&combine(&b.widen(x), &reduced)?, x.dtype()), &reduced)
}

fn arg_extreme(b: &Builder, call: &Call, extreme: Reduction) -> Result<Vec<View>> {
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    ensure!(b.below(0, &x.shape()[axis]), "axis {axis} is empty");
    drop_axes(b, call, b.arg_extreme(extreme, x, axis, call.flag("select_last_index", false)?)?, &[axis])
}

fn drop_axes(b: &Builder, call: &Call, result: View, axes: &[usize]) -> Result<Vec<View>> {
    Ok(vec![if call.flag("keepdims", true)? { result } else { b.squeeze(&result, axes)? }])
}
