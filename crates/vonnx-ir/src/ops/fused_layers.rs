//! The norms, activations and products that ONNX Runtime's optimisers fuse.

use super::activation::{gelu, sigmoid};
use super::heads::{shape_of, shaped};
use super::integer_products::BYTE;
use super::linear::{gemm, right_matrix};
use super::normalization::affine;
use super::prelude::*;
use super::quantize::dequantized_input;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BiasGelu", 2..=2, short_floats, |b, call| biased_gelu(b, call, false)).domain(MICROSOFT),
    operator("EmbedLayerNormalization", 1..=9, embed_types, embed).domain(MICROSOFT),
    operator("FastGelu", 1..=2, short_floats, |b, call| biased_gelu(b, call, true)).domain(MICROSOFT),
    operator("FusedGemm", 2..=3, activated_types, |b, call| activated(b, call, gemm))
        .domain(MICROSOFT)
        .matrix(1, right_matrix),
    operator("FusedMatMul", 2..=2, floats, fused_matmul).domain(MICROSOFT).matrix(1, right_matrix),
    operator("FusedMatMulActivation", 2..=2, activated_types, |b, call| activated(b, call, fused_matmul))
        .domain(MICROSOFT)
        .matrix(1, right_matrix),
    operator("Gelu", 1..=1, short_floats, |b, call| biased_gelu(b, call, false)).domain(MICROSOFT),
    operator("QEmbedLayerNormalization", 1..=18, quantized_embed_types, quantized_embed).domain(MICROSOFT),
    operator("QuickGelu", 1..=1, short_floats, quick_gelu).domain(MICROSOFT),
    operator("SimplifiedLayerNormalization", 2..=2, simplified_types, simplified_norm),
    operator("SkipLayerNormalization", 3..=5, skip_types, |b, call| skip_norm(b, call, true)).domain(MICROSOFT),
    operator("SkipSimplifiedLayerNormalization", 3..=4, skip_types, |b, call| skip_norm(b, call, false))
        .domain(MICROSOFT),
];

const DEFAULT_EPSILON: f32 = 1e-12;

/// The operators that may follow a product in one node.
const ACTIVATIONS: &[&str] = &[
    "Relu",
    "Celu",
    "Elu",
    "HardSigmoid",
    "LeakyRelu",
    "ParametricSoftplus",
    "ScaledTanh",
    "Selu",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
];

fn biased_gelu(b: &Builder, call: &Call, by_tanh: bool) -> Result<Vec<View>> {
    let sum = plus(b, &b.widen(call.input(0)), call.optional(1))?;
    Ok(vec![b.narrow(&gelu(b, &sum, by_tanh)?, call.input(0).dtype())])
}

/// `x` plus whatever broadcasts to its shape, in its type.
fn plus(b: &Builder, x: &View, addend: Option<&View>) -> Result<View> {
    addend.map_or(Ok(x.clone()), |addend| b.add(x, b.expand(&b.narrow(addend, x.dtype()), x.shape())?))
}

fn quick_gelu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = b.widen(call.input(0));
    let gate = sigmoid(b, &b.mul(&x, call.float("alpha", 1.702)?)?)?;
    Ok(vec![b.narrow(&b.mul(x, gate)?, call.input(0).dtype())])
}

fn fused_matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let operand = |index: usize, side: &str| {
        let (mut x, rank) = (call.input(index).clone(), call.input(index).rank());
        if call.flag(&format!("transBatch{side}"), false)? {
            ensure!(rank >= 3, "input {index} has rank {rank}, so it has no batch axes to transpose");
            x = b.move_axis(&x, 0, rank - 2);
        }
        Ok(if rank >= 2 && call.flag(&format!("trans{side}"), false)? {
            b.move_axis(&x, rank - 1, rank - 2)
        } else {
            x
        })
    };
    let (product, alpha) = (b.matmul(&operand(0, "A")?, &operand(1, "B")?)?, call.float("alpha", 1.0)?);
    Ok(vec![if alpha == 1.0 { product } else { b.narrow(&b.mul(b.widen(&product), alpha)?, product.dtype()) }])
}

/// The activation of a product as a node of its own.
fn activation(fused: &Node) -> Result<(Node, &'static Operator)> {
    let own =
        |(name, value): (&String, &crate::Attribute)| Some((name.strip_prefix("activation_")?.into(), value.clone()));
    let node = Node {
        op_type: fused.choice("activation", ACTIVATIONS)?.to_owned(),
        opset: super::NEWEST_OPSET,
        attributes: fused.attributes.iter().filter_map(own).collect(),
        ..Node::default()
    };
    let Some(operator) = super::find(&node) else { bail!("vonnx has no operator {}", node.op_type) };
    Ok((node, operator))
}

fn activated_types(site: &Site) -> Result<Vec<DType>> {
    super::call::required(site.optional_string("activation")?, "activation")?;
    activation(site).and(floats(site))
}

fn activated(b: &Builder, call: &Call, multiply: super::Lowering) -> Result<Vec<View>> {
    let (node, operator) = activation(call)?;
    (operator.lower)(b, &Call { node: &node, views: multiply(b, call)?.into_iter().map(Some).collect() })
}

fn simplified_types(site: &Site) -> Result<Vec<DType>> {
    site.expect(0.., FLOAT)?;
    Ok(vec![site.dtype(1), site.dtype_attribute("stash_type")?.unwrap_or(DType::F32)])
}

