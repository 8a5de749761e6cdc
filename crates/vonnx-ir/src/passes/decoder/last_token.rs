//! Computes logits only for a step's last token, and only when they are needed.
//!
//! After the last layer's attention no token reads another. So the other tokens are dropped right there, which spares
//! them that layer's feed-forward part as well as the final norm and the head.

use std::collections::HashMap;

use super::{Decoder, Feed};
use crate::passes::links::{Links, int};
use crate::{DType, Graph, Node, ValueId};

const PRODUCTS: &[&str] = &["MatMul", "MatMulNBits"];
const NORMS: &[&str] = &["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"];
const SKIP_NORMS: &[&str] = &["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"];
const ELEMENTWISE: &[&str] = &[
    "Add",
    "BiasGelu",
    "Cast",
    "Div",
    "FastGelu",
    "GatedAdd",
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

impl Decoder {
    /// Makes the logits those of the last token or of none, as [`Feed::NeedsLogits`] says.
    pub fn keep_last_token(&mut self) {
        self.undo_last_token();
        let needs_logits = self.add_input(Feed::NeedsLogits, DType::Bool, Vec::new());
        let graph = &mut self.graph;
        let (varies, logits) = (varying(graph), graph.outputs[0]);
        let is_in_tail = tail(&Links::new(graph), logits, &varies);

        let (mut nodes, mut narrowed) = (Vec::new(), HashMap::new());
        let narrow = |id: ValueId, graph: &mut Graph, nodes: &mut Vec<Node>, narrowed: &mut HashMap<_, _>| {
            *narrowed.entry(id).or_insert_with(|| {
                let (node, [rows]) = graph.new_node("LastRow", &[id, needs_logits]);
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
        graph.outputs[0] = narrow(logits, graph, &mut nodes, &mut narrowed);
        graph.nodes = nodes;
    }

    /// A graph may cut the head's input to the last token itself, which would hide what comes before. The cut is
    /// `x[:, -1, None]`, with only nodes that treat tokens apart between it and the logits.
    fn undo_last_token(&mut self) {
        let (links, varies) = (Links::new(&self.graph), varying(&self.graph));
        let is_in_tail = tail(&links, self.graph.outputs[0], &varies);
        let in_tail = || self.graph.nodes.iter().zip(&is_in_tail).filter(|(_, is_in)| **is_in).map(|(node, _)| node);
        let cut = in_tail().flat_map(Node::reads).find_map(|last| {
            let unsqueeze = links.made_by(Some(last), "Unsqueeze")?;
            let gather = links.made_by(unsqueeze.input_id(0), "Gather")?;
            let [index, axis] = [gather, unsqueeze].map(|node| links.constant_int(node.input_id(1)));
            let is_scalar = links.constant(gather.input_id(1))?.shape().is_empty();
            let is_last = is_scalar && (index, int(gather, "axis", 0), axis) == (Some(-1), 1, Some(1));
            let serves_tail = || in_tail().flat_map(Node::reads).filter(|&id| id == last).count() == links.reads(last);
            (is_last && serves_tail()).then_some((last, gather.input_id(0)?))
        });
        if let Some((last, all)) = cut {
            self.graph.redirect(last, all);
            self.prune();
        }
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
fn tail(links: &Links, logits: ValueId, varies: &[bool]) -> Vec<bool> {
    let (graph, mut tail_reads) = (links.graph, vec![0; varies.len()]);
    tail_reads[logits.0] = 1;
    let mut is_in_tail = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let serves_tail = node.outputs.iter().flatten().all(|&id| varies[id.0] && tail_reads[id.0] == links.reads(id));
        if serves_tail && treats_tokens_apart(links, node, varies) {
            is_in_tail[index] = true;
            node.reads().for_each(|id| tail_reads[id.0] += 1);
        }
    }
    is_in_tail
}

fn treats_tokens_apart(links: &Links, node: &Node, varies: &[bool]) -> bool {
    let is_row =
        |id| links.constant(Some(id)).is_some_and(|tensor| tensor.shape().iter().rev().skip(1).all(|&size| size == 1));
    let is_fixed_from = |first: usize| node.inputs.iter().skip(first).flatten().all(|id| !varies[id.0]);
    let is_elementwise = node.inputs.iter().flatten().all(|&id| varies[id.0] || is_row(id));
    match node.op_type.as_str() {
        name if PRODUCTS.contains(&name) => is_fixed_from(1),
        name if NORMS.contains(&name) => int(node, "axis", -1) == -1 && is_elementwise,
        name => (SKIP_NORMS.contains(&name) || ELEMENTWISE.contains(&name)) && is_elementwise,
    }
}
