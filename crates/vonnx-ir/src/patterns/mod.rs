//! Rewrites of primitives: each finds a computation that a tuned kernel can do whole, however it was written.
//!
//! A pattern is tried on each product and each append as tracing makes it, so that later nodes are lowered for the
//! layout of what replaces it. It reads nothing but the primitives, through [`Look`](look::Look). The primitives that it
//! passes over stay, and are not run unless something else reads them.

mod attention;
mod gate_into_weights;
pub(crate) mod gated_pair;
mod look;
mod norm_into_append;
mod norm_into_product;
pub(crate) mod rectifier_into_conv;
mod rms_norm;
mod scores;
mod softmax;
pub(crate) mod squeeze_and_excite;
mod upsampling_into_conv;

use crate::builder::{Builder, Stop};
use crate::miss::{Match, Mismatch};
use crate::primitive::View;

struct Pattern {
    name: &'static str,
    /// Gives a tensor that is equal to the one that it is given.
    rewrite: fn(&Builder, &View) -> Match<View>,
}

/// In the order in which they are tried. [`gated_pair`], [`rectifier_into_conv`] and [`squeeze_and_excite`] come later.
const PATTERNS: &[Pattern] = &[
    attention::PATTERN,
    norm_into_product::PATTERN,
    upsampling_into_conv::PATTERN,
    gate_into_weights::PATTERN,
    norm_into_append::PATTERN,
];

/// The result of the first pattern that matches, or else `view`.
pub(crate) fn rewrite(b: &Builder, view: View) -> View {
    for pattern in PATTERNS {
        match (pattern.rewrite)(b, &view) {
            Ok(rewritten) => return rewritten,
            Err(why) => why.into_miss(pattern.name).into_iter().for_each(|miss| b.note(miss)),
        }
    }
    view
}

impl From<Stop> for Mismatch {
    fn from(stop: Stop) -> Mismatch {
        Mismatch::Because(stop.into_cause())
    }
}
