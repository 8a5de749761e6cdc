//! The operators that ONNX Runtime's static quantiser puts between integer products.
//!
//! Each takes integers with a scale and a zero point, computes in f32, and quantises the result.

use super::activation::sigmoid;
use super::call::{axis, required};
use super::integer_products::BYTE;
use super::pooling::average_pool;
use super::prelude::*;
use super::quantize::{dequantized_input, quantize};
use super::sliding::Sliding;

pub(super) const OPERATORS: &[Operator] = &[
    operator("QLinearAdd", 2..=8, |site| types(site, [0, 3], 6), |b, call| binary(b, call, Function::Add))
        .domain(MICROSOFT),
    operator("QLinearAveragePool", 2..=5, |site| Sliding::parse(site).and(unary_types(site)), average)
        .domain(MICROSOFT),
    operator("QLinearConcat", 5..=ANY, |site| types(site, concat_inputs(site), 0), concat).domain(MICROSOFT),
    operator("QLinearGlobalAveragePool", 5..=5, unary_types, global_average).domain(MICROSOFT),
    operator("QLinearLeakyRelu", 2..=5, unary_types, leaky_relu).domain(MICROSOFT),
    operator("QLinearMul", 2..=8, |site| types(site, [0, 3], 6), |b, call| binary(b, call, Function::Mul))
        .domain(MICROSOFT),
    operator("QLinearSigmoid", 2..=5, unary_types, |b, call| output(b, call, &sigmoid(b, &input(b, call, 0)?)?, 3, 0))
        .domain(MICROSOFT),
    operator("QLinearSoftmax", 2..=5, unary_types, softmax).domain(MICROSOFT),
    operator("QLinearWhere", 9..=9, |site| site.expect([0], BOOL).and(types(site, [1, 4], 7)), select)
        .domain(MICROSOFT),
];

/// Each of `inputs` is followed by its scale and zero point, and the result's scale by its zero point.
fn types(site: &Site, inputs: impl IntoIterator<Item = usize>, result_scale: usize) -> Result<Vec<DType>> {
    let (mut integers, mut scales) = (Vec::new(), vec![result_scale]);
    for index in inputs {
        ensure!(site.has_input(index), "it lacks input {index}");
        integers.extend([index, index + 2]);
        scales.push(index + 1);
    }
    for index in scales {
        ensure!(site.has_input(index), "it lacks input {index}");
        site.expect([index], SHORT_FLOAT)?;
    }
    integers.extend(Some(result_scale + 1).filter(|&index| site.has_input(index)));
    integers.retain(|&index| site.has_input(index));
    Ok(vec![site.same(integers, BYTE)?])
}

fn unary_types(site: &Site) -> Result<Vec<DType>> {
    types(site, [0], 3)
}

fn concat_inputs(node: &Node) -> impl Iterator<Item = usize> + use<> {
    (2..node.inputs.len()).step_by(3)
}

fn input(b: &Builder, call: &Call, index: usize) -> Result<View> {
    dequantized_input(b, call.input(index), call.input(index + 1), call.optional(index + 2))
}

/// `x` by the scale at one index and the zero point after it, in the type of the input at another.
fn output(b: &Builder, call: &Call, x: &View, scale: usize, like: usize) -> Result<Vec<View>> {
    let zero_point = call.optional(scale + 1).map(|zero| b.scalar(zero)).transpose()?;
    let scale = b.widen(&b.scalar(call.input(scale))?);
    Ok(vec![quantize(b, x, &scale, zero_point.as_ref(), call.input(like).dtype())?])
}

fn binary(b: &Builder, call: &Call, function: Function) -> Result<Vec<View>> {
    output(b, call, &b.binary(function, input(b, call, 0)?, input(b, call, 3)?)?, 6, 0)
}

fn concat(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let part = |index: usize| Ok(output(b, call, &input(b, call, index)?, 0, 2)?.remove(0));
    let axis = axis(*required(call.optional_int("axis")?, "axis")?, call.input(2).rank())?;
    Ok(vec![b.concat(&concat_inputs(call).map(part).collect::<Result<Vec<_>>>()?, axis)?])
}

fn average(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let rank = call.input_of_rank(0, 3)?.rank();
    let channels = if call.flag("channels_last", false)? { rank - 1 } else { 1 };
    let views = vec![Some(b.move_axis(&input(b, call, 0)?, channels, 1))];
    let means = average_pool(b, &Call { node: call, views })?.remove(0);
    output(b, call, &b.move_axis(&means, 1, channels), 3, 0)
}

fn global_average(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let rank = call.input_of_rank(0, 3)?.rank();
    let axes = Vec::from_iter(if call.flag("channels_last", false)? { 1..rank - 1 } else { 2..rank });
    output(b, call, &b.mean(&input(b, call, 0)?, &axes)?, 3, 0)
}

fn leaky_relu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = input(b, call, 0)?;
    output(b, call, &b.select(&b.lt(&x, 0)?, b.mul(&x, call.float("alpha", 0.01)?)?, &x)?, 3, 0)
}

fn softmax(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, is_old) = (input(b, call, 0)?, call.int("opset", 13)? < 13);
    let first = call.axis("axis", if is_old && x.rank() > 1 { 1 } else { -1 })?;
    output(b, call, &b.softmax(&x, &Vec::from_iter(first..if is_old { x.rank() } else { first + 1 }))?, 3, 0)
}

fn select(b: &Builder, call: &Call) -> Result<Vec<View>> {
    output(b, call, &b.select(call.input(0), input(b, call, 1)?, input(b, call, 4)?)?, 7, 1)
}
