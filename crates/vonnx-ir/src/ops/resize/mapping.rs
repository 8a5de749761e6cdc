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
        let last = &self.old - 1;
        if let Some([start, end]) = &self.crop {
            let extent = b.mul(b.sub(end, start)?, &last)?;
            let offset = match b.equal(&self.new, 1) {
                true => b.along(&b.mul(extent, 0.5)?, 0, rank),
                false => b.div(b.mul(counted(start.dtype()), extent)?, &self.new - 1)?,
            };
            return Ok(Mapping::Float(b.add(offset, b.mul(start, last)?)?));
        }
        let Scale { new, old } = self.scale.clone();
        let (step, start, denominator) = match options.transform {
            "align_corners" | "pytorch_half_pixel" if b.equal(&self.new, 1) => (Dim::ZERO, Dim::ZERO, Dim::ONE),
            "align_corners" => (last, Dim::ZERO, &self.new - 1),
            "asymmetric" => (old, Dim::ZERO, new),
            "tf_half_pixel_for_nn" => (&old * 2, old, new * 2),
            "half_pixel_symmetric" => (&old * 2, &last * &new - (&self.new - 1) * old, new * 2),
            _ => (&old * 2, old - &new, new * 2),
        };
        let is_short = b.at_most(&step * &self.new + &start + &denominator * 2, 1 << 29);
        let numerator = b.add(b.mul(counted(if is_short { DType::I32 } else { DType::I64 }), step)?, start)?;
        Ok(Mapping::Exact(numerator, denominator))
    }
}

impl Mapping {
    /// The index that `rounding` picks. Any below 0 may be off, as it is clamped anyway.
    pub fn nearest(&self, b: &Builder, rounding: &str) -> Result<View> {
        match self {
            Mapping::Exact(numerator, denominator) => {
                let bias = match rounding {
                    "floor" => return b.div(numerator, denominator),
                    "ceil" => denominator - 1,
                    "round_prefer_ceil" => denominator.floor_div(&2.into()),
                    _ => (denominator - 1).floor_div(&2.into()),
                };
                b.div(b.add(numerator, bias)?, denominator)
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
