//! Rotary position embeddings.

use super::heads::*;
use super::prelude::*;
use crate::primitive::Rotation;

pub(super) const OPERATORS: &[Operator] = &[
    operator(ROTARY_EMBEDDING, 3..=4, standard_types, embed).since(23),
    operator(ROTARY_EMBEDDING, 4..=4, microsoft_types, embed).domain(MICROSOFT).limits("no packed batches"),
    operator(SPATIAL_EMBEDDING, 4..=4, spatial_types, embed).domain(MICROSOFT).limits("no packed batches"),
];

pub(crate) const ROTARY_EMBEDDING: &str = "RotaryEmbedding";
/// For vision-language models, whose tokens also have a row and a column.
pub(crate) const SPATIAL_EMBEDDING: &str = "MRotaryEmbedding";
pub(crate) const SECTIONS: &str = "mrope_section";
pub(crate) const SPATIAL_LAYOUT: &str = "mrope_layout";

/// Which of a node's inputs are the cosines, the sines and the positions.
pub(crate) fn table_and_position_inputs(node: &Node) -> [usize; 3] {
    if node.domain == MICROSOFT { [2, 3, 1] } else { [1, 2, 3] }
}

/// The rows of both tables at `positions` of `[batch or 1, tokens]`, as `[batch or 1, 2, tokens, pairs]`.
///
/// All layers look up the same rows, so this is one small kernel for the whole model.
pub(super) fn look_up(b: &Builder, [cosines, sines]: [&View; 2], positions: &View) -> Result<View> {
    let sines = shaped(b, sines, shape_of::<2>(b, cosines, "cos_cache")?, "sin_cache")?;
    let positions = b.expand(
        &b.unsqueeze(positions, 1),
        &[&positions.shape()[0], &2.into(), &positions.shape()[1]].map(Dim::clone),
    )?;
    side_by_side(b, &b.take_along(cosines, 0, &positions)?, &b.take_along(&sines, 0, &positions)?)
}

fn side_by_side(b: &Builder, cosines: &View, sines: &View) -> Result<View> {
    b.select(&b.eq(counting(b, &2.into(), 1), 0)?, cosines, sines)
}

/// The rotation of the first `pairs` pairs of each head of `x`, which is `[batch, heads, tokens, size]`.
pub(super) fn rotation(b: &Builder, x: &View, angles: &View, pairs: &Dim, interleaved: bool) -> Result<Rotation> {
    let (size, width, given) = (&x.shape()[3], pairs * 2, &angles.shape()[3]);
    let fits = b.at_most(&width, size) && b.at_most(pairs, given);
    let [turned, head, given] = [&width, size, given].map(|dim| b.hint(dim));
    ensure!(fits, "it cannot turn {turned} elements of a head of {head} by {given} angles");
    let shape = [&x.shape()[0], &2.into(), &x.shape()[2], pairs].map(Dim::clone);
    Ok(Rotation { angles: b.expand(&b.slice(angles, 3, &Dim::ZERO, pairs, 1)?, &shape)?, interleaved })
}

pub(super) fn turn(b: &Builder, x: &View, Rotation { angles, interleaved }: &Rotation) -> Result<View> {
    let (size, pairs) = (&x.shape()[3], &angles.shape()[3]);
    let width = pairs * 2;
    let (member_axis, sizes) =
        if *interleaved { (4, [pairs.clone(), 2.into()]) } else { (3, [2.into(), pairs.clone()]) };
    let paired = b.unflatten(&b.slice(x, 3, &Dim::ZERO, &width, 1)?, 3, &sizes)?;
    let partners = b.slice(&paired, member_axis, &Dim::ONE, &2.into(), -1)?;
    let term = |values: &View, table: i64| {
        let table = b.unsqueeze(&b.widen(&b.slice(angles, 1, &table.into(), &Dim::ONE, 1)?), member_axis);
        b.mul(b.widen(values), b.expand(&table, paired.shape())?)
    };
    let (along, across) = (term(&paired, 0)?, term(&partners, 1)?);
    let is_first = b.eq(b.coordinate(paired.shape(), member_axis), 0)?;
    let turned = b.add(along, b.select(&is_first, b.unary(Function::Neg, &across), &across)?)?;
    let turned = b.reshape(&b.narrow(&turned, x.dtype()), &[&x.shape()[..3], std::slice::from_ref(&width)].concat())?;
    b.concat(&[turned, b.slice(x, 3, &width, &(size - &width), 1)?], 3)
}

/// Positions of shape `[batch or 1, count]` that are rows of `table`. A single one is that of the first token.
pub(super) fn checked_positions(b: &Builder, ids: &View, count: &Dim, table: &View) -> Result<View> {
    let mut positions = b.cast(ids, DType::I64);
    if ids.rank() != 2 {
        positions = b.unsqueeze(&b.add(b.iota(DType::I64, count), b.scalar(&positions)?)?, 0);
    }
    let valid = b.and(b.le(0, &positions)?, b.lt(&positions, &shape_of::<2>(b, table, "cos_cache")?[0])?)?;
    b.check(&positions, &valid, "a position is out of range for cos_cache and sin_cache")
}

/// How many pairs of a head the attributes ask to turn.
fn pairs_asked(node: &Node) -> Result<Option<Dim>> {
    let width = node.int("rotary_embedding_dim", 0)?;
    ensure!(width >= 0 && width % 2 == 0, "its rotary_embedding_dim is {width}, but must be even and not negative");
    Ok((width > 0).then(|| (width / 2).into()))
}

fn standard_types(site: &Site) -> Result<Vec<DType>> {
    pairs_asked(site).and(site.expect([3], INTEGER))?;
    Ok(vec![site.same(0..3, FLOAT)?])
}

