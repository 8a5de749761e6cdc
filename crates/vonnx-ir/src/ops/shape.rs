//! Operators that make, measure or rearrange tensors without reading their elements.

use super::call::{axes, axis, axis_set, required};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Concat", 1..=ANY, same_type, concat),
    operator("ConstantOfShape", 1..=1, constant_of_shape_types, constant_of_shape),
    operator("Expand", 2..=2, rearranged, expand),
    operator("Flatten", 1..=1, same_type, flatten),
    operator("Identity", 1..=1, same_type, |_, call| Ok(call.all_inputs())),
    operator("Range", 3..=3, numbers, range),
    operator("Reshape", 2..=2, rearranged, reshape).since(5),
    operator("Shape", 1..=1, |_| Ok(vec![DType::I64]), shape),
    operator("Size", 1..=1, |_| Ok(vec![DType::I64]), size),
    operator("Slice", 1..=5, rearranged, slice),
    operator("Split", 1..=2, |site| Ok(rearranged(site)?.repeat(site.outputs.len())), split).since(2),
    operator("Squeeze", 1..=2, rearranged, squeeze),
    operator("Tile", 2..=2, rearranged, tile).since(6),
    operator("Transpose", 1..=1, same_type, transpose),
    operator("Unsqueeze", 1..=2, rearranged, unsqueeze),
];

/// A shorter range is listed on the host, where shape arithmetic can use it.
const LONGEST_LISTED_RANGE: i64 = 16;

fn concat(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let join = |parts: &[View]| Ok(vec![b.concat(parts, axis(call.int("axis", 1)?, parts[0].rank())?)?]);
    // Like PyTorch, ONNX Runtime passes over an empty tensor that does not fit the others.
    join(&call.all_inputs()).or_else(|misfit| {
        let filled = Vec::from_iter(call.all_inputs().into_iter().filter(|part| !b.equal(part.count(), 0)));
        if !filled.is_empty() {
            return join(&filled);
        }
        // With nothing filled, the first part gives the other sizes.
        let (parts, mut shape) = (call.all_inputs(), call.input(0).shape().to_vec());
        if parts.iter().any(|part| part.rank() != shape.len()) {
            return Err(misfit);
        }
        let along = axis(call.int("axis", 1)?, shape.len())?;
        shape[along] = parts.iter().fold(Dim::ZERO, |total, part| total + &part.shape()[along]);
        let empty = b.full(parts[0].dtype(), &shape, 0)?;
        if b.equal(empty.count(), 0) { Ok(vec![empty]) } else { Err(misfit) }
    })
}

fn constant_of_shape_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], INTEGER)?;
    let value = site.tensor("value")?;
    ensure!(value.is_none_or(|value| value.count() == 1), "its value must have one element");
    Ok(vec![value.map_or(DType::F32, |value| value.dtype())])
}

fn constant_of_shape(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let shape = b.read_dims(call.input(0))?;
    Ok(vec![match call.tensor("value")? {
        Some(value) => b.expand(&b.scalar(&b.constant(value))?, &shape)?,
        None => b.full(DType::F32, &shape, 0)?,
    }])
}

fn expand(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let shape = b.broadcast_shape(&[call.input(0).shape(), &b.read_dims(call.input(1))?])?;
    Ok(vec![b.expand(call.input(0), &shape)?])
}

fn flatten(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, cut) = (call.input(0), call.int("axis", 1)?);
    let (outer, inner) = x.shape().split_at(if cut == x.rank() as i64 { x.rank() } else { axis(cut, x.rank())? });
    Ok(vec![b.reshape(x, &[product(outer), product(inner)])?])
}

