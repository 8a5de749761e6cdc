//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::arithmetic::widened;
use super::prelude::*;
use crate::builder::Operand;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Celu", 1..=1, floats, celu),
    operator("Elu", 1..=1, floats, |b, call| widened(b, call, |b, x| elu(b, x, call.float("alpha", 1.0)?))),
    operator("GeGLU", 2..=2, gelu_types, |b, call| gated(b, call, |gate| gelu(b, gate, uses_tanh(call)?))).since(29),
    operator("Gelu", 1..=1, gelu_types, |b, call| Ok(vec![gelu(b, call.input(0), uses_tanh(call)?)?])),
    operator("HardSigmoid", 1..=1, floats, |b, call| {
        widened(b, call, |b, x| hard_sigmoid(b, x, call.float("alpha", 0.2)?, call.float("beta", 0.5)?))
    }),
    operator("HardSwish", 1..=1, floats, |b, call| {
        widened(b, call, |b, x| b.mul(x, hard_sigmoid(b, x, 1.0 / 6.0, 0.5)?))
    }),
    operator("LeakyRelu", 1..=1, floats, |b, call| {
        widened(b, call, |b, x| leaky_relu(b, x, call.float("alpha", 0.01)?))
    }),
    operator("Mish", 1..=1, floats, |b, call| widened(b, call, mish)),
    operator("PRelu", 2..=2, numbers, prelu).since(7),
    operator("Relu", 1..=1, numbers, |b, call| Ok(vec![b.max(call.input(0), 0)?])),
    operator("Selu", 1..=1, floats, selu).since(6),
    operator("Shrink", 1..=1, numbers, shrink),
    operator("Sigmoid", 1..=1, floats, |b, call| Ok(vec![sigmoid(b, call.input(0))?])),
    operator("Softplus", 1..=1, floats, |b, call| widened(b, call, softplus)),
    operator("Softsign", 1..=1, floats, |b, call| widened(b, call, softsign)),
    operator("SwiGLU", 2..=2, floats, |b, call| gated(b, call, |gate| swish(b, gate, call.float("alpha", 1.0)?))),
    operator("Swish", 1..=1, floats, |b, call| widened(b, call, |b, x| swish(b, x, call.float("alpha", 1.0)?))),
    operator("ThresholdedRelu", 1..=1, floats, |b, call| {
        widened(b, call, |b, x| b.select(&b.lt(call.float("alpha", 1.0)?, x)?, x, 0))
    }),
];

fn uses_tanh(node: &Node) -> Result<bool> {
    Ok(node.choice("approximate", &["none", "tanh"])? == "tanh")
}

fn gelu_types(site: &Site) -> Result<Vec<DType>> {
    uses_tanh(site).and(floats(site))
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
    Ok(b.narrow(&b.unary(Function::Sigmoid, &b.widen(x)), x.dtype()))
}

// The functions below take widened tensors.

pub(super) fn elu(b: &Builder, x: &View, alpha: f64) -> Result<View> {
    b.select(&b.lt(x, 0)?, b.mul(b.unary(Function::Expm1, x), alpha)?, x)
}

pub(super) fn hard_sigmoid(b: &Builder, x: &View, alpha: f64, beta: f64) -> Result<View> {
    b.clamp(&b.add(b.mul(x, alpha)?, beta)?, 0, 1)
}

pub(super) fn leaky_relu(b: &Builder, x: &View, slope: impl Operand) -> Result<View> {
    b.select(&b.lt(x, 0)?, b.mul(x, slope)?, x)
}

pub(super) fn softplus(b: &Builder, x: &View) -> Result<View> {
    let decay = b.unary(Function::Exp, &b.unary(Function::Neg, &b.unary(Function::Abs, x)));
    b.add(b.max(x, 0)?, b.unary(Function::Log1p, &decay))
}

pub(super) fn softsign(b: &Builder, x: &View) -> Result<View> {
    b.div(x, b.add(b.unary(Function::Abs, x), 1)?)
}

pub(super) fn swish(b: &Builder, x: &View, alpha: f64) -> Result<View> {
    b.mul(x, sigmoid(b, &b.mul(x, alpha)?)?)
}

fn mish(b: &Builder, x: &View) -> Result<View> {
    b.mul(x, b.unary(Function::Tanh, &softplus(b, x)?))
}

/// Widened, 16-bit floats need no rounding before they are compared.
fn prelu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, slope) = (call.input(0), call.input(1));
    if x.dtype().is_float() {
        widened(b, call, |b, x| leaky_relu(b, x, b.widen(slope)))
    } else {
        Ok(vec![leaky_relu(b, x, slope)?])
    }
}

fn celu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let alpha = call.float("alpha", 1.0)?;
    widened(b, call, |b, x| b.select(&b.lt(x, 0)?, b.mul(b.unary(Function::Expm1, &b.div(x, alpha)?), alpha)?, x))
}

fn selu(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (alpha, gamma) = (call.float("alpha", 1.673_263_2)?, call.float("gamma", 1.050_701)?);
    widened(b, call, |b, x| b.mul(elu(b, x, alpha)?, gamma))
}

fn shrink(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (bound, bias) = (call.float("lambd", 0.5)?, call.float("bias", 0.0)?);
    widened(b, call, |b, x| {
        b.select(&b.lt(x, -bound)?, b.add(x, bias)?, b.select(&b.lt(bound, x)?, b.sub(x, bias)?, 0)?)
    })
}

fn gated(b: &Builder, call: &Call, activate: impl Fn(&View) -> Result<View>) -> Result<Vec<View>> {
    let [gate, value] = [0, 1].map(|index| call.input(index).shape());
    ensure!(b.equal_shapes(gate, value), "the shapes {:?} and {:?} differ", b.hints(gate), b.hints(value));
    widened(b, call, |b, gate| b.mul(activate(gate)?, b.widen(call.input(1))))
}
