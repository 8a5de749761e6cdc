//! Pooling.

use super::call::required;
use super::prelude::*;
use super::sliding::Sliding;
use crate::builder::Window;

pub(super) const OPERATORS: &[Operator] = &[
    operator("AveragePool", 1..=1, |site| Sliding::parse(site).and(floats(site)), average_pool),
    operator("GlobalAveragePool", 1..=1, floats, global_average_pool),
    operator("GlobalLpPool", 1..=1, lp_types, global_lp_pool).since(2).limits(LP_LIMITS),
    operator("GlobalMaxPool", 1..=1, floats, global_max_pool),
    operator("LpPool", 1..=1, |site| Sliding::parse(site).and(lp_types(site)), lp_pool).since(2).limits(LP_LIMITS),
    operator("MaxPool", 1..=1, max_pool_types, max_pool),
    operator("MaxUnpool", 2..=3, |site| Sliding::parse(site).and(rearranged(site)), max_unpool).since(9),
];

const LP_LIMITS: &str = "float64 only with a p of 1 or 2";

fn kernel(node: &Node) -> Result<Vec<Dim>> {
    Ok(required(node.ints("kernel_shape")?, "kernel_shape")?.iter().map(|&size| size.into()).collect())
}

fn windows(b: &Builder, call: &Call) -> Result<(Vec<Window>, Vec<Dim>)> {
    Sliding::parse(call)?.windows(b, &call.input_of_rank(0, 3)?.shape()[2..], &kernel(call)?)
}

/// Reduces each window over the last axes of `x`, which is `fill` outside.
fn pool(b: &Builder, reduction: Reduction, x: &View, windows: &[Window], fill: f64) -> Result<View> {
    let within: Vec<usize> = (x.rank()..x.rank() + windows.len()).collect();
    b.squeeze(&b.reduce(reduction, &b.windows(x, windows, fill)?, &within)?, &within)
}

fn max_pool_types(site: &Site) -> Result<Vec<DType>> {
    Sliding::parse(site)?;
    Ok(vec![site.same([0], NUMBER)?, DType::I64])
}

fn max_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, (windows, _)) = (call.input(0), windows(b, call)?);
    let greatest = pool(b, Reduction::Max, x, &windows, f64::NEG_INFINITY)?;
    if call.outputs.len() < 2 {
        return Ok(vec![greatest]);
    }
    let (elements, within) = (b.windows(x, &windows, 0)?, Vec::from_iter(x.rank()..x.rank() + windows.len()));
    let mut found = b.eq(&elements, b.along(&greatest, 0, elements.rank()))?;
    if x.dtype().is_float() {
        found = b.or(found, b.unary(Function::IsNan, &elements))?;
    }
    // The first in a window has the least row-major position.
    let positions = b.windows(&b.reshape(&b.iota(DType::I64, &x.count()), x.shape())?, &windows, i64::MAX)?;
    let first = b.squeeze(&b.reduce(Reduction::Min, &b.select(&found, positions, i64::MAX)?, &within)?, &within)?;
    Ok(vec![
        greatest,
        if call.flag("storage_order", false)? { column_major(b, first, &x.shape()[2..])? } else { first },
    ])
}

/// Turns row-major positions into ones for which the innermost axes, of these sizes, are in the opposite order.
fn column_major(b: &Builder, mut rest: View, sizes: &[Dim]) -> Result<View> {
    let mut within = b.full(DType::I64, &[], 0)?;
    for size in sizes.iter().rev() {
        within = b.add(b.mul(within, size)?, b.binary(Function::Rem, &rest, size)?)?;
        rest = b.div(rest, size)?;
    }
    b.add(b.mul(rest, product(sizes))?, within)
}

