//! Elementwise arithmetic, and conversions.

use super::call::required;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Abs", 1..=1, numbers, |b, call| unary(b, call, Function::Abs)),
    operator("Add", 2..=2, numbers, |b, call| chain(b, call, Function::Add)).since(7),
    operator("Atan", 1..=1, short_floats, |b, call| unary(b, call, Function::Atan)),
    operator("Cast", 1..=1, |site| Ok(vec![cast_target(site)?]), cast).since(6),
    operator("CastLike", 2..=2, |site| Ok(vec![site.dtype(1)]), cast_like),
    operator("Ceil", 1..=1, floats, |b, call| unary(b, call, Function::Ceil)),
    operator("Clip", 1..=3, numbers, clip),
    operator("Cos", 1..=1, short_floats, |b, call| unary(b, call, Function::Cos)),
    operator("Div", 2..=2, numbers, |b, call| chain(b, call, Function::Div)).since(7),
    operator("Erf", 1..=1, short_floats, |b, call| unary(b, call, Function::Erf)),
    operator("Exp", 1..=1, short_floats, |b, call| unary(b, call, Function::Exp)),
    operator("Floor", 1..=1, floats, |b, call| unary(b, call, Function::Floor)),
    operator("Log", 1..=1, short_floats, |b, call| unary(b, call, Function::Log)),
    operator("Max", 1..=ANY, numbers, |b, call| chain(b, call, Function::Max)),
    operator("Min", 1..=ANY, numbers, |b, call| chain(b, call, Function::Min)),
    operator("Mul", 2..=2, numbers, |b, call| chain(b, call, Function::Mul)).since(7),
    operator("Neg", 1..=1, numbers, |b, call| unary(b, call, Function::Neg)),
    operator("Pow", 2..=2, pow_types, pow).since(7).limits("no float64 base"),
    operator("Reciprocal", 1..=1, floats, |b, call| Ok(vec![b.div(1, call.input(0))?])),
    operator("Round", 1..=1, floats, |b, call| unary(b, call, Function::Round)),
    operator("Sin", 1..=1, short_floats, |b, call| unary(b, call, Function::Sin)),
    operator("Sqrt", 1..=1, floats, |b, call| unary(b, call, Function::Sqrt)),
    operator("Sub", 2..=2, numbers, |b, call| chain(b, call, Function::Sub)).since(7),
    operator("Sum", 1..=ANY, numbers, |b, call| chain(b, call, Function::Add)),
    operator("Tanh", 1..=1, short_floats, |b, call| unary(b, call, Function::Tanh)),
];

pub(super) fn unary(b: &Builder, call: &Call, function: Function) -> Result<Vec<View>> {
    Ok(vec![b.unary(function, call.input(0))])
}

/// Combines the inputs from left to right.
pub(super) fn chain(b: &Builder, call: &Call, function: Function) -> Result<Vec<View>> {
    let mut rest = call.views[1..].iter().flatten();
    Ok(vec![rest.try_fold(call.input(0).clone(), |result, next| b.binary(function, result, next))?])
}

fn cast_target(node: &Node) -> Result<DType> {
    required(node.dtype_attribute("to")?, "to")
}

fn cast(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![b.cast(call.input(0), cast_target(call)?)])
}

fn cast_like(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![b.cast(call.input(0), call.input(1).dtype())])
}

fn clip(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut x = call.input(0).clone();
    for (function, name, index) in [(Function::Max, "min", 1), (Function::Min, "max", 2)] {
        if let Some(bound) = call.optional(index) {
            x = b.binary(function, x, b.scalar(bound)?)?;
        } else if let Some(bound) = call.optional_float(name)? {
            x = b.binary(function, x, f64::from(*bound))?;
        }
    }
    Ok(vec![x])
}

fn pow_types(site: &Site) -> Result<Vec<DType>> {
    site.expect(0.., NUMBER)?;
    ensure!(site.dtype(0) != DType::F64, "Vulkan has no power function in float64");
    Ok(vec![site.dtype(0)])
}

fn pow(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (base, exponent) = (call.input(0), call.input(1));
    let shape = b.broadcast_shape(&[base.shape(), exponent.shape()])?;
    let power = match b.uniform_value(exponent) {
        Some(1.0) => base.clone(),
        Some(2.0) => b.mul(base, base)?,
        Some(3.0) => b.mul(b.mul(base, base)?, base)?,
        _ if base.dtype().is_integer() && exponent.dtype().is_integer() => {
            let [base, exponent] = [base, exponent].map(|view| b.cast(view, DType::I64));
            b.binary(Function::Pow, base, exponent)?
        }
        _ => b.binary(Function::Pow, b.narrow(base, DType::F32), b.narrow(exponent, DType::F32))?,
    };
    Ok(vec![b.expand(&b.narrow(&power, base.dtype()), &shape)?])
}
