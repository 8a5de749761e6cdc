//! Matrix products and convolutions of 8-bit integers.

use super::convolution::{filters, per_channel};
use super::linear::{gemm_operand, right_matrix};
use super::prelude::*;
use super::quantize::{quantize_by_range, saturate};
use super::sliding::Sliding;
use crate::primitive::Factor;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConvInteger", 2..=4, |site| Sliding::parse(site).and(integer_types(site)), conv_integer)
        .since(10)
        .matrix(1, filters)
        .zero_point(3),
    operator("DynamicQuantizeMatMul", 3..=5, dynamic_types, dynamic_matmul)
        .domain(MICROSOFT)
        .matrix(1, right_matrix)
        .zero_point(3),
    operator("MatMulInteger", 2..=4, integer_types, matmul_integer).since(10).matrix(1, right_matrix).zero_point(3),
    operator("MatMulIntegerToFloat", 4..=7, to_float_types, matmul_to_float)
        .domain(MICROSOFT)
        .matrix(1, right_matrix)
        .zero_point(5),
    operator("QGemm", 6..=9, gemm_types, quantized_gemm).domain(MICROSOFT).matrix(3, right_matrix).zero_point(5),
    operator("QLinearConv", 8..=9, quantized_conv_types, quantized_conv).since(10).matrix(3, filters).zero_point(5),
    operator("QLinearMatMul", 8..=8, quantized_types, quantized_matmul).since(10).matrix(3, right_matrix).zero_point(5),
];

pub(super) const BYTE: Class = Class("an 8-bit integer", |dtype| matches!(dtype, DType::U8 | DType::I8));
const INT32: Class = Class("int32", |dtype| dtype == DType::I32);
pub(super) const FLOAT32: Class = Class("float32", |dtype| dtype == DType::F32);

/// Integers, their scale and their zero point.
type Quantized<'a> = (&'a View, &'a View, Option<&'a View>);

fn integer_types(site: &Site) -> Result<Vec<DType>> {
    site.same([0, 2], BYTE).and(site.same([1, 3], BYTE)).map(|_| vec![DType::I32])
}

fn quantized_types(site: &Site) -> Result<Vec<DType>> {
    site.same([0, 2], BYTE).and(site.same([3, 5], BYTE)).and(site.expect([1, 4, 6], SHORT_FLOAT))?;
    Ok(vec![site.same([7], BYTE)?])
}

fn quantized_conv_types(site: &Site) -> Result<Vec<DType>> {
    Sliding::parse(site).and(site.expect([8], INT32)).and(quantized_types(site))
}

fn gemm_types(site: &Site) -> Result<Vec<DType>> {
    site.same([0, 2], BYTE).and(site.same([3, 5], BYTE)).and(site.expect([1, 4, 7], FLOAT32))?;
    site.expect([6], INT32).and(site.all_or_none(&[7, 8]))?;
    Ok(vec![if site.has_input(8) { site.same([8], BYTE)? } else { DType::F32 }])
}

fn dynamic_types(site: &Site) -> Result<Vec<DType>> {
    site.same([1, 3], BYTE)?;
    Ok(vec![site.same([0, 2, 4], FLOAT32)?])
}

fn to_float_types(site: &Site) -> Result<Vec<DType>> {
    site.same([0, 4], BYTE).and(site.same([1, 5], BYTE))?;
    Ok(vec![site.same([2, 3, 6], SHORT_FLOAT)?])
}

/// A left operand's scale or zero point, of which a vector has one for each row.
fn by_row(b: &Builder, parameter: &View) -> Result<View> {
    match parameter.rank() {
        _ if b.equal(parameter.count(), 1) => b.scalar(parameter),
        1 => Ok(b.unsqueeze(parameter, 1)),
        _ => Ok(parameter.clone()),
    }
}

/// A right operand's scale or zero point, of which a vector has one for each column.
fn by_column(b: &Builder, parameter: &View) -> Result<View> {
    if b.equal(parameter.count(), 1) { b.scalar(parameter) } else { Ok(parameter.clone()) }
}

fn product_of(b: &Builder, left: (&View, Option<&View>), right: (&View, Option<&View>)) -> Result<View> {
    let left_zero = left.1.map(|zero| by_row(b, zero)).transpose()?;
    let right_zero = right.1.map(|zero| by_column(b, zero)).transpose()?;
    b.exact_matmul(&Factor::int8(left.0, left_zero), &Factor::int8(right.0, right_zero))
}

fn joint_scale(b: &Builder, left: &View, right: &View) -> Result<View> {
    b.mul(b.widen(&by_row(b, left)?), b.widen(&by_column(b, right)?))
}

fn scaled(b: &Builder, sums: &View, scale: &View) -> Result<View> {
    // The product of a vector has no axis of rows, which the scales of a batch of matrices do.
    let lacks_rows = scale.rank() > sums.rank() && scale.rank() >= 2;
    let scale = if lacks_rows { b.squeeze(scale, &[scale.rank() - 2])? } else { scale.clone() };
    b.mul(b.cast(sums, DType::F32), b.expand(&scale, sums.shape())?)
}

