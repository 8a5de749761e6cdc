//! Operators that read at given indices.

use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] =
    &[operator("Gather", 2..=2, rearranged, gather), operator("GatherElements", 2..=2, rearranged, gather_elements)];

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
