//! Elementwise arithmetic, and conversions.

use super::call::required;
use super::minifloat;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Abs", 1..=1, numbers, |b, call| unary(b, call, Function::Abs)),
    operator("Add", 2..=2, numbers, |b, call| chain(b, call, Function::Add)).since(7),
    operator("BitCast", 1..=1, bit_cast_types, bit_cast).limits("no 16-bit floats"),
    operator("Cast", 1..=1, |site| cast_types(site, cast_target(site)?), cast).since(6),
    operator("CastLike", 2..=2, |site| cast_types(site, site.dtype(1)), cast_like),
    operator("Ceil", 1..=1, floats, |b, call| unary(b, call, Function::Ceil)),
    operator("Clip", 1..=3, numbers, clip),
    operator("Div", 2..=2, numbers, |b, call| chain(b, call, Function::Div)).since(7),
    operator("Floor", 1..=1, floats, |b, call| unary(b, call, Function::Floor)),
    operator("Max", 1..=ANY, numbers, |b, call| chain(b, call, Function::Max)),
    operator("Mean", 1..=ANY, floats, mean),
    operator("Min", 1..=ANY, numbers, |b, call| chain(b, call, Function::Min)),
    operator("Mod", 2..=2, numbers, modulo),
    operator("Mul", 2..=2, numbers, |b, call| chain(b, call, Function::Mul)).since(7),
    operator("Neg", 1..=1, numbers, |b, call| unary(b, call, Function::Neg)),
    operator("Pow", 2..=2, pow_types, pow).since(7),
    operator("Reciprocal", 1..=1, floats, |b, call| Ok(vec![b.div(1, call.input(0))?])),
    operator("Round", 1..=1, floats, |b, call| unary(b, call, Function::Round)),
    operator("Sign", 1..=1, numbers, sign),
    operator("Sqrt", 1..=1, floats, |b, call| unary(b, call, Function::Sqrt)),
    operator("Sub", 2..=2, numbers, |b, call| chain(b, call, Function::Sub)).since(7),
    operator("Sum", 1..=ANY, numbers, |b, call| chain(b, call, Function::Add)),
];

pub(super) fn unary(b: &Builder, call: &Call, function: Function) -> Result<Vec<View>> {
    Ok(vec![b.unary(function, call.input(0))])
}

/// Combines the inputs from left to right.
pub(super) fn chain(b: &Builder, call: &Call, function: Function) -> Result<Vec<View>> {
    let mut rest = call.views[1..].iter().flatten();
    Ok(vec![rest.try_fold(call.input(0).clone(), |result, next| b.binary(function, result, next))?])
}

/// Computes on the widened first input, and gives the result that input's type.
pub(super) fn widened(
    b: &Builder,
    call: &Call,
    compute: impl Fn(&Builder, &View) -> Result<View>,
) -> Result<Vec<View>> {
    let (result, dtype) = (compute(b, &b.real(call.input(0)))?, call.input(0).dtype());
    Ok(vec![if dtype.is_integer() { convert(b, &result, dtype)? } else { b.narrow(&result, dtype) }])
}

fn mean(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let rest = &call.all_inputs()[1..];
    widened(b, call, |b, first| {
        b.div(rest.iter().try_fold(first.clone(), |sum, next| b.add(sum, b.widen(next)))?, rest.len() as i64 + 1)
    })
}

fn modulo(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let divisor = call.input(1);
    let rest = b.binary(Function::Rem, call.input(0), divisor)?;
    if call.flag("fmod", false)? {
        return Ok(vec![rest]);
    }
    // The result has the divisor's sign.
    let is_negative = b.lt(divisor, 0)?;
    let is_opposite = b.lt(b.select(&is_negative, b.unary(Function::Neg, &rest), &rest)?, 0)?;
    let result = b.select(&is_opposite, b.add(&rest, divisor)?, &rest)?;
    Ok(vec![match result.dtype().is_float() {
        true => b.select(&b.eq(&rest, 0)?, b.select(&is_negative, b.full(rest.dtype(), &[], -0.0)?, 0)?, result)?,
        false => result,
    }])
}

fn sign(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    // What is left is NaN or a zero, which loses its sign.
    Ok(vec![b.select(&b.lt(0, x)?, 1, b.select(&b.lt(x, 0)?, -1, b.unary(Function::Abs, x))?)?])
}

fn bit_cast_types(site: &Site) -> Result<Vec<DType>> {
    let (from, to) = (site.dtype(0), cast_target(site)?);
    ensure!(from.bits() == to.bits(), "{from} and {to} differ in size");
    let is_held_wider = |dtype: DType| dtype.is_float() && dtype.bits() == 16;
    ensure!(!is_held_wider(from) && !is_held_wider(to), "shaders do not keep every bit of a 16-bit float");
    Ok(vec![to])
}

fn bit_cast(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, to) = (call.input(0), cast_target(call)?);
    Ok(vec![if x.dtype().is_float() == to.is_float() { b.cast(x, to) } else { b.bitcast(x, to) }])
}

