//! What a Scan does around a loop. The script makes each part an instruction, with the node's attributes.

use super::call::{axis, required};
use super::prelude::*;

/// From the scanned inputs to the number of steps.
pub(crate) static LENGTH: Operator = operator("Scan", 1..=ANY, same_type, length);
/// From a step's number and the scanned inputs to that step's slices.
pub(crate) static SLICES: Operator = operator("Scan", 2..=ANY, same_type, slices);
/// From the outputs as the loop stacks them to the node's.
pub(crate) static RESULTS: Operator = operator("Scan", 0..=ANY, same_type, results);

/// How one tensor is scanned.
pub(crate) struct ScanLayout {
    axis: i64,
    is_reversed: bool,
}

impl ScanLayout {
    /// How many of a node's tensors are states rather than scanned.
    pub fn carried(node: &Node, tensors: usize) -> Result<usize> {
        let scanned = *required(node.optional_int("num_scan_inputs")?, "num_scan_inputs")?;
        ensure!(
            (1..=tensors as i64).contains(&scanned),
            "its num_scan_inputs is {scanned}, but it has {tensors} inputs"
        );
        Ok(tensors - scanned as usize)
    }

    /// `side` is "input" or "output".
    pub fn list(node: &Node, side: &str, count: usize) -> Result<Vec<ScanLayout>> {
        let axes = list(node, &format!("scan_{side}_axes"), count)?;
        let directions = directions(node, &format!("scan_{side}_directions"), count)?;
        Ok(axes.into_iter().zip(directions).map(|(axis, is_reversed)| ScanLayout { axis, is_reversed }).collect())
    }

    /// Reverses the first axis, if it is scanned backward.
    fn orient(&self, b: &Builder, x: &View) -> Result<View> {
        if self.is_reversed { b.slice(x, 0, &(&x.shape()[0] - 1), &x.shape()[0], -1) } else { Ok(x.clone()) }
    }
}

fn list(node: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = node.ints(name)?.map_or(vec![0; count], <[i64]>::to_vec);
    ensure!(values.len() == count, "its {name} has {} entries, but needs {count}", values.len());
    Ok(values)
}

pub(super) fn directions(node: &Node, name: &str, count: usize) -> Result<Vec<bool>> {
    let values = list(node, name, count)?;
    ensure!(values.iter().all(|value| matches!(value, 0 | 1)), "its {name} must each be 0 or 1");
    Ok(values.into_iter().map(|value| value == 1).collect())
}

/// The scanned inputs, with their steps in order along the first axis.
fn by_step(b: &Builder, node: &Node, scanned: &[View]) -> Result<Vec<View>> {
    let arrange = |(x, layout): (&View, ScanLayout)| layout.orient(b, &b.move_axis(x, axis(layout.axis, x.rank())?, 0));
    scanned.iter().zip(ScanLayout::list(node, "input", scanned.len())?).map(arrange).collect()
}

fn length(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let lengths: Vec<Dim> = by_step(b, call, &call.all_inputs())?.iter().map(|x| x.shape()[0].clone()).collect();
    let agree = lengths.iter().all(|length| b.equal(length, &lengths[0]));
    ensure!(agree, "its scanned inputs have the different lengths {:?}", b.hints(&lengths));
    Ok(vec![b.full(DType::I64, &[], &lengths[0])?])
}

/// The step stays on the device, so that one program serves them all.
fn slices(b: &Builder, call: &Call) -> Result<Vec<View>> {
    by_step(b, call, &call.all_inputs()[1..])?.iter().map(|x| b.take_along(x, 0, call.input(0))).collect()
}

fn results(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let stacks = call.all_inputs();
    let arrange =
        |(x, layout): (&View, ScanLayout)| Ok(b.move_axis(&layout.orient(b, x)?, 0, axis(layout.axis, x.rank())?));
    stacks.iter().zip(ScanLayout::list(call, "output", stacks.len())?).map(arrange).collect()
}
