//! What ONNX Runtime's optimisers write into convolutional networks and diffusion models.

use super::MatrixAxes;
use super::activation::{gelu, hard_sigmoid, leaky_relu, sigmoid, swish};
use super::convolution::{convolve, filters, per_channel};
use super::normalization::{affine, positive};
use super::prelude::*;
use super::sliding::Sliding;
use crate::Attribute;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BiasAdd", 3..=3, floats, bias_add).domain(MICROSOFT),
    operator("BiasSplitGelu", 2..=2, floats, bias_split_gelu).domain(MICROSOFT),
    operator("FusedConv", 2..=4, fused_conv_types, fused_conv).domain(MICROSOFT).matrix(1, filters),
    operator("GroupNorm", 3..=3, group_norm_types, group_norm).domain(MICROSOFT),
    operator("NhwcConv", 2..=3, |site| Sliding::parse(site).and(floats(site)), nhwc_conv)
        .domain(MICROSOFT)
        .matrix(1, nhwc_filters),
    operator("SkipGroupNorm", 4..=5, group_norm_types, group_norm).domain(MICROSOFT),
];

fn add_fitted(b: &Builder, x: &View, term: &View) -> Result<View> {
    b.add(x, b.expand(term, x.shape())?)
}

fn bias_add(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![add_fitted(b, &add_fitted(b, call.input(0), call.input(1))?, call.input(2))?])
}

fn bias_split_gelu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = add_fitted(b, call.input_of_rank(0, 1)?, call.input(1))?;
    let half = x.shape()[x.rank() - 1].floor_div(&2.into());
    let halves = b.split(&x, x.rank() - 1, &[half.clone(), half])?;
    Ok(vec![b.mul(&halves[0], gelu(b, &halves[1], false)?)?])
}

/// The name and the parameters.
fn activation(node: &Node) -> Result<(&'static str, Vec<f64>)> {
    let names = ["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish"];
    let name = node.choice("activation", &names)?;
    let parameters: Vec<f64> = match node.attributes.get("activation_params") {
        Some(Attribute::Floats(given)) => given.iter().map(|&value| value.into()).collect(),
        _ => Vec::new(),
    };
    let needed = match name {
        "LeakyRelu" => 1,
        "Clip" | "HardSigmoid" => 2,
        _ => 0,
    };
    ensure!(parameters.len() >= needed, "its {name} needs {needed} activation_params");
    Ok((name, parameters))
}

fn fused_conv_types(site: &Site) -> Result<Vec<DType>> {
    Sliding::parse(site).and(activation(site)).and(floats(site))
}

fn fused_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let sum = convolve(b, call, call.input_of_rank(0, 3)?, call.input_of_rank(1, 3)?)?;
    let x = b.widen(&call.optional(3).map_or(Ok(sum.clone()), |residual| add_fitted(b, &sum, residual))?);
    let (name, parameters) = activation(call)?;
    let result = match name {
        "Relu" => b.max(x, 0)?,
        "Tanh" => b.unary(Function::Tanh, &x),
        "Sigmoid" => sigmoid(b, &x)?,
        "LeakyRelu" => leaky_relu(b, &x, parameters[0])?,
        "Clip" => b.clamp(&x, parameters[0], parameters[1])?,
        "HardSigmoid" => hard_sigmoid(b, &x, parameters[0], parameters[1])?,
        "HardSwish" => b.mul(&x, hard_sigmoid(b, &x, 1.0 / 6.0, 0.5)?)?,
        _ => x,
    };
    Ok(vec![b.narrow(&result, sum.dtype())])
}

fn nhwc_filters(_: &Node, rank: usize) -> Option<MatrixAxes> {
    matches!(rank, 3 | 4).then(|| MatrixAxes { summed: (1..rank).collect(), kept: vec![0] })
}

fn nhwc_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let channels_first = |index: usize| call.input_of_rank(index, 3).map(|x| b.move_axis(x, x.rank() - 1, 1));
    let result = convolve(b, call, &channels_first(0)?, &channels_first(1)?)?;
    Ok(vec![b.move_axis(&result, 1, result.rank() - 1)])
}

fn group_norm_types(site: &Site) -> Result<Vec<DType>> {
    positive(site, "groups").and(site.same([1, 2], FLOAT))?;
    ensure!(matches!(site.int("activation", 0)?, 0 | 1), "its activation must be 0 for none or 1 for SiLU");
    Ok(vec![site.same([0, 3, 4], FLOAT)?; 2])
}

/// The result, and the sum of the input, the skip and the bias, which is what is normalised.
fn group_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let rank = call.input_of_rank(0, 2)?.rank();
    let channel_axis = if call.flag("channels_last", true)? { rank - 1 } else { 1 };
    let channels_first =
        |x: &View| if x.rank() == rank { b.move_axis(x, channel_axis, 1) } else { b.along(x, 0, rank) };
    let mut sum = channels_first(call.input(0));
    if let Some(skip) = call.optional(3) {
        sum = add_fitted(b, &sum, &channels_first(skip))?;
    }
    if let Some(bias) = call.optional(4) {
        sum = b.add(&sum, per_channel(b, bias, &sum)?)?;
    }
    let standard = b.standardize_groups(&sum, &positive(call, "groups")?.into(), call.float("epsilon", 1e-5)?)?;
    let (scale, bias) = (per_channel(b, call.input(1), &sum)?, per_channel(b, call.input(2), &sum)?);
    let scaled = affine(b, &b.reshape(&standard, sum.shape())?, &scale, Some(&bias))?;
    let result = if call.flag("activation", false)? { swish(b, &scaled, 1.0)? } else { scaled };
    Ok([b.narrow(&result, sum.dtype()), sum].map(|x| b.move_axis(&x, 1, channel_axis)).into())
}
