//! Where each element of a resized axis lies on the original one.
//!
//! Positions are exact fractions where they only give weights. Where they pick an element, the rounding of ONNX
//! Runtime's and PyTorch's f32 arithmetic decides which, so that arithmetic is repeated step by step.

use super::Options;
use super::scale::{EXACT_PRODUCTS, Scale};
use crate::ops::prelude::*;
use crate::ops::taps::Position;

pub(super) const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// A position this close to a half is a tie, as in ONNX Runtime.
const TIE: f64 = 1e-6;

/// One axis that changes.
pub(super) struct Axis {
    pub index: usize,
    pub old: Dim,
    pub new: Dim,
    pub scale: Scale,
    /// The start and the end of the part to keep, from 0 to 1.
    pub crop: Option<[View; 2]>,
}

/// Tensors of positions have a shape that broadcasts to a result of `rank` axes.
impl Axis {
    /// Whether it keeps its size and is not cropped.
    pub fn keeps_extent(&self, b: &Builder) -> bool {
        let is_whole =
            |[start, end]: &[View; 2]| (b.uniform_value(start), b.uniform_value(end)) == (Some(0.0), Some(1.0));
        self.crop.as_ref().is_none_or(is_whole) && b.equal(&self.new, &self.old)
    }

    /// The positions to interpolate at.
    pub fn positions(&self, b: &Builder, options: &Options, rank: usize, float: DType) -> Result<Position> {
        if self.crop.is_some() {
            return Position::of(b, &self.float_positions(b, options, rank)?);
        }
        let (numerator, denominator) = self.fractions(b, options, rank)?;
        // Division rounds toward zero, so the dividend is kept from being negative.
        let whole = b.sub(b.div(b.add(&numerator, &denominator)?, &denominator)?, 1)?;
        let rest = b.sub(numerator, b.mul(&whole, &denominator)?)?;
        Ok(Position { whole, fraction: b.div(b.cast(&rest, float), denominator)? })
    }

    /// The indices that the node's rounding picks. Any below 0 may be off, as they are clamped anyway.
    pub fn nearest(&self, b: &Builder, options: &Options, rank: usize) -> Result<View> {
        let rounding = options.rounding(b, self);
        if self.rounds_exactly(b, options) {
            let (numerator, denominator) = self.fractions(b, options, rank)?;
            let bias = rounding_bias(rounding, &denominator);
            return b.div(if bias == 0 { numerator } else { b.add(numerator, bias)? }, denominator);
        }
        let Position { whole, fraction } = Position::of(b, &self.float_positions(b, options, rank)?)?;
        let goes_up = match rounding {
            "floor" => return Ok(whole),
            "ceil" => b.lt(0, fraction)?,
            "round_prefer_ceil" => b.le(-TIE, b.sub(fraction, 0.5)?)?,
            _ => b.lt(TIE, b.sub(fraction, 0.5)?)?,
        };
        b.add(&whole, b.cast(&goes_up, whole.dtype()))
    }

    /// The positions with ONNX Runtime's rounding errors.
    pub fn float_positions(&self, b: &Builder, options: &Options, rank: usize) -> Result<View> {
        let float = self.crop.as_ref().map_or(DType::F32, |[start, _]| start.dtype());
        let (index, last) = (b.along(&b.iota(float, &self.new), self.index, rank), &self.old - 1);
        if let Some([start, end]) = &self.crop {
            if b.equal(&self.new, 1) {
                return Ok(b.along(&b.mul(b.mul(b.add(start, end)?, 0.5)?, last)?, 0, rank));
            }
            let offset = b.div(b.mul(b.mul(index, b.sub(end, start)?)?, &last)?, &self.new - 1)?;
            return b.add(b.mul(start, last)?, offset);
        }
        let scale = b.div(b.full(float, &[], &self.scale.new)?, &self.scale.old)?;
        let centre = || b.div(b.add(&index, 0.5)?, &scale);
        match options.transform {
            "align_corners" | "pytorch_half_pixel" if b.equal(&self.new, 1) => Ok(index.clone()),
            "align_corners" => b.div(b.mul(&index, last)?, &self.new - 1),
            "asymmetric" => b.div(&index, &scale),
            "tf_half_pixel_for_nn" => centre(),
            "half_pixel_symmetric" => {
                let kept = b.div(&self.new, b.mul(&scale, &self.old)?)?;
                let offset = b.mul(b.mul(b.sub(1, kept)?, &self.old)?, 0.5)?;
                // This last part is in float64 there.
                let wide = |x: &View| b.cast(x, if b.features.f64 { DType::F64 } else { float });
                let centre = b.div(b.add(wide(&index), 0.5)?, wide(&scale))?;
                Ok(b.cast(&b.sub(b.add(wide(&offset), centre)?, 0.5)?, float))
            }
            _ => b.sub(centre()?, 0.5),
        }
    }

