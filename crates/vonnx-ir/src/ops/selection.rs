//! Operators that pick elements by their values.

use super::call::{axis, required};
use super::prelude::*;
use crate::primitive::Routine;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Compress", 2..=2, |site| site.expect([1], BOOL).map(|()| vec![site.dtype(0)]), compress),
    operator("NonMaxSuppression", 2..=5, suppression_types, suppression),
    operator("NonZero", 1..=1, |_| Ok(vec![DType::I64]), non_zero),
    operator("TopK", 1..=2, |site| Ok([rearranged(site)?, vec![DType::I64]].concat()), top_k),
    operator("Unique", 1..=1, |site| Ok(vec![site.dtype(0), DType::I64, DType::I64, DType::I64]), unique),
];

/// The first input and the axis that the node names, or without one, the input as a vector.
fn along_optional_axis(b: &Builder, call: &Call) -> Result<(View, usize)> {
    let x = call.input(0);
    match call.optional_int("axis")? {
        Some(&given) => Ok((x.clone(), axis(given, x.rank())?)),
        None => Ok((b.flatten(x)?, 0)),
    }
}

fn compress(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let ((x, axis), condition) = (along_optional_axis(b, call)?, b.flatten(call.input(1))?);
    let condition = b.slice(&condition, 0, &Dim::ZERO, &b.smaller(condition.count(), &x.shape()[axis]), 1)?;
    Ok(vec![b.take_along(&x, axis, &b.shared_true_positions(&condition)?)?])
}

fn non_zero(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let positions = b.shared_true_positions(&b.cast(x, DType::Bool))?;
    if x.rank() == 0 {
        // ONNX Runtime takes a scalar for a vector.
        return Ok(vec![b.full(DType::I64, &[Dim::ONE, positions.count()], 0)?]);
    }
    let rows: Vec<View> = unravel(b, &positions, x.shape())?.iter().map(|index| b.unsqueeze(index, 0)).collect();
    Ok(vec![b.concat(&rows, 0)?])
}

/// The index along each axis of row-major positions, as int64.
fn unravel(b: &Builder, positions: &View, shape: &[Dim]) -> Result<Vec<View>> {
    let index = |axis: usize| {
        let index = b.binary(Function::Rem, b.div(positions, product(&shape[axis + 1..]))?, &shape[axis])?;
        Ok(b.cast(&index, DType::I64))
    };
    (0..shape.len()).map(index).collect()
}

fn top_k(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let axis = call.axis("axis", -1)?;
    let last = call.input(0).rank() - 1;
    let x = b.move_axis(call.input(0), axis, last);
    let count = match call.optional(1) {
        Some(count) => b.read_dim(count)?,
        None => Dim::from(*required(call.optional_int("k")?, "k")?),
    };
    let keys = b.sort_keys(&x)?;
    let order = b.arg_sort(&if call.flag("largest", true)? { b.unary(Function::Not, &keys) } else { keys }, &count)?;
    Ok([b.take_last(&x, &order)?, b.cast(&order, DType::I64)].map(|result| b.move_axis(&result, last, axis)).into())
}

fn unique(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis) = along_optional_axis(b, call)?;
    let (size, keys) = (&x.shape()[axis], slice_keys(b, &x, axis)?);
    let order = b.arg_sort(&keys, size)?;
    let (sorted, ranks) = (b.take_last(&keys, &order)?, b.iota(DType::I32, size));
    let repeats = b.and(b.lt(0, &ranks)?, b.eq(&sorted, b.take_last(&sorted, &b.sub(&ranks, 1)?)?)?)?;
    let (starts, [keys, order]) = b.true_positions(&b.unary(Function::Not, &repeats), [&keys, &order])?;

    let distinct = starts.count();
    let mut firsts = b.take_last(&order, &starts)?;
    let mut counts = b.sub(b.pad(&starts, &[[Dim::from(-1), Dim::ONE]], size)?, &starts)?;
    let mut inverse = b.search(&b.take_last(&keys, &firsts)?, &keys)?;
    if !call.flag("sorted", true)? {
        let by_appearance = b.arg_sort(&firsts, &distinct)?;
        let first_of_each = b.take_last(&firsts, &inverse)?;
        (firsts, counts) = (b.take_last(&firsts, &by_appearance)?, b.take_last(&counts, &by_appearance)?);
        inverse = b.search(&firsts, &first_of_each)?;
    }
    let values = b.take_along(&x, axis, &firsts)?;
    Ok([values].into_iter().chain([firsts, inverse, counts].map(|result| b.cast(&result, DType::I64))).collect())
}

