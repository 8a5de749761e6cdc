//! Random tensors.

use super::call::required;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Bernoulli", 1..=1, bernoulli_types, bernoulli).since(15),
    operator("Dropout", 1..=3, dropout_types, dropout).since(7),
    operator("Multinomial", 1..=1, multinomial_types, multinomial).since(7),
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

fn multinomial_types(site: &Site) -> Result<Vec<DType>> {
    let dtype = seed(site).and(site.expect([0], FLOAT)).and(result_type(site, Some(DType::I32)))?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "it would draw {dtype}, but must draw int32 or int64");
    Ok(vec![dtype])
}

fn multinomial(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let logits = b.widen(call.input(0));
    let [batch, classes] = logits.shape() else { bail!("its input has rank {}, but must have 2", logits.rank()) };
    ensure!(b.below(0, classes), "it has no classes to draw from");
    // Integers add up exactly, so a class of weight 0 is never drawn.
    let odds = b.unary(Function::Exp, &b.sub(&logits, b.reduce(Reduction::Max, &logits, &[1])?)?);
    let weights = b.cast(&b.select(&b.lt(0, &odds)?, b.mul(&odds, f64::from(1 << 30))?, 0)?, DType::I64);
    let ends = b.scan(&weights, 1, false)?;
    let total = b.slice(&ends, 1, &(classes - 1), &Dim::ONE, 1)?;
    let total = b.check(&total, &b.lt(0, &total)?, "a row of its input has no finite maximum")?;
    let tickets =
        b.uniform_below(&b.expand(&total, &[batch.clone(), call.int("sample_size", 1)?.into()])?, seed(call)?)?;
    Ok(vec![b.cast(&b.search(&ends, &b.add(tickets, 1)?)?, result_type(call, Some(DType::I32))?)])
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

fn dropout_types(site: &Site) -> Result<Vec<DType>> {
    site.optional_int("seed").and(site.expect([0, 1], FLOAT)).and(site.expect([2], BOOL))?;
    Ok(vec![site.dtype(0), if site.opset < 10 { site.dtype(0) } else { DType::Bool }])
}

fn dropout(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let training = call.optional(2).map_or(Ok(Dim::ZERO), |training| b.read_dim(training))?;
    if b.equal(training, 0) {
        // Before opset 12, ONNX leaves the mask open, and ONNX Runtime clears it.
        let dtype = if call.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x.clone(), b.full(dtype, x.shape(), i64::from(call.opset >= 12))?]);
    }
    let wide = b.widen(x);
    let ratio =
        call.optional(1).map_or(b.full(wide.dtype(), &[], 0.5), |ratio| b.scalar(&b.narrow(ratio, wide.dtype())))?;
    let ratio =
        b.check(&ratio, &b.and(b.le(0, &ratio)?, b.lt(&ratio, 1)?)?, "its ratio must be at least 0 and below 1")?;
    let seed = call.optional_int("seed")?.map(|&seed| seed as f32);
    let is_kept = b.le(&ratio, b.uniform(wide.dtype(), x.shape(), seed)?)?;
    Ok(vec![b.narrow(&b.select(&is_kept, b.div(wide, b.sub(1, ratio)?)?, 0)?, x.dtype()), is_kept])
}
