//! Weights of 2, 4 or 8 bits with a scale for each block, as language models ship them.

use super::call::{axis, required};
use super::heads::{shaped, without_flags, without_inputs};
use super::prelude::*;
use super::quantize::{dequantize, repeat_blocks};
use crate::format::{Blocks, Format, ZeroPoints};
use crate::primitive::Factor;

pub(super) const OPERATORS: &[Operator] = &[
    operator("GatherBlockQuantized", 3..=4, gather_types, gather).domain(MICROSOFT).limits("integer data only"),
    operator("MatMulNBits", 3..=6, matmul_types, matmul).domain(MICROSOFT).limits("no g_idx, and no prepacked weights"),
];

const LARGEST_ATTRIBUTE: i64 = 1 << 24;
const F32_ACCURACY: i64 = 1;

pub(super) struct Blocking {
    bits: i64,
    pub block: i64,
}

impl Blocking {
    pub fn parse(node: &Node) -> Result<Blocking> {
        let (bits, block) = (node.int("bits", 4)?, node.int("block_size", 128)?);
        ensure!(matches!(bits, 2 | 4 | 8), "its bits are {bits}, but must be 2, 4 or 8");
        let is_valid = (16..=LARGEST_ATTRIBUTE).contains(&block) && block.count_ones() == 1;
        ensure!(is_valid, "its block_size is {block}, but must be a power of two from 16 to {LARGEST_ATTRIBUTE}");
        Ok(Blocking { bits, block })
    }

    pub fn blocks(&self, size: &Dim) -> Dim {
        (size + (self.block - 1)).floor_div(&self.block.into())
    }

    /// How many bytes hold this many values.
    pub fn bytes(&self, values: &Dim) -> Dim {
        (values * self.bits + 7).floor_div(&8.into())
    }

    fn default_zero_point(&self, b: &Builder) -> Result<View> {
        b.full(DType::F32, &[], 1i64 << (self.bits - 1))
    }

    /// The first `count` values along the last axis of `bytes`.
    fn unpack(&self, b: &Builder, bytes: &View, count: &Dim) -> Result<View> {
        b.slice(&b.unpack_bits(bytes, self.bits)?, bytes.rank() - 1, &Dim::ZERO, count, 1)
    }
}

pub(super) fn size_attribute(node: &Node, name: &str) -> Result<Dim> {
    let size = *required(node.optional_int(name)?, name)?;
    ensure!((0..=LARGEST_ATTRIBUTE).contains(&size), "its {name} is {size}, but must be from 0 to {LARGEST_ATTRIBUTE}");
    Ok(size.into())
}

fn matmul_types(site: &Site) -> Result<Vec<DType>> {
    Blocking::parse(site).and(size_attribute(site, "K")).and(size_attribute(site, "N"))?;
    without_flags(site, &["weight_prepacked"]).and(without_inputs(site, &[(4, "g_idx")]))?;
    site.expect([1], Class("uint8", |dtype| dtype == DType::U8))?;
    site.expect([3], Class("uint8 or a float", |dtype| dtype == DType::U8 || dtype.is_float()))?;
    Ok(vec![site.same([0, 2, 5], SHORT_FLOAT)?])
}

/// The weights, with scales of `dtype`.
fn weights(b: &Builder, call: &Call, dtype: DType, columns: &Dim, depth: &Dim) -> Result<Factor> {
    let format = Blocking::parse(call)?;
    let blocks = format.blocks(depth);
    // Older models have these as vectors.
    let fitted = |x: &View, inner: &[Dim], what: &str| {
        let shape = [std::slice::from_ref(columns), inner].concat();
        let (given, wanted) = (b.hints(x.shape()), b.hints(&shape));
        ensure!(b.equal(x.count(), product(&shape)), "its {what} are {given:?}, but must be {wanted:?}");
        b.reshape(x, &shape)
    };
    let (form, zero_points) = match call.optional(3).map(|given| (given.dtype(), given)) {
        None => (ZeroPoints::Middle, None),
        Some((DType::U8, given)) => (ZeroPoints::Packed, Some((given.clone(), format.bytes(&blocks)))),
        Some((DType::F16, given)) => (ZeroPoints::F16, Some((given.clone(), blocks.clone()))),
        Some((_, given)) => (ZeroPoints::F32, Some((b.cast(given, DType::F32), blocks.clone()))),
    };
    let (bits, length) = (format.bits as u32, format.block as u32);
    let exact_inputs = call.int("accuracy_level", 0)? == F32_ACCURACY;
    Ok(Factor {
        format: Format::Blocks(Blocks { bits, length, zero_points: form, exact_inputs }),
        zero_points: zero_points.map(|(given, each)| fitted(&given, &[each], "zero points")).transpose()?,
        values: fitted(call.input(1), &[blocks.clone(), format.bytes(&format.block.into())], "weights")?,
        scales: Some(fitted(&b.narrow(call.input(2), dtype), &[blocks], "scales")?),
    })
}

