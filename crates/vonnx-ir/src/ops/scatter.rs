//! Operators that write at given indices.

use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Scatter", 3..=3, scatter_types, scatter_elements),
    operator("ScatterElements", 3..=3, scatter_types, scatter_elements),
    operator("ScatterND", 3..=3, scatter_types, scatter_nd),
    operator("TensorScatter", 2..=3, tensor_scatter_types, tensor_scatter),
];

fn reduction(node: &Node) -> Result<&'static str> {
    node.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])
}

fn scatter_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([1], INTEGER)?;
    Ok(vec![site.same([0, 2], if reduction(site)? == "mean" { NUMBER } else { EVERY })?])
}

/// [`Builder::scatter`] with the node's reduction.
fn scatter(b: &Builder, node: &Node, data: &View, targets: &View, updates: &View) -> Result<View> {
    let reduction = match reduction(node)? {
        "add" => Some(Reduction::Sum),
        "mul" => Some(Reduction::Product),
        "max" => Some(Reduction::Max),
        "min" => Some(Reduction::Min),
        "mean" => return scatter_mean(b, data, targets, updates),
        _ => None,
    };
    b.scatter(data, targets, updates, reduction)
}

fn scatter_mean(b: &Builder, data: &View, targets: &View, updates: &View) -> Result<View> {
    let total = |data: &View, updates: &View| b.scatter(data, targets, updates, Some(Reduction::Sum));
    let counts = total(&b.full(DType::I32, &data.shape()[..1], 1)?, &b.full(DType::I32, targets.shape(), 1)?)?;
    let counts = b.along(&counts, 0, data.rank());
    if data.dtype().is_float() {
        let sums = total(&b.widen(data), &b.widen(updates))?;
        return Ok(b.narrow(&b.div(&sums, b.cast(&counts, sums.dtype()))?, data.dtype()));
    }
    // Quotients and remainders are added apart, so that no sum overflows.
    let wide = if data.dtype() == DType::U64 { DType::U64 } else { DType::I64 };
    let counts = b.cast(&counts, wide);
    let divided = |function: Function| {
        let updates = b.binary(function, b.cast(updates, wide), b.take_along(&counts, 0, targets)?)?;
        total(&b.binary(function, b.cast(data, wide), &counts)?, &updates)
    };
    let rest = divided(Function::Rem)?;
    let borrow = b.cast(&b.lt(b.binary(Function::Rem, &rest, &counts)?, 0)?, wide);
    Ok(b.cast(&b.sub(b.add(divided(Function::Div)?, b.div(rest, &counts)?)?, borrow)?, data.dtype()))
}

fn scatter_elements(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (data, indices, updates, axis) = (call.input(0), call.input(1), call.input(2), call.axis("axis", 0)?);
    let within = |other: usize| other == axis || b.at_most(&indices.shape()[other], &data.shape()[other]);
    let fits = b.equal_shapes(indices.shape(), updates.shape()) && indices.rank() == data.rank();
    ensure!(fits && (0..data.rank()).all(within), "{}", mismatch(b, call));
    let mut targets = b.full(DType::I64, indices.shape(), 0)?;
    for (other, size) in data.shape().iter().enumerate() {
        let index =
            if other == axis { b.checked_indices(indices, size)? } else { b.coordinate(indices.shape(), other) };
        targets = b.add(b.mul(targets, size)?, b.cast(&index, DType::I64))?;
    }
    let result = scatter(b, call, &b.flatten(data)?, &b.flatten(&targets)?, &b.flatten(updates)?)?;
    Ok(vec![b.reshape(&result, data.shape())?])
}

fn scatter_nd(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (data, indices, updates) = (call.input(0), call.input_of_rank(1, 1)?, call.input(2));
    let last = indices.rank() - 1;
    let (outer, depth) = (&indices.shape()[..last], b.specialize(&indices.shape()[last]) as usize);
    ensure!(depth <= data.rank(), "{}", mismatch(b, call));
    let (indexed, inner) = data.shape().split_at(depth);
    ensure!(b.equal_shapes(updates.shape(), &[outer, inner].concat()), "{}", mismatch(b, call));
    let mut targets = b.full(DType::I64, outer, 0)?;
    for (axis, size) in indexed.iter().enumerate() {
        let index = b.squeeze(&b.slice(indices, last, &(axis as i64).into(), &Dim::ONE, 1)?, &[last])?;
        targets = b.add(b.mul(targets, size)?, b.checked_indices(&index, size)?)?;
    }
    let rows = |x: &View, leading: &[Dim]| b.reshape(x, &[&[product(leading)], inner].concat());
    let result = scatter(b, call, &rows(data, indexed)?, &b.flatten(&targets)?, &rows(updates, outer)?)?;
    Ok(vec![b.reshape(&result, data.shape())?])
}

fn mismatch(b: &Builder, call: &Call) -> String {
    let [data, indices, updates] = [0, 1, 2].map(|index| b.hints(call.input(index).shape()));
    format!("its data of {data:?}, indices of {indices:?} and updates of {updates:?} do not fit together")
}

fn is_circular(node: &Node) -> Result<bool> {
    Ok(node.choice("mode", &["linear", "circular"])? == "circular")
}

fn tensor_scatter_types(site: &Site) -> Result<Vec<DType>> {
    is_circular(site).and(site.expect([2], INTEGER))?;
    Ok(vec![site.same([0, 1], EVERY)?])
}

/// The updates of one sequence are consecutive, so each element of the cache can work out which one it gets.
fn tensor_scatter(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (cache, update, axis) = (call.input(0), call.input(1), call.axis("axis", -2)?);
    ensure!(axis > 0, "its axis is the batch");
    let (shape, rank) = (cache.shape(), cache.rank());
    let fits = |other: usize| match other == axis {
        true => b.at_most(&update.shape()[axis], &shape[axis]),
        false => b.equal(&update.shape()[other], &shape[other]),
    };
    let [given, room] = [update, cache].map(|view| b.hints(view.shape()));
    ensure!(update.rank() == rank && (0..rank).all(fits), "an update of {given:?} does not fit a cache of {room:?}");
    let (room, length) = (&shape[axis], &update.shape()[axis]);
    let starts = call.optional(2).map_or_else(|| b.full(DType::I64, &shape[..1], 0), |x| Ok(b.cast(x, DType::I64)))?;
    ensure!(b.equal_shapes(starts.shape(), &shape[..1]), "it needs one write index for each of the batch");
    let positions = b.cast(&b.coordinate(shape, axis), DType::I64);
    let offsets = if is_circular(call)? {
        let starts = b.check(&starts, &b.le(0, &starts)?, "a write index is negative")?;
        let offsets = b.sub(positions, b.along(&b.binary(Function::Rem, starts, room)?, 0, rank))?;
        b.select(&b.lt(&offsets, 0)?, b.add(&offsets, room)?, &offsets)?
    } else {
        let valid = b.and(b.le(0, &starts)?, b.le(&starts, room - length)?)?;
        b.sub(positions, b.along(&b.check(&starts, &valid, "an update reaches outside the cache")?, 0, rank))?
    };
    let mut coordinates: Vec<_> = (0..rank).map(Coordinate::Axis).collect();
    coordinates[axis] = Coordinate::Index(offsets.clone());
    let is_written = b.and(b.le(0, &offsets)?, b.lt(&offsets, length)?)?;
    Ok(vec![b.select(&is_written, b.take(update, shape, &coordinates)?, cache)?])
}
