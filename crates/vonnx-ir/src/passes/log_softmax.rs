//! `s - log(sum(exp(s)))`, where `s = x - max(x)`, becomes a LogSoftmax, which keeps a log probability near 0 that the
//! sum would round away.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch};
use crate::{Attribute, Node, ValueId};

pub(super) const PASS: Pass = Pass { name: "log-softmax in pieces", anchors: &["Sub"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let (x, axis) = input_and_axis(links, &links.graph.nodes[index]).ok_or(Mismatch::Unrelated)?;
    Ok(Box::new(move |graph, _| {
        let node = &mut graph.nodes[index];
        (node.op_type, node.opset, node.inputs) = ("LogSoftmax".into(), 13, vec![Some(x)]);
        node.attributes = [("axis".to_owned(), Attribute::Int(axis))].into();
    }))
}

fn input_and_axis(links: &Links, last: &Node) -> Option<(ValueId, i64)> {
    let source = |node: &Node, input: usize, op_type: &str| links.made_by(node.input_id(input), op_type);
    let (shift, sum) = (source(last, 0, "Sub")?, source(source(last, 1, "Log")?, 0, "ReduceSum")?);
    let (max, exp) = (source(shift, 1, "ReduceMax")?, source(sum, 0, "Exp")?);
    let only_axis = |node: &Node| match node.ints("axes").ok()? {
        _ if int(node, "keepdims", 1) == 0 => None,
        Some(&[axis]) => Some(axis),
        _ => links.constant_int(node.input_id(1)),
    };
    let (x, axis) = (shift.input_id(0)?, only_axis(max)?);
    (exp.input_id(0) == last.input_id(0) && max.input_id(0) == Some(x) && only_axis(sum)? == axis).then_some((x, axis))
}
