//! Turns a model's messages into a [`Graph`]: resolves names and collects captures.

mod nodes;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;

use super::external::ExternalFiles;
use super::limits::{Budget, MAX_NODES};
use super::scope::{self, Function, FunctionKey, Opsets, Scope};
use super::tensor::{self, Contents};
use super::wire::{decode, decode_all};
use super::{compiled, diagnose, proto, sort, types};
use crate::{Attribute, DeclaredDim, Graph, Node, Value, ValueId};

/// From this IR version on, an initializer that is also an input is that input's default.
const IR_WITH_DEFAULTS: i64 = 4;

/// Before this IR version, models named no operator set.
const IR_WITH_OPSETS: i64 = 3;

pub fn model(bytes: Bytes, path: Option<&Path>) -> Result<Graph, String> {
    let mut budget = Budget::for_file(bytes.len());
    let mut graph = model_with(bytes, ExternalFiles::of(path), &mut budget)?;
    compiled::expand(&mut graph, path)?;
    Ok(graph)
}

/// A model as it is written, its EPContext nodes included.
pub fn model_with(bytes: Bytes, files: ExternalFiles, budget: &mut Budget) -> Result<Graph, String> {
    let (model, graph) = diagnose::open_model(&bytes, budget)?;
    if model.opset_import.is_empty() && model.ir_version >= IR_WITH_OPSETS {
        return Err(format!("it imports no operator set; {}", diagnose::CUT_OFF));
    }
    let functions = scope::functions(&model.functions, budget)?;
    let mut builder = Builder {
        ir_version: model.ir_version,
        opsets: scope::opsets(&model.opset_import, budget)?,
        functions: &functions,
        files,
        budget,
        frames: Vec::new(),
        depth: 0,
        node_count: 0,
    };
    builder.graph(&graph, None)
}

/// A graph under construction.
#[derive(Default)]
struct Frame {
    graph: Graph,
    /// From a value of the graph around this one to its capture here.
    captured: HashMap<ValueId, ValueId>,
}

struct Builder<'a> {
    ir_version: i64,
    opsets: Opsets,
    functions: &'a HashMap<FunctionKey, Function>,
    files: ExternalFiles<'a>,
    budget: &'a mut Budget,
    /// The main graph, then each subgraph down to the one being built.
    frames: Vec<Frame>,
    /// Subgraphs and calls that are open.
    depth: usize,
    node_count: usize,
}

