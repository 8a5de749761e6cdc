//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gelu", 1..=1, gelu_types, |b, call| Ok(vec![gelu(b, call.input(0), uses_tanh(call)?)?])),
    operator("Relu", 1..=1, numbers, |b, call| Ok(vec![b.max(call.input(0), 0)?])),
    operator("Sigmoid", 1..=1, short_floats, |b, call| Ok(vec![sigmoid(b, call.input(0))?])),
];

fn uses_tanh(node: &Node) -> Result<bool> {
    Ok(node.choice("approximate", &["none", "tanh"])? == "tanh")
}

fn gelu_types(site: &Site) -> Result<Vec<DType>> {
    uses_tanh(site).and(short_floats(site))
}

pub(super) fn gelu(b: &Builder, x: &View, by_tanh: bool) -> Result<View> {
    let wide = b.widen(x);
    let step = if by_tanh {
        let cubic = b.mul(&wide, b.add(b.mul(b.mul(&wide, &wide)?, 0.044715)?, 1)?)?;
        b.unary(Function::Tanh, &b.mul(cubic, FRAC_2_PI.sqrt())?)
    } else {
        b.unary(Function::Erf, &b.mul(&wide, FRAC_1_SQRT_2)?)
    };
    Ok(b.narrow(&b.mul(b.mul(&wide, 0.5)?, b.add(step, 1)?)?, x.dtype()))
}

pub(super) fn sigmoid(b: &Builder, x: &View) -> Result<View> {
    let decay = b.unary(Function::Exp, &b.unary(Function::Neg, &b.widen(x)));
    Ok(b.narrow(&b.div(1, b.add(decay, 1)?)?, x.dtype()))
}
