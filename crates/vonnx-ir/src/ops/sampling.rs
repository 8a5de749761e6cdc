//! Reads images at positions that a tensor gives.

use super::convolution::{filters, per_channel};
use super::prelude::*;
use super::sliding::Sliding;
use super::taps::{Along, Filter, Position, Taps, blend, is_inside, to_index, unchanged};
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[
    operator("AffineGrid", 2..=2, |site| site.expect([0], FLOAT).and(rearranged(site)), affine_grid),
    operator("DeformConv", 3..=5, |site| Sliding::parse(site).and(floats(site)), deform_conv).matrix(1, filters),
    operator("GridSample", 2..=2, grid_sample_types, grid_sample).limits("integers and bool by nearest only"),
];

fn affine_grid(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (theta, size) = (b.widen(call.input(0)), b.read_dims(call.input(1))?);
    ensure!(matches!(size.len(), 4 | 5), "its size has {} elements, but must have 4 or 5", size.len());
    let (sizes, rank) = (&size[2..], size.len() as i64 - 2);
    b.check_shape(sizes)?;
    let expected = [size[0].clone(), rank.into(), (rank + 1).into()];
    let [given, wanted] = [theta.shape(), &expected].map(|shape| b.hints(shape));
    ensure!(b.equal_shapes(theta.shape(), &expected), "its theta has the shape {given:?}, but needs {wanted:?}");
    let column = |index: i64| {
        let column = b.squeeze(&b.slice(&theta, 2, &index.into(), &Dim::ONE, 1)?, &[2])?;
        Ok(sizes.iter().fold(column, |column, _| b.unsqueeze(&column, 1)))
    };
    let mut grid = column(rank)?;
    for (axis, size) in sizes.iter().enumerate() {
        let from_centre = b.sub(b.mul(b.along(&b.iota(theta.dtype(), size), axis + 1, grid.rank()), 2)?, size - 1)?;
        let position = match call.flag("align_corners", false)? {
            // One element is both corners, and ONNX Runtime takes it for the last.
            true if b.equal(size, 1) => b.add(from_centre, 1)?,
            true => b.div(from_centre, size - 1)?,
            false => b.div(from_centre, size)?,
        };
        grid = b.add(grid, b.mul(position, column(rank - 1 - axis as i64)?)?)?;
    }
    Ok(vec![b.narrow(&grid, call.input(0).dtype())])
}

/// The filter, or `None` for the nearest element, and what lies beyond the edges.
fn grid_modes(node: &Node) -> Result<(Option<Filter>, &'static str)> {
    let filter = match node.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "nearest" => None,
        "cubic" | "bicubic" => Some(Filter::Cubic(-0.75)),
        _ => Some(Filter::Linear),
    };
    Ok((filter, node.choice("padding_mode", &["zeros", "border", "reflection"])?))
}

fn grid_sample_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], if grid_modes(site)?.0.is_some() { FLOAT } else { EVERY })?;
    site.expect([1], FLOAT).map(|()| vec![site.dtype(0)])
}

fn grid_sample(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, grid, (filter, padding)) = (call.input_of_rank(0, 3)?, b.widen(call.input(1)), grid_modes(call)?);
    let (rank, aligns) = (x.rank() - 2, call.flag("align_corners", false)?);
    let fits = grid.rank() == x.rank()
        && b.equal(&grid.shape()[0], &x.shape()[0])
        && b.equal(&grid.shape()[rank + 1], rank as i64);
    ensure!(fits, "the grid {:?} does not fit the input {:?}", b.hints(grid.shape()), b.hints(x.shape()));
    let shape = [&x.shape()[..2], &grid.shape()[1..=rank]].concat();
    let (mut along, mut inside) = (unchanged(0..2), b.full(DType::Bool, &[], 1)?);
    for (axis, size) in x.shape()[2..].iter().enumerate() {
        // The grid lists the last axis first.
        let unit = b.slice(&grid, rank + 1, &((rank - 1 - axis) as i64).into(), &Dim::ONE, 1)?;
        let unit = b.add(b.move_axis(&unit, rank + 1, 1), 1)?;
        let position =
            if aligns { b.mul(b.mul(unit, 0.5)?, size - 1)? } else { b.mul(b.sub(b.mul(unit, size)?, 1)?, 0.5)? };
        let fold = |index: View| if padding == "reflection" { reflect(b, &index, size, aligns) } else { Ok(index) };
        let Some(filter) = filter else {
            let index = to_index(b, &b.unary(Function::Round, &position))?;
            inside = b.and(inside, is_inside(b, &index, size)?)?;
            along.push(Along::One(Coordinate::Index(fold(index)?)));
            continue;
        };
        let taps = filter.taps(b, &Position::of(b, &position)?)?;
        let taps = if padding == "zeros" { taps.inside(b, size)? } else { taps };
        along.push(Along::Many(Taps { index: fold(taps.index)?, ..taps }));
    }
    let result = b.narrow(&blend(b, Reduction::Sum, x, &shape, along)?, x.dtype());
    Ok(vec![if filter.is_none() && padding == "zeros" { b.select(&inside, result, 0)? } else { result }])
}

