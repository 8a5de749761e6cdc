//! The transposes of sliding windows: each input element spreads over a window of the result.

use super::convolution::per_channel;
use super::prelude::*;
use super::sliding::Sliding;
use super::taps::is_inside;
use super::{Arrangement, MatrixAxes};
use crate::builder::{Coordinate, Window};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Col2Im", 3..=3, col2im_types, col2im).since(18).limits("no bool"),
    operator("ConvTranspose", 2..=3, |site| Sliding::parse(site).and(floats(site)), conv_transpose)
        .matrix(1, filters)
        .arranged(phased_filters),
    operator("ConvTransposeWithDynamicPads", 2..=4, dynamic_pads_types, with_dynamic_pads)
        .domain(MICROSOFT)
        .matrix(1, filters)
        .arranged(phased_filters),
];

fn filters(node: &Node, rank: usize) -> Option<MatrixAxes> {
    let is_matrix = rank >= 3 && matches!(node.int("group", 1), Ok(1));
    is_matrix.then(|| MatrixAxes { summed: vec![0], kept: (2..rank).chain([1]).collect() })
}

/// The filters as [`convolve_phases`] reads them: each axis split into taps, which are reversed, and phases.
fn phased_filters(node: &Node, shape: &[usize]) -> Option<Arrangement> {
    let [inputs, outputs, ref kernel @ ..] = *shape else { return None };
    let sliding = Sliding::parse(node).ok().filter(|_| matches!(node.int("group", 1), Ok(1)) && kernel.len() <= 2)?;
    let mut shape = vec![1, inputs, outputs];
    let [strides, dilations] = ["strides", "dilations"].map(|name| sliding.list(name, kernel.len(), 1).ok());
    for ((&size, stride), dilation) in kernel.iter().zip(strides?).zip(dilations?) {
        let stride = stride as usize;
        (stride == 1 || (dilation == 1 && size.is_multiple_of(stride)))
            .then(|| shape.extend([size / stride, stride]))?;
    }
    let every_other = |first: usize| (first..shape.len()).step_by(2);
    let axes = MatrixAxes { summed: every_other(3).chain([1]).collect(), kept: every_other(4).chain([2]).collect() };
    Some(Arrangement { reversed: every_other(3).collect(), axes, shape })
}

fn conv_transpose(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, weights, groups) = (call.input_of_rank(0, 3)?, call.input_of_rank(1, 3)?, call.int("group", 1)?);
    let (windows, sizes) = Sliding::parse(call)?.transposed(b, &x.shape()[2..], &weights.shape()[2..])?;
    let channels = &weights.shape()[0];
    let per_group = b.floor_div(channels, groups).filter(|each| b.equal(each * groups, channels));
    let Some(per_group) = per_group.filter(|_| b.equal(&x.shape()[1], channels)) else {
        let [x, weights] = [x, weights].map(|view| b.hints(view.shape()));
        bail!("input {x:?} and weights {weights:?} do not fit in {groups} groups")
    };
    let shape = [&[x.shape()[0].clone(), &weights.shape()[1] * groups], &sizes[..]].concat();
    b.check_shape(&shape)?;
    let add_bias = |result: View| match call.optional(2) {
        Some(bias) => b.add(&result, per_channel(b, &b.narrow(bias, result.dtype()), &result)?),
        None => Ok(result),
    };
    if [x.count(), weights.count(), product(&shape)].iter().any(|count| b.equal(count, 0)) {
        return Ok(vec![add_bias(b.full(x.dtype(), &shape, 0)?)?]);
    }
    let grouped = [groups.into(), per_group, weights.shape()[1].clone()];
    let has_even_phases = |window: &Window| {
        let taps = window.size.floor_div(&window.stride.into());
        window.stride == 1 || (groups == 1 && window.dilation == 1 && b.equal(taps * window.stride, &window.size))
    };
    Ok(vec![if windows.len() <= 2 && windows.iter().all(has_even_phases) {
        interleave(b, &add_bias(convolve_phases(b, x, weights, grouped, &windows, &sizes)?)?, &windows, &sizes)?
    } else {
        let weights = b.reshape(weights, &[&grouped, &weights.shape()[2..]].concat())?;
        b.narrow(&add_bias(overlap_add(b, &spread(b, x, &weights)?, &windows, &sizes)?)?, x.dtype())
    }])
}

fn dynamic_pads_types(site: &Site) -> Result<Vec<DType>> {
    Sliding::parse(site).and(site.expect([2], INTEGER))?;
    Ok(vec![site.same([0, 1, 3], FLOAT)?])
}

fn with_dynamic_pads(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut node = call.node.clone();
    if let Some(pads) = call.ints_or_input(b, "pads", 2)? {
        node.attributes.insert("pads".into(), crate::Attribute::Ints(pads));
    }
    conv_transpose(b, &call.rearranged(&node, &[0, 1, 3]))
}

