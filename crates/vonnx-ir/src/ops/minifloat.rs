//! Floats of 8 bits or fewer, which are only stored.
//!
//! A tensor of them holds their codes, as an unsigned integer would. Codes become values and back by integer
//! arithmetic, so the results do not depend on how a driver rounds or whether it keeps subnormals.

use super::prelude::*;
use Function::{ShiftLeft, ShiftRight};

/// The operators that convert these types, or that move elements without reading them.
const OPERATORS_THAT_TAKE_THEM: &str = "BitCast Cast CastLike Concat ConstantOfShape DequantizeLinear Expand Flatten \
    Gather GatherElements GatherND GroupQueryAttention Identity If Loop OptionalGetElement OptionalHasElement \
    Pad QMoE QuantizeLinear Reshape Scan Shape Size Slice Split Squeeze Tile Transpose Unsqueeze Where";

/// Declines a node that would compute with codes as if they were values. ONNX computes no more with 2-bit integers.
pub(super) fn check(node: &Node, dtypes: impl IntoIterator<Item = DType>) -> Result<()> {
    let Some(dtype) = dtypes.into_iter().find(|dtype| dtype.is_minifloat() || dtype.bits() == 2) else { return Ok(()) };
    let is_taken = node.custom.is_some() || OPERATORS_THAT_TAKE_THEM.split(' ').any(|name| name == node.op_type);
    ensure!(is_taken, "vonnx stores and converts {dtype}, but does not compute in it");
    Ok(())
}

/// A type with a sign, an exponent and a fraction. The codes are those of positive values.
struct Encoding {
    fraction_bits: i64,
    bias: i64,
    largest: i64,
    infinity: Option<i64>,
    /// What NaN becomes. The `fnuz` types have it in place of -0. float4e2m1 has none, and ONNX's reference gives -0.
    nan: i64,
    has_negative_zero: bool,
}

fn encoding(dtype: DType) -> Encoding {
    let (fraction_bits, bias, largest, infinity, nan, has_negative_zero) = match dtype {
        DType::F8E4M3FN => (3, 7, 0x7e, None, 0x7f, true),
        DType::F8E4M3FNUZ => (3, 8, 0x7f, None, 0x80, false),
        DType::F8E5M2 => (2, 15, 0x7b, Some(0x7c), 0x7e, true),
        DType::F8E5M2FNUZ => (2, 16, 0x7f, None, 0x80, false),
        DType::F4E2M1 => (1, 1, 0x7, None, 0x8, true),
        _ => unreachable!("{dtype} is not a minifloat with a sign"),
    };
    Encoding { fraction_bits, bias, largest, infinity, nan, has_negative_zero }
}

/// The values of a minifloat's codes, in f32, which holds them all. Other types are unchanged.
pub(super) fn decode(b: &Builder, x: &View) -> Result<View> {
    const NAN: i64 = 0x7fc0_0000;
    if !x.dtype().is_minifloat() {
        return Ok(x.clone());
    }
    let code = b.cast(x, DType::U32);
    if x.dtype() == DType::F8E8M0 {
        // Code 0 is 2^-127, a subnormal.
        let power = b.max(b.binary(ShiftLeft, &code, 23)?, 1 << 22)?;
        return Ok(b.bitcast(&b.select(&b.eq(&code, 0xff)?, NAN, power)?, DType::F32));
    }
    let Encoding { fraction_bits, bias, largest, infinity, nan, has_negative_zero } = encoding(x.dtype());
    let width = x.dtype().bits() as i64;
    let size = b.and(&code, (1i64 << (width - 1)) - 1)?;
    let normal = b.add(b.binary(ShiftLeft, &size, 23 - fraction_bits)?, (127 - bias) << 23)?;
    // This product is exact, and normal in f32.
    let subnormal = b.mul(b.cast(&size, DType::F32), 2f64.powi((1 - bias - fraction_bits) as i32))?;
    let mut bits = b.select(&b.lt(&size, 1i64 << fraction_bits)?, b.bitcast(&subnormal, DType::U32), normal)?;
    let is_nan = if has_negative_zero { b.lt(largest, &size)? } else { b.eq(&code, nan)? };
    bits = b.select(&is_nan, NAN, bits)?;
    if let Some(infinity) = infinity {
        bits = b.select(&b.eq(&size, infinity)?, 0x7f80_0000, bits)?;
    }
    let sign = b.binary(ShiftLeft, b.sub(code, size)?, 32 - width)?;
    Ok(b.bitcast(&b.or(bits, sign)?, DType::F32))
}

