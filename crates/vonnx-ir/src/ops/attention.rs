//! ONNX's Attention.

use super::heads::*;
use super::prelude::*;
use crate::builder::AttentionOptions;

pub(super) const OPERATORS: &[Operator] = &[operator("Attention", 3..=7, attention_types, attention).since(23)];

/// No sequence is longer, so a wider window hides nothing.
const WIDEST_WINDOW: i64 = 1 << 50;

struct Attributes {
    /// How many keys a query sees before and after its own position.
    before: Option<i64>,
    after: Option<i64>,
    /// The step of the scores that is an output.
    shown_scores: usize,
}

impl Attributes {
    fn parse(node: &Node) -> Result<Attributes> {
        let window = |name: &str| {
            let size = node.int(name, -1)?;
            ensure!(size >= -1, "its {name} is {size}, but must be at least -1");
            Ok((0..WIDEST_WINDOW).contains(&size).then_some(size))
        };
        let mode = node.int("qk_matmul_output_mode", 0)?;
        ensure!((0..4).contains(&mode), "its qk_matmul_output_mode is {mode}, but must be from 0 to 3");
        let (before, after) = (window("left_window_size")?, window("right_window_size")?);
        let after = if node.flag("is_causal", false)? { Some(0) } else { after };
        Ok(Attributes { before, after, shown_scores: mode as usize })
    }
}

fn attention_types(site: &Site) -> Result<Vec<DType>> {
    Attributes::parse(site)?;
    site.all_or_none(&[4, 5])?;
    site.expect([6], INTEGER)?;
    ensure!(!(site.has_input(4) && site.has_input(6)), "it has both a past state and nonpad_kv_seqlen");
    let (keys, values) = (site.same([0, 1, 4], SHORT_FLOAT)?, site.same([2, 5], SHORT_FLOAT)?);
    Ok(vec![keys, keys, values, keys])
}

fn attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let attributes = Attributes::parse(call)?;
    let is_flat = call.input(0).rank() == 3;
    let input = |index: usize, heads: &str, what: &str| match is_flat {
        true => split_heads(b, call.input(index), head_count(call, heads)?, what),
        false => by_head(b, call.input(index), what),
    };
    let (query, new_key) = (input(0, "q_num_heads", "query")?, input(1, "kv_num_heads", "key")?);
    let key = appended(b, call.optional(4), &new_key)?;
    let value = appended(b, call.optional(5), &input(2, "kv_num_heads", "value")?)?;
    let (batch, queries, keys) = (&query.shape()[0], &query.shape()[2], &key.shape()[2]);

    let (mut conditions, mut bias, mut causal_offset) = (Vec::new(), None, None);
    if let Some(mask) = call.optional(3) {
        match lengthened(b, mask, keys)? {
            mask if mask.dtype() == DType::Bool => conditions.push(mask),
            mask => bias = Some(mask),
        }
    }
    let (past, key_position) = (keys - &new_key.shape()[2], counting(b, keys, 3));
    let lengths = call.optional(6).map(|lengths| per_entry(b, lengths, batch, "nonpad_kv_seqlen")).transpose()?;
    let mut position = b.add(counting(b, queries, 2), &past)?;
    if let Some(lengths) = &lengths {
        let valid = b.and(b.le(0, lengths)?, b.le(lengths, keys)?)?;
        let lengths = b.check(lengths, &valid, "a nonpad_kv_seqlen is negative or beyond the keys")?;
        conditions.push(b.lt(&key_position, &lengths)?);
        position = b.add(position, b.sub(lengths, queries)?)?;
    }
    if let Some(before) = attributes.before {
        conditions.push(b.le(b.sub(&position, before)?, &key_position)?);
    }
    match attributes.after {
        Some(after) if lengths.is_some() => {
            conditions.push(b.le(&key_position, b.add(&position, after)?)?);
            // This bound holds for every entry, and lets the kernel skip tiles.
            causal_offset = Some(keys - queries + after);
        }
        Some(after) => causal_offset = Some(past + after),
        None => {}
    }

    let options = AttentionOptions {
        scale: call.optional_float("scale")?.map_or_else(|| scale_or_default(b, call, &query), |&x| Ok(x.into()))?,
        softcap: softcap(call)?,
        mask: additive_mask(b, &conditions, bias)?,
        causal_offset,
        zero_when_all_masked: true,
        ..AttentionOptions::default()
    };
    let result = b.attention(&query, &key, &value, &options)?;
    let mut outputs = vec![if is_flat { merge_heads(b, &result)? } else { result }, key.clone(), value];
    if call.outputs.len() > 3 {
        outputs.push(b.narrow(&b.attention_scores(&query, &key, &options)?[attributes.shown_scores], query.dtype()));
    }
    Ok(outputs)
}

/// A mask of booleans or floats. One that is shorter than the keys hides the rest of them.
fn lengthened(b: &Builder, mask: &View, keys: &Dim) -> Result<View> {
    let mask = if mask.dtype().is_integer() { b.cast(mask, DType::F32) } else { mask.clone() };
    let Some(length) = mask.shape().last().filter(|length| b.below(*length, keys)) else { return Ok(mask) };
    let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; mask.rank()];
    amounts[mask.rank() - 1][1] = keys - length;
    b.pad(&mask, &amounts, f64::NEG_INFINITY)
}