/// As a convolution of stride 1: how far before the input it starts, and how many of its results come too early.
fn lead(b: &Builder, window: &Window) -> (Dim, Dim) {
    let stride = Dim::from(window.stride);
    let overhang = (window.size.floor_div(&stride) - 1) * window.dilation;
    let skipped = b.smaller(window.before.floor_div(&stride), &overhang);
    (overhang - &skipped, &window.before - skipped * stride)
}

/// Results that are a stride apart use the same taps, so each such phase is a plain convolution with fewer taps.
///
/// `grouped` is `[groups, inputs, outputs]`, and the result is `[batch, channels, positions.., phases..]`.
fn convolve_phases(
    b: &Builder,
    x: &View,
    weights: &View,
    grouped: [Dim; 3],
    windows: &[Window],
    sizes: &[Dim],
) -> Result<View> {
    let (rank, [groups, inputs, outputs]) = (windows.len(), grouped.clone());
    let phases: Vec<Dim> = windows.iter().map(|window| window.stride.into()).collect();
    let plain = |(window, size): (&Window, &Dim)| {
        let ((before, early), stride) = (lead(b, window), window.stride.into());
        let count = (early + size - 1).floor_div(&stride) + 1;
        Window { size: window.size.floor_div(&stride), stride: 1, dilation: window.dilation, before, count }
    };
    let plain: Vec<Window> = windows.iter().zip(sizes).map(plain).collect();
    let mut cut = grouped.to_vec();
    cut.extend(plain.iter().zip(&phases).flat_map(|(window, phases)| [window.size.clone(), phases.clone()]));
    let mut filters = b.reshape(weights, &cut)?;
    for (axis, window) in plain.iter().enumerate() {
        filters = b.slice(&filters, 3 + 2 * axis, &(&window.size - 1), &window.size, -1)?;
    }
    let every_other = |first: usize| (0..rank).map(move |axis| first + 2 * axis);
    let order: Vec<usize> = [0].into_iter().chain(every_other(4)).chain([2]).chain(every_other(3)).chain([1]).collect();
    let mut shape = vec![&groups * &outputs * product(&phases)];
    shape.extend(plain.iter().map(|window| window.size.clone()).chain([inputs]));
    let filters = b.move_axis(&b.reshape(&b.permute(&filters, &order)?, &shape)?, rank + 1, 1);

    let result = b.move_axis(&b.conv(x, &filters, b.specialize(&groups), &plain)?, 1, rank + 1);
    let shape = [&result.shape()[..=rank], &phases, &[groups * outputs]].concat();
    Ok(b.move_axis(&b.reshape(&result, &shape)?, 2 * rank + 1, 1))
}

/// Puts the phases in their places, with channels last. Along one axis they are there already.
fn interleave(b: &Builder, phased: &View, windows: &[Window], sizes: &[Dim]) -> Result<View> {
    let (rank, given) = (windows.len(), phased.shape());
    let pairs = (2..2 + rank).flat_map(|axis| [axis, axis + rank]);
    let order: Vec<usize> = [0].into_iter().chain(pairs).chain([1]).collect();
    let mut shape = vec![given[0].clone()];
    shape.extend((2..2 + rank).map(|axis| &given[axis] * &given[axis + rank]).chain([given[1].clone()]));
    let mut result = b.move_axis(&b.reshape(&b.permute(phased, &order)?, &shape)?, rank + 1, 1);
    for (axis, (window, size)) in windows.iter().zip(sizes).enumerate() {
        result = b.slice(&result, 2 + axis, &lead(b, window).1, size, 1)?;
    }
    Ok(result)
}

/// What each input position adds at each tap, as `[batch, channels, positions.., taps..]`.
fn spread(b: &Builder, x: &View, weights: &View) -> Result<View> {
    let (rank, [groups, inputs, outputs]) = (x.rank() - 2, std::array::from_fn(|axis| weights.shape()[axis].clone()));
    let (batch, positions, taps) = (&x.shape()[..1], &x.shape()[2..], &weights.shape()[3..]);
    let x = b.move_axis(x, 1, rank + 1);
    let terms = if inputs == 1 {
        // With nothing to sum, the products are cheaper to compute where they are read.
        let x = (0..rank).fold(b.widen(&x), |x, _| b.unsqueeze(&x, rank + 1));
        let order: Vec<usize> = (3..3 + rank).chain([0, 2]).collect();
        b.mul(b.unsqueeze(&x, x.rank()), b.widen(&weights.select(&order)))?
    } else {
        let rows = b.reshape(&x, &[&batch[0] * product(positions), groups.clone(), inputs.clone()])?;
        let matrices =
            b.reshape(&b.move_axis(weights, 2, rank + 2), &[groups.clone(), inputs, product(taps) * &outputs])?;
        let products = b.matmul(&b.move_axis(&rows, 1, 0), &matrices)?;
        let shape = [std::slice::from_ref(&groups), batch, positions, taps, std::slice::from_ref(&outputs)].concat();
        b.move_axis(&b.reshape(&products, &shape)?, 0, 2 * rank + 1)
    };
    let merged = b.reshape(&terms, &[batch, positions, taps, &[groups * outputs]].concat())?;
    Ok(b.move_axis(&merged, 2 * rank + 1, 1))
}

