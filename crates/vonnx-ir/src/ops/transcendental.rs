//! Exponentials, logarithms, and the trigonometric and hyperbolic functions.

use std::f64::consts::LN_2;

use super::arithmetic::{unary, widened};
use super::prelude::*;
use crate::primitive::Function::{Abs, Atan, Cos, Erf, Exp, Expm1, Log, Log1p, Neg, Sin, Sqrt, Tanh};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Acos", 1..=1, floats, |b, call| widened(b, call, acos)),
    operator("Acosh", 1..=1, floats, |b, call| widened(b, call, acosh)),
    operator("Asin", 1..=1, floats, |b, call| widened(b, call, asin)),
    operator("Asinh", 1..=1, floats, |b, call| widened(b, call, asinh)),
    operator("Atan", 1..=1, floats, |b, call| unary(b, call, Atan)),
    operator("Atanh", 1..=1, floats, |b, call| widened(b, call, atanh)),
    operator("Cos", 1..=1, floats, |b, call| unary(b, call, Cos)),
    operator("Cosh", 1..=1, floats, |b, call| widened(b, call, cosh)),
    operator("Erf", 1..=1, floats, |b, call| unary(b, call, Erf)),
    operator("Exp", 1..=1, floats, |b, call| unary(b, call, Exp)),
    operator("Expm1", 1..=1, floats, |b, call| unary(b, call, Expm1)).since(29),
    operator("Log", 1..=1, floats, |b, call| unary(b, call, Log)),
    operator("Log1p", 1..=1, floats, |b, call| unary(b, call, Log1p)).since(29),
    operator("Sin", 1..=1, floats, |b, call| unary(b, call, Sin)),
    operator("Sinh", 1..=1, floats, |b, call| widened(b, call, sinh)),
    operator("Tan", 1..=1, floats, |b, call| widened(b, call, tan)),
    operator("Tanh", 1..=1, floats, |b, call| unary(b, call, Tanh)),
];

/// Beyond this, 1 is lost beside a number's square, even in float64.
const LARGE: f64 = 1e9;

fn tan(b: &Builder, x: &View) -> Result<View> {
    b.div(b.unary(Sin, x), b.unary(Cos, x))
}

fn asin(b: &Builder, x: &View) -> Result<View> {
    let cosine = b.unary(Sqrt, &b.mul(b.sub(1, x)?, b.add(1, x)?)?);
    b.mul(b.unary(Atan, &b.div(x, b.add(cosine, 1)?)?), 2)
}

fn acos(b: &Builder, x: &View) -> Result<View> {
    b.mul(b.unary(Atan, &b.unary(Sqrt, &b.div(b.sub(1, x)?, b.add(1, x)?)?)), 2)
}

/// Half of `exp(size)`, which is finite for a while after `exp(size)` is not.
fn half_exp(b: &Builder, size: &View) -> Result<View> {
    Ok(b.unary(Exp, &b.sub(size, LN_2)?))
}

fn cosh(b: &Builder, x: &View) -> Result<View> {
    let size = b.unary(Abs, x);
    let growth = b.unary(Exp, &size);
    b.select(&b.lt(&size, 80)?, b.mul(b.add(&growth, b.div(1, &growth)?)?, 0.5)?, half_exp(b, &size)?)
}

/// An odd function, from its values for arguments that are not negative.
fn odd(b: &Builder, x: &View, of_size: impl Fn(&View) -> Result<View>) -> Result<View> {
    let result = of_size(&b.unary(Abs, x))?;
    b.select(&b.lt(x, 0)?, b.unary(Neg, &result), b.select(&b.eq(x, 0)?, x, result)?)
}

fn sinh(b: &Builder, x: &View) -> Result<View> {
    odd(b, x, |size| {
        let growth = b.unary(Expm1, size);
        let near = b.mul(b.add(&growth, b.div(&growth, b.add(&growth, 1)?)?)?, 0.5)?;
        b.select(&b.lt(size, 80)?, near, half_exp(b, size)?)
    })
}

/// `log(1 + excess)`, or `log(2 x)` where `x` is so large that the two agree and `excess` may have overflowed.
fn log_of_about_twice(b: &Builder, x: &View, excess: &View) -> Result<View> {
    b.select(&b.lt(x, LARGE)?, b.unary(Log1p, excess), b.add(b.unary(Log, x), LN_2)?)
}

fn asinh(b: &Builder, x: &View) -> Result<View> {
    odd(b, x, |size| {
        let square = b.mul(size, size)?;
        let root = b.unary(Sqrt, &b.add(&square, 1)?);
        log_of_about_twice(b, size, &b.add(size, b.div(square, b.add(root, 1)?)?)?)
    })
}

fn acosh(b: &Builder, x: &View) -> Result<View> {
    let above = b.sub(x, 1)?;
    let root = b.mul(b.unary(Sqrt, &above), b.unary(Sqrt, &b.add(x, 1)?))?;
    log_of_about_twice(b, x, &b.add(above, root)?)
}

fn atanh(b: &Builder, x: &View) -> Result<View> {
    b.mul(b.sub(b.unary(Log1p, x), b.unary(Log1p, &b.unary(Neg, x)))?, 0.5)
}
