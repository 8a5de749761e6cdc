//! Scales as exact fractions, so that sizes stay symbolic and positions need no rounding.

use crate::ops::prelude::*;

/// Beyond this factor either way, the terms of a fraction could overflow.
const EXTREME: f64 = (1 << 24) as f64;

/// Up to here, a product in f32 is off by less than the distance between two results.
pub(super) const EXACT_PRODUCTS: i64 = 1 << 22;

/// `new` elements for every `old` ones.
#[derive(Clone)]
pub(super) struct Scale {
    pub new: Dim,
    pub old: Dim,
}

impl Scale {
    pub const ONE: Scale = Scale { new: Dim::ONE, old: Dim::ONE };

    /// In lowest terms where the forms show them.
    pub fn between(old: &Dim, new: &Dim) -> Scale {
        match (new.exact_div(old), old.exact_div(new)) {
            (Some(new), _) => Scale { new, old: Dim::ONE },
            (_, Some(old)) => Scale { new: Dim::ONE, old },
            _ => Scale { new: new.clone(), old: old.clone() },
        }
    }

    /// The fraction that a factor stands for, and what it makes of `size`.
    pub fn from_factor(b: &Builder, factor: f64, size: &Dim) -> Result<(Scale, Dim)> {
        ensure!((1.0 / EXTREME..=EXTREME).contains(&factor), "a scale is {factor}, but must be from 2^-24 to 2^24");
        let (new, old) = fraction(factor as f32);
        let excess = factor - new as f64 / old as f64;
        // The rest of the model expects the size that exporters and shape inference get, by multiplying in f32.
        let resized = match excess == 0.0 || (excess > 0.0 && b.at_most(size * new, EXACT_PRODUCTS)) {
            true => (size * new).floor_div(&old.into()),
            false => ((b.specialize(size) as f32 * factor as f32) as i64).into(),
        };
        Ok((Scale { new: new.into(), old: old.into() }, resized))
    }

    pub fn is_below(&self, b: &Builder, other: &Scale) -> bool {
        b.below(&self.new * &other.old, &other.new * &self.old)
    }
}

/// The first convergent of its continued fraction that rounds to `factor`.
fn fraction(factor: f32) -> (i64, i64) {
    let (mut dividend, mut divisor) = ((f64::from(factor) * (1u64 << 48) as f64) as i128, 1i128 << 48);
    let (mut last, mut before) = ((1, 0), (0, 1));
    loop {
        let term = (dividend / divisor) as i64;
        (last, before) = ((term * last.0 + before.0, term * last.1 + before.1), last);
        (dividend, divisor) = (divisor, dividend % divisor);
        if divisor == 0 || (last.0 as f64 / last.1 as f64) as f32 == factor {
            return last;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rounded_fraction_is_found_again() {
        for (new, old) in [(1, 1), (300, 1), (1, 300), (3, 5), (7, 10), (1333, 800), (1, 1 << 24), (1 << 24, 1)] {
            assert_eq!(fraction(new as f32 / old as f32), (new, old));
        }
    }
}
