//! Gives GroupQueryAttention its lengths directly, so that a step's shapes do not change with them.

use vonnx_ir::{Attribute, DType, Graph, Node, ValueId};

use super::links::{Links, input, output};
use super::{Draft, Feed, batch_axis};
use crate::edit::Edit;

pub(super) const ATTENTION: &str = "GroupQueryAttention";

const PASTS: [usize; 2] = [3, 4];
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;

/// A layer with a local window may keep only that much. With a whole cache it gives the same, and can be rewound.
pub(super) fn widen_windowed_caches(graph: &mut Graph) {
    attentions(graph).for_each(|node| drop(node.attributes.remove("sliding_window_cache")));
}

/// Replaces the subgraph that counts the attention mask. It does nothing, and says so, if anything else needs the mask
/// or the real size of a cache.
pub(super) fn feed_directly(draft: &mut Draft, presents: &[ValueId]) -> bool {
    let mut changed = draft.clone();
    let Some(first_past) = draft.input(Feed::Past(0)) else { return false };
    let last_positions = changed.add_input(Feed::LastPositions, DType::I32, vec![batch_axis()]);
    let (mut shape, [capacity]) = changed.graph.new_node("", "Shape", &[first_past]);
    shape.attributes.extend([("start".into(), Attribute::Int(2)), ("end".into(), Attribute::Int(3))]);
    for node in attentions(&mut changed.graph).filter(|node| node.inputs.len() > TOTAL_LENGTH) {
        node.inputs[LAST_POSITIONS] = Some(last_positions);
        node.inputs[TOTAL_LENGTH] = Some(capacity);
    }
    changed.prune();

    let links = Links::new(&changed.graph);
    let is_only_attended = |(index, &present): (usize, &ValueId)| {
        let (past, node) = (changed.input(Feed::Past(index))?, links.made_by(&changed.graph, present, ATTENTION)?);
        let is_pair = |side: usize| input(node, PASTS[side]) == Some(past) && output(node, 1 + side) == Some(present);
        Some((is_pair(0) || is_pair(1)) && links.has_one_reader(past) && links.has_one_reader(present))
    };
    let succeeds = presents.iter().enumerate().all(|state| is_only_attended(state) == Some(true))
        && changed.input(Feed::Mask).is_none();
    if succeeds {
        changed.graph.nodes.insert(0, shape);
        *draft = changed;
    }
    succeeds
}

fn attentions(graph: &mut Graph) -> impl Iterator<Item = &mut Node> {
    graph.nodes.iter_mut().filter(|node| node.op_type == ATTENTION)
}
