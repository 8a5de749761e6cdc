//! Operators with subgraphs. The [script](crate::trace::Script) inlines those, so only their types are here.

use super::prelude::*;
use super::scan::{ScanLayout, directions};

pub(super) const OPERATORS: &[Operator] = &[
    operator("If", 1..=1, if_types, never_lowered),
    operator("Loop", 0..=ANY, loop_types, never_lowered).limits("no scan outputs of 4 or 2 bits"),
    operator("Scan", 0..=ANY, scan_types, never_lowered)
        .since(8)
        .limits("no scan outputs of 4 or 2 bits; no sequence_lens in opset 8"),
];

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

fn loop_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], INTEGER).and(site.expect([1], BOOL))?;
    let carried = present(site, 2)?;
    let results = site.subgraph("body", &[&[DType::I64, DType::Bool], &carried[..]].concat())?;
    let Some((DType::Bool, results)) = results.split_first() else { bail!("its body does not give a condition first") };
    check_body(&carried, results)?;
    Ok(results.to_vec())
}

fn scan_types(site: &Site) -> Result<Vec<DType>> {
    let is_batched = site.opset < 9;
    ensure!(!is_batched || matches!(site.dtypes.first(), Some(None)), "vonnx does not take its sequence_lens");
    let inputs = present(site, is_batched.into())?;
    let (carried, results) = (ScanLayout::carried(site, inputs.len())?, site.subgraph("body", &inputs)?);
    check_body(&inputs[..carried], &results)?;
    ensure!(!is_batched || results.iter().all(|dtype| dtype.bits() >= 8), "it has a state of fewer than 8 bits");
    directions(site, "directions", inputs.len() - carried)?;
    ScanLayout::list(site, "input", inputs.len() - carried)?;
    ScanLayout::list(site, "output", results.len() - carried)?;
    Ok(results)
}

/// The types of the inputs from `first` on, none of which may be left out.
fn present(site: &Site, first: usize) -> Result<Vec<DType>> {
    let dtypes: Option<Vec<DType>> = site.dtypes.iter().skip(first).copied().collect();
    let Some(dtypes) = dtypes else { bail!("it leaves out an input of its body") };
    Ok(dtypes)
}

fn check_body(carried: &[DType], results: &[DType]) -> Result<()> {
    ensure!(results.starts_with(carried), "its body does not give back the types that it carries");
    ensure!(
        results[carried.len()..].iter().all(|dtype| dtype.bits() >= 8),
        "it has a scan output of fewer than 8 bits"
    );
    Ok(())
}

pub(super) fn never_lowered(_: &Builder, call: &Call) -> Result<Vec<View>> {
    unreachable!("{} is not lowered to primitives", call.describe())
}
