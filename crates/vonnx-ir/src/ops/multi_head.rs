//! The attention operators that ONNX Runtime's optimiser writes for encoders and decoders.

use super::heads::*;
use super::integer_products::{BYTE, scaled_product};
use super::linear::right_matrix;
use super::prelude::*;
use crate::builder::AttentionOptions;

const LIMITS: &str = "no rotary embedding, and no buffer shared by past and present";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Attention", 2..=7, attention_types, attention).domain(MICROSOFT).matrix(1, right_matrix).limits(LIMITS),
    operator("MultiHeadAttention", 1..=10, multi_head_types, multi_head)
        .domain(MICROSOFT)
        .limits("no buffer shared by past and present"),
    operator("QAttention", 5..=9, quantized_types, quantized).domain(MICROSOFT).matrix(1, right_matrix).limits(LIMITS),
];

fn check_attributes(site: &Site) -> Result<()> {
    head_count(site, "num_heads")?;
    without_flags(site, &["do_rotary", "past_present_share_buffer"])
}

fn attention_types(site: &Site) -> Result<Vec<DType>> {
    check_attributes(site).and(site.expect([3], INTEGER))?;
    let sizes = site.ints("qkv_hidden_sizes")?;
    ensure!(sizes.is_none_or(|sizes| sizes.len() == 3), "its qkv_hidden_sizes are not three");
    Ok(vec![site.same([0, 1, 2, 4, 5], SHORT_FLOAT)?; 2])
}

fn quantized_types(site: &Site) -> Result<Vec<DType>> {
    check_attributes(site).and(site.expect([5], INTEGER))?;
    site.same([0, 6], BYTE).and(site.same([1, 7], BYTE))?;
    Ok(vec![site.same([2, 3, 4, 8], SHORT_FLOAT)?; 2])
}

fn multi_head_types(site: &Site) -> Result<Vec<DType>> {
    check_attributes(site).and(site.expect([4], INTEGER)).and(site.all_or_none(&[6, 7]))?;
    without_inputs(site, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let dtype = site.same([0, 1, 2, 3, 5, 6, 7], SHORT_FLOAT)?;
    Ok(vec![dtype; 4])
}

fn attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    shape_of::<2>(b, call.input(1), "weight")?;
    let projected = b.matmul(call.input(0), call.input(1))?;
    self_attention(b, call, &projected, call.optional(3), call.optional(4), call.optional(5))
}

fn quantized(b: &Builder, call: &Call) -> Result<Vec<View>> {
    shape_of::<2>(b, call.input(1), "weight")?;
    let operand = |index: usize| (call.input(index), call.input(3 + index), call.optional(6 + index));
    let projected = b.narrow(&scaled_product(b, operand(0), operand(1))?, call.input(2).dtype());
    self_attention(b, call, &projected, call.optional(5), call.optional(8), None)
}

/// `projected` has the query, key and value side by side, and lacks the bias. `past` has keys, then values.
fn self_attention(
    b: &Builder,
    call: &Call,
    projected: &View,
    mask: Option<&View>,
    past: Option<&View>,
    bias: Option<&View>,
) -> Result<Vec<View>> {
    let width = &shape_of::<3>(b, projected, "projected input")?[2];
    let sizes: Vec<Dim> = match call.ints("qkv_hidden_sizes")? {
        Some(sizes) => sizes.iter().map(|&size| size.into()).collect(),
        None => vec![width.floor_div(&3.into()); 3],
    };
    let parts = b.split(&biased(b, projected, call.optional(2))?, 2, &sizes)?;
    let part = |index: usize, what: &str| split_heads(b, &parts[index], head_count(call, "num_heads")?, what);
    let (query, mut key, mut value) = (part(0, "query")?, part(1, "key")?, part(2, "value")?);
    let mut present = None;
    if past.is_some() || call.outputs.len() > 1 {
        let mut both = b.concat(&[b.unsqueeze(&key, 0), b.unsqueeze(&value, 0)], 0)?;
        if let Some(past) = past {
            both = b.concat(&[b.expand(past, shape_of::<5>(b, past, "past state")?)?, both], 3)?;
            let half =
                |index: i64| by_head(b, &b.squeeze(&b.slice(&both, 0, &index.into(), &Dim::ONE, 1)?, &[0])?, "key");
            (key, value) = (half(0)?, half(1)?);
        }
        present = Some(both);
    }
    let options = options(b, call, &query, &key, &key.shape()[2] - &query.shape()[2], mask, bias)?;
    let result = merge_heads(b, &b.attention(&query, &key, &value, &options)?)?;
    Ok([result].into_iter().chain(present).collect())
}

fn biased(b: &Builder, x: &View, bias: Option<&View>) -> Result<View> {
    bias.map_or(Ok(x.clone()), |bias| b.add(x, shaped(b, bias, &x.shape()[2..], "bias")?))
}

