//! Weights in the 4-bit formats of bitsandbytes: each is one of 16 levels, times the greatest magnitude in its block.

use super::block_quantized::{Blocking, size_attribute};
use super::call::required;
use super::heads::shaped;
use super::prelude::*;
use super::quantize::repeat_blocks;

pub(super) const OPERATORS: &[Operator] =
    &[operator("MatMulBnb4", 3..=3, types, matmul).domain(MICROSOFT).limits("only with transB")];

/// The magnitudes of FP4, in twelfths. The highest bit is the sign.
const FP4: [f64; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// Quantiles of the normal distribution.
const NF4: [f64; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_49,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn levels(node: &Node) -> Result<Vec<f64>> {
    match required(node.optional_int("quant_type")?, "quant_type")? {
        0 => Ok([12.0, -12.0].iter().flat_map(|divisor| FP4.map(|size| size / divisor)).collect()),
        1 => Ok(NF4.into()),
        other => bail!("its quant_type is {other}, but must be 0 for FP4 or 1 for NF4"),
    }
}

fn types(site: &Site) -> Result<Vec<DType>> {
    Blocking::parse(site).and(levels(site)).and(size_attribute(site, "K")).and(size_attribute(site, "N"))?;
    ensure!(site.flag("transB", true)?, "its transB is 0, which only training uses");
    site.expect([1], Class("uint8", |dtype| dtype == DType::U8))?;
    Ok(vec![site.same([0, 2], SHORT_FLOAT)?])
}

fn matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (format, shape) = (Blocking::parse(call)?, [size_attribute(call, "N")?, size_attribute(call, "K")?]);
    b.check_shape(&shape)?;
    // Blocks run on from one row into the next.
    let count = product(&shape);
    let bytes = shaped(b, &b.flatten(call.input(1))?, &[format.bytes(&count)], "B")?;
    let scales = shaped(b, &b.flatten(call.input(2))?, &[format.blocks(&count)], "absmax")?;
    // The first of a byte's two codes is in its high bits.
    let pairs = b.slice(&b.unpack_bits(&b.unsqueeze(&bytes, 1), 4)?, 1, &Dim::ONE, &2.into(), -1)?;
    let codes = b.slice(&b.flatten(&b.cast(&pairs, DType::I32))?, 0, &Dim::ZERO, &count, 1)?;
    let values = b.take_along(&b.numbers(DType::F32, &levels(call)?), 0, &codes)?;
    let values = b.mul(values, b.widen(&repeat_blocks(b, &scales, 0, format.block, &count)?))?;
    let weights = b.reshape(&b.narrow(&values, call.input(0).dtype()), &shape)?;
    Ok(vec![b.matmul(call.input(0), &b.move_axis(&weights, 0, 1))?])
}
