//! Rewrites of graphs, before they are traced. Patterns rewrite primitives instead.
//!
//! The passes in [`PASSES`] keep a graph's inputs, outputs and results, so every model gets them, through every
//! interface. [`half_precision`] changes the results, and a user asks for it. Those in [`decoder`] change what a graph is given, and a text generator asks for them.

mod batch_norm;
mod dead_code;
pub mod decoder;
mod edit;
mod expert_layouts;
mod growing_mask;
mod half_precision;
mod links;
mod log_softmax;
mod packed_qkv;
mod padded_conv;
mod pooled_bytes;
mod quantized_product;
mod rotary;
mod shuffled_conv;
mod split_part;
mod summed_convs;
mod unit_heads;
mod whole_chunks;

use crate::miss::Match;
use crate::{Features, Graph, Miss, Node};
pub use growing_mask::GrowingMask;
pub(crate) use growing_mask::find as find_growing_mask;
use links::Links;

/// What a pass does once it has matched. It may add nodes, but only by [`Insertions`], so that indices stay valid.
type Change = Box<dyn FnOnce(&mut Graph, &mut Insertions)>;

/// New nodes, each with the index of the node that it is to follow.
type Insertions = Vec<(usize, Node)>;

struct Pass {
    name: &'static str,
    /// The operators of the nodes at which it starts to look.
    anchors: &'static [&'static str],
    /// Is given the index of such a node.
    find: fn(&Links, usize) -> Match<Change>,
}

/// In the order in which they run.
const PASSES: &[Pass] = &[
    rotary::PASS,
    packed_qkv::PASS,
    unit_heads::PASS,
    quantized_product::PASS,
    pooled_bytes::PASS,
    padded_conv::PASS,
    shuffled_conv::PASS,
    summed_convs::PASS,
    whole_chunks::PASS,
    batch_norm::PASS,
    expert_layouts::PASS,
    log_softmax::PASS,
    split_part::PASS,
];

/// Returns each miss with the node where it was.
pub(crate) fn run(graph: &mut Graph, features: &Features) -> Vec<(String, Miss)> {
    dead_code::remove(graph);
    let mut misses = Vec::new();
    for pass in PASSES {
        let is_anchor = |at: &usize| pass.anchors.iter().any(|anchor| links::is(&graph.nodes[*at], anchor));
        let anchors = Vec::from_iter((0..graph.nodes.len()).filter(is_anchor));
        if anchors.is_empty() {
            continue;
        }
        let (mut links, mut changes) = (Links::new(graph), Vec::new());
        links.features = *features;
        for index in anchors {
            match (pass.find)(&links, index) {
                Ok(change) => changes.push(change),
                Err(why) => misses.extend(why.into_miss(pass.name).map(|miss| (graph.nodes[index].describe(), miss))),
            }
        }
        if changes.is_empty() {
            continue;
        }
        let mut insertions = Insertions::new();
        changes.into_iter().for_each(|change| change(graph, &mut insertions));
        let mut nodes = Vec::from_iter(std::mem::take(&mut graph.nodes).into_iter().enumerate().chain(insertions));
        nodes.sort_by_key(|(index, _)| *index);
        graph.nodes = nodes.into_iter().map(|(_, node)| node).collect();
        dead_code::remove(graph);
    }
    if features.half_precision {
        misses.extend(half_precision::run(graph));
        dead_code::remove(graph);
    }
    misses
}