fn range(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (start, limit, delta) = (b.scalar(call.input(0))?, b.scalar(call.input(1))?, b.scalar(call.input(2))?);
    let count = if start.dtype().is_float() {
        let [start, limit, delta] = [&start, &limit, &delta].map(|view| b.widen(view));
        let steps = steps_within(b, &b.sub(limit, start)?, &delta)?;
        // Drivers differ on a float that no integer holds. NaN counts as no step.
        let count = b.select(&b.lt(&steps, (1u64 << 62) as f64)?, b.cast(&steps, DType::I64), i64::MAX)?;
        b.read_dim(&b.select(&b.lt(0, &steps)?, count, 0)?)?
    } else {
        let (distance, step) = (b.read_dim(&limit)? - b.read_dim(&start)?, b.read_dim(&delta)?);
        let steps = if b.below(&step, 0) { b.ceil_div(-&distance, -&step) } else { b.ceil_div(distance, step) };
        let Some(steps) = steps else { bail!("its delta is 0") };
        steps
    };
    let count = b.larger(count, 0);
    b.check_shape(std::slice::from_ref(&count))?;
    let [wide_start, wide_delta] = [&start, &delta].map(|view| b.widen(view));
    let steps = match count.fixed().filter(|&count| count <= LONGEST_LISTED_RANGE) {
        Some(count) => b.cast(&b.vector(&(0..count).map(Dim::from).collect::<Vec<_>>()), wide_start.dtype()),
        None => b.iota(wide_start.dtype(), &count),
    };
    Ok(vec![b.narrow(&b.add(wide_start, b.mul(steps, wide_delta)?)?, start.dtype())])
}

/// The ceiling of the exact quotient. One that is rounded to f32 can land on a whole number, and lose the last element.
fn steps_within(b: &Builder, distance: &View, delta: &View) -> Result<View> {
    if b.features.f64 {
        return Ok(b.unary(Function::Ceil, &b.div(b.cast(distance, DType::F64), b.cast(delta, DType::F64))?));
    }
    let quotient = b.div(distance, delta)?;
    let ceiling = b.unary(Function::Ceil, &quotient);
    let [rest, step] = [&b.binary(Function::Rem, distance, delta)?, delta].map(|x| b.unary(Function::Abs, x));
    let is_just_over = b.and(b.lt(0, &rest)?, b.lt(b.add(&rest, &rest)?, step)?)?;
    let was_rounded_down = b.and(b.and(b.eq(&ceiling, &quotient)?, b.lt(0, &quotient)?)?, is_just_over)?;
    b.select(&was_rounded_down, b.add(&ceiling, 1)?, &ceiling)
}

fn reshape(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, mut shape) = (call.input(0), b.read_dims(call.input(1))?);
    let asked = b.hints(&shape);
    let mut inferred = None;
    for (axis, size) in shape.iter_mut().enumerate() {
        // Where the copied size is the size asked for anyway, a 0 needs no trace of its own.
        if x.shape().get(axis) != Some(size) && !call.flag("allowzero", false)? && b.equal(&*size, 0) {
            let Some(copied) = x.shape().get(axis) else { bail!("the shape {asked:?} copies an axis that is missing") };
            *size = copied.clone();
        } else if b.equal(&*size, -1) {
            ensure!(inferred.replace(axis).is_none(), "the shape {asked:?} has more than one -1");
            *size = Dim::ONE;
        }
    }
    if let Some(axis) = inferred {
        let rest = product(&shape);
        let size = x.count().exact_div(&rest).filter(|size| *size != 0).or_else(|| b.floor_div(x.count(), rest));
        // Any size fits beside a 0. ONNX Runtime takes the one that would fit if the empty axes were not there.
        let filled = |sizes: &[Dim]| product(sizes.iter().filter(|size| !b.equal(*size, 0)));
        let size = size.or_else(|| b.floor_div(filled(x.shape()), filled(&shape)));
        let Some(size) = size else { bail!("the -1 in the shape {asked:?} cannot be worked out") };
        shape[axis] = size;
    }
    Ok(vec![b.reshape(x, &shape)?])
}

fn shape(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (shape, rank) = (call.input(0).shape(), call.input(0).rank() as i64);
    let bound = |given: i64| if given < 0 { given + rank } else { given }.clamp(0, rank) as usize;
    let (start, end) = (bound(call.int("start", 0)?), bound(call.int("end", rank)?));
    let sizes = &shape[start..end.max(start)];
    sizes.iter().try_for_each(|size| ensure_countable(b, size))?;
    Ok(vec![b.vector(sizes)])
}

fn size(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let count = call.input(0).count();
    ensure_countable(b, &count)?;
    Ok(vec![b.full(DType::I64, &[], count)?])
}

/// Kernels check their sizes in every run. A size that only becomes a value would saturate unnoticed in a later one.
fn ensure_countable(b: &Builder, size: &Dim) -> Result<()> {
    let is_countable = size.as_symbol().is_some() || b.below(size, crate::builder::MAX_COUNT);
    ensure!(is_countable, "a tensor of {} elements or more is too large", b.hint(size));
    Ok(())
}