fn simplified_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, scale) = (b.widen(call.input(0)), call.input(1));
    let inverse = b.inverse_rms(&x, &Vec::from_iter(call.axis("axis", -1)?..x.rank()), call.float("epsilon", 1e-5)?)?;
    let result = affine(b, &b.mul(&x, &inverse)?, scale, None)?;
    let stash = call.dtype_attribute("stash_type")?.unwrap_or(DType::F32);
    Ok(vec![b.narrow(&result, scale.dtype()), b.narrow(&inverse, stash)])
}

fn skip_types(site: &Site) -> Result<Vec<DType>> {
    let dtype = site.same(0.., FLOAT)?;
    Ok(vec![dtype, DType::F32, DType::F32, dtype])
}

fn skip_norm(b: &Builder, call: &Call, centres: bool) -> Result<Vec<View>> {
    let (x, dtype) = (b.widen(call.input_of_rank(0, 1)?), call.input(0).dtype());
    let (beta, bias) = if centres { (call.optional(3), call.optional(4)) } else { (None, call.optional(3)) };
    // A sum that is an output is stored anyway, and so the norm reads that rather than a wider copy.
    let sum = b.narrow(&plus(b, &plus(b, &x, call.optional(1))?, bias)?, dtype);
    let (wide, axes, epsilon) = (b.widen(&sum), [x.rank() - 1], call.float("epsilon", DEFAULT_EPSILON)?);
    let [mean, inverse, standard] = if centres {
        b.standardize(&wide, &axes, epsilon)?
    } else {
        let inverse = b.inverse_rms(&wide, &axes, epsilon)?;
        [b.full(DType::F32, inverse.shape(), 0)?, inverse.clone(), b.mul(wide, inverse)?]
    };
    let result = b.narrow(&affine(b, &standard, call.input(2), beta)?, dtype);
    Ok(vec![result, b.narrow(&mean, DType::F32), b.narrow(&inverse, DType::F32), sum])
}

fn check_embedding_inputs(site: &Site, required: &[usize]) -> Result<()> {
    required.iter().try_for_each(|&index| site.all_or_none(&[0, index]))?;
    site.all_or_none(&[1, 4]).and(site.expect([0, 1, 7], INTEGER))
}

fn embed_types(site: &Site) -> Result<Vec<DType>> {
    check_embedding_inputs(site, &[2, 3, 5, 6]).and(site.expect([8], INTEGER))?;
    let dtype = site.same(2..7, SHORT_FLOAT)?;
    Ok(vec![dtype, DType::I32, dtype])
}

fn quantized_embed_types(site: &Site) -> Result<Vec<DType>> {
    check_embedding_inputs(site, &[2, 3, 5, 6, 8, 9, 11, 12]).and(site.all_or_none(&[4, 10]))?;
    site.expect((2..7).chain(13..18), BYTE)?;
    Ok(vec![site.same(8..13, SHORT_FLOAT)?, DType::I32])
}

fn embed(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let values = |_: usize, stored: &View| Ok(b.widen(stored));
    normalized_embeddings(b, call, call.optional(8), call.input(2).dtype(), &values)
}

fn quantized_embed(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let values =
        |index: usize, stored: &View| dequantized_input(b, stored, call.input(index + 6), call.optional(index + 11));
    normalized_embeddings(b, call, None, call.input(8).dtype(), &values)
}

/// `values` gives the f32 values of some elements of the input with an index.
fn normalized_embeddings(
    b: &Builder,
    call: &Call,
    positions: Option<&View>,
    dtype: DType,
    values: &dyn Fn(usize, &View) -> Result<View>,
) -> Result<Vec<View>> {
    let shape = shape_of::<2>(b, call.input(0), "input_ids")?;
    let rows = |table: usize, ids: &View, what: &str| {
        let count = &shape_of::<2>(b, call.input(table), "table of embeddings")?[0];
        let ids = b.cast(ids, DType::I64);
        let ids = b.check(&ids, &b.and(b.le(0, &ids)?, b.lt(&ids, count)?)?, &format!("{what} is out of range"))?;
        values(table, &b.take_along(call.input(table), 0, &ids)?)
    };
    let positions = positions.cloned().unwrap_or_else(|| b.iota(DType::I64, &shape[1]));
    let mut sum = plus(b, &rows(2, call.input(0), "an input id")?, Some(&rows(3, &positions, "a position")?))?;
    if let Some(segments) = call.optional(1) {
        sum = plus(b, &sum, Some(&rows(4, segments, "a segment id")?))?;
    }
    let [_, _, standard] = b.standardize(&sum, &[2], call.float("epsilon", DEFAULT_EPSILON)?)?;
    let result = affine(b, &standard, &values(5, call.input(5))?, Some(&values(6, call.input(6))?))?;
    let lengths = match call.optional(7) {
        Some(mask) => {
            let is_token = b.cast(&b.eq(shaped(b, mask, shape, "mask")?, 1)?, DType::I32);
            b.squeeze(&b.sum(&is_token, &[1])?, &[1])?
        }
        None => b.full(DType::I32, &shape[..1], 0)?,
    };
    Ok(vec![b.narrow(&result, dtype), lengths, b.narrow(&sum, dtype)])
}
