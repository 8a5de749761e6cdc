//! Where each element of a resized axis lies on the original one.

use super::Options;
use super::scale::Scale;
use crate::ops::prelude::*;
use crate::ops::taps::{Position, to_index};

pub(super) const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// One axis that changes.
pub(super) struct Axis {
    pub index: usize,
    pub old: Dim,
    pub new: Dim,
    pub scale: Scale,
    /// The start and the end of the part to keep, from 0 to 1.
    pub crop: Option<[View; 2]>,
}

pub(super) enum Mapping {
    /// A numerator, which is never below minus the denominator, and that.
    Exact(View, Dim),
    Float(View),
}

impl Axis {
    /// The positions, in a shape that broadcasts to a result of `rank` axes.
    pub fn mapping(&self, b: &Builder, options: &Options, rank: usize) -> Result<Mapping> {
        let counted = |dtype| b.along(&b.iota(dtype, &self.new), self.index, rank);
        if let Some([start, end]) = &self.crop {
            let last = &self.old - 1;
            let extent = b.mul(b.sub(end, start)?, &last)?;
            let offset = match b.equal(&self.new, 1) {
                true => b.along(&b.mul(extent, 0.5)?, 0, rank),
                false => b.div(b.mul(counted(start.dtype()), extent)?, &self.new - 1)?,
            };
            return Ok(Mapping::Float(b.add(offset, b.mul(start, last)?)?));
        }
        let (step, start, denominator) = self.line(b, options);
        let is_short = b.at_most(&step * &self.new + &start + &denominator * 2, 1 << 29);
        let numerator = b.add(b.mul(counted(if is_short { DType::I32 } else { DType::I64 }), step)?, start)?;
        Ok(Mapping::Exact(numerator, denominator))
    }

    /// Whether it grows, and `rounding` picks `i * old / new` for each index `i`.
    pub fn only_repeats(&self, b: &Builder, options: &Options, rounding: &str) -> bool {
        let (step, start, denominator) = self.line(b, options);
        let lead = start + rounding_bias(rounding, &denominator);
        // With a whole factor, a lead of less than a step changes no quotient.
        let is_harmless = || self.new.exact_div(&self.old).is_some() && b.at_most(0, &lead) && b.below(&lead, &step);
        self.crop.is_none()
            && (lead == 0 || is_harmless())
            && b.at_most(&self.old, &self.new)
            && &step * &self.new == denominator * &self.old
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

impl Mapping {
    /// The index that `rounding` picks. Any below 0 may be off, as it is clamped anyway.
    pub fn nearest(&self, b: &Builder, rounding: &str) -> Result<View> {
        match self {
            Mapping::Exact(numerator, denominator) if rounding == "floor" => b.div(numerator, denominator),
            Mapping::Exact(numerator, denominator) => {
                b.div(b.add(numerator, rounding_bias(rounding, denominator))?, denominator)
            }
            Mapping::Float(position) => {
                let (function, bias) = match rounding {
                    "floor" => (Function::Floor, 0.0),
                    "ceil" => (Function::Ceil, 0.0),
                    "round_prefer_ceil" => (Function::Floor, 0.5),
                    _ => (Function::Ceil, -0.5),
                };
                to_index(b, &b.unary(function, &b.add(position, bias)?))
            }
        }
    }

    pub fn position(&self, b: &Builder, float: DType) -> Result<Position> {
        match self {
            Mapping::Exact(numerator, denominator) => {
                // Division rounds toward zero, so the dividend is kept from being negative.
                let whole = b.sub(b.div(b.add(numerator, denominator)?, denominator)?, 1)?;
                let rest = b.sub(numerator, b.mul(&whole, denominator)?)?;
                Ok(Position { whole, fraction: b.div(b.cast(&rest, float), denominator)? })
            }
            Mapping::Float(position) => Position::of(b, position),
        }
    }
}