fn microsoft_types(site: &Site) -> Result<Vec<DType>> {
    pairs_asked(site).and(site.expect([1], INTEGER)).and(without_flags(site, &["is_packed_batching"]))?;
    Ok(vec![site.same([0, 2, 3], FLOAT)?])
}

fn embed(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (input, is_microsoft) = (call.input(0), call.domain == MICROSOFT);
    let embedding = Embedding::new(call, table_and_position_inputs(call));
    if let Some(ids) = embedding.positions.filter(|_| !is_microsoft) {
        shape_of::<2>(b, ids, "position_ids")?;
    }
    let counts_heads = input.rank() == 3 && !(is_microsoft && call.int("num_heads", 0)? == 0);
    Ok(vec![embedding.turn(b, input, counts_heads.then(|| head_count(call, "num_heads")).transpose()?)?])
}

/// How many pairs turn with a token's time, its row and its column.
fn sections(node: &Node) -> Result<[i64; 3]> {
    match node.ints(SECTIONS)? {
        Some(&[time, row, column]) if [time, row, column].iter().all(|size| (0..1 << 20).contains(size)) => {
            Ok([time, row, column])
        }
        _ => bail!("its mrope_section must be three sizes"),
    }
}

fn spatial_types(site: &Site) -> Result<Vec<DType>> {
    ensure!(matches!(site.int(SPATIAL_LAYOUT, 0)?, 0 | 1), "its mrope_layout must be 0 or 1");
    sections(site).and(microsoft_types(site))
}

/// As [`look_up`], where each token has three positions and each pair follows one of them.
fn look_up_spatial(b: &Builder, node: &Node, tables: [&View; 2], ids: &View) -> Result<View> {
    let ([time, rows, columns], [streams, _, tokens]) = (sections(node)?, shape_of::<3>(b, ids, "position_ids")?);
    ensure!(b.equal(streams, 3), "its position_ids are {:?}, but the first size must be 3", b.hints(ids.shape()));
    let angles = |stream: i64| {
        let ids = b.squeeze(&b.slice(ids, 0, &stream.into(), &Dim::ONE, 1)?, &[0])?;
        look_up(b, tables, &checked_positions(b, &ids, tokens, tables[0])?)
    };
    let mut chosen = angles(0)?;
    let pair = b.coordinate(chosen.shape(), 3);
    for (stream, start, count) in [(1, time, rows), (2, time + rows, columns)] {
        let follows = match node.flag(SPATIAL_LAYOUT, false)? {
            true => b.and(b.eq(b.binary(Function::Rem, &pair, 3)?, stream)?, b.lt(&pair, 3 * count)?)?,
            false => b.le(start, &pair)?,
        };
        chosen = b.select(&follows, angles(stream)?, chosen)?;
    }
    // An attention that has taken the node in has a scale of its own.
    let scale = if node.op_type == SPATIAL_EMBEDDING { node.float("scale", 1.0)? } else { 1.0 };
    // Stored, so that all layers share one small kernel.
    Ok(b.unary(Function::Store, &b.mul(chosen, scale)?))
}

/// A RotaryEmbedding node, less its first input.
pub(super) struct Embedding<'a> {
    node: &'a Node,
    tables: [&'a View; 2],
    /// Without them, the tables have a row for each token.
    positions: Option<&'a View>,
}

impl<'a> Embedding<'a> {
    pub fn new(call: &'a Call, [cosines, sines, positions]: [usize; 3]) -> Embedding<'a> {
        Embedding { node: call, tables: [call.input(cosines), call.input(sines)], positions: call.optional(positions) }
    }

    /// Where no attribute counts the heads, each is as wide as the tables turn.
    pub fn implied_head_size(&self, b: &Builder) -> Result<i64> {
        Ok(b.specialize(&shape_of::<2>(b, self.tables[0], "cos_cache")?[1]) * 2)
    }

    /// What it does to `[batch, heads, tokens, size]`.
    pub fn rotation(&self, b: &Builder, x: &View) -> Result<Rotation> {
        let [cosines, sines] = self.tables;
        let pairs = pairs_asked(self.node)?.unwrap_or(x.shape()[3].floor_div(&2.into()));
        let angles = match self.positions {
            Some(ids) if self.node.attributes.contains_key(SECTIONS) => {
                let given: i64 = sections(self.node)?.iter().sum();
                ensure!(b.equal(&pairs, given), "its mrope_section has {given} pairs, but it turns {pairs}");
                look_up_spatial(b, self.node, self.tables, ids)?
            }
            Some(ids) => look_up(b, self.tables, &checked_positions(b, ids, &x.shape()[2], cosines)?)?,
            None => {
                let sines = shaped(b, sines, shape_of::<3>(b, cosines, "cos_cache")?, "sin_cache")?;
                side_by_side(b, &b.unsqueeze(cosines, 1), &b.unsqueeze(&sines, 1))?
            }
        };
        rotation(b, x, &angles, &pairs, self.node.flag("interleaved", false)?)
    }

    /// `heads` is for an input of rank 3.
    pub fn turn(&self, b: &Builder, input: &View, heads: Option<i64>) -> Result<View> {
        if input.rank() != 3 {
            let x = by_head(b, input, "input")?;
            return turn(b, &x, &self.rotation(b, &x)?);
        }
        let implied = || Ok((b.specialize(&input.shape()[2]) / self.implied_head_size(b)?.max(1)).max(1));
        let x = split_heads(b, input, heads.map_or_else(implied, Ok)?, "input")?;
        merge_heads(b, &turn(b, &x, &self.rotation(b, &x)?)?)
    }
}
