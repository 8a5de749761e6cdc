//! Groups the supported nodes into partitions, where some values cannot pass between a partition and ORT.

use std::collections::HashSet;

use vonnx_ir::partition::convex_groups;
use vonnx_ir::{Graph, ValueId};

/// Groups of the indices of nodes. A value that `is_confined` is made and read in one group, or else in none.
pub fn confining(
    graph: &Graph,
    mut supported: Vec<bool>,
    is_confined: impl Fn(ValueId) -> bool,
    is_output: impl Fn(ValueId) -> bool,
) -> Vec<Vec<usize>> {
    let (mut producers, mut users) = (vec![None; graph.values.len()], vec![Vec::new(); graph.values.len()]);
    let touched = |index: usize| graph.nodes[index].reads().chain(graph.nodes[index].outputs.iter().flatten().copied());
    for (index, node) in graph.nodes.iter().enumerate() {
        node.outputs.iter().flatten().for_each(|output| producers[output.0] = Some(index));
        touched(index).filter(|&id| is_confined(id)).for_each(|id| users[id.0].push(index));
    }
    let predecessors: Vec<Vec<usize>> =
        graph.nodes.iter().map(|node| node.reads().filter_map(|value| producers[value.0]).collect()).collect();
    loop {
        let (groups, mut group_of) = (convex_groups(&predecessors, &supported), vec![None; graph.nodes.len()]);
        for (group, nodes) in groups.iter().enumerate() {
            nodes.iter().for_each(|&node| group_of[node] = Some(group));
        }
        let crosses = |&id: &ValueId| {
            let home = producers[id.0].filter(|_| !is_output(id)).and_then(|node| group_of[node]);
            users[id.0].iter().any(|&node| group_of[node] != home)
        };
        let mut pending: Vec<ValueId> = (0..users.len()).map(ValueId).filter(crosses).collect();
        if pending.is_empty() {
            return groups;
        }
        // Leaving a node to ORT makes its other confined values cross too.
        while let Some(id) = pending.pop() {
            for node in std::mem::take(&mut users[id.0]) {
                if std::mem::take(&mut supported[node]) {
                    let (what, name) = (graph.nodes[node].describe(), &graph.value(id).name);
                    tracing::info!("declined {what}: {name:?} is of a type that cannot enter or leave a partition");
                    if graph.nodes[node].subgraphs().next().is_some() {
                        // ORT offered the body first, when nothing showed where the node's values go.
                        tracing::warn!(
                            "{what} runs on the CPU with its whole body, as {name:?} cannot enter or leave the GPU"
                        );
                    }
                    pending.extend(touched(node));
                }
            }
        }
    }
}

/// What a group reads from outside it.
pub fn inputs(graph: &Graph, group: &[usize]) -> impl Iterator<Item = ValueId> {
    let nodes = || group.iter().map(|&index| &graph.nodes[index]);
    let own: HashSet<ValueId> = nodes().flat_map(|node| node.outputs.iter().flatten().copied()).collect();
    nodes().flat_map(|node| node.reads()).filter(move |id| !own.contains(id))
}
