//! Converts ORT's graphs to ours.

use std::collections::{BTreeMap, HashMap};

use vonnx_ir::{Attribute, Graph, Node, ValueId};

use crate::Result;
use crate::ort::sys::{OrtGraph, OrtNode, OrtValueInfo};
use crate::ort::{Declaration, Kind};
use crate::weights::Weights;

/// The nodes with their types, shapes and subgraphs but no weights: enough to say which are supported. Also the
/// kind of each value.
pub fn outline(nodes: &[&OrtNode]) -> Result<(Graph, HashMap<ValueId, Kind>)> {
    let mut converter = Converter { scopes: vec![Scope::default()], weights: None };
    nodes.iter().try_for_each(|node| converter.add_node(node))?;
    let Scope { graph, kinds, .. } = converter.scopes.remove(0);
    Ok((graph, kinds))
}

/// A partition with its weights, and the place of each of its inputs among those of the node that replaces it. Its
/// outputs are that node's.
pub fn partition(graph: &OrtGraph, fused: &OrtNode, weights: &Weights) -> Result<(Graph, Vec<usize>)> {
    let (constants, mut inputs, mut places) = (graph.constant_names()?, Vec::new(), Vec::new());
    for (place, input) in fused.inputs()?.into_iter().flatten().enumerate() {
        if !constants.contains(&input.name()?) {
            inputs.push(input);
            places.push(place);
        }
    }
    let outputs: Vec<_> = fused.outputs()?.into_iter().flatten().collect();
    let graph = Converter { scopes: Vec::new(), weights: Some(weights) }.graph(graph, &inputs, &outputs)?;
    // ORT lets any shape through where a scalar is declared, and never checks the shapes of inner values.
    Ok((Graph { shapes_are_hints: true, ..graph }, places))
}

/// A graph being built, and the names that it has bound.
#[derive(Default)]
struct Scope<'ort> {
    graph: Graph,
    ids: HashMap<String, ValueId>,
    /// For each value that is defined here.
    kinds: HashMap<ValueId, Kind>,
    /// Loaded on first use. They hide outer values of the same name.
    initializers: HashMap<String, &'ort OrtValueInfo>,
}

struct Converter<'ort, 'weights> {
    /// From the outermost graph inwards.
    scopes: Vec<Scope<'ort>>,
    weights: Option<&'weights Weights>,
}

impl<'ort> Converter<'ort, '_> {
    fn graph(&mut self, graph: &'ort OrtGraph, inputs: &[&OrtValueInfo], outputs: &[&OrtValueInfo]) -> Result<Graph> {
        let mut scope = Scope::default();
        scope.graph.name = graph.name()?;
        for initializer in graph.initializers()? {
            scope.initializers.insert(initializer.name()?, initializer);
        }
        let depth = self.scopes.len();
        self.scopes.push(scope);

        let inputs = inputs.iter().map(|input| self.define(depth, input)).collect::<Result<_>>()?;
        graph.nodes()?.into_iter().try_for_each(|node| self.add_node(node))?;
        let outputs = outputs.iter().map(|output| self.resolve(depth, output)).collect::<Result<_>>()?;
        Ok(Graph { inputs, outputs, ..self.leave() })
    }

    fn leave(&mut self) -> Graph {
        self.scopes.pop().expect("a scope was entered").graph
    }

    fn add_node(&mut self, node: &'ort OrtNode) -> Result<()> {
        let depth = self.scopes.len() - 1;
        let inputs = node.inputs()?.into_iter().map(|input| input.map(|info| self.resolve(depth, info)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;

        let mut attributes = BTreeMap::new();
        for attribute in node.attributes()? {
            attributes.insert(attribute.name()?, attribute.value());
        }
        for (name, body) in node.subgraphs()? {
            attributes.insert(name, Attribute::Graph(self.body(body)?));
        }

        let outputs = node.outputs()?.into_iter().map(|output| output.map(|info| self.define(depth, info)).transpose());
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        // ORT cannot read an attribute that is a type, as Optional's is, but declares the output so.
        if let (Some(unread @ Attribute::Unsupported(_)), &[Some(output)]) = (attributes.get_mut("type"), &outputs[..])
            && let Some(dtype) = self.scopes[depth].graph.value(output).dtype
        {
            *unread = Attribute::Int(dtype as i64);
        }
        let domain = Some(node.domain()?).filter(|domain| domain != "ai.onnx").unwrap_or_default();
        let (name, op_type, opset) = (node.name()?, node.op_type()?, node.since_version()?);
        self.scopes[depth].graph.nodes.push(Node {
            name,
            op_type,
            domain,
            opset,
            inputs,
            outputs,
            attributes,
            ..Node::default()
        });
        Ok(())
    }

    fn body(&mut self, body: &'ort OrtGraph) -> Result<Graph> {
        // Before IR version 4, initializers are listed among the inputs, though nothing feeds them.
        let mut inputs = Vec::new();
        for input in body.inputs()? {
            if !input.is_constant()? {
                inputs.push(input);
            }
        }
        self.graph(body, &inputs, &body.outputs()?)
    }

    fn define(&mut self, depth: usize, info: &OrtValueInfo) -> Result<ValueId> {
        let (scope, Declaration { value, kind, unsupported }) = (&mut self.scopes[depth], info.declaration()?);
        let name = value.name.clone();
        let id = scope.graph.add_value(value);
        scope.graph.unsupported_values.extend(unsupported.map(|what| (id, what)));
        scope.kinds.insert(id, kind);
        scope.ids.insert(name, id);
        Ok(id)
    }

    /// The value that `info` names, as the graph at `depth` sees it: its own, or captured from the graphs around it.
    fn resolve(&mut self, depth: usize, info: &OrtValueInfo) -> Result<ValueId> {
        let name = info.name()?;
        if let Some(&id) = self.scopes[depth].ids.get(&name) {
            return Ok(id);
        }
        if let Some(&initializer) = self.scopes[depth].initializers.get(&name) {
            return self.define_constant(depth, initializer);
        }
        if depth == 0 {
            // A constant of a graph around the partition is neither an input nor among the initializers.
            return self.define_constant(depth, info);
        }
        let outer = self.resolve(depth - 1, info)?;
        // The outer declaration is the producer's, so it knows the most.
        let value = vonnx_ir::Value { constant: None, ..self.scopes[depth - 1].graph.value(outer).clone() };
        let scope = &mut self.scopes[depth];
        let id = scope.graph.add_value(value);
        scope.ids.insert(name, id);
        scope.graph.captures.push((id, outer));
        Ok(id)
    }

    fn define_constant(&mut self, depth: usize, info: &OrtValueInfo) -> Result<ValueId> {
        let id = self.define(depth, info)?;
        if let Some(weights) = self.weights {
            let value = &mut self.scopes[depth].graph.values[id.0];
            if !info.is_constant()? {
                return Err(error!("ONNX Runtime does not pass {:?} to the partition that reads it", value.name));
            }
            let contents = weights.load(info, value).map_err(|cause| error!("initializer {:?}: {cause}", value.name));
            value.constant = Some(contents?);
        }
        Ok(id)
    }
}
