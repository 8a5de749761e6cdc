//! Conversions between floats and integers or minifloats, with a scale and a zero point.

use super::minifloat;
use super::prelude::*;

const LIMITS: &str = "no 6-bit floats";

const STORED: Class = Class("an integer, or a signed float of 8 bits or fewer", |dtype| {
    dtype.is_integer() || (dtype.is_minifloat() && dtype != DType::F8E8M0)
});

pub(super) const OPERATORS: &[Operator] = &[
    operator("DequantizeLinear", 2..=3, dequantize_types, dequantize_linear).since(10).limits(LIMITS),
    operator("DequantizeLinear", 2..=3, dequantize_types, dequantize_linear).domain(MICROSOFT),
    operator("DynamicQuantizeLinear", 1..=1, dynamic_types, |b, call| Ok(quantize_by_range(b, call.input(0))?.into()))
        .since(11),
    operator("QuantizeLinear", 2..=3, quantize_types, quantize_linear).since(10).limits(LIMITS),
    operator("QuantizeLinear", 2..=3, quantize_types, quantize_linear).domain(MICROSOFT),
];

/// A type that an attribute names, unless it is 0.
fn chosen_type(node: &Node, name: &str) -> Result<Option<DType>> {
    if node.int(name, 0)? == 0 { Ok(None) } else { node.dtype_attribute(name) }
}

fn block_size(node: &Node) -> Result<i64> {
    let size = node.int("block_size", 0)?;
    ensure!(size >= 0, "its block_size is {size}");
    // No axis is longer, and this cannot overflow.
    Ok(size.min(crate::builder::MAX_COUNT))
}

fn quantized_type(node: &Node, zero_point: Option<DType>) -> Result<DType> {
    let asked = chosen_type(node, "output_dtype")?;
    let dtype = zero_point.or(asked).unwrap_or(DType::U8);
    ensure!(asked.is_none_or(|asked| asked == dtype), "its output_dtype is not the type of its zero point, {dtype}");
    ensure!(STORED.1(dtype) && dtype.bits() <= 16, "it cannot quantise to {dtype}");
    Ok(dtype)
}

/// The type of the division. Only from opset 23 on does it follow the scale's.
fn precision(node: &Node, scale: DType) -> Result<DType> {
    let usual = if scale.is_float() && node.opset >= 23 { scale } else { DType::F32 };
    let dtype = chosen_type(node, "precision")?.unwrap_or(usual);
    ensure!(matches!(dtype, DType::F16 | DType::BF16 | DType::F32), "it cannot divide in {dtype}");
    Ok(dtype)
}

/// Requires the scale to be of the class, or a power of two.
fn expect_scale(site: &Site, class: Class) -> Result<()> {
    if site.dtype(1) == DType::F8E8M0 { Ok(()) } else { site.expect([1], class) }
}

fn quantize_types(site: &Site) -> Result<Vec<DType>> {
    block_size(site)
        .and(precision(site, site.dtype(1)))
        .and(site.expect([0], NUMBER))
        .and(expect_scale(site, NUMBER))?;
    Ok(vec![quantized_type(site, site.dtypes.get(2).copied().flatten())?])
}

fn dequantize_types(site: &Site) -> Result<Vec<DType>> {
    block_size(site).and(expect_scale(site, SHORT_FLOAT))?;
    let (stored, dtype) = (site.same([0, 2], STORED)?, chosen_type(site, "output_dtype")?.unwrap_or(site.dtype(1)));
    ensure!(stored.bits() <= 32 && dtype.is_float(), "it cannot turn {stored} into {dtype}");
    Ok(vec![dtype])
}

fn dynamic_types(site: &Site) -> Result<Vec<DType>> {
    ensure!(site.dtype(0) == DType::F32, "its input is {}, but must be float32", site.dtype(0));
    Ok(vec![DType::U8, DType::F32, DType::U8])
}

/// A scale or zero point for the whole input, for each index of an axis or for each block, broadcast to the input.
fn spread(b: &Builder, call: &Call, parameter: &View) -> Result<View> {
    let (x, block) = (call.input(0), block_size(call)?);
    if (block == 0 || parameter.rank() != x.rank()) && b.equal(parameter.count(), 1) {
        return b.scalar(parameter);
    }
    let axis = call.axis("axis", 1)?;
    let mut shape = x.shape().to_vec();
    shape[axis] = b.ceil_div(&shape[axis], block.max(1)).expect("the divisor is positive");
    let (shape, what) = (if block == 0 { &shape[axis..=axis] } else { &shape[..] }, "scale or zero point");
    let parameter = super::heads::shaped(b, parameter, shape, what)?;
    if block == 0 {
        Ok(b.along(&parameter, axis, x.rank()))
    } else {
        repeat_blocks(b, &parameter, axis, block, &x.shape()[axis])
    }
}

