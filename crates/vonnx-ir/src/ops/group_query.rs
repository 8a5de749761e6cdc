//! ONNX Runtime's GroupQueryAttention, whose cache holds a different number of tokens for each entry of the batch.

use super::heads::*;
use super::prelude::*;
use super::rotary::{Angles, checked_positions};
use crate::builder::{AttentionOptions, Coordinate};

pub(super) const OPERATORS: &[Operator] = &[operator("GroupQueryAttention", 1..=17, types, group_query_attention)
    .domain(MICROSOFT)
    .limits("no quantised or windowed cache, and no output of scores")];

const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_NORM: usize = 14;
const KEY_NORM: usize = 15;
const QUERY_LENGTHS: usize = 16;

fn types(site: &Site) -> Result<Vec<DType>> {
    let (heads, kv_heads) = (head_count(site, "num_heads")?, head_count(site, "kv_num_heads")?);
    ensure!(heads % kv_heads == 0, "its {kv_heads} key and value heads do not divide its {heads} query heads");
    without_flags(site, &["sliding_window_cache", "qk_output"])?;
    without_inputs(site, &[(12, "k_scale"), (13, "v_scale")])?;
    for pair in [[1, 2], [PAST_KEY, PAST_VALUE], [COSINES, SINES], [QUERY_NORM, KEY_NORM]] {
        site.all_or_none(&pair)?;
    }
    ensure!(site.has_input(LAST_POSITIONS) && site.has_input(TOTAL_LENGTH), "it lacks its sequence lengths");
    ensure!(site.has_input(COSINES) || !site.flag("do_rotary", false)?, "it lacks cos_cache and sin_cache");
    ensure!(site.flag("causal", true)? || window(site)?.is_none(), "it has a local window, but is not causal");
    site.expect([LAST_POSITIONS, TOTAL_LENGTH, POSITIONS, QUERY_LENGTHS], INTEGER)?;
    let floats = [0, 1, 2, PAST_KEY, PAST_VALUE, COSINES, SINES, BIAS, SINKS, QUERY_NORM, KEY_NORM];
    Ok(vec![site.same(floats, SHORT_FLOAT)?; 3])
}

/// How many keys a query sees, its own included.
fn window(node: &Node) -> Result<Option<i64>> {
    let size = node.int("local_window_size", -1)?;
    ensure!(size == -1 || size > 0, "its local_window_size is {size}, but must be -1 or positive");
    Ok((size > 0).then_some(size))
}

/// Counts of tokens. The tensors have one for each entry of the batch, along the first axis of four.
struct Lengths {
    /// No entry has more after this step.
    most: Dim,
    /// The size of the present cache.
    capacity: Dim,
    /// Every entry starts with this step.
    is_prompt: bool,
    /// The position of the first query.
    before: View,
    after: View,
}

impl Lengths {
    fn new(b: &Builder, call: &Call, batch: &Dim, queries: &Dim, past: &Dim) -> Result<Lengths> {
        let most = b.read_dim(call.input(TOTAL_LENGTH))?;
        let [total, given] = [&most, queries].map(|dim| b.hint(dim));
        ensure!(b.at_most(queries, &most), "its total_sequence_length is {total}, but it has {given} new tokens");
        let after = b.add(per_entry(b, call.input(LAST_POSITIONS), batch, "seqlens_k")?, 1)?;
        let is_prompt = call.optional(QUERY_LENGTHS).is_none() && b.equal(queries, &most);
        let before = match call.optional(QUERY_LENGTHS) {
            Some(lengths) => b.sub(&after, per_entry(b, lengths, batch, "query_seqlens")?)?,
            None if is_prompt => b.full(DType::I64, &[Dim::ONE; 4], 0)?,
            None => b.max(b.sub(&after, queries)?, 0)?,
        };
        Ok(Lengths { capacity: b.larger(&most, past), most, is_prompt, before, after })
    }