fn max_unpool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, indices) = (call.input_of_rank(0, 3)?, call.input(1));
    let shape = match call.optional(2) {
        Some(shape) => b.read_dims(shape)?,
        None => [&x.shape()[..2], &Sliding::parse(call)?.transposed(b, &x.shape()[2..], &kernel(call)?)?.1].concat(),
    };
    b.check_shape(&shape)?;
    let targets = b.checked_indices(&b.flatten(indices)?, &product(&shape))?;
    let zeros = b.full(x.dtype(), &[product(&shape)], 0)?;
    Ok(vec![b.reshape(&b.scatter(&zeros, &targets, &b.flatten(x)?, None)?, &shape)?])
}

fn lp_types(site: &Site) -> Result<Vec<DType>> {
    let order = site.int("p", 2)?;
    ensure!(order > 0, "its p is {order}, but must be positive");
    if order <= 2 { floats(site) } else { short_floats(site) }
}

/// The norm of the elements that `sum` adds up.
fn lp_norm(b: &Builder, call: &Call, sum: impl Fn(&View) -> Result<View>) -> Result<Vec<View>> {
    let size = b.unary(Function::Abs, &b.widen(call.input_of_rank(0, 2)?));
    let norm = match call.int("p", 2)? {
        1 => sum(&size)?,
        2 => b.unary(Function::Sqrt, &sum(&b.mul(&size, &size)?)?),
        order => b.binary(Function::Pow, sum(&b.binary(Function::Pow, size, order)?)?, 1.0 / order as f64)?,
    };
    Ok(vec![b.narrow(&norm, call.input(0).dtype())])
}

fn lp_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    lp_norm(b, call, |x| pool(b, Reduction::Sum, x, &windows(b, call)?.0, 0.0))
}

fn global_lp_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    lp_norm(b, call, |x| b.sum(x, &Vec::from_iter(2..x.rank())))
}

fn global_max_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    Ok(vec![b.reduce(Reduction::Max, x, &Vec::from_iter(2..x.rank()))?])
}

pub(super) fn average_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, (windows, after)) = (b.widen(call.input(0)), windows(b, call)?);
    let sums = pool(b, Reduction::Sum, &x, &windows, 0.0)?;
    let (counts_pads, rounds_up) = (call.flag("count_include_pad", false)?, call.flag("ceil_mode", false)?);
    // In these opsets, ONNX Runtime also counts what a kernel that is too large has beyond the padding.
    // Its QLinearAveragePool does so with ceil_mode too.
    let counts_all = counts_pads && (call.domain == MICROSOFT || (call.opset < 19 && !rounds_up));
    let mut taps = b.full(x.dtype(), &[], 1)?;
    for (index, (window, after)) in windows.iter().zip(after).enumerate() {
        let (axis, size) = (2 + index, &x.shape()[2 + index]);
        let bounds = if counts_pads { [-&window.before, size + after] } else { [Dim::ZERO, size.clone()] };
        let end = window.reach() - &window.before;
        let is_inside = || !rounds_up && bounds[0] == -&window.before && b.at_most(&end, &bounds[1]);
        let own = match counts_all || is_inside() {
            true => b.full(DType::I64, &[], &window.size)?,
            false => taps_between(b, window, &b.cast(&b.coordinate(sums.shape(), axis), DType::I64), bounds)?,
        };
        taps = b.mul(taps, b.cast(&own, x.dtype()))?;
    }
    Ok(vec![b.narrow(&b.div(&sums, taps)?, call.input(0).dtype())])
}

/// How many taps of the window at each position lie from `low` up to `high`.
fn taps_between(b: &Builder, window: &Window, position: &View, [low, high]: [Dim; 2]) -> Result<View> {
    let start = b.mul(position, window.stride)?;
    let taps_below = |bound: Dim| {
        let reach = b.sub(bound + &window.before + (window.dilation - 1), &start)?;
        // Dividing 64 bits takes longer than a small window's sum.
        b.clamp(&if window.dilation == 1 { reach } else { b.div(reach, window.dilation)? }, 0, &window.size)
    };
    b.sub(taps_below(high)?, taps_below(low)?)
}

fn global_average_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    Ok(vec![b.narrow(&b.mean(&b.widen(x), &Vec::from_iter(2..x.rank()))?, x.dtype())])
}