/// A key for each slice along an axis, in the slices' lexicographic order.
///
/// Each round ranks the slices by each element and packs two ranks into one key, which halves the elements.
fn slice_keys(b: &Builder, x: &View, axis: usize) -> Result<View> {
    let (columns, size) = (b.move_axis(x, axis, x.rank() - 1), &x.shape()[axis]);
    let mut elements = product(&columns.shape()[..x.rank() - 1]);
    if b.equal(&elements, 0) {
        return b.full(DType::I32, std::slice::from_ref(size), 0);
    }
    let mut keys = b.reshape(&b.sort_keys(&columns)?, &[elements.clone(), size.clone()])?;
    while !b.equal(&elements, 1) {
        let ranks = b.cast(&b.search(&b.take_last(&keys, &b.arg_sort(&keys, size)?)?, &keys)?, DType::I64);
        elements = (elements + 1).floor_div(&2.into());
        // An odd element out is paired with itself, as positions are clamped.
        let even = b.mul(b.iota(DType::I32, &elements), 2)?;
        keys = b.add(b.mul(b.take_along(&ranks, 0, &even)?, size)?, b.take_along(&ranks, 0, &b.add(&even, 1)?)?)?;
    }
    b.squeeze(&keys, &[0])
}

fn has_centres(node: &Node) -> Result<bool> {
    let format = node.int("center_point_box", 0)?;
    ensure!(matches!(format, 0 | 1), "its center_point_box is {format}, but must be 0 or 1");
    Ok(format == 1)
}

fn suppression_types(site: &Site) -> Result<Vec<DType>> {
    has_centres(site).and(site.expect([0, 1, 3, 4], SHORT_FLOAT)).and(site.expect([2], INTEGER))?;
    Ok(vec![DType::I64])
}

fn suppression(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (boxes, mut scores) = (b.widen(call.input(0)), b.widen(call.input(1)));
    let shape = scores.shape().to_vec();
    let fits = shape.len() == 3 && b.equal_shapes(boxes.shape(), &[shape[0].clone(), shape[2].clone(), 4.into()]);
    ensure!(fits, "its boxes of {:?} and scores of {:?} do not fit together", b.hints(boxes.shape()), b.hints(&shape));
    let setting = |index: usize, dtype: DType| {
        let given = call.optional(index).filter(|given| !b.equal(given.count(), 0));
        // Of several values, ONNX Runtime reads the first.
        given
            .map(|given| b.scalar(&b.slice(&b.flatten(&b.cast(given, dtype))?, 0, &Dim::ZERO, &Dim::ONE, 1)?))
            .transpose()
    };
    let most =
        setting(2, DType::I64)?.map_or_else(|| b.full(DType::I64, &[], 0), |most| b.clamp(&most, 0, i32::MAX))?;
    let overlap = setting(3, DType::F32)?.map_or_else(|| b.full(DType::F32, &[], 0), Ok)?;
    let is_share = b.and(b.le(0, &overlap)?, b.le(&overlap, 1)?)?;
    let overlap = b.check(&overlap, &is_share, "its iou_threshold is not between 0 and 1")?;

    let mut candidates = b.full(DType::I32, &shape[..2], &shape[2])?;
    if let Some(threshold) = setting(4, DType::F32)? {
        let passes = b.lt(threshold, &scores)?;
        candidates = b.sum(&b.never_empty(&b.cast(&passes, DType::I32), 2)?, &[2])?;
        scores = b.select(&passes, &scores, f64::NEG_INFINITY)?;
    }
    let order = b.arg_sort(&b.unary(Function::Not, &b.sort_keys(&scores)?), &shape[2])?;
    let operands =
        [&corners(b, &boxes, has_centres(call)?)?, &order, &candidates, &b.cast(&most, DType::I32), &overlap];
    let kept = b.routine(Routine::Suppress, &operands, DType::I32, &shape);

    let (positions, [order]) = b.true_positions(&kept, [&order])?;
    let mut columns = unravel(b, &positions, &shape)?;
    columns[2] = b.cast(&b.take_last(&b.flatten(&order)?, &positions)?, DType::I64);
    Ok(vec![b.concat(&columns.iter().map(|column| b.unsqueeze(column, 1)).collect::<Vec<_>>(), 1)?])
}

/// Each box as its lower and its upper corner.
fn corners(b: &Builder, boxes: &View, has_centres: bool) -> Result<View> {
    let halves = b.split(boxes, 2, &[2.into(), 2.into()])?;
    let (first, second) = (&halves[0], &halves[1]);
    let corners = match has_centres {
        true => [b.sub(first, b.mul(second, 0.5)?)?, b.add(first, b.mul(second, 0.5)?)?],
        false => [b.min(first, second)?, b.max(first, second)?],
    };
    b.concat(&corners, 2)
}
