//! `exp(x - max(x)) / sum(exp(x - max(x)))` along the last axis, with or without the maximum.

use super::look::Look;
use crate::primitive::{Function, Reduction, View};

/// A model may subtract the maximum itself, before a Softmax that does so again.
const MOST_SHIFTS: usize = 3;

/// The `x`.
pub(super) fn find(look: Look, weights: &View) -> Option<View> {
    let shifted = look.quotient(weights, |terms, total| {
        let [shifted] = look.operands(terms, Function::Exp)?;
        look.reduces(total, Reduction::Sum, terms).then_some(shifted)
    })?;
    let before_shift = |view: &View| {
        let [x, peak] = look.operands(view, Function::Sub)?;
        look.reduces(&peak, Reduction::Max, &x).then_some(x)
    };
    std::iter::successors(Some(shifted), before_shift).take(1 + MOST_SHIFTS).last()
}
