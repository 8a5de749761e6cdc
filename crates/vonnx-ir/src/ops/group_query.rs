//! ONNX Runtime's GroupQueryAttention, whose cache holds a different number of tokens for each entry of the batch.

use super::heads::*;
use super::prelude::*;
use super::rotary::{Embedding, checked_positions, look_up, rotation};
use super::{quantized_cache, windowed_cache};
use crate::builder::{AttentionOptions, Tokens};
use crate::primitive::{RmsNorm, Rotation};

pub(super) const OPERATORS: &[Operator] = &[operator(GROUP_QUERY_ATTENTION, 1..=17, types, group_query_attention)
    .domain(MICROSOFT)
    .limits("no output of scores")];

pub(crate) const GROUP_QUERY_ATTENTION: &str = "GroupQueryAttention";

/// On an internal node: it has taken in two RotaryEmbedding nodes, whose `num_heads` was this for the query. It has
/// their tables, their positions and their other attributes.
pub(crate) const EMBEDDING_HEADS: &str = "embedding_heads";

pub(crate) const PAST_KEY: usize = 3;
pub(crate) const PAST_VALUE: usize = 4;
pub(crate) const LAST_POSITIONS: usize = 5;
pub(crate) const TOTAL_LENGTH: usize = 6;
pub(crate) const COSINES: usize = 7;
pub(crate) const SINES: usize = 8;
pub(crate) const POSITIONS: usize = 9;
pub(crate) const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_NORM: usize = 14;
pub(crate) const KEY_NORM: usize = 15;
const QUERY_LENGTHS: usize = 16;

fn types(site: &Site) -> Result<Vec<DType>> {
    let (heads, kv_heads) = (head_count(site, "num_heads")?, head_count(site, "kv_num_heads")?);
    ensure!(heads % kv_heads == 0, "its {kv_heads} key and value heads do not divide its {heads} query heads");
    without_flags(site, &["qk_output"])?;
    for pair in [[1, 2], [PAST_KEY, PAST_VALUE], [COSINES, SINES], [QUERY_NORM, KEY_NORM]] {
        site.all_or_none(&pair)?;
    }
    ensure!(site.has_input(LAST_POSITIONS) && site.has_input(TOTAL_LENGTH), "it lacks its sequence lengths");
    ensure!(site.has_input(COSINES) || !site.flag("do_rotary", false)?, "it lacks cos_cache and sin_cache");
    ensure!(site.flag("causal", true)? || window(site)?.is_none(), "it has a local window, but is not causal");
    if site.flag("sliding_window_cache", false)? {
        ensure!(window(site)?.is_some() && site.has_input(PAST_KEY), "its windowed cache lacks a window or a past");
        without_inputs(site, &[(BIAS, "attention_bias with a windowed cache")])?;
    }
    site.expect([LAST_POSITIONS, TOTAL_LENGTH, POSITIONS, QUERY_LENGTHS], INTEGER)?;
    // The embeddings that it has taken in may have been in f32.
    let dtype = match site.is_internal && site.has_input(2) {
        true => site.same([2, BIAS, SINKS, QUERY_NORM, KEY_NORM], SHORT_FLOAT)?,
        false => site.same([0, 1, 2, COSINES, SINES, BIAS, SINKS, QUERY_NORM, KEY_NORM], SHORT_FLOAT)?,
    };
    let cache = quantized_cache::dtype(site, PAST_KEY)?
        .map_or_else(|| site.same([if site.has_input(2) { 2 } else { 0 }, PAST_KEY, PAST_VALUE], EVERY), Ok)?;
    Ok(vec![dtype, cache, cache])
}

/// How many keys a query sees, its own included.
fn window(node: &Node) -> Result<Option<i64>> {
    let size = node.int("local_window_size", -1)?;
    ensure!(size == -1 || size > 0, "its local_window_size is {size}, but must be -1 or positive");
    Ok((size > 0).then_some(size))
}

