//! Operators with subgraphs. The [script](crate::trace::Script) turns them into jumps, so only their types are here.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[operator("If", 1..=1, if_types, never_lowered)];

fn if_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], BOOL)?;
    let (taken, otherwise) = (site.subgraph("then_branch", &[])?, site.subgraph("else_branch", &[])?);
    ensure!(taken == otherwise, "its branches give different types");
    Ok(taken)
}

fn never_lowered(_: &Builder, call: &Call) -> Result<Vec<View>> {
    unreachable!("{} is a jump in the script", call.describe())
}
