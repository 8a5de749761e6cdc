//! Sequences of tensors. The engine keeps their lists, so most of these operators run between two stages.
//!
//! A sequence has the type of its elements; see [`crate::container`]. To split or join one, the engine moves whole
//! elements that lie end to end. The lowerings here turn that order into the order of the joined tensor, and back.

use super::call::required;
use super::control::never_lowered;
use super::prelude::*;
use crate::container::Container;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConcatFromSequence", 1..=1, concat_types, never_lowered),
    operator("SequenceAt", 2..=2, indexed_types, never_lowered),
    operator("SequenceConstruct", 1..=ANY, |site| Ok(vec![site.same(0.., ELEMENT)?]), never_lowered),
    operator("SequenceEmpty", 0..=0, empty_types, |b, call| filled(b, Container::Sequence, empty_type(call)?))
        .on_containers(),
    operator("SequenceErase", 1..=2, indexed_types, never_lowered),
    operator("SequenceInsert", 2..=3, insert_types, never_lowered),
    operator("SequenceLength", 1..=1, |_| Ok(vec![DType::I64]), never_lowered),
    operator("SplitToSequence", 1..=2, indexed_types, never_lowered),
];

/// With the attributes of a SplitToSequence: its inputs, and then the position of the element that it gives.
pub(crate) const SPLIT_PART: Operator = operator("SplitPart", 1..=3, indexed_types, split_part);
/// With the inputs of a SplitToSequence: its parts end to end, and where each starts and the last ends along the axis.
pub(crate) static PARTS: Operator = operator("", 1..=2, indexed_types, parts);
/// The inverse, with the attributes of a ConcatFromSequence.
pub(crate) static JOINED: Operator = operator("", 2..=2, indexed_types, joined);

const ELEMENT: Class = Class("of 8 bits or more", |dtype| dtype.bits() >= 8);

/// What the engine does for a node.
#[derive(Clone, Copy, Debug)]
pub enum SequenceStep {
    At,
    Construct,
    Erase,
    Insert,
    Length,
    /// Makes a sequence of what `PARTS` gives.
    Cut {
        axis: i64,
        keeps_axis: bool,
    },
    /// Gives what `JOINED` takes.
    Join {
        axis: i64,
        adds_axis: bool,
    },
}

impl SequenceStep {
    pub(crate) fn of(node: &Node) -> Result<Option<SequenceStep>> {
        Ok(Some(match node.op_type.as_str() {
            _ if node.custom.is_some() => return Ok(None),
            "SequenceAt" => SequenceStep::At,
            "SequenceConstruct" => SequenceStep::Construct,
            "SequenceErase" => SequenceStep::Erase,
            "SequenceInsert" => SequenceStep::Insert,
            "SequenceLength" => SequenceStep::Length,
            "SplitToSequence" => SequenceStep::Cut { axis: node.int("axis", 0)?, keeps_axis: keeps_axis(node)? },
            "ConcatFromSequence" => SequenceStep::Join {
                axis: *required(node.optional_int("axis")?, "axis")?,
                adds_axis: node.flag("new_axis", false)?,
            },
            _ => return Ok(None),
        }))
    }
}

fn keeps_axis(split: &Node) -> Result<bool> {
    Ok(split.input_id(1).is_some() || split.flag("keepdims", true)?)
}

fn indexed_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], ELEMENT).and(rearranged(site))
}

fn concat_types(site: &Site) -> Result<Vec<DType>> {
    SequenceStep::of(site).and(indexed_types(site))
}

fn insert_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([2], INTEGER)?;
    Ok(vec![site.same([0, 1], ELEMENT)?])
}

fn empty_type(node: &Node) -> Result<DType> {
    Ok(node.dtype_attribute("dtype")?.unwrap_or(DType::F32))
}

fn empty_types(site: &Site) -> Result<Vec<DType>> {
    let dtype = empty_type(site)?;
    ensure!(ELEMENT.1(dtype), "its dtype is {dtype}, but must be {}", ELEMENT.0);
    Ok(vec![dtype])
}

/// An empty sequence, or an empty optional.
pub(super) fn filled(b: &Builder, container: Container, dtype: DType) -> Result<Vec<View>> {
    let shape = Vec::from_iter(container.shape().into_iter().map(|size| Dim::from(size as i64)));
    Ok(vec![b.full(dtype, &shape, 0)?])
}