/// The fields of an f32 or an f64, as signed integers of its size.
struct Fields {
    fraction_bits: i64,
    bias: i64,
    exponent: View,
    fraction: View,
    is_negative: View,
    is_nan: View,
}

fn fields(b: &Builder, x: &View) -> Result<Fields> {
    let (x, integer, fraction_bits, bias) = match x.dtype() {
        DType::F64 => (x.clone(), DType::I64, 52, 1023),
        // The cast rounds a 16-bit float that fusion has kept wider.
        dtype if dtype.is_float() => (b.widen(&b.cast(&b.widen(x), dtype)), DType::I32, 23, 127),
        _ => (b.cast(x, DType::F32), DType::I32, 23, 127),
    };
    let bits = b.bitcast(&x, integer);
    let size = b.and(&bits, integer.integer_range().1)?;
    Ok(Fields {
        fraction_bits,
        bias,
        exponent: b.binary(ShiftRight, &size, fraction_bits)?,
        fraction: b.and(&size, (1i64 << fraction_bits) - 1)?,
        is_negative: b.lt(bits, 0)?,
        is_nan: b.lt((2 * bias + 1) << fraction_bits, size)?,
    })
}

/// The codes of `dtype` for values, as the node's `saturate` and `round_mode` ask. The default is to nearest even.
pub(super) fn encode(b: &Builder, node: &Node, x: &View, dtype: DType) -> Result<View> {
    let (x, saturates) = (fields(b, x)?, node.flag("saturate", true)? || dtype == DType::F4E2M1);
    if dtype == DType::F8E8M0 {
        return Ok(b.cast(&power_of_two(b, &x, round_mode(node)?, saturates)?, dtype));
    }
    let Encoding { fraction_bits, bias, largest, infinity, nan, has_negative_zero } = encoding(dtype);
    let above_least_normal = b.sub(&x.exponent, x.bias + 1 - bias)?;
    // A subnormal result keeps fewer bits. Two places below the last of them, everything rounds to 0.
    let lost = b.clamp(&b.sub(0, &above_least_normal)?, 0, fraction_bits + 2)?;
    let shift = b.add(lost, x.fraction_bits - fraction_bits)?;
    let significand = b.or(&x.fraction, 1i64 << x.fraction_bits)?;
    let is_odd = b.and(b.binary(ShiftRight, &significand, &shift)?, 1)?;
    let almost_half = b.sub(b.binary(ShiftLeft, 1, b.sub(&shift, 1)?)?, 1)?;
    let rounded = b.binary(ShiftRight, b.add(b.add(significand, almost_half)?, is_odd)?, shift)?;
    // The leading 1, and a carry out of the fraction, add to the exponent.
    let size = b.add(rounded, b.binary(ShiftLeft, b.max(above_least_normal, 0)?, fraction_bits)?)?;
    let overflow = if saturates { largest } else { infinity.unwrap_or(nan) };
    let size = b.select(&x.is_nan, nan, b.min(size, overflow)?)?;
    let has_sign = if has_negative_zero { x.is_negative } else { b.and(x.is_negative, b.lt(0, &size)?)? };
    Ok(b.cast(&b.select(&has_sign, b.or(&size, 1i64 << (dtype.bits() - 1))?, &size)?, dtype))
}

pub(super) fn round_mode(node: &Node) -> Result<&'static str> {
    node.choice("round_mode", &["up", "down", "nearest"])
}

/// The codes of float8e8m0, which is an exponent alone. The sign is dropped.
fn power_of_two(b: &Builder, x: &Fields, mode: &str, saturates: bool) -> Result<View> {
    let half = 1i64 << (x.fraction_bits - 1);
    // The least fraction that rounds up. Among f32's subnormals, half is 2^-127, which has code 0.
    let [normal, subnormal] = match mode {
        "up" => [1, half + 1],
        "down" => [2 * half; 2],
        // Ties go up.
        _ => [half, half + half / 2],
    };
    let goes_up = |least: i64| Ok(b.cast(&b.le(least, &x.fraction)?, x.exponent.dtype()));
    let [normal, subnormal]: [Result<View>; 2] = [normal, subnormal].map(goes_up);
    let carry = b.select(&b.eq(&x.exponent, 0)?, subnormal?, normal?)?;
    let exponent = b.sub(&x.exponent, x.bias - 127)?;
    let code = b.clamp(&b.add(exponent, carry)?, 0, if saturates { 0xfe } else { 0xff })?;
    // ONNX's reference gives NaN for infinity even when it saturates, but the specification does not.
    b.select(&x.is_nan, 0xff, code)
}