/// Repeats each element along an axis `block` times, up to a total of `size`.
pub(super) fn repeat_blocks(b: &Builder, x: &View, axis: usize, block: i64, size: &Dim) -> Result<View> {
    let mut shape = x.shape().to_vec();
    shape[axis] = size.clone();
    let position = b.coordinate(&shape, axis);
    let position = if block < 1 << 29 { position } else { b.cast(&position, DType::I64) };
    b.take_along(x, axis, &b.flatten(&b.div(position, block)?)?)
}

fn quantize_linear(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (precision, zero_point) = (precision(call, call.input(1).dtype())?, call.optional(2));
    let x = match chosen_type(call, "precision")? {
        None if call.input(0).dtype() != precision => b.cast(call.input(0), DType::F32),
        _ => b.cast(call.input(0), precision),
    };
    let scale = b.cast(&b.cast(&scale(b, call)?, precision), x.dtype());
    let dtype = quantized_type(call, zero_point.map(View::dtype))?;
    let zero_point = zero_point.map(|zero| spread(b, call, zero)).transpose()?;
    if !dtype.is_minifloat() {
        return Ok(vec![quantize(b, &x, &scale, zero_point.as_ref(), dtype)?]);
    }
    let steps = b.div(&x, scale)?;
    // ONNX's reference and ONNX Runtime take only the type from a float8 zero point, which should be 0.
    let steps = match zero_point.filter(|_| dtype == DType::F4E2M1) {
        Some(zero) => b.add(&steps, b.cast(&minifloat::decode(b, &zero)?, steps.dtype()))?,
        None => steps,
    };
    Ok(vec![minifloat::encode(b, call, &steps, dtype)?])
}

fn scale(b: &Builder, call: &Call) -> Result<View> {
    minifloat::decode(b, &spread(b, call, call.input(1))?)
}

/// Floats from 2^23 to 2^24 are a unit apart. So adding this one rounds a number, and leaves it as an integer in the low
/// bits. GPUs take several times as long for a rounding or a conversion as for an addition.
const UNITS: f32 = 12_582_912.0;

/// [`saturate`] for `x / scale`.
pub(super) fn quantize(b: &Builder, x: &View, scale: &View, zero_point: Option<&View>, dtype: DType) -> Result<View> {
    let is_ordinary = b.uniform_value(scale).is_some_and(|scale| (1e-18..1e18).contains(&scale));
    if x.dtype() == DType::F32 && b.uniform_value(scale) == Some(1.0) {
        return saturate(b, x, zero_point, dtype);
    }
    if x.dtype() != DType::F32 || !is_ordinary {
        return saturate(b, &b.div(x, scale)?, zero_point, dtype);
    }
    // With the bounds before it, the division meets no infinity, and takes half the work.
    let [low, high] = bounds(b, zero_point, dtype)?;
    let bounded = b.saturate(x, [b.mul(low, scale)?, b.mul(high, scale)?])?;
    nearest(b, &b.div(bounded, scale)?, zero_point, dtype)
}

/// The nearest value of `dtype`, which has at most 16 bits, to `steps` past the zero point.
/// NaN gives the least value, as in ONNX Runtime.
pub(super) fn saturate(b: &Builder, steps: &View, zero_point: Option<&View>, dtype: DType) -> Result<View> {
    let steps = if steps.dtype() == DType::F32 { steps.clone() } else { b.widen(&b.unary(Function::Round, steps)) };
    nearest(b, &b.saturate(&steps, bounds(b, zero_point, dtype)?)?, zero_point, dtype)
}

/// The fewest and the most steps past the zero point.
fn bounds(b: &Builder, zero_point: Option<&View>, dtype: DType) -> Result<[View; 2]> {
    let zero = zero_point.map_or_else(|| b.full(DType::F32, &[], 0), |zero| Ok(b.cast(zero, DType::F32)))?;
    let (low, high) = dtype.integer_range();
    Ok([b.sub(low, &zero)?, b.sub(high, &zero)?])
}

/// For steps that round to within those bounds.
fn nearest(b: &Builder, steps: &View, zero_point: Option<&View>, dtype: DType) -> Result<View> {
    let units = b.full(DType::I32, &[], i64::from(UNITS.to_bits()))?;
    let origin = zero_point.map_or(Ok(units.clone()), |zero| b.sub(&units, b.cast(zero, DType::I32)))?;
    Ok(b.fitting(&b.sub(b.bitcast(&b.add(steps, f64::from(UNITS))?, DType::I32), origin)?, dtype))
}