    /// `after`, on the condition that the lengths fit each other, the past cache and the tables of angles.
    fn checked_after(&self, b: &Builder, call: &Call, queries: &Dim, past: &Dim) -> Result<View> {
        let (before, after) = (&self.before, &self.after);
        let within = |x: &View, low: i64, high: &Dim| b.and(b.le(low, x)?, b.le(x, high)?);
        let mut checks = vec![
            (within(after, 1, &self.most)?, "seqlens_k is negative, or not below total_sequence_length"),
            (within(&b.sub(after, before)?, 0, queries)?, "query_seqlens is negative or beyond the query"),
            (within(before, 0, past)?, "seqlens_k counts tokens that the past cache does not hold"),
        ];
        if call.flag("do_rotary", false)? && call.optional(POSITIONS).is_none() {
            let rows = &call.input(COSINES).shape()[0];
            checks.push((b.le(after, rows)?, "a position is out of range for cos_cache and sin_cache"));
        }
        checks.iter().try_fold(after.clone(), |after, (valid, message)| b.check(&after, valid, message))
    }

    /// The present cache: `past` up to each entry's new tokens, then those up to `end`, and zeros after them.
    fn cache(&self, b: &Builder, past: Option<&View>, new: &View, end: &View) -> Result<View> {
        let mut shape = new.shape().to_vec();
        shape[2] = self.capacity.clone();
        b.check_shape(&shape)?;
        let position = counting(b, &self.capacity, 2);
        let rows = |x: &View, row: View| {
            b.take(x, &shape, &[Coordinate::Axis(0), Coordinate::Axis(1), Coordinate::Index(row), Coordinate::Axis(3)])
        };
        let mut cache = rows(new, b.sub(&position, &self.before)?)?;
        if let Some(past) = past {
            let past = shaped(b, past, &[&shape[..2], &past.shape()[2..3], &shape[3..]].concat(), "past state")?;
            let kept = rows(&past, position.clone())?;
            // A layer that shares another's cache adds no tokens.
            cache = match b.equal(&new.shape()[2], 0) {
                true => kept,
                false if self.is_prompt => cache,
                false => b.select(&b.lt(&position, &self.before)?, kept, cache)?,
            };
        }
        // Whatever the caller left in unused rows must not reach a product, even with a weight of zero.
        b.select(&b.lt(position, end)?, cache, 0)
    }
}

fn group_query_attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let [mut query, mut key, value] = projections(b, call)?;
    let (batch, queries) = (query.shape()[0].clone(), query.shape()[2].clone());
    let past_size =
        |index: usize| call.optional(index).map_or(Ok(&Dim::ZERO), |x| Ok(&shape_of::<4>(b, x, "past state")?[2]));
    let past = past_size(PAST_KEY)?;
    ensure!(b.equal(past, past_size(PAST_VALUE)?), "its past_key and past_value differ in length");
    let lengths = Lengths::new(b, call, &batch, &queries, past)?;
    let has_new_keys = b.equal(&key.shape()[2], &queries);
    let fits = b.equal_shapes(key.shape(), value.shape()) && b.equal(&key.shape()[0], &batch);
    ensure!(fits && (has_new_keys || b.equal(&key.shape()[2], 0)), "its query, key and value differ in shape");

    let position = b.add(&lengths.before, counting(b, &queries, 2))?;
    if let (Some(query_weights), Some(key_weights)) = (call.optional(QUERY_NORM), call.optional(KEY_NORM)) {
        query = normalized(b, call, &query, query_weights, "q_norm_epsilon")?;
        key = normalized(b, call, &key, key_weights, "k_norm_epsilon")?;
    }
    if call.flag("do_rotary", false)? {
        let tables = [call.input(COSINES), call.input(SINES)];
        let positions = match call.optional(POSITIONS) {
            Some(ids) if lengths.is_prompt => {
                let first = b.slice(&b.flatten(ids)?, 0, &Dim::ZERO, &Dim::ONE, 1)?;
                checked_positions(b, &first, &queries, tables[0])?
            }
            Some(ids) => checked_positions(b, ids, &queries, tables[0])?,
            None => b.squeeze(&position, &[1, 3])?,
        };
        let (angles, interleaved) = (Angles::look_up(b, tables, &positions)?, call.flag("rotary_interleaved", false)?);
        query = angles.turn(b, &query, angles.pairs(), interleaved)?;
        key = if has_new_keys { angles.turn(b, &key, angles.pairs(), interleaved)? } else { key };
    }
    // One reader is enough for the checks, and keeps them inside its kernel.
    let checked = lengths.checked_after(b, call, &queries, if has_new_keys { past } else { &lengths.capacity })?;
    let present_key = lengths.cache(b, call.optional(PAST_KEY), &key, &checked)?;
    let present_value = lengths.cache(b, call.optional(PAST_VALUE), &value, &lengths.after)?;

    let options = options(b, call, &query, &lengths, &position)?;
    let used = |cache: &View| b.slice(cache, 2, &Dim::ZERO, &lengths.most, 1);
    let result = b.attention(&query, &used(&present_key)?, &used(&present_value)?, &options)?;
    Ok(vec![merge_heads(b, &result)?, present_key, present_value])
}