    /// Whether it grows, and the node's rounding picks `i * old / new` for each index `i`.
    pub fn only_repeats(&self, b: &Builder, options: &Options) -> bool {
        let (step, start, denominator) = self.line(b, options);
        let lead = start + rounding_bias(options.rounding(b, self), &denominator);
        // With a whole factor, a lead of less than a step changes no quotient.
        let is_harmless = || self.new.exact_div(&self.old).is_some() && b.at_most(0, &lead) && b.below(&lead, &step);
        self.rounds_exactly(b, options)
            && (lead == 0 || is_harmless())
            && b.at_most(&self.old, &self.new)
            && &step * &self.new == denominator * &self.old
    }

    /// Whether exact positions are sure to pick the same elements as those in f32.
    ///
    /// That holds for a whole factor. It also holds one element short of that, as when a pyramid goes back up to an
    /// odd size: the sizes then share no divisor, so no position but the first is whole.
    fn rounds_exactly(&self, b: &Builder, options: &Options) -> bool {
        let is_nearly_whole = || {
            let (old, new) = (b.hint(&self.old), b.hint(&self.new));
            let shortfall = &self.old * ((new + old - 1) / old) - &self.new;
            // The floats are right for any sizes, so only a yes needs guards.
            (options.transform, options.rounding(b, self)) == ("asymmetric", "floor")
                && &self.scale.new * &self.old == &self.scale.old * &self.new
                && b.hint(&shortfall) <= 1
                && b.at_most(0, &shortfall)
                && b.at_most(&shortfall, 1)
                && b.at_most(&self.old * &self.new, EXACT_PRODUCTS)
        };
        self.crop.is_none() && (self.scale.old == 1 || is_nearly_whole())
    }

    /// The positions without a crop: numerators, which are never below minus the denominator, and that.
    fn fractions(&self, b: &Builder, options: &Options, rank: usize) -> Result<(View, Dim)> {
        let (step, start, denominator) = self.line(b, options);
        let is_short = b.at_most(&step * &self.new + &start + &denominator * 2, 1 << 29);
        let index = b.along(&b.iota(if is_short { DType::I32 } else { DType::I64 }, &self.new), self.index, rank);
        Ok((b.add(b.mul(index, step)?, start)?, denominator))
    }

    /// Without a crop, index `i` lies at `(i * step + start) / denominator`. This gives the three in that order.
    fn line(&self, b: &Builder, options: &Options) -> (Dim, Dim, Dim) {
        let (Scale { new, old }, last) = (self.scale.clone(), &self.old - 1);
        match options.transform {
            "align_corners" | "pytorch_half_pixel" if b.equal(&self.new, 1) => (Dim::ZERO, Dim::ZERO, Dim::ONE),
            "align_corners" => (last, Dim::ZERO, &self.new - 1),
            "asymmetric" => (old, Dim::ZERO, new),
            "tf_half_pixel_for_nn" => (&old * 2, old, new * 2),
            "half_pixel_symmetric" => (&old * 2, &last * &new - (&self.new - 1) * old, new * 2),
            _ => (&old * 2, old - &new, new * 2),
        }
    }
}

/// What to add to a numerator so that rounding its quotient down follows `rounding`.
fn rounding_bias(rounding: &str, denominator: &Dim) -> Dim {
    match rounding {
        "floor" => Dim::ZERO,
        "ceil" => denominator - 1,
        "round_prefer_ceil" => denominator.floor_div(&2.into()),
        _ => (denominator - 1).floor_div(&2.into()),
    }
}
