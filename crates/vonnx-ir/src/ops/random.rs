//! Random tensors.

use super::call::required;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Bernoulli", 1..=1, bernoulli_types, bernoulli).since(15),
    operator("RandomNormal", 0..=0, drawn_types, normal),
    operator("RandomNormalLike", 1..=1, drawn_types, normal),
    operator("RandomUniform", 0..=0, drawn_types, uniform),
    operator("RandomUniformLike", 1..=1, drawn_types, uniform),
];

fn seed(node: &Node) -> Result<Option<f32>> {
    Ok(node.optional_float("seed")?.copied())
}

fn result_type(node: &Node, input: Option<DType>) -> Result<DType> {
    Ok(node.dtype_attribute("dtype")?.or(input).unwrap_or(DType::F32))
}

fn drawn_types(site: &Site) -> Result<Vec<DType>> {
    let dtype = seed(site).and(result_type(site, site.dtypes.first().copied().flatten()))?;
    ensure!(dtype.is_float(), "it would draw {dtype}, but must draw floats");
    ensure!(!site.dtypes.is_empty() || site.ints("shape")?.is_some(), "it lacks the attribute shape");
    Ok(vec![dtype])
}

fn drawn(call: &Call) -> Result<(DType, Vec<Dim>)> {
    let shape = match call.optional(0) {
        Some(like) => like.shape().to_vec(),
        None => required(call.ints("shape")?, "shape")?.iter().map(|&size| size.into()).collect(),
    };
    Ok((result_type(call, call.optional(0).map(View::dtype))?, shape))
}

fn normal(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (dtype, shape) = drawn(call)?;
    let standard = b.widen(&b.narrow(&b.normal(&shape, seed(call)?)?, dtype));
    Ok(vec![b.narrow(&b.add(b.mul(standard, call.float("scale", 1.0)?)?, call.float("mean", 0.0)?)?, dtype)])
}

fn uniform(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let ((dtype, shape), low, high) = (drawn(call)?, call.float("low", 0.0)?, call.float("high", 1.0)?);
    let unit = b.widen(&b.uniform(dtype, &shape, seed(call)?)?);
    Ok(vec![b.narrow(&b.add(b.mul(unit, high - low)?, low)?, dtype)])
}

fn bernoulli_types(site: &Site) -> Result<Vec<DType>> {
    seed(site).and(site.expect([0], FLOAT))?;
    Ok(vec![result_type(site, Some(site.dtype(0)))?])
}

fn bernoulli(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let chance = b.widen(call.input(0));
    let happens = b.lt(b.uniform(chance.dtype(), chance.shape(), seed(call)?)?, chance)?;
    Ok(vec![b.cast(&happens, result_type(call, Some(call.input(0).dtype()))?)])
}
