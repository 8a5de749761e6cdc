//! Computes logits only for a step's last token, and only when they are needed.
//!
//! After the last layer's attention no token reads another. So the other tokens are dropped right there, which spares
//! them that layer's feed-forward part as well as the final norm and the head.

use std::collections::HashMap;

use vonnx_ir::ops::VONNX;
use vonnx_ir::{DType, Graph, Node, ValueId};

use super::links::{Links, constant, constant_int, input, int, output};
use super::{Draft, Feed};
use crate::edit::Edit;

const PRODUCTS: &[&str] = &["MatMul", "MatMulNBits"];
const NORMS: &[&str] = &["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"];
const SKIP_NORMS: &[&str] = &["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"];
const ELEMENTWISE: &[&str] = &[
    "Add",
    "BiasGelu",
    "Cast",
    "Div",
    "FastGelu",
    "Gelu",
    "Mul",
    "Pow",
    "QuickGelu",
    "Relu",
    "Sigmoid",
    "Sub",
    "Tanh",
    "Where",
];

/// Returns the logits of the last token or of none, as [`Feed::NeedsLogits`] says.
pub(super) fn keep_last_rows(draft: &mut Draft, logits: ValueId) -> ValueId {
    undo_pruning(&mut draft.graph);
    draft.prune();
    let needs_logits = draft.add_input(Feed::NeedsLogits, DType::Bool, Vec::new());
    let graph = &mut draft.graph;
    let varies = varying(graph);
    let is_in_tail = tail(graph, logits, &varies);

    let (mut nodes, mut narrowed) = (Vec::new(), HashMap::new());
    let narrow = |id: ValueId, graph: &mut Graph, nodes: &mut Vec<Node>, narrowed: &mut HashMap<_, _>| {
        *narrowed.entry(id).or_insert_with(|| {
            let (node, [rows]) = graph.new_node(VONNX, "LastRow", &[id, needs_logits]);
            nodes.push(node);
            rows
        })
    };
    for (mut node, is_in_tail) in std::mem::take(&mut graph.nodes).into_iter().zip(is_in_tail) {
        if is_in_tail {
            for id in node.inputs.iter_mut().flatten().filter(|id| varies[id.0]) {
                *id = narrow(*id, graph, &mut nodes, &mut narrowed);
            }
            narrowed.extend(node.outputs.iter().flatten().map(|&id| (id, id)));
        }
        nodes.push(node);
    }
    let logits = narrow(logits, graph, &mut nodes, &mut narrowed);
    graph.nodes = nodes;
    logits
}

/// The builder can cut the head's input to the last token itself, which would hide what comes before.
fn undo_pruning(graph: &mut Graph) {
    let links = Links::new(graph);
    let pruned = graph.nodes.iter().filter(|node| node.name.starts_with("/lm_head/prune/")).find_map(|node| {
        let gather = links.made_by(graph, input(node, 0)?, "Gather").filter(|_| node.op_type == "Unsqueeze")?;
        let axes =
            [constant_int(graph, input(gather, 1))?, int(gather, "axis", 0), constant_int(graph, input(node, 1))?];
        (axes == [-1, 1, 1]).then_some((output(node, 0)?, input(gather, 0)?))
    });
    if let Some((last, all)) = pruned {
        graph.redirect(last, all);
    }
}

/// Whether each value depends on an input.
fn varying(graph: &Graph) -> Vec<bool> {
    let mut varies = vec![false; graph.values.len()];
    graph.inputs.iter().for_each(|id| varies[id.0] = true);
    for node in &graph.nodes {
        let any = node.reads().any(|id| varies[id.0]);
        node.outputs.iter().flatten().for_each(|id| varies[id.0] = any);
    }
    varies
}

/// Whether each node treats tokens apart, and serves only the logits through others that do.
fn tail(graph: &Graph, logits: ValueId, varies: &[bool]) -> Vec<bool> {
    let (links, mut tail_reads) = (Links::new(graph), vec![0; graph.values.len()]);
    tail_reads[logits.0] = 1;
    let mut is_in_tail = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let serves_tail = node.outputs.iter().flatten().all(|&id| varies[id.0] && tail_reads[id.0] == links.reads(id));
        if serves_tail && treats_tokens_apart(graph, node, varies) {
            is_in_tail[index] = true;
            node.reads().for_each(|id| tail_reads[id.0] += 1);
        }
    }
    is_in_tail
}

fn treats_tokens_apart(graph: &Graph, node: &Node, varies: &[bool]) -> bool {
    let is_row =
        |id| constant(graph, Some(id)).is_some_and(|tensor| tensor.shape().iter().rev().skip(1).all(|&size| size == 1));
    let is_fixed_from = |first: usize| node.inputs.iter().skip(first).flatten().all(|id| !varies[id.0]);
    let is_elementwise = node.inputs.iter().flatten().all(|&id| varies[id.0] || is_row(id));
    match node.op_type.as_str() {
        name if PRODUCTS.contains(&name) => is_fixed_from(1),
        name if NORMS.contains(&name) => int(node, "axis", -1) == -1 && is_elementwise,
        name => (SKIP_NORMS.contains(&name) || ELEMENTWISE.contains(&name)) && is_elementwise,
    }
}
