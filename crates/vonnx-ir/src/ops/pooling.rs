//! Pooling.

use super::call::required;
use super::prelude::*;
use super::sliding::Sliding;
use crate::builder::Window;

pub(super) const OPERATORS: &[Operator] = &[
    operator("AveragePool", 1..=1, |site| Sliding::parse(site).and(floats(site)), average_pool),
    operator("GlobalAveragePool", 1..=1, floats, global_average_pool),
    operator("MaxPool", 1..=1, |site| Sliding::parse(site).and(numbers(site)), max_pool),
];

fn windows(b: &Builder, call: &Call) -> Result<(Vec<Window>, Vec<Dim>)> {
    let kernel: Vec<Dim> =
        required(call.ints("kernel_shape")?, "kernel_shape")?.iter().map(|&size| size.into()).collect();
    Sliding::parse(call)?.windows(b, &call.input_of_rank(0, 3)?.shape()[2..], &kernel)
}

/// Reduces each window over the last axes of `x`, which is `fill` outside.
fn pool(b: &Builder, reduction: Reduction, x: &View, windows: &[Window], fill: f64) -> Result<View> {
    let within: Vec<usize> = (x.rank()..x.rank() + windows.len()).collect();
    b.squeeze(&b.reduce(reduction, &b.windows(x, windows, fill)?, &within)?, &within)
}

fn max_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![pool(b, Reduction::Max, call.input(0), &windows(b, call)?.0, f64::NEG_INFINITY)?])
}

fn average_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, (windows, after)) = (b.widen(call.input(0)), windows(b, call)?);
    let sums = pool(b, Reduction::Sum, &x, &windows, 0.0)?;
    let mut taps = b.full(DType::I64, &[], 1)?;
    for (index, (window, after)) in windows.iter().zip(after).enumerate() {
        let (axis, size) = (2 + index, &x.shape()[2 + index]);
        let (low, high) = match call.flag("count_include_pad", false)? {
            true => (-&window.before, size + after),
            false => (Dim::ZERO, size.clone()),
        };
        let position = b.cast(&b.coordinate(sums.shape(), axis), DType::I64);
        let start = b.sub(b.mul(position, window.stride)?, &window.before)?;
        let taps_below = |bound: Dim| {
            b.clamp(&b.div(b.sub(bound + (window.dilation - 1), &start)?, window.dilation)?, 0, &window.size)
        };
        taps = b.mul(taps, b.sub(taps_below(high)?, taps_below(low)?)?)?;
    }
    Ok(vec![b.narrow(&b.div(&sums, b.cast(&taps, x.dtype()))?, call.input(0).dtype())])
}

fn global_average_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    Ok(vec![b.narrow(&b.mean(&b.widen(x), &Vec::from_iter(2..x.rank()))?, x.dtype())])
}
