//! Drops the nodes that no output depends on.

use crate::Graph;

/// Returns whether each value is still needed.
pub(super) fn remove(graph: &mut Graph) -> Vec<bool> {
    let mut needed = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|id| needed[id.0] = true);
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let is_needed = node.outputs.iter().flatten().any(|id| needed[id.0]);
        node.reads().for_each(|id| needed[id.0] |= is_needed);
        is_needed
    });
    graph.nodes.reverse();
    needed
}
