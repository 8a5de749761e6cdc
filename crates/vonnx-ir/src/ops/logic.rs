//! Comparisons, boolean and bitwise logic, and selection.

use super::arithmetic::{chain, unary};
use super::call::required;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("And", 2..=2, booleans, |b, call| chain(b, call, Function::And)).since(7),
    operator("BitShift", 2..=2, |site| shift(site).and(integers(site)), |b, call| chain(b, call, shift(call)?)),
    operator("BitwiseAnd", 2..=2, integers, |b, call| chain(b, call, Function::And)),
    operator("BitwiseNot", 1..=1, integers, |b, call| unary(b, call, Function::Not)),
    operator("BitwiseOr", 2..=2, integers, |b, call| chain(b, call, Function::Or)),
    operator("BitwiseXor", 2..=2, integers, |b, call| chain(b, call, Function::Xor)),
    operator("Equal", 2..=2, |site| compared(site, EVERY), |b, call| chain(b, call, Function::Equal)).since(7),
    operator("Greater", 2..=2, ordered, |b, call| Ok(vec![b.lt(call.input(1), call.input(0))?])).since(7),
    operator("GreaterOrEqual", 2..=2, ordered, |b, call| Ok(vec![b.le(call.input(1), call.input(0))?])),
    operator("IsInf", 1..=1, |site| compared(site, FLOAT), is_inf),
    operator("IsNaN", 1..=1, |site| compared(site, FLOAT), |b, call| unary(b, call, Function::IsNan)),
    operator("Less", 2..=2, ordered, |b, call| chain(b, call, Function::Less)).since(7),
    operator("LessOrEqual", 2..=2, ordered, |b, call| chain(b, call, Function::LessOrEqual)),
    operator("Not", 1..=1, booleans, |b, call| unary(b, call, Function::Not)),
    operator("Or", 2..=2, booleans, |b, call| chain(b, call, Function::Or)).since(7),
    operator("Where", 3..=3, where_types, |b, call| Ok(vec![b.select(call.input(0), call.input(1), call.input(2))?])),
    operator("Xor", 2..=2, booleans, |b, call| chain(b, call, Function::Xor)).since(7),
];

fn compared(site: &Site, class: Class) -> Result<Vec<DType>> {
    site.same(0.., class)?;
    Ok(vec![DType::Bool])
}

fn ordered(site: &Site) -> Result<Vec<DType>> {
    compared(site, NUMBER)
}

fn booleans(site: &Site) -> Result<Vec<DType>> {
    compared(site, BOOL)
}

fn where_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], BOOL)?;
    Ok(vec![site.same(1.., EVERY)?])
}

fn integers(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![site.same(0.., INTEGER)?])
}

fn shift(node: &Node) -> Result<Function> {
    required(node.optional_string("direction")?, "direction")?;
    Ok(if node.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" { Function::ShiftLeft } else { Function::ShiftRight })
}

fn is_inf(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let mut found = b.full(DType::Bool, x.shape(), 0)?;
    for (name, infinity) in [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)] {
        if call.flag(name, true)? {
            found = b.or(found, b.eq(x, infinity)?)?;
        }
    }
    Ok(vec![found])
}
