//! Comparisons, boolean logic and selection.

use super::arithmetic::{chain, unary};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("And", 2..=2, booleans, |b, call| chain(b, call, Function::And)).since(7),
    operator("Equal", 2..=2, |site| compared(site, EVERY), |b, call| chain(b, call, Function::Equal)).since(7),
    operator("Greater", 2..=2, ordered, |b, call| Ok(vec![b.lt(call.input(1), call.input(0))?])).since(7),
    operator("GreaterOrEqual", 2..=2, ordered, |b, call| Ok(vec![b.le(call.input(1), call.input(0))?])),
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
