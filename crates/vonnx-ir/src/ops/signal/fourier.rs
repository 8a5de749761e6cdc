//! The discrete Fourier transform, as matrix products.
//!
//! Signals are f32 of shape `[.., samples, parts]`, with one part if they are real and two if they are complex.

use std::f64::consts::FRAC_PI_2;

use crate::ops::prelude::*;

/// The matrix of a longer transform would cost more than splitting it does.
const LONGEST_DIRECT: i64 = 512;
const LARGEST_RADIX: i64 = 128;

/// Products of two indices must fit an int64 with room to spare.
pub(super) const LONGEST: i64 = 1 << 28;

#[derive(Clone)]
pub(super) struct Transform {
    /// Signals with fewer samples are padded with zeros. None has more.
    pub length: Dim,
    /// How many frequencies are wanted, and how many parts of each.
    pub bins: Dim,
    pub parts: i64,
    /// Of the exponent. Neither direction is normalised.
    pub sign: i64,
}

/// The cosine of `steps / period` turns plus some `quarters`. The angle is reduced as an integer, so it is as accurate
/// for a long signal as for a short one, and the zeros are exact.
pub(super) fn cosine(b: &Builder, steps: &View, period: &Dim, quarters: &View) -> Result<View> {
    let angle = b.add(b.mul(steps, 4)?, b.mul(quarters, period)?)?;
    let within_turn = b.unary(Function::Abs, &b.binary(Function::Rem, angle, period * 4)?);
    let from_zero = b.sub(b.unary(Function::Abs, &b.sub(within_turn, period * 2)?), period)?;
    Ok(b.unary(Function::Sin, &b.mul(b.div(b.cast(&from_zero, DType::F32), period)?, FRAC_PI_2)?))
}

impl Transform {
    fn whole(length: i64, sign: i64) -> Transform {
        Transform { length: length.into(), bins: length.into(), parts: 2, sign }
    }

    pub fn apply(&self, b: &Builder, x: &View) -> Result<View> {
        if b.at_most(&self.length, LONGEST_DIRECT) {
            return self.direct(b, x);
        }
        let full = match (2..=LARGEST_RADIX).rev().find(|radix| b.hint(&self.length) % radix == 0) {
            Some(radix) => self.split(b, x, radix)?,
            None => self.chirped(b, x)?,
        };
        let kept = b.slice(&full, x.rank() - 2, &Dim::ZERO, &self.bins, 1)?;
        b.slice(&kept, x.rank() - 1, &Dim::ZERO, &self.parts.into(), 1)
    }

    fn direct(&self, b: &Builder, x: &View) -> Result<View> {
        let (batch, signal) = x.shape().split_at(x.rank() - 2);
        let spectrum = [self.bins.clone(), self.parts.into()];
        let index = |axis: usize| b.coordinate(&[signal, &spectrum].concat(), axis);
        let steps = b.mul(b.mul(index(0), index(2))?, self.sign)?;
        let matrix = cosine(b, &steps, &self.length, &b.sub(index(1), index(3))?)?;
        let matrix = b.reshape(&matrix, &[product(signal), product(&spectrum)])?;
        let rows = b.reshape(x, &[product(batch), product(signal)])?;
        b.reshape(&b.matmul(&rows, &matrix)?, &[batch, &spectrum].concat())
    }

    /// One step of Cooley and Tukey's algorithm.
    fn split(&self, b: &Builder, x: &View, radix: i64) -> Result<View> {
        let (batch, rest) = (&x.shape()[..x.rank() - 2], b.specialize(&self.length) / radix);
        let cut = [product(batch), radix.into(), rest.into(), x.shape()[x.rank() - 1].clone()];
        let columns = b.move_axis(&b.reshape(&lengthen(b, x, &self.length)?, &cut)?, 2, 1);
        let columns = Transform::whole(radix, self.sign).direct(b, &columns)?;
        let index = |count: i64, axis: usize| b.along(&b.iota(DType::I64, &count.into()), axis, 3);
        let twiddles = phasors(b, &b.mul(b.mul(index(rest, 0), index(radix, 1))?, self.sign)?, &self.length)?;
        let rows = b.move_axis(&multiply(b, &columns, &twiddles)?, 2, 1);
        let rows = Transform::whole(rest, self.sign).apply(b, &rows)?;
        b.reshape(&b.move_axis(&rows, 2, 1), &[batch, &[self.length.clone(), 2.into()]].concat())
    }

    /// Bluestein's algorithm, which turns any length into a convolution whose length is a power of two.
    fn chirped(&self, b: &Builder, x: &View) -> Result<View> {
        let padded = (2 * b.hint(&self.length) as u64).next_power_of_two() as i64;
        assert!(b.at_most(&self.length * 2, padded), "the guard holds for the run that chose the size");
        let index = |count: &Dim| b.unsqueeze(&b.iota(DType::I64, count), 1);
        let chirp = |index: &View, sign: i64| phasors(b, &b.mul(b.mul(index, index)?, sign)?, &(&self.length * 2));
        let signal = multiply(b, x, &chirp(&index(&x.shape()[x.rank() - 2]), self.sign)?)?;
        let around = index(&padded.into());
        let filter = chirp(&b.min(&around, b.sub(padded, &around)?)?, -self.sign)?;
        let forward = Transform::whole(padded, -1);
        let spectrum = multiply(b, &forward.apply(b, &signal)?, &forward.apply(b, &filter)?)?;
        let convolved = Transform { bins: self.length.clone(), ..Transform::whole(padded, 1) }.apply(b, &spectrum)?;
        b.div(multiply(b, &convolved, &chirp(&index(&self.length), self.sign)?)?, padded)
    }
}

/// The complex numbers at `steps / period` turns. The last axis of `steps` has size 1.
fn phasors(b: &Builder, steps: &View, period: &Dim) -> Result<View> {
    cosine(b, steps, period, &b.unary(Function::Neg, &b.iota(steps.dtype(), &2.into())))
}

/// Real or complex numbers times complex ones.
fn multiply(b: &Builder, x: &View, factor: &View) -> Result<View> {
    let part = |index: i64| b.slice(x, x.rank() - 1, &index.into(), &Dim::ONE, 1);
    let by_real = b.mul(part(0)?, factor)?;
    if x.shape()[x.rank() - 1] == 1 {
        return Ok(by_real);
    }
    let swapped = b.slice(factor, factor.rank() - 1, &Dim::ONE, &2.into(), -1)?;
    let signs = b.sub(b.mul(b.iota(DType::F32, &2.into()), 2)?, 1)?;
    b.add(by_real, b.mul(b.mul(part(1)?, swapped)?, signs)?)
}

fn lengthen(b: &Builder, x: &View, length: &Dim) -> Result<View> {
    let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
    amounts[x.rank() - 2][1] = length - &x.shape()[x.rank() - 2];
    b.pad(x, &amounts, 0)
}
