//! The convolution whose last inputs a decoder carries from one step to the next.

use super::activation::sigmoid;
use super::heads::{shape_of, shaped, without_flags};
use super::prelude::*;
use crate::builder::{Coordinate, Window};

pub(super) const OPERATORS: &[Operator] = &[
    operator(CAUSAL_CONV, 2..=4, types, causal_conv).since(27),
    operator(CAUSAL_CONV, 2..=4, types, causal_conv)
        .domain(MICROSOFT)
        .limits("one spatial axis, no state_window, and none of the attributes that are only for CUDA"),
];

pub(crate) const CAUSAL_CONV: &str = "CausalConvWithState";

/// Up to this many taps are a sum in generated code, which fuses with what is around it.
const FEW_TAPS: i64 = 8;
const MOST_DILATION: i64 = 1 << 20;

fn has_activation(node: &Node) -> Result<bool> {
    Ok(node.choice("activation", &["none", "silu", "swish"])? != "none")
}

fn types(site: &Site) -> Result<Vec<DType>> {
    let extended = ["state_window", "state_update_capacity", "state_length", "input_channel_offset", "input_channels"];
    without_flags(site, &extended).and(has_activation(site))?;
    ensure!(site.int("ndim", 1)? == 1, "its ndim is not 1");
    let layouts = [-1, site.int("channels_last", 0)?];
    ensure!(layouts.contains(&site.int("state_channels_last", -1)?), "its state is laid out unlike its input");
    let dilation = site.int("dilation", 1)?;
    ensure!((1..=MOST_DILATION).contains(&dilation), "its dilation is {dilation}, but must be 1 to {MOST_DILATION}");
    site.same(0.., SHORT_FLOAT).map(|dtype| vec![dtype; 2])
}

fn causal_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let is_last = call.flag("channels_last", false)?;
    let (given, weights) = (call.input_of_rank(0, 3)?, call.input(1));
    let taps = b.specialize(&shape_of::<3>(b, weights, "weight")?[2]);
    ensure!(taps > 0, "its weight has no taps");
    let (dilation, time) = (call.int("dilation", 1)?, if is_last { 1 } else { 2 });
    let mut state_shape = given.shape().to_vec();
    state_shape[time] = (taps - 1).saturating_mul(dilation).into();
    let past = call.optional(3).map(|past| shaped(b, past, &state_shape, "past_state"));
    let past = past.unwrap_or_else(|| b.full(given.dtype(), &state_shape, 0))?;

    // The work is on `[batch, tokens, channels]`, as a product before it gives them.
    let by_token = |x: &View| match is_last {
        true => b.reshape(x, &[x.shape()[0].clone(), x.shape()[1].clone(), product(&x.shape()[2..])]),
        false => shape_of::<3>(b, x, "input").map(|_| b.move_axis(x, 1, 2)),
    };
    let as_given = |x: &View, shape: &[Dim]| if is_last { b.reshape(x, shape) } else { Ok(b.move_axis(x, 2, 1)) };
    let (x, past) = (by_token(given)?, by_token(&past)?);
    let channels = &x.shape()[2];
    let weights = shaped(b, weights, &[channels.clone(), Dim::ONE, taps.into()], "weight")?;
    let mut result = convolve(b, &past, &x, &weights, dilation)?;
    if let Some(bias) = call.optional(2) {
        result = b.add(&result, b.widen(&shaped(b, bias, std::slice::from_ref(channels), "bias")?))?;
    }
    if has_activation(call)? {
        result = b.mul(&result, sigmoid(b, &result)?)?;
    }
    Ok(vec![as_given(&b.narrow(&result, x.dtype()), given.shape())?, as_given(&latest(b, &past, &x)?, &state_shape)?])
}

/// The sums in f32.
fn convolve(b: &Builder, past: &View, x: &View, weights: &View, dilation: i64) -> Result<View> {
    let (length, taps) = (&x.shape()[1], b.specialize(&weights.shape()[2]));
    let whole = || b.concat(&[b.row_major(past), x.clone()], 1);
    if taps > FEW_TAPS {
        let window = Window { size: taps.into(), stride: 1, dilation, before: Dim::ZERO, count: length.clone() };
        let sums = b.conv(&b.move_axis(&whole()?, 2, 1), weights, b.specialize(&x.shape()[2]), &[window])?;
        return Ok(b.move_axis(&b.widen(&sums), 1, 2));
    }
    let term = |tap: i64| {
        let inputs = match tap + 1 == taps {
            true => x.clone(),
            // A decoder's step joins nothing.
            false if b.equal(length, 1) => b.slice(past, 1, &(tap * dilation).into(), length, 1)?,
            false => b.slice(&whole()?, 1, &(tap * dilation).into(), length, 1)?,
        };
        let weight = b.squeeze(&b.slice(weights, 2, &tap.into(), &Dim::ONE, 1)?, &[1, 2])?;
        b.mul(b.widen(&inputs), b.widen(&weight))
    };
    (0..taps - 1).try_fold(term(taps - 1)?, |sum, tap| b.add(sum, term(tap)?))
}

/// The last rows of `past` and `x` together, as many as `past` has.
fn latest(b: &Builder, past: &View, x: &View) -> Result<View> {
    let shape = past.shape();
    let position = b.cast(&b.coordinate(shape, 1), DType::I64);
    let rows = |source: &View, row: View| {
        b.take(source, shape, &[Coordinate::Axis(0), Coordinate::Index(row), Coordinate::Axis(2)])
    };
    let new_row = b.add(&position, &x.shape()[1] - &shape[1])?;
    b.select(&b.lt(&new_row, 0)?, rows(past, b.add(position, &x.shape()[1])?)?, rows(x, new_row.clone())?)
}