fn group_query_attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut new = projections(b, call)?;
    let [batch, _, queries, size] = shape_of::<4>(b, &new[0], "query")?.clone();
    // A layer that shares another's cache adds no tokens.
    let has_new_keys = b.equal(&new[1].shape()[2], &queries);
    let shape = |rows: &Dim| [&batch, &new[1].shape()[1], rows, &size].map(Dim::clone);
    let (empty, added) = (shape(&Dim::ZERO), shape(if has_new_keys { &queries } else { &Dim::ZERO }));
    let fits = new[1..].iter().all(|x| b.equal_shapes(x.shape(), &added));
    ensure!(fits, "its query, key and value differ in shape");

    let mut past = [b.full(new[0].dtype(), &empty, 0)?, b.full(new[0].dtype(), &empty, 0)?];
    if let (Some(keys), Some(values)) = (call.optional(PAST_KEY), call.optional(PAST_VALUE)) {
        let mut expected = shape(&shape_of::<4>(b, keys, "past_key")?[2]);
        expected[3] = quantized_cache::row_length(b, keys.dtype(), &size)?;
        shaped(b, keys, &expected, "past_key").and(shaped(b, values, &expected, "past_value"))?;
        // In their own sizes, which shows a copy of them to be whole.
        past = [keys.clone(), values.clone()];
    }
    for x in &mut new[1..] {
        *x = b.expand(x, &added)?;
    }
    let (most, past_length) = (b.read_dim(call.input(TOTAL_LENGTH))?, past[0].shape()[2].clone());
    let [total, given] = [&most, &queries].map(|dim| b.hint(dim));
    let is_windowed = call.flag("sliding_window_cache", false)?;
    let holds_step = is_windowed || b.at_most(&queries, &most);
    ensure!(holds_step, "its total_sequence_length is {total}, but it has {given} new tokens");
    ensure!(b.below(&most, 1 << 30), "its total_sequence_length is {total}, which is too large");
    let capacity = if is_windowed || !b.at_most(&most, &past_length) { most.clone() } else { past_length.clone() };
    let bounds = bounds(b, call, &new[0], &most, if has_new_keys && !is_windowed { &past_length } else { &capacity })?;

    let norms = norms(b, call, &size)?;
    let rotation = match call.flag("do_rotary", false)? {
        true => Some(own_rotation(b, call, &new[0], &most)?),
        false if call.is_internal => embedded_rotation(b, call, &mut new)?,
        false => None,
    };
    let options = options(b, call, &new[0], &bounds, &most)?;
    let tokens = Tokens { new, past, capacity, bounds, norms, rotation };
    let [result, present_key, present_value] = match options.window.filter(|_| is_windowed) {
        Some(size) => {
            ensure!(has_new_keys, "it has a windowed cache, but no new keys");
            windowed_cache::attention(b, call, tokens, options, size)?
        }
        None => quantized_cache::attention(b, call, tokens, &most, &options)?,
    };
    Ok(vec![merge_heads(b, &result)?, present_key, present_value])
}

/// How many tokens each entry has before and after this step, as int64, repeated to `[batch, columns]`.
fn lengths(b: &Builder, call: &Call, shape: &[Dim; 2], queries: &Dim) -> Result<[View; 2]> {
    let counts = |x: &View, what: &str| {
        let counts = shaped(b, &b.flatten(x)?, &shape[..1], what)?;
        // With every step in the result's shape, they all make one kernel.
        Ok(b.cast(&b.row_major(&b.expand(&b.unsqueeze(&counts, 1), shape)?), DType::I64))
    };
    let after = b.add(counts(call.input(LAST_POSITIONS), "seqlens_k")?, 1)?;
    let before = match call.optional(QUERY_LENGTHS) {
        Some(lengths) => b.sub(&after, counts(lengths, "query_seqlens")?)?,
        None => b.max(b.sub(&after, queries)?, 0)?,
    };
    Ok([before, after])
}

/// Int32, `[batch, 2]`: the two [`lengths`] of each entry.
///
/// Both are 0 where the lengths do not fit each other, the `past` rows of the cache and the tables of angles.
fn bounds(b: &Builder, call: &Call, query: &View, most: &Dim, past: &Dim) -> Result<View> {
    let (batch, queries) = (&query.shape()[0], &query.shape()[2]);
    let shape = [batch.clone(), 2.into()];
    let [before, after] = lengths(b, call, &shape, queries)?;
    let within = |x: &View, low: i64, high: &Dim| b.and(b.le(low, x)?, b.le(x, high)?);
    let mut checks = vec![
        (within(&after, 1, most)?, "seqlens_k is negative, or not below total_sequence_length"),
        (within(&b.sub(&after, &before)?, 0, queries)?, "query_seqlens is negative or beyond the query"),
        (within(&before, 0, past)?, "seqlens_k counts tokens that the past cache does not hold"),
    ];
    if call.flag("do_rotary", false)? && call.optional(POSITIONS).is_none() {
        let rows = &shape_of::<2>(b, call.input(COSINES), "cos_cache")?[0];
        checks.push((b.le(&after, rows)?, "a position is out of range for cos_cache and sin_cache"));
    }
    let mut bounds = b.select(&b.eq(b.coordinate(&shape, 1), 0)?, &before, &after)?;
    for (valid, message) in checks {
        bounds = b.select(&valid, b.check(&bounds, &valid, message)?, 0)?;
    }
    Ok(b.cast(&bounds, DType::I32))
}