fn cast_target(node: &Node) -> Result<DType> {
    required(node.dtype_attribute("to")?, "to")
}

fn cast_types(node: &Node, to: DType) -> Result<Vec<DType>> {
    if to == DType::F8E8M0 {
        minifloat::round_mode(node)?;
    }
    Ok(vec![to])
}

fn cast(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![convert_input(b, call, cast_target(call)?)?])
}

fn cast_like(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![convert_input(b, call, call.input(1).dtype())?])
}

fn convert_input(b: &Builder, call: &Call, to: DType) -> Result<View> {
    if call.input(0).dtype() == to {
        return Ok(call.input(0).clone());
    }
    let x = minifloat::decode(b, call.input(0))?;
    if to.is_minifloat() { minifloat::encode(b, call, &x, to) } else { convert(b, &x, to) }
}

/// ONNX rounds a float to the nearest integer of 4 or 2 bits, but to other integers toward zero.
///
/// ONNX and Vulkan both leave a float out of range undefined, and GPUs differ. This does what ONNX Runtime does on x86:
/// it converts to int32 or int64, whose least value stands for NaN and all that does not fit, and then wraps.
pub(super) fn convert(b: &Builder, x: &View, to: DType) -> Result<View> {
    if !x.dtype().is_float() || !to.is_integer() {
        return Ok(b.cast(x, to));
    }
    let x = if to.bits() < 8 { b.unary(Function::Round, x) } else { x.clone() };
    let signed = if to.bits() == 64 || to == DType::U32 { DType::I64 } else { DType::I32 };
    let least = signed.integer_range().0;
    let (limit, size) = (-(least as f64), b.unary(Function::Abs, &x));
    let wrapped = b.cast(&b.select(&b.lt(size, limit)?, b.cast(&x, signed), least)?, to);
    if to != DType::U64 {
        return Ok(wrapped);
    }
    b.select(&b.and(b.le(0, &x)?, b.lt(&x, 2.0 * limit)?)?, b.cast(&x, to), wrapped)
}

fn clip(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut x = call.input(0).clone();
    // A bound that is left out is the type's greatest finite value, which clips infinity. Older opsets take float32's.
    let widest = match x.dtype() {
        DType::F16 if call.opset >= 12 => half::f16::MAX.into(),
        DType::BF16 => half::bf16::MAX.into(),
        DType::F64 if call.opset >= 11 => f64::MAX,
        _ => f32::MAX.into(),
    };
    for (function, name, index, default) in [(Function::Max, "min", 1, -widest), (Function::Min, "max", 2, widest)] {
        if let Some(bound) = call.optional(index) {
            x = b.binary(function, x, b.scalar(bound)?)?;
        } else if let Some(bound) = call.optional_float(name)? {
            x = b.binary(function, x, f64::from(*bound))?;
        } else if x.dtype().is_float() {
            x = b.binary(function, x, default)?;
        }
    }
    Ok(vec![x])
}

fn pow_types(site: &Site) -> Result<Vec<DType>> {
    site.expect(0.., NUMBER)?;
    Ok(vec![site.dtype(0)])
}

fn pow(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (base, exponent) = (call.input(0), call.input(1));
    let shape = b.broadcast_shape(&[base.shape(), exponent.shape()])?;
    let of_integers = || b.binary(Function::Pow, b.cast(base, DType::I64), b.cast(exponent, DType::I64));
    let of_reals = || {
        let base = b.real(base);
        b.binary(Function::Pow, &base, b.narrow(exponent, base.dtype()))
    };
    let power = match b.uniform_value(exponent) {
        Some(1.0) => base.clone(),
        Some(2.0) => b.mul(base, base)?,
        Some(3.0) => b.mul(b.mul(base, base)?, base)?,
        _ if base.dtype().is_integer() && exponent.dtype().is_integer() => of_integers()?,
        Some(-1.0) if base.dtype().is_float() => b.div(1, base)?,
        // f32 has too few digits for an integer, so whole powers are multiplied out.
        _ if base.dtype().is_integer() && !b.features.f64 => {
            let is_whole = b.eq(b.unary(Function::Abs, &b.unary(Function::Floor, exponent)), exponent)?;
            b.select(&is_whole, of_integers()?, b.cast(&convert(b, &of_reals()?, base.dtype())?, DType::I64))?
        }
        // A large odd exponent is even as a float, which loses the sign of a negative base.
        known if exponent.dtype().is_integer() && known.is_none_or(|value| value.abs() > f64::from(1 << 24)) => {
            let (power, is_odd) = (of_reals()?, b.cast(&b.and(exponent, 1)?, DType::Bool));
            let negative = b.unary(Function::Neg, &b.unary(Function::Abs, &power));
            b.select(&b.and(is_odd, b.lt(base, 0)?)?, negative, power)?
        }
        _ => of_reals()?,
    };
    let power =
        if base.dtype().is_float() { b.narrow(&power, base.dtype()) } else { convert(b, &power, base.dtype())? };
    Ok(vec![b.expand(&power, &shape)?])
}
