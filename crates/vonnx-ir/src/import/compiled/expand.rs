//! Puts the graphs that EPContext nodes stand for in their place.

use std::path::Path;

use super::encode::WEIGHTS;
use super::{is_context, record};
use crate::builder::Stop;
use crate::import::build;
use crate::import::external::{self, ExternalFiles};
use crate::import::limits::{Budget, MAX_NODES};
use crate::{Attribute, Graph, Node, ValueId};

/// `model` is the path of the compiled model, beside which its files lie.
pub fn expand(graph: &mut Graph, model: Option<&Path>) -> Result<(), String> {
    // One budget for all, as any number of nodes may name the same record.
    let mut budget = Budget::for_file(0);
    for node in std::mem::take(&mut graph.nodes) {
        if !is_context(&node) {
            graph.nodes.push(node);
            continue;
        }
        let spliced = stored_graph(&node, model, &mut budget).and_then(|stored| splice(graph, &node, stored));
        spliced.map_err(|cause| format!("{}: {cause}", node.describe()))?;
    }
    Ok(())
}

fn stored_graph(node: &Node, model: Option<&Path>, budget: &mut Budget) -> Result<Graph, String> {
    let text = |name| node.optional_string(name).map_err(Stop::into_cause)?.ok_or(format!("it lacks its {name}"));
    let (context, name) = (text("ep_cache_context")?, text("partition_name")?);
    let (what, records) = if node.flag("embed_mode", true).map_err(Stop::into_cause)? {
        ("its embedded data".to_owned(), record::from_text(context))
    } else {
        let no_folder = || format!("its data is in the file {context:?}, so load the model by its path");
        (format!("the file {context:?}"), Ok(external::map(model.ok_or_else(no_folder)?, context, 0, None)?))
    };
    let read = records
        .and_then(|records| record::find(records, name))
        .and_then(|(weights, graph)| build::model_with(graph, ExternalFiles::only(WEIGHTS, weights), budget));
    read.map_err(|cause| format!("cannot use {what}: {cause}"))
}

fn splice(graph: &mut Graph, context: &Node, stored: Graph) -> Result<(), String> {
    let inputs: Option<Vec<ValueId>> = context.inputs.iter().copied().collect();
    let fits = |inputs: &Vec<_>| inputs.len() == stored.inputs.len() && context.outputs.len() == stored.outputs.len();
    let inputs = inputs.filter(fits).ok_or("its inputs and outputs are not those that it was compiled with")?;
    if graph.nodes.len() + stored.nodes.len() > MAX_NODES {
        return Err(format!("the model has more than the limit of {MAX_NODES} nodes"));
    }
    let mut ids: Vec<ValueId> = stored.values.into_iter().map(|value| graph.add_value(value)).collect();
    graph.unsupported_values.extend(stored.unsupported_values.into_iter().map(|(id, what)| (ids[id.0], what)));
    stored.inputs.iter().zip(inputs).for_each(|(inner, outer)| ids[inner.0] = outer);
    for mut node in stored.nodes {
        node.inputs.iter_mut().chain(&mut node.outputs).flatten().for_each(|id| *id = ids[id.0]);
        for attribute in node.attributes.values_mut() {
            if let Attribute::Graph(body) = attribute {
                body.captures.iter_mut().for_each(|(_, outer)| *outer = ids[outer.0]);
            }
        }
        graph.nodes.push(node);
    }
    for (inner, &outer) in stored.outputs.iter().zip(&context.outputs).filter(|(_, outer)| outer.is_some()) {
        let (name, op_type) = (context.name.clone(), "Identity".to_owned());
        let (inputs, outputs) = (vec![Some(ids[inner.0])], vec![outer]);
        graph.nodes.push(Node { name, op_type, opset: 1, inputs, outputs, ..Node::default() });
    }
    Ok(())
}