/// The product of two quantised matrices, in f32.
pub(super) fn scaled_product(b: &Builder, left: Quantized, right: Quantized) -> Result<View> {
    scaled(b, &product_of(b, (left.0, left.2), (right.0, right.2))?, &joint_scale(b, left.1, right.1)?)
}

/// Sums whose steps are `scale`, as integers whose steps are `new_scale`.
fn requantize(b: &Builder, sums: &View, scale: &View, new_scale: &View, zero_point: &View) -> Result<Vec<View>> {
    let steps = scaled(b, sums, &b.div(scale, b.widen(&by_row(b, new_scale)?))?)?;
    Ok(vec![saturate(b, &steps, Some(&b.expand(&by_row(b, zero_point)?, sums.shape())?), zero_point.dtype())?])
}

fn with_bias(b: &Builder, x: &View, bias: Option<&View>) -> Result<View> {
    let Some(bias) = bias else { return Ok(x.clone()) };
    let bias = if bias.rank() > x.rank() { b.flatten(bias)? } else { bias.clone() };
    b.add(x, b.expand(&b.widen(&bias), x.shape())?)
}

fn matmul_integer(b: &Builder, call: &Call) -> Result<Vec<View>> {
    // A pass makes this node of a Gemm too.
    let matrix = |index: usize, transposed: &str| match call.is_internal && call.flag(transposed, false)? {
        true => gemm_operand(b, call, index, transposed),
        false => Ok(call.input(index).clone()),
    };
    Ok(vec![product_of(b, (&matrix(0, "transA")?, call.optional(2)), (&matrix(1, "transB")?, call.optional(3)))?])
}

fn quantized_matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let sums = product_of(b, (call.input(0), call.optional(2)), (call.input(3), call.optional(5)))?;
    requantize(b, &sums, &joint_scale(b, call.input(1), call.input(4))?, call.input(6), call.input(7))
}

fn quantized_gemm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let matrix = |index: usize, transposed: &str| gemm_operand(b, call, index, transposed);
    let sums = product_of(b, (&matrix(0, "transA")?, call.optional(2)), (&matrix(3, "transB")?, call.optional(5)))?;
    let sums = with_bias(b, &sums, call.optional(6))?;
    let left_scale = b.mul(call.input(1), call.float("alpha", 1.0)?)?;
    let scale = joint_scale(b, &left_scale, call.input(4))?;
    match call.optional(7) {
        Some(new_scale) => requantize(b, &sums, &scale, new_scale, call.input(8)),
        None => Ok(vec![scaled(b, &sums, &scale)?]),
    }
}

fn dynamic_matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let [left, scale, zero_point] = quantize_by_range(b, call.input(0))?;
    let right = (call.input(1), call.input(2), call.optional(3));
    Ok(vec![with_bias(b, &scaled_product(b, (&left, &scale, Some(&zero_point)), right)?, call.optional(4))?])
}

fn matmul_to_float(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let operand = |index: usize| (call.input(index), call.input(2 + index), call.optional(4 + index));
    // The optimiser that writes this node may swap the scales, so here a vector is one for each column on either side.
    let (left, scale, zero_point) = operand(0);
    let scale = if scale.rank() == 1 { b.unsqueeze(scale, 0) } else { scale.clone() };
    let result = with_bias(b, &scaled_product(b, (left, &scale, zero_point), operand(1))?, call.optional(6))?;
    Ok(vec![b.narrow(&result, call.input(2).dtype())])
}

/// The convolution of the inputs with these indices, each with that of its zero point.
fn convolve(b: &Builder, call: &Call, [x, x_zero]: [usize; 2], [weights, weights_zero]: [usize; 2]) -> Result<View> {
    let (x, weights) = (call.input_of_rank(x, 3)?, call.input_of_rank(weights, 3)?);
    let (windows, _) = Sliding::parse(call)?.windows(b, &x.shape()[2..], &weights.shape()[2..])?;
    let x_zero = call.optional(x_zero).map(|zero| b.scalar(zero)).transpose()?;
    let per_filter = |zero: &View| b.flatten(zero).map(|zero| b.along(&zero, 0, weights.rank()));
    let weights = Factor::int8(weights, call.optional(weights_zero).map(per_filter).transpose()?);
    b.exact_conv(&Factor::int8(x, x_zero), &weights, call.int("group", 1)?, &windows)
}

fn conv_integer(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![convolve(b, call, [0, 2], [1, 3])?])
}

fn quantized_conv(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let sums = convolve(b, call, [0, 2], [3, 5])?;
    let bias = call.optional(8).map(|bias| per_channel(b, bias, &sums)).transpose()?;
    let scale = joint_scale(b, &b.scalar(call.input(1))?, &per_channel(b, call.input(4), &sums)?)?;
    let [new_scale, zero_point] = [6, 7].map(|index| b.scalar(call.input(index)));
    requantize(b, &with_bias(b, &sums, bias.as_ref())?, &scale, &new_scale?, &zero_point?)
}
