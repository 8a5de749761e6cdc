//! ONNX Runtime's mixtures of experts: each token passes through the feed-forward layers that its router chooses.

mod grouped;
mod routing;
pub(crate) mod weights;

use super::activation::{gelu, swish};
use super::heads::{shape_of, shaped, without_inputs};
use super::prelude::*;
use crate::builder::{Columns, Routes};
use weights::{Inputs, Layer, Quantization};

pub(super) const OPERATORS: &[Operator] = &[
    grouped::OPERATOR,
    operator("MoE", 3..=8, types, mixture).domain(MICROSOFT),
    operator(QUANTIZED, 3..=21, types, mixture).domain(MICROSOFT).limits("no weights of 3 bits or of float8"),
];

pub(crate) const QUANTIZED: &str = "QMoE";

const ACTIVATIONS: &[&str] = &["relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"];
const ROUTER_WEIGHTS: usize = 14;
/// Up to this many results of a token are added elementwise, so that a residual can join their kernel.
const MOST_UNROLLED: i64 = 16;

/// Whether the first matrix has the gate's columns as well as those that it scales.
pub(crate) fn is_fused(node: &Node) -> Result<bool> {
    let is_gated = matches!(node.choice("activation_type", ACTIVATIONS)?, "swiglu" | "geglu");
    Ok(is_gated && node.input_id(Inputs::of(node)[2].weights).is_none())
}

fn types(site: &Site) -> Result<Vec<DType>> {
    let (layers, fusion, choices) = (Inputs::of(site), site.int("swiglu_fusion", 0)?, site.int("k", 1)?);
    ensure!(site.has_input(layers[1].weights), "it lacks fc2_experts_weights");
    ensure!((0..=2).contains(&fusion), "its swiglu_fusion is {fusion}, but must be 0, 1 or 2");
    ensure!(choices >= 1, "its k is {choices}, but must be positive");
    ensure!(choices == 2 || !site.flag("use_sparse_mixer", false)?, "its sparse mixer needs a k of 2, not {choices}");
    is_fused(site)?;
    if site.op_type != QUANTIZED {
        return Ok(vec![site.same(0..8, SHORT_FLOAT)?]);
    }
    without_inputs(site, &[17, 18, 19, 20].map(|index| (index, "that scales activations")))?;
    for inputs in layers {
        Quantization::parse(site, &inputs)?;
        site.all_or_none(&[inputs.weights, inputs.scales])?;
        site.expect([inputs.weights, inputs.zero_points], Class("uint8", |dtype| dtype == DType::U8))?;
        let is_scale =
            |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::F8E8M0 | DType::F8E4M3FN);
        site.expect([inputs.scales], Class("a float of 8 to 32 bits", is_scale))?;
        site.expect([inputs.global_scale], SHORT_FLOAT)?;
    }
    Ok(vec![site.same([0, 1, ROUTER_WEIGHTS].into_iter().chain(layers.map(|inputs| inputs.bias)), SHORT_FLOAT)?])
}

fn mixture(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    let (outer, width) = x.shape().split_at(x.rank() - 1);
    let (tokens, width) = (product(outer), b.specialize(&width[0]));
    let experts = b.specialize(&shape_of::<3>(b, call.input(2), "fc1_experts_weights")?[0]);
    let by_token = |scores: &View, what: &str| shaped(b, scores, &[tokens.clone(), experts.into()], what);
    let logits = by_token(call.input(1), "router_probs")?;
    let given = call.optional(ROUTER_WEIGHTS).map(|given| by_token(given, "router_weights")).transpose()?;
    let (chosen, shares) = routing::choose(b, call, &logits, given.as_ref())?;

    let dtype = weights::multiplied_as(call, x.dtype());
    let [first, second, third] = Inputs::of(call);
    let first = Layer::new(b, call, &first, dtype, [experts, width], None)?;
    let parts = 1 + i64::from(is_fused(call)?);
    ensure!(first.columns % parts == 0, "its fc1_experts_weights have an odd number of columns, {}", first.columns);
    let inner = first.columns / parts;
    let second = Layer::new(b, call, &second, dtype, [experts, inner], Some(width))?;
    let third = call.optional(third.weights).map(|_| Layer::new(b, call, &third, dtype, [experts, width], Some(inner)));

    let routes = b.routes(&chosen, experts)?;
    let rows = routes.scatter(b, &b.reshape(&b.narrow(x, dtype), &[tokens, width.into()])?)?;
    let hidden = activate(b, call, &routes, &rows, &first, third.transpose()?.as_ref())?;
    let results = second.apply(b, &routes, &b.narrow(&hidden, dtype), second.all())?;
    let mixed = mix(b, &routes.gather(b, &b.narrow(&results, dtype))?, &shares)?;
    Ok(vec![b.reshape(&b.narrow(&mixed, x.dtype()), x.shape())?])
}

/// What the second layer reads, in f32.
fn activate(
    b: &Builder,
    node: &Node,
    routes: &Routes,
    rows: &View,
    first: &Layer,
    third: Option<&Layer>,
) -> Result<View> {
    let (gate, mut linear) = if is_fused(node)? {
        // Early exports interleave the two without saying so.
        let count = first.columns / 2;
        let (step, second) = if node.int("swiglu_fusion", 0)? == 2 { (1, count) } else { (2, 1) };
        let half = |start: i64| first.apply(b, routes, rows, Columns { first: start, step, count });
        (half(0)?, Some(half(second)?))
    } else {
        let whole = |layer: &Layer| layer.apply(b, routes, rows, layer.all());
        (whole(first)?, third.map(whole).transpose()?)
    };
    let open = match node.choice("activation_type", ACTIVATIONS)? {
        "relu" => b.max(&gate, 0.0)?,
        "relu2" => b.max(&gate, 0.0).and_then(|positive| b.mul(&positive, &positive))?,
        "gelu" | "geglu" => gelu(b, &gate, true)?,
        "silu" => swish(b, &gate, 1.0)?,
        "swiglu" => {
            let (alpha, beta) = (node.float("activation_alpha", 1.0)?, node.float("activation_beta", 0.0)?);
            let limit = node.float("swiglu_limit", f32::INFINITY)?;
            linear = linear.map(|linear| b.add(b.clamp(&linear, -limit, limit)?, beta)).transpose()?;
            match node.flag("swiglu_limit_after_activation", false)? {
                true => b.min(swish(b, &gate, alpha)?, limit)?,
                false => swish(b, &b.min(&gate, limit)?, alpha)?,
            }
        }
        _ => gate,
    };
    linear.iter().try_fold(open, |open, linear| b.mul(open, linear))
}

/// The sum of `[tokens, choices, width]` over the choices, by `shares`.
fn mix(b: &Builder, results: &View, shares: &View) -> Result<View> {
    let choices = b.specialize(&shares.shape()[1]);
    if choices > MOST_UNROLLED {
        return b.sum(&b.mul(b.widen(results), b.unsqueeze(shares, 2))?, &[1]);
    }
    let of = |x: &View, choice: i64| b.slice(x, 1, &choice.into(), &Dim::ONE, 1);
    let term = |choice: i64| b.mul(b.widen(&of(results, choice)?), b.unsqueeze(&of(shares, choice)?, 2));
    (1..choices).try_fold(term(0)?, |sum, choice| b.add(sum, term(choice)?))
}
