//! Finds an attention mask that zeros can lengthen without changing any result.
//!
//! A decoder's mask grows with each token, and each new length needs a new recording. If the mask only tells
//! GroupQueryAttention its lengths, and the caches have room beyond them, one longer mask serves many steps.

use super::links::{Links, int, is};
use crate::ops::group_query::{BIAS, GROUP_QUERY_ATTENTION, PAST_KEY, POSITIONS, TOTAL_LENGTH};
use crate::{DeclaredDim, Graph, Node, ValueId};

/// By their places among the model's inputs.
#[derive(Debug)]
pub struct GrowingMask {
    pub mask: usize,
    /// The mask may grow up to the least of their third axes.
    pub caches: Vec<usize>,
}

struct Search<'a> {
    links: Links<'a>,
    readers: Vec<Vec<&'a Node>>,
}

pub(crate) fn find(graph: &Graph) -> Option<GrowingMask> {
    graph.nodes.iter().find(|node| is(node, GROUP_QUERY_ATTENTION))?;
    let mut readers = vec![Vec::new(); graph.values.len()];
    graph.nodes.iter().for_each(|node| node.reads().for_each(|id| readers[id.0].push(node)));
    let search = Search { links: Links::new(graph), readers };
    graph.inputs.iter().enumerate().find_map(|(mask, &id)| {
        let [_, DeclaredDim::Named(_) | DeclaredDim::Unknown] = graph.value(id).shape.as_deref()? else { return None };
        let caches = search.caches(&search.attentions(id)?)?;
        (!caches.is_empty()).then_some(GrowingMask { mask, caches })
    })
}

/// What a value says of the mask.
#[derive(Clone, Copy)]
enum Role {
    Mask,
    Shape,
    Length,
}

impl<'a> Search<'a> {
    /// The nodes that take the mask's length for their total, if nothing else would notice added zeros.
    fn attentions(&self, mask: ValueId) -> Option<Vec<&'a Node>> {
        let (mut pending, mut found) = (vec![(mask, Role::Mask)], Vec::new());
        while let Some((id, role)) = pending.pop() {
            (self.readers[id.0].len() == self.links.reads(id)).then_some(())?;
            for &node in &self.readers[id.0] {
                let place = node.inputs.iter().position(|&input| input == Some(id))?;
                (node.custom.is_none() && !node.inputs[place + 1..].contains(&Some(id))).then_some(())?;
                let second = self.links.constant_int(node.input_id(1));
                let next = match (role, node.op_type.as_str(), place, second) {
                    (Role::Mask, "ReduceSum", 0, Some(1 | -1)) | (Role::Shape, "Gather", 0, Some(0)) => continue,
                    (Role::Mask, "Shape", 0, _) if node.attributes.keys().all(|name| name == "start") => {
                        (int(node, "start", 0) == 0).then_some(Role::Shape)?
                    }
                    (Role::Shape, "Gather", 0, Some(1 | -1)) => Role::Length,
                    // Booleans and integers have a zero, and the cast of a length may only go on to attention.
                    (Role::Mask | Role::Length, "Cast", 0, _) => role,
                    (Role::Length, GROUP_QUERY_ATTENTION, TOTAL_LENGTH, _) => {
                        found.push(node);
                        continue;
                    }
                    _ => return None,
                };
                pending.push((node.output_id(0)?, next));
            }
        }
        Some(found)
    }

    /// Their caches, if they use the total only to check their lengths and to make room.
    fn caches(&self, attentions: &[&Node]) -> Option<Vec<usize>> {
        let mut caches = Vec::new();
        for node in attentions {
            let counts_on = int(node, "do_rotary", 0) != 0 && node.input_id(POSITIONS).is_some();
            if counts_on || node.input_id(BIAS).is_some() || int(node, "sliding_window_cache", 0) != 0 {
                return None;
            }
            let past = node.input_id(PAST_KEY)?;
            caches.push(self.links.graph.inputs.iter().position(|&input| input == past)?);
        }
        Some(caches)
    }
}
