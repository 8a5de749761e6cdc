//! Chooses each token's experts, and the share that each has in its result.

use crate::ops::prelude::*;
use crate::primitive::Routine;

/// The sparse mixer leaves out the logits that are further below a choice's than this share of their size.
const MIXER_REACH: f64 = 0.02;

/// Int32 and f32, both `[tokens, choices]`. The shares come from `given` if there is one, and else from the logits.
pub(super) fn choose(b: &Builder, node: &Node, logits: &View, given: Option<&View>) -> Result<(View, View)> {
    let (choices, experts, most) = (node.int("k", 1)?, b.specialize(&logits.shape()[1]), Routine::LONGEST_RANKING);
    ensure!(choices <= experts, "its k is {choices}, but it has {experts} experts");
    ensure!(experts <= most, "it has {experts} experts, but the most is {most}");
    let chosen = b.routine(Routine::Greatest, &[logits], DType::I32, &[logits.shape()[0].clone(), choices.into()]);
    let of_chosen = |scores: &View| b.take_last(scores, &chosen).map(|scores| b.widen(&scores));
    let shares = match (given, node.flag("normalize_routing_weights", false)?) {
        (Some(given), false) => of_chosen(given)?,
        (Some(given), true) => {
            let total = b.sum(&of_chosen(given)?, &[1])?;
            b.select(&b.eq(&total, 0.0)?, 0.0, b.div(of_chosen(given)?, &total)?)?
        }
        _ if node.flag("use_sparse_mixer", false)? => sparse_mixer(b, &b.widen(logits), &chosen, &of_chosen(logits)?)?,
        (None, true) => b.softmax(&of_chosen(logits)?, &[1])?,
        (None, false) => of_chosen(&b.softmax(&b.widen(logits), &[1])?)?,
    };
    Ok((chosen, shares))
}

/// Phi-MoE's shares: each choice's softmax among the logits near its own, which for the second leave out the first.
fn sparse_mixer(b: &Builder, logits: &View, chosen: &View, peaks: &View) -> Result<View> {
    let (logits, peaks) = (b.unsqueeze(logits, 1), b.unsqueeze(peaks, 2));
    let below = b.sub(&logits, &peaks)?;
    let reach = b.mul(b.max(b.unary(Function::Abs, &logits), &peaks)?, -MIXER_REACH)?;
    let first = b.unsqueeze(&b.slice(chosen, 1, &Dim::ZERO, &Dim::ONE, 1)?, 2);
    let [choice, expert] = [1, 2].map(|axis| b.coordinate(below.shape(), axis));
    let is_left_out = b.or(b.lt(&below, reach)?, b.and(b.eq(choice, 1)?, b.eq(expert, first)?)?)?;
    let total = b.sum(&b.select(&is_left_out, 0.0, b.unary(Function::Exp, &below))?, &[2])?;
    b.squeeze(&b.div(1.0, total)?, &[2])
}