fn norms(b: &Builder, call: &Call, size: &Dim) -> Result<Option<[RmsNorm; 2]>> {
    let norm = |index: usize, epsilon: &str| {
        let gain = shaped(b, call.input(index), std::slice::from_ref(size), "norm's weight")?;
        let epsilon = call.float(epsilon, call.float("qk_norm_epsilon", 1e-6)? as f32)?;
        Ok(RmsNorm { gain, epsilon: (epsilon as f32).to_bits() })
    };
    let both = |_| Ok([norm(QUERY_NORM, "q_norm_epsilon")?, norm(KEY_NORM, "k_norm_epsilon")?]);
    call.optional(QUERY_NORM).map(both).transpose()
}

fn own_rotation(b: &Builder, call: &Call, query: &View, most: &Dim) -> Result<Rotation> {
    let (tables, queries) = ([call.input(COSINES), call.input(SINES)], &query.shape()[2]);
    let positions = match call.optional(POSITIONS) {
        // In a prompt, ONNX Runtime counts on from the first.
        Some(ids) if call.optional(QUERY_LENGTHS).is_none() && b.equal(queries, most) => {
            let first = b.slice(&b.flatten(ids)?, 0, &Dim::ZERO, &Dim::ONE, 1)?;
            checked_positions(b, &first, queries, tables[0])?
        }
        Some(ids) => checked_positions(b, ids, queries, tables[0])?,
        // Not from the checked bounds, whose kernel this one would have to wait for.
        None => {
            let [before, _] = lengths(b, call, &[query.shape()[0].clone(), Dim::ONE], queries)?;
            b.add(before, b.iota(DType::I64, queries))?
        }
    };
    let angles = look_up(b, tables, &positions)?;
    rotation(b, query, &angles, &angles.shape()[3], call.flag("rotary_interleaved", false)?)
}

/// The work of the RotaryEmbedding nodes that it has taken in, unless that had to be done here.
fn embedded_rotation(b: &Builder, call: &Call, [query, key, _]: &mut [View; 3]) -> Result<Option<Rotation>> {
    let embedding = Embedding::new(call, [COSINES, SINES, POSITIONS]);
    if call.int(EMBEDDING_HEADS, 0)? != 0 || b.equal(embedding.implied_head_size(b)?, &query.shape()[3]) {
        return embedding.rotation(b, query).map(Some);
    }
    for x in [query, key] {
        let turned = embedding.turn(b, &merge_heads(b, x)?, None)?;
        *x = split_heads(b, &turned, b.specialize(&x.shape()[1]), "input")?;
    }
    Ok(None)
}

/// The query, key and value by head.
fn projections(b: &Builder, call: &Call) -> Result<[View; 3]> {
    let (heads, kv_heads) = (head_count(call, "num_heads")?, head_count(call, "kv_num_heads")?);
    if let (Some(key), Some(value)) = (call.optional(1), call.optional(2)) {
        let [query, key] = &[call.input(0), key].map(|x| b.narrow(x, value.dtype()));
        let query = split_heads(b, query, heads, "query")?;
        return Ok([query, split_heads(b, key, kv_heads, "key")?, split_heads(b, value, kv_heads, "value")?]);
    }
    let packed = split_heads(b, call.input(0), heads + 2 * kv_heads, "packed query, key and value")?;
    let part = |start: i64, count: i64| b.slice(&packed, 1, &start.into(), &count.into(), 1);
    Ok([part(0, heads)?, part(heads, kv_heads)?, part(heads + kv_heads, kv_heads)?])
}

fn options(b: &Builder, call: &Call, query: &View, bounds: &View, most: &Dim) -> Result<AttentionOptions> {
    let bias = call.optional(BIAS).map(|bias| {
        shape_of::<4>(b, bias, "attention_bias")?;
        b.slice(bias, 3, &Dim::ZERO, most, 1)
    });
    let is_smooth = call.int("smooth_softmax", 0)? == 1;
    Ok(AttentionOptions {
        scale: scale_or_default(b, call, query)?,
        softcap: softcap(call)?,
        mask: bias.transpose()?,
        causal_offset: call.flag("causal", true)?.then_some(Dim::ZERO),
        window: window(call)?,
        bounds: Some(bounds.clone()),
        sinks: call.optional(SINKS).cloned().or(is_smooth.then_some(b.full(DType::F32, &[], 0)?)),
        zero_when_all_masked: true,
        ..AttentionOptions::default()
    })
}
