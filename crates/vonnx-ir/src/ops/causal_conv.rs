//! The convolution whose last inputs a decoder carries from one step to the next.

use super::activation::sigmoid;
use super::convolution::per_channel;
use super::heads::{shape_of, shaped};
use super::prelude::*;
use crate::builder::Window;

pub(super) const OPERATORS: &[Operator] =
    &[operator("CausalConvWithState", 2..=4, causal_conv_types, causal_conv).since(27)];

fn has_activation(node: &Node) -> Result<bool> {
    Ok(node.choice("activation", &["none", "silu", "swish"])? != "none")
}

fn causal_conv_types(site: &Site) -> Result<Vec<DType>> {
    has_activation(site).and(site.same(0.., SHORT_FLOAT)).map(|dtype| vec![dtype; 2])
}

fn causal_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, weights) = (call.input(0), call.input(1));
    let ([batch, channels, length], [.., taps]) = (shape_of(b, x, "input")?, shape_of::<3>(b, weights, "weight")?);
    let state_shape = [batch.clone(), channels.clone(), taps - 1];
    let past = call
        .optional(3)
        .map_or_else(|| b.full(x.dtype(), &state_shape, 0), |x| shaped(b, x, &state_shape, "past_state"))?;
    let whole = b.concat(&[past, x.clone()], 2)?;
    let window = Window { size: taps.clone(), stride: 1, dilation: 1, before: Dim::ZERO, count: length.clone() };
    let mut result = b.widen(&b.conv(&whole, weights, b.specialize(channels), &[window])?);
    if let Some(bias) = call.optional(2) {
        result = b.add(&result, per_channel(b, &b.widen(bias), &result)?)?;
    }
    if has_activation(call)? {
        result = b.mul(&result, sigmoid(b, &result)?)?;
    }
    Ok(vec![b.narrow(&result, x.dtype()), b.slice(&whole, 2, length, &state_shape[2], 1)?])
}