fn matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, depth, columns) = (call.input_of_rank(0, 1)?, size_attribute(call, "K")?, size_attribute(call, "N")?);
    let (outer, width) = x.shape().split_at(x.rank() - 1);
    ensure!(b.equal(&width[0], &depth), "its input is {:?}, but its K is {depth:?}", b.hints(x.shape()));
    let shape = [outer, std::slice::from_ref(&columns)].concat();
    b.check_shape(&shape)?;
    // Empty weights stand for a projection that is left out.
    let mut result = if b.equal(call.input(1).count(), 0) {
        b.full(DType::F32, &shape, 0)?
    } else {
        let dtype = if x.dtype() == DType::F16 { DType::F16 } else { DType::F32 };
        let weights = weights(b, call, dtype, &columns, &depth)?;
        let rows = b.reshape(&b.narrow(x, dtype), &[product(outer), depth])?;
        b.reshape(&b.quantized_matmul(&rows, weights), &shape)?
    };
    if let Some(bias) = call.optional(5) {
        result = b.add(b.widen(&result), shaped(b, &b.widen(bias), &[columns], "bias")?)?;
    }
    Ok(vec![b.narrow(&result, x.dtype())])
}

fn gather_types(site: &Site) -> Result<Vec<DType>> {
    Blocking::parse(site).and(site.expect([1], INTEGER))?;
    site.same([0, 3], Class("uint8 or a 4-bit integer", |dtype| dtype == DType::U8 || dtype.bits() == 4))?;
    Ok(vec![site.same([2], SHORT_FLOAT)?])
}

fn gather(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (format, stored) = (Blocking::parse(call)?, call.input_of_rank(0, 1)?);
    let (last, is_packed) = (stored.rank() - 1, stored.dtype() == DType::U8);
    let gathered = axis(call.int("gather_axis", 0)?, stored.rank())?;
    let quantized = axis(call.int("quantize_axis", 1)?, stored.rank())?;
    let data = if is_packed { b.unpack_bits(stored, format.bits)? } else { stored.clone() };
    let mut blocks = data.shape().to_vec();
    blocks[quantized] = format.blocks(&blocks[quantized]);

    let (size, indices) = (&data.shape()[gathered], b.cast(call.input(1), DType::I64));
    let indices = b.select(&b.lt(&indices, 0)?, b.add(&indices, size)?, &indices)?;
    // Gathering first leaves the rest of the table alone, even if nothing is fused.
    let rows_of = |parameter: &View| {
        if gathered == quantized {
            return b.take_along(parameter, gathered, &b.div(&indices, format.block)?);
        }
        let axis = if quantized < gathered { quantized } else { quantized + indices.rank() - 1 };
        repeat_blocks(b, &b.take_along(parameter, gathered, &indices)?, axis, format.block, &data.shape()[quantized])
    };
    let zero_points = match call.optional(3) {
        Some(bytes) if is_packed => {
            let bytes = shaped(b, bytes, &[&blocks[..last], &[format.bytes(&blocks[last])]].concat(), "zero_points")?;
            Some(rows_of(&format.unpack(b, &bytes, &blocks[last])?)?)
        }
        Some(values) => Some(rows_of(&shaped(b, values, &blocks, "zero_points")?)?),
        None => is_packed.then_some(format.default_zero_point(b)?),
    };
    let scales = rows_of(&shaped(b, call.input(2), &blocks, "scales")?)?;
    let values = dequantize(b, &b.take_along(&data, gathered, &indices)?, &scales, zero_points.as_ref())?;
    let exists = b.along(&b.and(b.le(0, &indices)?, b.lt(&indices, size)?)?, gathered, values.rank());
    Ok(vec![b.narrow(&b.select(&exists, values, 0)?, call.input(2).dtype())])
}
