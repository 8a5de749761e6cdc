//! Operators with subgraphs. The [script](crate::trace::Script) turns them into jumps, so only their types are here.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[operator("If", 1..=1, if_types, never_lowered)];

/// Stands for each of the user's own operators.
pub(super) static CUSTOM: Operator = operator("", 0..=ANY, custom_types, never_lowered);

fn custom_types(site: &Site) -> Result<Vec<DType>> {
    let inputs: Option<Vec<DType>> = site.dtypes.iter().copied().collect();
    let (Some(custom), Some(inputs)) = (&site.custom, inputs) else { bail!("it leaves out an input") };
    (custom.types.0)(site, &inputs).map_err(crate::builder::Stop::Invalid)
}

fn if_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], BOOL)?;
    let (taken, otherwise) = (site.subgraph("then_branch", &[])?, site.subgraph("else_branch", &[])?);
    ensure!(taken == otherwise, "its branches give different types");
    Ok(taken)
}

fn never_lowered(_: &Builder, call: &Call) -> Result<Vec<View>> {
    unreachable!("{} is not lowered to primitives", call.describe())
}
