//! GroupQueryAttention over a cache of int8, float8 or pairs of 4-bit integers.
//!
//! Attention runs on the codes' own values. The keys' scales go into the queries, and the values' into the result.

use super::minifloat;
use super::prelude::*;
use super::quantize::saturate;
use super::rotary::turn;
use crate::builder::{AttentionOptions, Tokens};
use crate::primitive::RmsNorm;

const KEY_SCALE: usize = 12;
const VALUE_SCALE: usize = 13;

/// A 4-bit code is its value plus this.
const NIBBLE_ZERO: i64 = 8;

/// The type of a node's cache, if that is quantised. `past` is the input that is its keys.
pub(super) fn dtype(site: &Site, past: usize) -> Result<Option<DType>> {
    site.all_or_none(&[KEY_SCALE, VALUE_SCALE])?;
    for name in ["k_quant_type", "v_quant_type"] {
        let is_quantized = site.choice(name, &["NONE", "PER_TENSOR", "PER_CHANNEL"])? != "NONE";
        ensure!(is_quantized == site.has_input(KEY_SCALE), "its inputs k_scale and v_scale do not fit its {name}");
    }
    if !site.has_input(KEY_SCALE) {
        return Ok(None);
    }
    ensure!(site.has_input(past), "its cache is quantised, but it has no past");
    let dtype = site.expect([KEY_SCALE, VALUE_SCALE], SHORT_FLOAT).and(site.same([past, past + 1], EVERY))?;
    let bits = site.int("kv_cache_bit_width", 8)?;
    let is_known = matches!((dtype, bits), (DType::I8 | DType::F8E4M3FN, 8) | (DType::U8, 4));
    ensure!(is_known, "a cache of {dtype} cannot hold values of {bits} bits");
    Ok(Some(dtype))
}

/// The length of a cache's last axis, for heads of `size`.
pub(super) fn row_length(b: &Builder, cache: DType, size: &Dim) -> Result<Dim> {
    let size = b.specialize(size);
    ensure!(cache.bits() > 8 || size % 8 == 0, "its cache is quantised, but its heads of {size} are no multiple of 8");
    Ok(if cache == DType::U8 { size / 2 } else { size }.into())
}

/// As [`Builder::cached_attention`], which it leaves a cache of floats to.
pub(super) fn attention(
    b: &Builder,
    call: &Call,
    tokens: Tokens,
    length: &Dim,
    options: &AttentionOptions,
) -> Result<[View; 3]> {
    let (Some(key_scale), Some(value_scale)) = (call.optional(KEY_SCALE), call.optional(VALUE_SCALE)) else {
        return b.cached_attention(tokens, length, options);
    };
    let Tokens { new: [query, key, value], past, capacity, bounds, norms, rotation } = tokens;
    let (dtype, heads) = (query.dtype(), [&key.shape()[1], &Dim::ONE, &key.shape()[3]].map(Dim::clone));
    let spread = |scale: &View| match b.equal(scale.count(), 1) {
        true => b.expand(&b.scalar(&b.widen(scale))?, &heads),
        false => b.reshape(&b.widen(scale), &heads),
    };
    let (key_scale, value_scale) = (spread(key_scale)?, spread(value_scale)?);
    let prepared = |x: &View, index: usize| {
        let x = norms.as_ref().map_or(Ok(x.clone()), |norms| normalised(b, x, &norms[index]))?;
        rotation.as_ref().map_or(Ok(x.clone()), |rotation| turn(b, &x, rotation))
    };
    let written = |past: &View, x: &View, scale: &View| {
        let codes = encode(b, call, &b.div(b.widen(x), scale)?, past.dtype())?;
        b.write_rows(past, &capacity, &codes, &bounds)
    };
    let key = if key.shape()[2] == 0 { key } else { prepared(&key, 1)? };
    let [keys, values] = [written(&past[0], &key, &key_scale)?, written(&past[1], &value, &value_scale)?];

    let query = scale_groups(b, &prepared(&query, 0)?, &key_scale)?;
    // The kernel for one token reads codes.
    let readable = |codes: &View| match b.decodes(&query, length, options) {
        true => Ok(codes.clone()),
        false => Ok(b.narrow(&decode(b, codes)?, dtype)),
    };
    let past = [readable(&keys)?, readable(&values)?];
    let none = b.full(dtype, &[&key.shape()[0], &heads[0], &Dim::ZERO, &heads[2]].map(Dim::clone), 0)?;
    let tokens = Tokens { new: [query, none.clone(), none], past, capacity, bounds, norms: None, rotation: None };
    let [result, ..] = b.cached_attention(tokens, length, options)?;
    Ok([scale_groups(b, &result, &value_scale)?, keys, values])
}

fn normalised(b: &Builder, x: &View, norm: &RmsNorm) -> Result<View> {
    let wide = b.widen(x);
    let standard = b.mul(&wide, b.inverse_rms(&wide, &[3], f32::from_bits(norm.epsilon).into())?)?;
    Ok(b.narrow(&b.mul(standard, b.widen(&norm.gain))?, x.dtype()))
}

/// Multiplies each query head by the scales of its key head, which are `[key heads, 1, size]`.
fn scale_groups(b: &Builder, x: &View, scales: &View) -> Result<View> {
    let groups = b.unflatten(x, 1, &[scales.shape()[0].clone(), x.shape()[1].floor_div(&scales.shape()[0])])?;
    b.reshape(&b.narrow(&b.mul(b.widen(&groups), b.unsqueeze(scales, 1))?, x.dtype()), x.shape())
}

fn encode(b: &Builder, node: &Node, steps: &View, dtype: DType) -> Result<View> {
    match dtype {
        DType::F8E4M3FN => minifloat::encode(b, node, steps, dtype),
        DType::I8 => saturate(b, steps, None, dtype),
        _ => {
            let nibbles = b.add(b.cast(&saturate(b, steps, None, DType::I4)?, DType::I32), NIBBLE_ZERO)?;
            let every_other =
                |first: i64| b.slice(&nibbles, 3, &first.into(), &steps.shape()[3].floor_div(&2.into()), 2);
            Ok(b.cast(&b.add(every_other(0)?, b.mul(every_other(1)?, 16)?)?, dtype))
        }
    }
}

/// The values of codes, in f32.
fn decode(b: &Builder, codes: &View) -> Result<View> {
    match codes.dtype() {
        DType::U8 => b.sub(b.cast(&b.unpack_bits(codes, 4)?, DType::F32), NIBBLE_ZERO),
        _ => Ok(b.cast(&minifloat::decode(b, codes)?, DType::F32)),
    }
}