/// How a SplitToSequence cuts its axis.
enum Split<'a> {
    /// So many parts, of this size but for the last.
    Even {
        count: Dim,
        size: Dim,
    },
    Listed(&'a View),
}

fn split<'a>(b: &Builder, call: &'a Call, total: &Dim) -> Result<Split<'a>> {
    let size = match call.optional(1) {
        None => Dim::ONE,
        Some(size) if size.rank() == 0 => b.read_dim(size)?,
        Some(sizes) if sizes.rank() == 1 => return Ok(Split::Listed(sizes)),
        Some(sizes) => bail!("its split has rank {}, but must be a scalar or a vector", sizes.rank()),
    };
    let Some(count) = b.ceil_div(total, &size) else { bail!("its split is {}, but must be positive", b.hint(&size)) };
    Ok(Split::Even { count, size })
}

fn split_part(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis, position) = (call.input(0), call.axis("axis", 0)?, b.read_dim(call.input(2))?);
    let total = &x.shape()[axis];
    let index = |count: Dim| {
        let index = if b.below(&position, 0) { &position + &count } else { position.clone() };
        let is_within = b.at_most(0, &index) && b.below(&index, &count);
        ensure!(is_within, "position {} is out of range for a sequence of {}", b.hint(&position), b.hint(&count));
        Ok(index)
    };
    let part = match split(b, call, total)? {
        Split::Even { count, size } => {
            let start = index(count)? * &size;
            b.slice(x, axis, &start, &b.smaller(size, total - &start), 1)?
        }
        Split::Listed(sizes) => {
            let mut parts = b.split(x, axis, &b.read_dims(sizes)?)?;
            parts.swap_remove(b.specialize(&index((parts.len() as i64).into())?) as usize)
        }
    };
    Ok(vec![if keeps_axis(call)? { part } else { b.squeeze(&part, &[axis])? }])
}

fn parts(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    let (outer, total) = (product(&x.shape()[..axis]), &x.shape()[axis]);
    let bounds = match split(b, call, total)? {
        Split::Even { count, size } => b.min(b.mul(b.iota(DType::I64, &(count + 1)), &size)?, total)?,
        Split::Listed(sizes) => b.scan(&b.pad(&b.cast(sizes, DType::I64), &[[Dim::ONE, Dim::ZERO]], 0)?, 0, false)?,
    };
    let moved = reordered(b, x, axis, |rows| {
        let [start, size] = part_at(b, &bounds, &b.div(rows, &outer)?)?;
        let within = b.sub(rows, b.mul(&start, &outer)?)?;
        let along = b.add(start, b.binary(Function::Rem, &within, &size)?)?;
        b.add(b.mul(b.div(within, size)?, total)?, along)
    })?;
    Ok(vec![moved, bounds])
}

fn joined(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, axis) = (call.input(0), call.axis("axis", 0)?);
    let (outer, total) = (product(&x.shape()[..axis]), &x.shape()[axis]);
    let moved = reordered(b, x, axis, |rows| {
        let along = b.binary(Function::Rem, rows, total)?;
        let [start, size] = part_at(b, call.input(1), &along)?;
        let within = b.add(b.mul(b.div(rows, total)?, size)?, b.sub(along, &start)?)?;
        b.add(b.mul(start, &outer)?, within)
    })?;
    Ok(vec![moved])
}

/// `x` as a matrix that is cut after `axis`, with each row taken from where `sources` says.
fn reordered(b: &Builder, x: &View, axis: usize, sources: impl Fn(&View) -> Result<View>) -> Result<View> {
    if b.equal(product(&x.shape()[..axis]), 1) || b.equal(x.count(), 0) {
        return Ok(x.clone());
    }
    let (rows, width) = (product(&x.shape()[..=axis]), product(&x.shape()[axis + 1..]));
    let sources = sources(&b.iota(DType::I64, &rows))?;
    b.reshape(&b.take_along(&b.reshape(x, &[rows, width])?, 0, &sources)?, x.shape())
}

/// The start and the size of the part that holds each position of the axis.
fn part_at(b: &Builder, bounds: &View, positions: &View) -> Result<[View; 2]> {
    let next = b.search(bounds, &b.add(positions, 1)?)?;
    let (start, end) = (b.take_along(bounds, 0, &b.sub(&next, 1)?)?, b.take_along(bounds, 0, &next)?);
    Ok([start.clone(), b.sub(end, start)?])
}
