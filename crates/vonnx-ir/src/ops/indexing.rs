//! Operators that read or mask by index.

use super::arithmetic::convert;
use super::call::axis;
use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[
    operator("EyeLike", 1..=1, |site| Ok(vec![site.dtype_attribute("dtype")?.unwrap_or(site.dtype(0))]), eye_like),
    operator("Gather", 2..=2, rearranged, gather),
    operator("GatherElements", 2..=2, rearranged, gather_elements),
    operator("GatherND", 2..=2, rearranged, gather_nd),
    operator("OneHot", 3..=3, |site| site.expect([0, 1], NUMBER).map(|()| vec![site.dtype(2)]), one_hot),
    operator("ReverseSequence", 2..=2, |site| batch_and_time(site).and(rearranged(site)), reverse_sequence),
    operator("Trilu", 1..=2, rearranged, trilu),
];

fn gather(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    let indices = b.checked_indices(call.input(1), &x.shape()[axis])?;
    if let (0, Some([element])) = (indices.rank(), b.elements(&indices).as_deref())
        && let Some(index) = element.as_dim()
    {
        return Ok(vec![b.squeeze(&b.slice(x, axis, index, &Dim::ONE, 1)?, &[axis])?]);
    }
    Ok(vec![b.take_along(x, axis, &indices)?])
}

fn gather_elements(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    let indices = b.checked_indices(call.input(1), &x.shape()[axis])?;
    ensure!(indices.rank() == x.rank(), "its indices have rank {}, but its data {}", indices.rank(), x.rank());
    // There is an index for each element, so where layers share them, their width counts.
    let indices = if b.at_most(&x.shape()[axis], i64::from(i32::MAX)) { b.cast(&indices, DType::I32) } else { indices };
    let mut coordinates: Vec<_> = (0..x.rank()).map(Coordinate::Axis).collect();
    coordinates[axis] = Coordinate::Index(indices.clone());
    Ok(vec![b.take(x, indices.shape(), &coordinates)?])
}

fn gather_nd(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, indices, batch) = (call.input(0), call.input_of_rank(1, 1)?, call.int("batch_dims", 0)?);
    let last = indices.rank() - 1;
    let depth = b.specialize(&indices.shape()[last]);
    let [data, given] = [x, indices].map(|view| b.hints(view.shape()));
    let misfit = format!("indices of shape {given:?} do not fit data of shape {data:?} with {batch} batch axes");
    ensure!((0..=last as i64).contains(&batch) && batch + depth <= x.rank() as i64, "{misfit}");
    let (batch, rest) = (batch as usize, (batch + depth) as usize);
    let shape = [&indices.shape()[..last], &x.shape()[rest..]].concat();
    // ONNX Runtime does not check the indices of empty slices.
    if b.equal(product(&x.shape()[rest..]), 0) {
        return Ok(vec![b.full(x.dtype(), &shape, 0)?]);
    }
    let (mut source, mut coordinates) = (x.clone(), Vec::from_iter((0..batch).map(Coordinate::Axis)));
    if !b.equal_shapes(&x.shape()[..batch], &indices.shape()[..batch]) {
        // ONNX Runtime shares the lookups out evenly among the data's batch, which broadcasts a batch of one.
        let (entries, lookups) = (product(&x.shape()[..batch]), product(&shape[..last]));
        let each = b.floor_div(&lookups, &entries).filter(|each| b.equal(each * &entries, &lookups));
        let Some(each) = each else { bail!("{misfit}") };
        let entry = b.reshape(&b.div(b.iota(DType::I64, &lookups), each)?, &shape[..last])?;
        source = b.reshape(x, &[&[entries], &x.shape()[batch..]].concat())?;
        coordinates = vec![Coordinate::Index(b.along(&entry, 0, shape.len()))];
    }
    for (column, size) in (0..).zip(&x.shape()[batch..rest]) {
        let index = b.squeeze(&b.slice(indices, last, &Dim::from(column), &Dim::ONE, 1)?, &[last])?;
        coordinates.push(Coordinate::Index(b.along(&b.checked_indices(&index, size)?, 0, shape.len())));
    }
    coordinates.extend((last..shape.len()).map(Coordinate::Axis));
    Ok(vec![b.take(&source, &shape, &coordinates)?])
}

fn one_hot(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (indices, depth, values) = (call.input(0), b.scalar(call.input(1))?, b.flatten(call.input(2))?);
    let depth = if depth.dtype().is_float() { (b.read_floats(&depth)?[0] as i64).into() } else { b.read_dim(&depth)? };
    let axis = axis(call.int("axis", -1)?, indices.rank() + 1)?;
    let indices = b.unsqueeze(&convert(b, indices, DType::I64)?, axis);
    let mut shape = indices.shape().to_vec();
    shape[axis] = depth.clone();
    b.check_shape(&shape)?;
    let indices = b.select(&b.lt(&indices, 0)?, b.add(&indices, depth)?, indices)?;
    ensure!(b.equal(values.count(), 2), "it has {} values, but needs two", b.hint(&values.count()));
    let [off, on] = [0, 1].map(|at| b.scalar(&b.slice(&values, 0, &Dim::from(at), &Dim::ONE, 1)?));
    Ok(vec![b.select(&b.eq(indices, b.cast(&b.coordinate(&shape, axis), DType::I64))?, on?, off?)?])
}

fn batch_and_time(node: &Node) -> Result<(usize, usize)> {
    match (node.int("batch_axis", 1)?, node.int("time_axis", 0)?) {
        (0, 1) => Ok((0, 1)),
        (1, 0) => Ok((1, 0)),
        (batch, time) => bail!("its batch_axis is {batch} and its time_axis {time}, but one must be 0 and the other 1"),
    }
}

fn reverse_sequence(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, (batch, time)) = (call.input_of_rank(0, 2)?, batch_and_time(call)?);
    let lengths = b.cast(&b.reshape(call.input(1), &x.shape()[batch..=batch])?, DType::I64);
    let valid = b.and(b.le(0, &lengths)?, b.le(&lengths, &x.shape()[time])?)?;
    let lengths = b.along(&b.check(&lengths, &valid, "a sequence length is out of range")?, batch, x.rank());
    let step = b.cast(&b.coordinate(x.shape(), time), DType::I64);
    let mut coordinates: Vec<_> = (0..x.rank()).map(Coordinate::Axis).collect();
    coordinates[time] =
        Coordinate::Index(b.select(&b.lt(&step, &lengths)?, b.sub(b.sub(lengths, 1)?, &step)?, step)?);
    Ok(vec![b.take(x, x.shape(), &coordinates)?])
}

/// How far each element of the last two axes is to the right of the main diagonal.
fn diagonals(b: &Builder, shape: &[Dim]) -> Result<View> {
    let [row, column] = [2, 1].map(|back| b.cast(&b.coordinate(shape, shape.len() - back), DType::I64));
    b.sub(column, row)
}

fn eye_like(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    ensure!(x.rank() == 2, "its input has rank {}, but must be a matrix", x.rank());
    let ones = b.eq(diagonals(b, x.shape())?, call.int("k", 0)?)?;
    Ok(vec![b.cast(&ones, call.dtype_attribute("dtype")?.unwrap_or(x.dtype()))])
}

fn trilu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    let edge = call.optional(1).map_or(b.full(DType::I64, &[], 0), |k| b.scalar(&b.cast(k, DType::I64)))?;
    let diagonal = diagonals(b, x.shape())?;
    let is_kept = if call.flag("upper", true)? { b.le(edge, diagonal)? } else { b.le(diagonal, edge)? };
    Ok(vec![b.select(&is_kept, x, 0)?])
}
