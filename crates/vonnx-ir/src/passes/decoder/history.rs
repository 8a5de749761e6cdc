//! A recurrent layer may keep its last few states, for speculative decoding to go back to. A step needs only the last.

use crate::Graph;
use crate::ops::causal_conv::CAUSAL_CONV;
use crate::ops::linear_attention::LINEAR_ATTENTION;
use crate::passes::links::{int, is};

const WINDOW: &str = "state_window";
const PAST: usize = 3;

/// Takes the leading axis off the past and the present of each such layer.
pub fn keep_latest_states(graph: &mut Graph) {
    let has_history = |node: &&mut crate::Node| is(node, CAUSAL_CONV) || is(node, LINEAR_ATTENTION);
    for node in graph.nodes.iter_mut().filter(has_history).filter(|node| int(node, WINDOW, 0) > 0) {
        node.attributes.remove(WINDOW);
        for id in node.input_id(PAST).into_iter().chain(node.output_id(1)) {
            let shape = &mut graph.values[id.0].shape;
            *shape = shape.as_ref().and_then(|shape| Some(shape.get(1..)?.to_vec()));
        }
    }
}
