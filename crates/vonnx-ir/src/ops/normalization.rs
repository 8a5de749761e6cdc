//! Softmax and the normalisations.

use super::convolution::per_channel;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BatchNormalization", 5..=5, batch_norm_types, batch_norm).since(7).limits("inference only"),
    operator("LayerNormalization", 2..=3, layer_norm_types, layer_norm),
    operator("Softmax", 1..=1, short_floats, |b, call| Ok(vec![b.softmax(call.input(0), &softmax_axes(call)?)?])),
];

/// Before opset 13, the input counts as a matrix that is cut at the axis.
fn softmax_axes(call: &Call) -> Result<Vec<usize>> {
    Ok(if call.opset < 13 {
        (call.axis("axis", 1)?..call.input(0).rank()).collect()
    } else {
        vec![call.axis("axis", -1)?]
    })
}

fn batch_norm_types(site: &Site) -> Result<Vec<DType>> {
    ensure!(!site.flag("training_mode", false)? && site.flag("spatial", true)?, "it is not a plain inference norm");
    site.expect(0.., FLOAT).map(|()| vec![site.dtype(0)])
}

fn batch_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = b.widen(call.input_of_rank(0, 2)?);
    let parameter = |index: usize| per_channel(b, &b.narrow(call.input(index), x.dtype()), &x);
    let deviation = b.unary(Function::Sqrt, &b.add(parameter(4)?, call.float("epsilon", 1e-5)?)?);
    let scaled = b.mul(b.sub(&x, parameter(3)?)?, b.div(parameter(1)?, deviation)?)?;
    Ok(vec![b.narrow(&b.add(scaled, parameter(2)?)?, call.input(0).dtype())])
}

fn layer_norm_types(site: &Site) -> Result<Vec<DType>> {
    let stash = site.dtype_attribute("stash_type")?.unwrap_or(DType::F32);
    Ok(vec![site.same(0.., FLOAT)?, stash, stash])
}

fn layer_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let axes = Vec::from_iter(call.axis("axis", -1)?..x.rank());
    let [mean, inverse_deviation, standard] = b.standardize(&b.widen(x), &axes, call.float("epsilon", 1e-5)?)?;
    let stash = call.dtype_attribute("stash_type")?.unwrap_or(DType::F32);
    let result = affine(b, &standard, call.input(1), call.optional(2))?;
    Ok(vec![b.narrow(&result, x.dtype()), b.narrow(&mean, stash), b.narrow(&inverse_deviation, stash)])
}

/// `x * scale + bias` in the type of `x`, whose shape they broadcast to.
pub(super) fn affine(b: &Builder, x: &View, scale: &View, bias: Option<&View>) -> Result<View> {
    let fitted = |parameter: &View| b.expand(&b.narrow(parameter, x.dtype()), x.shape());
    let scaled = b.mul(x, fitted(scale)?)?;
    bias.map_or(Ok(scaled.clone()), |bias| b.add(&scaled, fitted(bias)?))
}