/// The query, key and value by head.
fn projections(b: &Builder, call: &Call) -> Result<[View; 3]> {
    let (heads, kv_heads) = (head_count(call, "num_heads")?, head_count(call, "kv_num_heads")?);
    if let (Some(key), Some(value)) = (call.optional(1), call.optional(2)) {
        let query = split_heads(b, call.input(0), heads, "query")?;
        return Ok([query, split_heads(b, key, kv_heads, "key")?, split_heads(b, value, kv_heads, "value")?]);
    }
    let packed = split_heads(b, call.input(0), heads + 2 * kv_heads, "packed query, key and value")?;
    let part = |start: i64, count: i64| b.slice(&packed, 1, &start.into(), &count.into(), 1);
    Ok([part(0, heads)?, part(heads, kv_heads)?, part(heads + kv_heads, kv_heads)?])
}

fn normalized(b: &Builder, call: &Call, x: &View, weights: &View, epsilon: &str) -> Result<View> {
    let (wide, epsilon) = (b.widen(x), call.float(epsilon, call.float("qk_norm_epsilon", 1e-6)? as f32)?);
    let weights = shaped(b, &b.widen(weights), &x.shape()[3..], "norm's weight")?;
    Ok(b.narrow(&b.mul(b.mul(&wide, b.inverse_rms(&wide, &[3], epsilon)?)?, weights)?, x.dtype()))
}

fn options(b: &Builder, call: &Call, query: &View, lengths: &Lengths, position: &View) -> Result<AttentionOptions> {
    let (key_position, is_causal) = (counting(b, &lengths.most, 3), call.flag("causal", true)?);
    let mut conditions = vec![b.lt(&key_position, &lengths.after)?];
    // In a prompt the causal offset is exact, which spares a mask with a row for each query.
    if is_causal && !lengths.is_prompt {
        conditions.push(b.le(&key_position, position)?);
    }
    if let Some(size) = window(call)? {
        conditions.push(b.lt(b.sub(position, &key_position)?, size)?);
    }
    let bias = call.optional(BIAS).map(|bias| {
        shape_of::<4>(b, bias, "attention_bias")?;
        b.slice(bias, 3, &Dim::ZERO, &lengths.most, 1)
    });
    let is_smooth = call.int("smooth_softmax", 0)? == 1;
    let is_bounded = is_causal && call.optional(QUERY_LENGTHS).is_none();
    Ok(AttentionOptions {
        scale: scale_or_default(b, call, query)?,
        softcap: softcap(call)?,
        mask: additive_mask(b, &conditions, bias.transpose()?)?,
        mask_fills: false,
        causal_offset: is_bounded.then(|| &lengths.most - &query.shape()[2]),
        sinks: call.optional(SINKS).cloned().or(is_smooth.then_some(b.full(DType::F32, &[], 0)?)),
        zero_when_all_masked: true,
        zero_when_nan: false,
    })
}