pub(super) fn multi_head(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let heads = head_count(call, "num_heads")?;
    let unpacked = |packed: &View, count: i64, index: i64| {
        let [batch, positions, .., size] = shape_of::<5>(b, packed, "packed input")?.clone();
        let packed = shaped(b, packed, &[batch, positions, heads.into(), count.into(), size], "packed input")?;
        let part = b.squeeze(&b.slice(&packed, 3, &index.into(), &Dim::ONE, 1)?, &[3])?;
        by_head(b, &b.move_axis(&part, 2, 1), "packed input")
    };
    let flat = |x: &View, what: &str| split_heads(b, x, heads, what);
    let is_projected = call.optional(1).is_some_and(|key| key.rank() == 4);
    let mut parts = match (call.input(0), call.optional(1), call.optional(2)) {
        (all, None, None) => [unpacked(all, 3, 0)?, unpacked(all, 3, 1)?, unpacked(all, 3, 2)?],
        (query, Some(both), None) => [flat(query, "query")?, unpacked(both, 2, 0)?, unpacked(both, 2, 1)?],
        (query, Some(key), Some(value)) if is_projected => {
            [flat(query, "query")?, by_head(b, key, "key")?, by_head(b, value, "value")?]
        }
        (query, Some(key), Some(value)) => [flat(query, "query")?, flat(key, "key")?, flat(value, "value")?],
        (_, None, Some(_)) => bail!("it has a value, but no key"),
    };
    if let Some(bias) = call.optional(3) {
        shape_of::<1>(b, bias, "bias")?;
        let widths = parts.each_ref().map(|part| &part.shape()[3] * heads);
        // A key and value that come by head are an earlier step's, and have their bias already.
        for (part, bias) in parts.iter_mut().zip(b.split(bias, 0, &widths)?).take(if is_projected { 1 } else { 3 }) {
            *part = b.add(&*part, b.reshape(&bias, &[heads.into(), Dim::ONE, part.shape()[3].clone()])?)?;
        }
    }
    let [query, new_key, new_value] = parts;
    let (key, value) = (appended(b, call.optional(6), &new_key)?, appended(b, call.optional(7), &new_value)?);
    let past = &key.shape()[2] - &new_key.shape()[2];
    let options = options(b, call, &query, &key, past, call.optional(4), call.optional(5))?;
    let mut outputs = vec![merge_heads(b, &b.attention(&query, &key, &value, &options)?)?, key.clone(), value];
    if call.outputs.len() > 3 {
        let [_, _, masked, _] = b.attention_scores(&query, &key, &options)?;
        outputs.push(b.narrow(&masked, query.dtype()));
    }
    Ok(outputs)
}

fn options(
    b: &Builder,
    node: &Node,
    query: &View,
    key: &View,
    past: Dim,
    mask: Option<&View>,
    bias: Option<&View>,
) -> Result<AttentionOptions> {
    let (batch, queries, keys) = (&query.shape()[0], &query.shape()[2], &key.shape()[2]);
    let mut sum = bias.cloned();
    if let Some(mask) = mask {
        let (visible, zero) = (visible_keys(b, mask, batch, queries, keys)?, b.full(DType::F32, &[], 0)?);
        let filtered = b.select(&visible, zero, node.float("mask_filter_value", -10000.0)?)?;
        sum = Some(bias.map_or(Ok(filtered.clone()), |bias| b.add(filtered, b.widen(bias)))?);
    }
    // A single query sees every key, however many are new.
    let is_causal = node.flag("unidirectional", false)? && (&past + queries == *keys || b.below(1, queries));
    let (scale, causal_offset) = (scale_or_default(b, node, query)?, is_causal.then_some(past));
    Ok(AttentionOptions { scale, mask: sum, causal_offset, ..AttentionOptions::default() })
}

/// Booleans that broadcast to `[batch, heads, queries, keys]`, from any of the forms that a mask may take.
fn visible_keys(b: &Builder, mask: &View, batch: &Dim, queries: &Dim, keys: &Dim) -> Result<View> {
    let bound = |start: &Dim| per_entry(b, &b.slice(mask, 0, start, batch, 1)?, batch, "mask");
    let position = counting(b, keys, 3);
    match mask.shape() {
        [count] if b.equal(count, batch) || b.equal(count, batch * 3 + 2) => b.lt(position, bound(&Dim::ZERO)?),
        [count] if b.equal(count, batch * 2) => {
            b.and(b.le(bound(batch)?, &position)?, b.lt(&position, bound(&Dim::ZERO)?)?)
        }
        [_, _] => b.lt(0, b.unsqueeze(&b.unsqueeze(mask, 1), 1)),
        [_, _, _] => b.lt(0, b.unsqueeze(mask, 1)),
        [_, _, _, _] => b.lt(0, b.slice(&b.slice(mask, 2, &(keys - queries), queries, 1)?, 3, &Dim::ZERO, keys, 1)?),
        shape => bail!("a mask of shape {:?} does not fit a batch of {}", b.hints(shape), b.hint(batch)),
    }
}