/// Sums `[batch, channels, windows.., taps..]` into `[batch, channels, sizes..]`, widened.
///
/// Each result gathers the taps that land on it, so there are no races and the order of summation is fixed.
fn overlap_add(b: &Builder, columns: &View, windows: &[Window], sizes: &[Dim]) -> Result<View> {
    let rank = windows.len();
    let mut shape = [&columns.shape()[..2], sizes].concat();
    let (mut positions, mut taps, mut lands) = (Vec::new(), Vec::new(), b.full(DType::Bool, &[], 1)?);
    for (axis, window) in windows.iter().enumerate() {
        let is_short = b.at_most(&sizes[axis] + &window.before + window.span(), 1 << 29);
        let dtype = if is_short { DType::I32 } else { DType::I64 };
        let counted = |count: &Dim, axis: usize| b.along(&b.iota(dtype, count), axis, 2 + 2 * rank);
        let target = b.add(counted(&sizes[axis], 2 + axis), &window.before)?;
        // The candidates are the windows that reach this far or the taps, whichever are fewer.
        let reaching = (window.span() - 1).floor_div(&window.stride.into()) + 1;
        let (position, tap) = if b.at_most(&reaching, &window.size) {
            let position = b.sub(b.div(&target, window.stride)?, counted(&reaching, 2 + rank + axis))?;
            shape.push(reaching);
            (position.clone(), b.div(b.sub(&target, b.mul(position, window.stride)?)?, window.dilation)?)
        } else {
            let tap = counted(&window.size, 2 + rank + axis);
            shape.push(window.size.clone());
            (b.div(b.sub(&target, b.mul(&tap, window.dilation)?)?, window.stride)?, tap)
        };
        let mut exists = b.and(is_inside(b, &position, &window.count)?, b.lt(&tap, &window.size)?)?;
        if window.dilation > 1 {
            let reached = b.add(b.mul(&position, window.stride)?, b.mul(&tap, window.dilation)?)?;
            exists = b.and(exists, b.eq(reached, target)?)?;
        }
        lands = b.and(lands, exists)?;
        positions.push(Coordinate::Index(position));
        taps.push(Coordinate::Index(tap));
    }
    let coordinates = [vec![Coordinate::Axis(0), Coordinate::Axis(1)], positions, taps].concat();
    let terms = b.select(&lands, b.widen(&b.take(columns, &shape, &coordinates)?), 0)?;
    let candidates = Vec::from_iter(2 + rank..shape.len());
    b.squeeze(&b.sum(&terms, &candidates)?, &candidates)
}

fn col2im_types(site: &Site) -> Result<Vec<DType>> {
    Sliding::parse(site).and(site.expect([0], NUMBER)).and(rearranged(site))
}

fn col2im(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (sizes, block) = (b.read_dims(call.input(1))?, b.read_dims(call.input(2))?);
    let [batch, rows, columns] = call.input(0).shape() else { bail!("its input must have rank 3") };
    b.check_shape(&sizes)?;
    ensure!(block.iter().all(|size| b.below(0, size)), "its block_shape {:?} must be positive", b.hints(&block));
    let (windows, _) = Sliding::parse(call)?.windows(b, &sizes, &block)?;
    let counts: Vec<Dim> = windows.iter().map(|window| window.count.clone()).collect();
    let channels = b.floor_div(rows, product(&block)).expect("the block is not empty");
    let fits = b.equal(&channels * product(&block), rows) && b.equal(product(&counts), columns);
    let [given, image, taps] = [call.input(0).shape(), &sizes, &block].map(|shape| b.hints(shape));
    ensure!(fits, "its input {given:?} is not the blocks of {taps:?} in an image of {image:?}");
    let (rank, x) = (sizes.len(), b.reshape(call.input(0), &[vec![batch.clone(), channels], block, counts].concat())?);
    let order: Vec<usize> = (0..2).chain(2 + rank..2 + 2 * rank).chain(2..2 + rank).collect();
    Ok(vec![b.narrow(&overlap_add(b, &b.permute(&x, &order)?, &windows, &sizes)?, x.dtype())])
}