impl Builder<'_> {
    fn current(&mut self) -> &mut Graph {
        &mut self.frames.last_mut().expect("a graph is being built").graph
    }

    fn graph(&mut self, bytes: &Bytes, outer: Option<&Scope>) -> Result<Graph, String> {
        let proto: proto::Graph = decode(bytes, self.budget)?;
        let mut scope = Scope {
            level: self.frames.len(),
            names: HashMap::new(),
            outer,
            call: outer.and_then(|outer| outer.call),
            prefix: String::new(),
        };
        self.frames.push(Frame::default());
        let unsupported = self.inputs_and_initializers(&proto, &mut scope)?;
        let nodes = self.declare_nodes(&proto.node, &mut scope, &mut HashMap::new())?;
        // Types go in before the nodes do, so that subgraphs capture them, and an output's own goes first.
        self.declare_types(&proto.output, &scope)?;
        self.declare_types(&proto.value_info, &scope)?;
        for node in nodes {
            self.node(node, &scope)?;
        }
        for output in &proto.output {
            let name = decode::<proto::ValueInfo>(output, self.budget)?.name;
            let id = self.read(&name, &scope)?.ok_or_else(|| format!("nothing defines the graph output {name:?}"))?;
            self.current().outputs.push(id);
            if outer.is_none() && types::is_container(output, self.budget)? {
                self.current().unsupported_values.insert(id, "a sequence or an optional".into());
            }
        }
        self.produce_unsupported(unsupported, &scope)?;
        let mut graph = self.frames.pop().expect("pushed above").graph;
        graph.name = proto.name;
        sort::topologically(&mut graph)?;
        Ok(graph)
    }

    /// Returns the initializers that a value cannot hold, each with a description.
    fn inputs_and_initializers(
        &mut self,
        proto: &proto::Graph,
        scope: &mut Scope,
    ) -> Result<Vec<(ValueId, String)>, String> {
        for input in &proto.input {
            let (declared, unsupported) = types::declared(input, self.budget)?;
            let id = self.define(&declared.name, scope)?;
            types::complete(&mut self.current().values[id.0], declared);
            self.current().inputs.push(id);
            self.current().unsupported_values.extend(unsupported.map(|what| (id, what)));
        }
        let mut uninitialized: HashSet<ValueId> = self.current().inputs.iter().copied().collect();
        let mut unsupported = Vec::new();
        for (index, bytes) in proto.initializer.iter().chain(&proto.sparse_initializer).enumerate() {
            let read = if index < proto.initializer.len() { tensor::dense } else { tensor::sparse };
            let (name, contents) = read(bytes, &mut self.files, self.budget)?;
            let input = scope.names.get(&name).copied().flatten().filter(|id| uninitialized.remove(id));
            let id = input.map_or_else(|| self.define(&name, scope), Ok)?;
            let is_default = input.is_some() && self.ir_version >= IR_WITH_DEFAULTS;
            let value = &mut self.current().values[id.0];
            match contents {
                Contents::Tensor(tensor) if is_default => types::set_default(value, tensor)?,
                Contents::Tensor(tensor) => types::set_constant(value, tensor),
                Contents::Unsupported(_) if is_default => {}
                Contents::Unsupported(what) => unsupported.push((id, what)),
            }
        }
        if self.ir_version < IR_WITH_DEFAULTS {
            self.current().inputs.retain(|id| uninitialized.contains(id));
        }
        Ok(unsupported)
    }

    /// Gives each such initializer that is used a Constant node, which is declined with the reason.
    fn produce_unsupported(&mut self, initializers: Vec<(ValueId, String)>, scope: &Scope) -> Result<(), String> {
        if initializers.is_empty() {
            return Ok(());
        }
        let graph = self.current();
        let used: HashSet<ValueId> = graph.nodes.iter().flat_map(Node::reads).chain(graph.outputs.clone()).collect();
        for (id, what) in initializers.into_iter().filter(|(id, _)| used.contains(id)) {
            self.current().unsupported_values.insert(id, what.clone());
            let mut node = self.standard_node("Constant", id, scope);
            self.set_attribute(&mut node, "value".into(), Attribute::Unsupported(what))?;
            self.current().nodes.push(node);
        }
        Ok(())
    }

    /// For operators that mean the same in every operator set.
    fn standard_node(&mut self, op_type: &str, output: ValueId, scope: &Scope) -> Node {
        let name = self.current().value(output).name.clone();
        let opset = self.opset("", scope).unwrap_or(1);
        Node { name, op_type: op_type.into(), opset, outputs: vec![Some(output)], ..Node::default() }
    }

    fn opset(&self, domain: &str, scope: &Scope) -> Option<i64> {
        let of_function = scope.call.and_then(|call| call.function.opsets.get(domain));
        of_function.or(self.opsets.get(domain)).copied()
    }

    fn prefixed(&mut self, name: &str, scope: &Scope) -> Result<String, String> {
        self.budget.spend(scope.prefix.len() + name.len())?;
        Ok(format!("{}{name}", scope.prefix))
    }

    fn define(&mut self, name: &str, scope: &mut Scope) -> Result<ValueId, String> {
        if name.is_empty() {
            return Err("a graph input or an initializer has no name".into());
        }
        self.budget.spend(size_of::<Value>())?;
        let value = Value { name: self.prefixed(name, scope)?, ..Value::default() };
        let id = self.current().add_value(value);
        scope.define(name, Some(id))?;
        Ok(id)
    }

    /// Defines every output before any input is looked up, as nodes may come in any order.
    /// A name in `results` is taken from it, and stands for that value instead of a new one.
    fn declare_nodes(
        &mut self,
        encoded: &[Bytes],
        scope: &mut Scope,
        results: &mut HashMap<&str, ValueId>,
    ) -> Result<Vec<proto::Node>, String> {
        self.node_count += encoded.len();
        if self.node_count > MAX_NODES {
            return Err(format!("the model has more than the limit of {MAX_NODES} nodes, its functions inlined"));
        }
        let nodes = decode_all::<proto::Node>(encoded, self.budget)?;
        for name in nodes.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()) {
            match results.remove(name.as_str()) {
                Some(id) => scope.define(name, Some(id))?,
                None => _ = self.define(name, scope)?,
            }
        }
        Ok(nodes)
    }

    fn declare_types(&mut self, infos: &[Bytes], scope: &Scope) -> Result<(), String> {
        for info in infos {
            let (mut declared, _) = types::declared(info, self.budget)?;
            if scope.call.is_some() {
                // In a function, the same name can stand for another size in each call.
                let named = declared.shape.iter_mut().flatten().filter(|dim| matches!(dim, DeclaredDim::Named(_)));
                named.for_each(|dim| *dim = DeclaredDim::Unknown);
            }
            if let Some(&Some(id)) = scope.names.get(&declared.name) {
                types::complete(&mut self.current().values[id.0], declared);
            }
        }
        Ok(())
    }

    /// The value of a name in the current graph, captured through each graph between that and its owner.
    fn read(&mut self, name: &str, scope: &Scope) -> Result<Option<ValueId>, String> {
        // This allocates nothing, but takes time: each scope on the way out hashes the name.
        self.budget.spend(name.len() * scope.level)?;
        let Some((owner, Some(mut id))) = scope.find(name) else {
            return Ok(None);
        };
        for level in owner + 1..self.frames.len() {
            if let Some(&inner) = self.frames[level].captured.get(&id) {
                id = inner;
                continue;
            }
            let outer = self.frames[level - 1].graph.value(id);
            let dim_bytes = |dim: &DeclaredDim| match dim {
                DeclaredDim::Named(name) => size_of::<DeclaredDim>() + name.len(),
                _ => size_of::<DeclaredDim>(),
            };
            let shape_bytes: usize = outer.shape.iter().flatten().map(dim_bytes).sum();
            self.budget.spend(size_of::<Value>() + outer.name.len() + shape_bytes)?;
            let value = Value { constant: None, ..outer.clone() };
            let frame = &mut self.frames[level];
            let inner = frame.graph.add_value(value);
            frame.graph.captures.push((inner, id));
            frame.captured.insert(id, inner);
            id = inner;
        }
        Ok(Some(id))
    }
}