fn dequantize_linear(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let zero_point = call.optional(2).map(|zero| spread(b, call, zero)).transpose()?;
    let values = dequantize(b, call.input(0), &scale(b, call)?, zero_point.as_ref())?;
    Ok(vec![b.narrow(&values, chosen_type(call, "output_dtype")?.unwrap_or(call.input(1).dtype()))])
}

/// Integers of 8 bits less their zero points, which are spread as DequantizeLinear's are. That is exact in f16.
pub(super) fn centre(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let zero_point = call.optional(1).map(|zero| spread(b, call, zero)).transpose()?;
    Ok(vec![b.narrow(&steps(b, call.input(0), zero_point.as_ref())?, DType::F16)])
}

/// `(x - zero_point) * scale` in f32.
pub(super) fn dequantize(b: &Builder, x: &View, scale: &View, zero_point: Option<&View>) -> Result<View> {
    let steps = steps(b, x, zero_point)?;
    // This changes no value. If a product reads the same steps, only those are stored.
    b.mul(
        if matches!(x.dtype(), DType::I8 | DType::U8) { b.widen(&b.narrow(&steps, DType::F16)) } else { steps },
        b.widen(scale),
    )
}

fn steps(b: &Builder, x: &View, zero_point: Option<&View>) -> Result<View> {
    let float = |x: &View| minifloat::decode(b, x).map(|x| b.cast(&x, DType::F32));
    match zero_point {
        // Large 32-bit values are not exact as floats, though their difference may be.
        Some(zero) if x.dtype() == DType::I32 => float(&b.sub(b.cast(x, DType::I64), b.cast(zero, DType::I64))?),
        _ if matches!(x.dtype(), DType::I8 | DType::U8) => {
            let raised = |x: &View| {
                b.add(b.cast(x, DType::I32), i64::from(UNITS.to_bits())).map(|bits| b.bitcast(&bits, DType::F32))
            };
            zero_point.map_or_else(|| b.sub(raised(x)?, f64::from(UNITS)), |zero| b.sub(raised(x)?, raised(zero)?))
        }
        Some(zero) => b.sub(float(x)?, float(zero)?),
        None => float(x),
    }
}

/// [`dequantize`] with one scale and zero point.
pub(super) fn dequantized_input(b: &Builder, x: &View, scale: &View, zero_point: Option<&View>) -> Result<View> {
    dequantize(b, x, &b.scalar(scale)?, zero_point.map(|zero| b.scalar(zero)).transpose()?.as_ref())
}

/// `x` as uint8 over its own range and 0, with the scale and the zero point.
pub(super) fn quantize_by_range(b: &Builder, x: &View) -> Result<[View; 3]> {
    // A kernel has one result. So it finds the range of all the rows twice, to store both scale and zero point.
    let has_rows = x.shape().last().is_some_and(|length| x.count() != *length);
    let copies = [Dim::from(1 + i64::from(has_rows))];
    let extreme = |reduction: Reduction| {
        // Going by rows first keeps every unit of the GPU busy.
        let rows = if has_rows { b.reduce(reduction, x, &[x.rank() - 1])? } else { x.clone() };
        let rows = b.expand(&rows, &[&copies, rows.shape()].concat())?;
        let all = b.reduce(reduction, &rows, &Vec::from_iter(1..rows.rank()))?;
        b.binary(reduction.function(), b.flatten(&all)?, 0)
    };
    let (low, high) = (extreme(Reduction::Min)?, extreme(Reduction::Max)?);
    let mut scale = b.select(&b.eq(&low, &high)?, 1, b.div(b.sub(high, &low)?, 255)?)?;
    let mut zero_point = saturate(b, &b.unary(Function::Neg, &b.div(low, &scale)?), None, DType::U8)?;
    if has_rows {
        let both = b.select(&b.eq(b.iota(DType::I32, &copies[0]), 0)?, scale, b.cast(&zero_point, DType::F32))?;
        let element = |index: i64| b.slice(&both, 0, &index.into(), &Dim::ONE, 1);
        (scale, zero_point) = (element(0)?, b.cast(&element(1)?, DType::U8));
    }
    let (scale, zero_point) = (b.scalar(&scale)?, b.scalar(&zero_point)?);
    Ok([saturate(b, &b.div(x, &scale)?, Some(&zero_point), DType::U8)?, scale, zero_point])
}
