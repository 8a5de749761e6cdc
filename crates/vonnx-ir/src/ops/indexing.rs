//! Operators that read at given indices.

use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gather", 2..=2, rearranged, gather),
    operator("GatherElements", 2..=2, rearranged, gather_elements),
    operator("GatherND", 2..=2, rearranged, gather_nd).since(11),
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
    let mut coordinates: Vec<_> = (0..x.rank()).map(Coordinate::Axis).collect();
    coordinates[axis] = Coordinate::Index(indices.clone());
    Ok(vec![b.take(x, indices.shape(), &coordinates)?])
}

/// The last axis of the indices holds a coordinate for each axis of the data that follows the shared batch axes.
fn gather_nd(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, indices) = (call.input(0), call.input_of_rank(1, 1)?);
    let last = indices.rank() - 1;
    let (batch, picked) = (call.int("batch_dims", 0)?, b.specialize(&indices.shape()[last]));
    ensure!((0..=last as i64).contains(&batch), "its batch_dims is {batch}, but its indices have rank {}", last + 1);
    let fits = (1..=x.rank() as i64 - batch).contains(&picked);
    ensure!(fits, "each index has {picked} coordinates after {batch} batch axes, but its data has rank {}", x.rank());
    let (batch, picked) = (batch as usize, picked as usize);

    let shape = [&indices.shape()[..last], &x.shape()[batch + picked..]].concat();
    let mut coordinates: Vec<_> = (0..batch).map(Coordinate::Axis).collect();
    for (column, size) in (0i64..).zip(&x.shape()[batch..batch + picked]) {
        let index = b.squeeze(&b.slice(indices, last, &column.into(), &Dim::ONE, 1)?, &[last])?;
        coordinates.push(Coordinate::Index(b.along(&b.checked_indices(&index, size)?, 0, shape.len())));
    }
    coordinates.extend((last..shape.len()).map(Coordinate::Axis));
    Ok(vec![b.take(x, &shape, &coordinates)?])
}
