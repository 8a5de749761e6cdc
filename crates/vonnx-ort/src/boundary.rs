//! How a model's own inputs and outputs reach its partitions, when ORT runs other nodes between those.

use std::collections::{HashMap, HashSet};

use vonnx_ir::{Graph, ValueId};

/// The names of a model's inputs and outputs.
pub struct Signature {
    pub inputs: HashSet<String>,
    pub outputs: HashSet<String>,
}

#[derive(Default)]
pub struct Boundary {
    /// The outputs that a partition may write straight to the caller's memory.
    pub outputs: HashSet<String>,
    /// The inputs that one partition alone reads.
    pub private_inputs: HashSet<String>,
    /// ORT may copy an input after a partition has run: for a subgraph, or because it is an output too.
    pub copies_inputs_late: bool,
}

impl Signature {
    /// `None` if one partition is the whole model. `groups` hold indices of the nodes of `graph`.
    pub fn boundary(&self, graph: &Graph, groups: &[Vec<usize>]) -> Option<Boundary> {
        let mut group_of = vec![None; graph.nodes.len()];
        for (group, nodes) in groups.iter().enumerate() {
            nodes.iter().for_each(|&node| group_of[node] = Some(group));
        }
        let is_ours: Vec<bool> = group_of.iter().map(Option::is_some).collect();
        let copies_inputs_late = self.copies_inputs_late(graph, &is_ours);
        if !copies_inputs_late && group_of.iter().all(|&group| group == Some(0)) {
            return None;
        }

        let mut outputs: HashSet<String> = self.outputs.difference(&self.inputs).cloned().collect();
        let mut readers = HashMap::<&str, HashSet<Option<usize>>>::new();
        for (node, &group) in graph.nodes.iter().zip(&group_of) {
            node.reads().for_each(|id| _ = readers.entry(name(graph, id)).or_default().insert(group));
            if group.is_none() {
                // ORT keeps such an output on the host, and copies it to the caller's memory at the end.
                node.inputs.iter().flatten().for_each(|&id| _ = outputs.remove(name(graph, id)));
            }
        }
        let is_private = |input: &&String| readers.get(input.as_str()).is_some_and(|groups| groups.len() == 1);
        let private_inputs = self.inputs.difference(&self.outputs).filter(is_private).cloned().collect();
        Some(Boundary { outputs, private_inputs, copies_inputs_late })
    }

    /// The nodes to leave to ORT so that it never copies both inputs and outputs from the GPU during a run. A copy
    /// has only an address, which could be that of either.
    pub fn ambiguous_producers(&self, graph: &Graph, is_ours: &[bool]) -> Vec<usize> {
        if !self.copies_inputs_late(graph, is_ours) {
            return Vec::new();
        }
        let copied: HashSet<&str> =
            captured(graph, is_ours).map(|id| name(graph, id)).filter(|name| self.outputs.contains(*name)).collect();
        let produces =
            |node: usize| graph.nodes[node].outputs.iter().flatten().any(|&id| copied.contains(name(graph, id)));
        (0..graph.nodes.len()).filter(|&node| is_ours[node] && produces(node)).collect()
    }

    fn copies_inputs_late(&self, graph: &Graph, is_ours: &[bool]) -> bool {
        !self.inputs.is_disjoint(&self.outputs)
            || captured(graph, is_ours).any(|id| self.inputs.contains(name(graph, id)))
    }
}

/// What the subgraphs that ORT runs read from outside.
pub fn captured<'a>(graph: &'a Graph, is_ours: &'a [bool]) -> impl Iterator<Item = ValueId> {
    let left = graph.nodes.iter().zip(is_ours).filter(|(_, is_ours)| !**is_ours);
    left.flat_map(|(node, _)| node.subgraphs()).flat_map(|body| &body.captures).map(|&(_, outer)| outer)
}

fn name(graph: &Graph, id: ValueId) -> &str {
    &graph.value(id).name
}
