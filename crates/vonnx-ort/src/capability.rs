//! Chooses the nodes that the provider takes, and groups them.

use std::collections::BTreeMap;

use vonnx_ir::import::compiled;
use vonnx_ir::{Features, ops};
use vonnx_ir::{Graph, Node, ValueId};

use crate::boundary::{self, Boundary, Signature};
use crate::compiling::may_be_argument;
use crate::ort::sys::{OrtGraph, OrtNode, OrtValueInfo};
use crate::ort::{Kind, tables};
use crate::{Result, convert, groups};

pub struct Claim<'a> {
    /// Each is to become one partition.
    pub groups: Vec<Vec<&'a OrtNode>>,
    /// `None` if one partition is the whole graph.
    pub boundary: Option<Boundary>,
    /// What the bodies of ORT's own nodes read from this graph, and whether it is a constant that a stored partition
    /// may name.
    pub captured: BTreeMap<String, bool>,
}

/// If the session `stores` its partitions, each must fit an EPContext node.
pub fn claim<'a>(offered: &'a OrtGraph, features: &Features, stores: bool) -> Result<Claim<'a>> {
    let nodes = offered.nodes()?;
    let (graph, kinds) = convert::outline(&nodes)?;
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

    let (constants, is_body) = (offered.constant_names()?, offered.parent()?.is_some());
    let is_constant = |id: ValueId| constants.contains(&graph.value(id).name);
    let is_output = |id: ValueId| signature.outputs.contains(&graph.value(id).name);
    let is_confined = |id: ValueId| match kinds[&id] {
        Kind::Tensor => stores && !is_constant(id) && !graph.value(id).dtype.is_some_and(may_be_argument),
        // ORT lets a plugin make only tensors, and copies no empty optional to it but the caller's.
        Kind::OptionalTensor => stores || is_body || !signature.inputs.contains(&graph.value(id).name),
        Kind::Sequence => true,
    };
    let mut groups = groups::confining(&graph, supported, is_confined, is_output);
    // Older runtimes load no EPContext node that has no input.
    groups.retain(|group| !stores || groups::inputs(&graph, group).any(|id| !is_constant(id)));
    let taken: usize = groups.iter().map(Vec::len).sum();
    tracing::info!(
        "took {taken} of {} nodes of graph {:?} in {} partitions",
        nodes.len(),
        offered.name()?,
        groups.len()
    );
    let mut is_ours = vec![false; nodes.len()];
    groups.iter().flatten().for_each(|&node| is_ours[node] = true);
    let is_kept = |id| is_constant(id) && graph.value(id).dtype.is_some_and(may_be_argument);
    let captured = boundary::captured(&graph, &is_ours).map(|id| (graph.value(id).name.clone(), is_kept(id)));
    Ok(Claim {
        captured: captured.collect(),
        boundary: signature.boundary(&graph, &groups),
        groups: groups.iter().map(|group| group.iter().map(|&index| nodes[index]).collect()).collect(),
    })
}

/// Whether the provider would take a node, with its subgraphs.
pub fn takes(node: &OrtNode, features: &Features) -> Result<bool> {
    let (outline, _) = convert::outline(&[node])?;
    Ok(check(&outline, &outline.nodes[0], features).is_ok())
}

fn check(graph: &Graph, node: &Node, features: &Features) -> Result<(), String> {
    if compiled::is_context(node) {
        return Ok(());
    }
    if tables().version < (1, 27) && node.subgraphs().any(|body| !body.captures.is_empty()) {
        return Err("before 1.27, ONNX Runtime does not give a partition what its subgraphs read from outside".into());
    }
    ops::check(graph, node, features)
}