pub(super) fn slice(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut x = call.input(0).clone();
    let starts = required(call.dims_or_input(b, "starts", 1)?, "starts")?;
    let ends = required(call.dims_or_input(b, "ends", 2)?, "ends")?;
    let sliced = call.ints_or_input(b, "axes", 3)?.filter(|given| !given.is_empty());
    let sliced = sliced.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.ints_or_input(b, "steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let agree = [ends.len(), sliced.len(), steps.len()].iter().all(|&count| count == starts.len());
    ensure!(agree, "its starts, ends, axes and steps differ in length");
    for (index, axis) in axes(&sliced, x.rank())?.into_iter().enumerate() {
        // Any longer step takes one element too, and this one cannot overflow.
        let (size, step) = (x.shape()[axis].clone(), steps[index].clamp(-(1 << 48), 1 << 48));
        ensure!(step != 0, "a step is 0");
        let bound = |given: &Dim, low: i64, high: &Dim| {
            let given = given.fixed().map_or(given.clone(), |value| value.clamp(-(1 << 50), 1 << 50).into());
            let from_start = if b.below(&given, 0) { given + &size } else { given };
            b.smaller(b.larger(from_start, low), high)
        };
        let (start, distance) = if step > 0 {
            let start = bound(&starts[index], 0, &size);
            (start.clone(), bound(&ends[index], 0, &size) - start)
        } else {
            let start = bound(&starts[index], 0, &(&size - 1));
            // To ONNX Runtime, the greatest integers mean "to the end" in either direction.
            let is_open = [i32::MAX.into(), i64::MAX].iter().any(|&marker: &i64| b.equal(&ends[index], marker));
            (start.clone(), if is_open { start + 1 } else { start - bound(&ends[index], -1, &(&size - 1)) })
        };
        let length = b.ceil_div(b.larger(distance, 0), step.abs()).expect("the step is not 0");
        x = b.slice(&x, axis, &start, &length, if length == 1 { 1 } else { step })?;
    }
    Ok(vec![x])
}

fn split(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis, parts) = (call.input(0), call.axis("axis", 0)?, call.outputs.len());
    let sizes = match call.dims_or_input(b, "split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None => {
            let Some(each) = b.ceil_div(&x.shape()[axis], parts as i64) else { bail!("it has no outputs") };
            let mut sizes = vec![each.clone(); parts];
            sizes[parts - 1] = &x.shape()[axis] - each * (parts as i64 - 1);
            sizes
        }
    };
    ensure!(sizes.len() == parts, "it has {parts} outputs, but {} sizes", sizes.len());
    b.split(x, axis, &sizes)
}

fn squeeze(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let removed = match call.ints_or_input(b, "axes", 1)?.filter(|given| !given.is_empty()) {
        Some(given) => axis_set(&given, x.rank())?,
        None => (0..x.rank()).filter(|&axis| b.equal(&x.shape()[axis], 1)).collect(),
    };
    Ok(vec![b.squeeze(x, &removed)?])
}

fn tile(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, repeats) = (call.input(0), b.read_dims(call.input(1))?);
    ensure!(repeats.len() == x.rank(), "it has {} repeats for rank {}", repeats.len(), x.rank());
    let pairs = || repeats.iter().zip(x.shape());
    let spaced = (0..x.rank()).fold(x.clone(), |view, axis| b.unsqueeze(&view, 2 * axis));
    let interleaved: Vec<Dim> = pairs().flat_map(|(times, size)| [times.clone(), size.clone()]).collect();
    let shape: Vec<Dim> = pairs().map(|(times, size)| times * size).collect();
    Ok(vec![b.reshape(&b.expand(&spaced, &interleaved)?, &shape)?])
}

fn transpose(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let order = call.ints("perm")?.map_or_else(|| Ok((0..x.rank()).rev().collect()), |perm| axes(perm, x.rank()))?;
    Ok(vec![b.permute(x, &order)?])
}

fn unsqueeze(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, given) = (call.input(0), required(call.ints_or_input(b, "axes", 1)?, "axes")?);
    let mut added = axes(&given, x.rank() + given.len())?;
    added.sort_unstable();
    Ok(vec![added.into_iter().fold(x.clone(), |view, axis| b.unsqueeze(&view, axis))])
}
