//! An element of a SplitToSequence becomes a slice of its input. Exporters write `chunk` and `unbind` that way, and
//! the sequence would end a stage for each element.

use super::links::Links;
use super::{Change, Pass};
use crate::miss::{Match, Mismatch};
use crate::ops::sequences::SPLIT_PART;

pub(super) const PASS: Pass = Pass { name: "element of a split", anchors: &["SequenceAt"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let at = &links.graph.nodes[index];
    let mut part = links.made_by(at.input_id(0), "SplitToSequence").ok_or(Mismatch::Unrelated)?.clone();
    part.inputs = vec![part.input_id(0), part.input_id(1), at.input_id(1)];
    (part.name, part.op_type, part.outputs) = (at.name.clone(), SPLIT_PART.name.into(), at.outputs.clone());
    part.is_internal = true;
    Ok(Box::new(move |graph, _| graph.nodes[index] = part))
}
