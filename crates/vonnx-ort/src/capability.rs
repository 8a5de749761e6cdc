//! Chooses the nodes that the provider takes, and groups them.

use vonnx_ir::partition::convex_groups;
use vonnx_ir::{Features, ops};
use vonnx_ir::{Graph, Node};

use crate::boundary::{Boundary, Signature};
use crate::ort::sys::{OrtGraph, OrtNode, OrtValueInfo};
use crate::ort::tables;
use crate::{Result, convert};

pub struct Claim<'a> {
    /// Each is to become one partition.
    pub groups: Vec<Vec<&'a OrtNode>>,
    /// `None` if one partition is the whole graph.
    pub boundary: Option<Boundary>,
}

pub fn claim<'a>(offered: &'a OrtGraph, features: &Features) -> Result<Claim<'a>> {
    let nodes = offered.nodes()?;
    let graph = convert::outline(&nodes)?;
    let mut supported = Vec::with_capacity(nodes.len());
    let providers = nodes.iter().map(|node| node.provider()).collect::<Result<Vec<_>>>()?;
    let is_left_nothing = !nodes.is_empty() && providers.iter().all(|provider| provider == "CPUExecutionProvider");
    if is_left_nothing && offered.parent()?.is_none() {
        tracing::warn!("nothing runs on Vulkan, as the CPU provider has taken every node: list Vulkan's before it");
    }
    for (provider, node) in providers.iter().zip(&graph.nodes) {
        let declined = |reason: &String| tracing::info!("declined {}: {reason}", node.describe());
        supported.push(provider.is_empty() && check(&graph, node, features).inspect_err(declined).is_ok());
    }
    let names = |values: Vec<&OrtValueInfo>| values.iter().map(|value| value.name()).collect::<Result<_>>();
    let signature = Signature { inputs: names(offered.inputs()?)?, outputs: names(offered.outputs()?)? };
    if offered.parent()?.is_none() {
        for index in signature.ambiguous_producers(&graph, &supported) {
            let node = graph.nodes[index].describe();
            tracing::info!("declined {node}: a subgraph on the CPU reads both its output and an input of the model");
            supported[index] = false;
        }
    }

    let groups = convex_groups(&predecessors(&graph), &supported);
    let taken: usize = groups.iter().map(Vec::len).sum();
    tracing::info!(
        "took {taken} of {} nodes of graph {:?} in {} partitions",
        nodes.len(),
        offered.name()?,
        groups.len()
    );
    Ok(Claim {
        boundary: signature.boundary(&graph, &groups),
        groups: groups.iter().map(|group| group.iter().map(|&index| nodes[index]).collect()).collect(),
    })
}

/// Whether the provider would take a node, with its subgraphs.
pub fn takes(node: &OrtNode, features: &Features) -> Result<bool> {
    let outline = convert::outline(&[node])?;
    Ok(check(&outline, &outline.nodes[0], features).is_ok())
}

fn check(graph: &Graph, node: &Node, features: &Features) -> Result<(), String> {
    if tables().version < (1, 27) && node.subgraphs().any(|body| !body.captures.is_empty()) {
        return Err("before 1.27, ONNX Runtime does not give a partition what its subgraphs read from outside".into());
    }
    ops::check(graph, node, features)
}

fn predecessors(graph: &Graph) -> Vec<Vec<usize>> {
    let mut producers = vec![None; graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        node.outputs.iter().flatten().for_each(|output| producers[output.0] = Some(index));
    }
    graph.nodes.iter().map(|node| node.reads().filter_map(|value| producers[value.0]).collect()).collect()
}