/// Mirrors an index into an axis, at the outermost elements' centres or at their edges.
fn reflect(b: &Builder, index: &View, size: &Dim, at_centres: bool) -> Result<View> {
    let shift = i64::from(!at_centres);
    let period = (size - 1 + shift) * 2;
    let positive = b.max(index, b.sub(-shift, index)?)?;
    let phase = b.binary(Function::Rem, positive, &period)?;
    b.min(&phase, b.sub(period - shift, &phase)?)
}

/// Samples the patches, with channels last, and multiplies them by the weights.
fn deform_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, weights) = (call.input_of_rank(0, 3)?, call.input_of_rank(1, 3)?);
    let (batch, channels, kernel) = (&x.shape()[..1], &x.shape()[1], &weights.shape()[2..]);
    let (windows, _) = Sliding::parse(call)?.windows(b, &x.shape()[2..], kernel)?;
    let (rank, counts) = (windows.len(), Vec::from_iter(windows.iter().map(|window| window.count.clone())));
    let cut = |total: &Dim, name: &str| {
        let parts = call.int(name, 1)?;
        match b.floor_div(total, parts).filter(|each| b.equal(each * parts, total)) {
            Some(each) => Ok([parts.into(), each]),
            None => bail!("its {name} is {parts}, which does not divide {} channels", b.hint(total)),
        }
    };
    let (moved_together, inputs) = (cut(channels, "offset_group")?, cut(channels, "group")?);
    let outputs = cut(&weights.shape()[0], "group")?;
    ensure!(b.equal(&inputs[1], &weights.shape()[1]), "its weights do not fit {} channels", b.hint(channels));

    // Patches are `[batch, positions.., taps.., offset groups, channels in one]`.
    let shape = [batch, &counts, kernel, &moved_together].concat();
    let per_tap = |index: usize, values: i64| {
        let (given, sets) = (call.input(index), &moved_together[..1]);
        let expected = [batch, &[&sets[0] * product(kernel) * values], &counts].concat();
        let [found, wanted] = [given.shape(), &expected].map(|shape| b.hints(shape));
        ensure!(
            b.equal_shapes(given.shape(), &expected),
            "input {index} has the shape {found:?}, but needs {wanted:?}"
        );
        let split = b.reshape(&b.widen(given), &[batch, sets, kernel, &[values.into()], &counts].concat())?;
        let order = [0].into_iter().chain(rank + 3..2 * rank + 3).chain(2..rank + 2).chain([1, rank + 2]);
        b.permute(&split, &order.collect::<Vec<_>>())
    };
    let (offsets, last) = (per_tap(2, rank as i64)?, shape.len() - 1);
    let mut along = unchanged(0..1);
    for (axis, window) in windows.iter().enumerate() {
        let Position { whole, fraction } =
            Position::of(b, &b.slice(&offsets, last, &(axis as i64).into(), &Dim::ONE, 1)?)?;
        let step = |axis: usize, by: i64| b.mul(b.cast(&b.coordinate(&shape, axis), DType::I32), by);
        let regular =
            b.sub(b.add(step(1 + axis, window.stride)?, step(1 + rank + axis, window.dilation)?)?, &window.before)?;
        let taps = Filter::Linear.taps(b, &Position { whole: b.add(whole, regular)?, fraction })?;
        along.push(Along::Many(taps.inside(b, &x.shape()[2 + axis])?));
    }
    along.extend(unchanged(last - 1..last + 1));
    let source = b.reshape(&b.move_axis(x, 1, rank + 1), &[batch, &x.shape()[2..], &moved_together].concat())?;
    let mut patches = blend(b, Reduction::Sum, &source, &shape, along)?;
    if call.optional(4).is_some() {
        patches = b.mul(patches, per_tap(4, 1)?)?;
    }

    let (rows, taps, [groups, each]) = (&batch[0] * product(&counts), product(kernel), inputs);
    let patches =
        b.reshape(&b.narrow(&patches, x.dtype()), &[rows.clone(), taps.clone(), groups.clone(), each.clone()])?;
    let patches = b.reshape(&b.move_axis(&patches, 2, 0), &[groups.clone(), rows, &taps * &each])?;
    let matrices = b.reshape(&b.move_axis(weights, 1, rank + 1), &[groups, outputs[1].clone(), taps * each])?;
    let products = b.move_axis(&b.matmul(&patches, &b.move_axis(&matrices, 2, 1))?, 0, 1);
    let result = b.move_axis(&b.reshape(&products, &[batch, &counts, &weights.shape()[..1]].concat())?, rank + 1, 1);
    Ok(vec![call.optional(3).map_or(Ok(result.clone()), |bias| b.add(&result, per_channel(b, bias, &result)?))?])
}
