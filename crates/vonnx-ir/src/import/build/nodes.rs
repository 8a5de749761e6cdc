//! Adds nodes to the graph under construction, folding Constant nodes and inlining functions.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::{Builder, IR_WITH_OPSETS};
use crate::import::scope::{self, Call, Scope};
use crate::import::wire::decode;
use crate::import::{attribute, limits, proto, types};
use crate::{Attribute, Node, Value, ValueId};

/// A `BTreeMap` allocates room for about this many entries at once.
const MAP_ENTRIES: usize = 12;

impl Builder<'_> {
    pub(super) fn node(&mut self, proto: proto::Node, scope: &Scope) -> Result<(), String> {
        let domain = scope::canonical_domain(proto.domain);
        let opset = self.opset(&domain, scope);
        let mut node = Node {
            name: if proto.name.is_empty() { proto.name } else { self.prefixed(&proto.name, scope)? },
            op_type: proto.op_type,
            opset: opset.unwrap_or(1),
            domain,
            outputs: proto.output.iter().map(|name| scope.names.get(name).copied().flatten()).collect(),
            ..Node::default()
        };
        // Operators have changed their meaning between versions, so a guess could give wrong results.
        if opset.is_none() && node.domain.is_empty() && self.ir_version >= IR_WITH_OPSETS {
            let node = node.describe();
            return Err(format!("{node} is from ONNX's own operator set, of which the model imports no version"));
        }
        for name in &proto.input {
            if !name.is_empty() && scope.find(name).is_none() {
                return Err(format!("{} reads the value {name:?}, which nothing defines", node.describe()));
            }
            node.inputs.push(self.read(name, scope)?);
        }
        if let Some(function) = self.functions.get(&(node.domain.clone(), node.op_type.clone(), proto.overload)) {
            let arguments = scope::attributes(&proto.attribute, self.budget)?;
            return self.inline(&node, &Call { function, arguments, caller: scope });
        }
        for attribute in &proto.attribute {
            self.attribute(&mut node, attribute, scope)?;
        }
        if node.op_type == "Constant"
            && node.domain.is_empty()
            && let (Some((name, attribute)), 1) = (node.attributes.first_key_value(), node.attributes.len())
            && let [Some(output)] = node.outputs[..]
            && let Some(tensor) = attribute::constant(name, attribute)
        {
            types::set_constant(&mut self.current().values[output.0], tensor);
        } else {
            if let ("Constant", Some(Attribute::Unsupported(what)), &[Some(output)]) =
                (node.op_type.as_str(), node.attributes.values().next(), &node.outputs[..])
            {
                self.current().unsupported_values.insert(output, what.clone());
            }
            self.current().nodes.push(node);
        }
        Ok(())
    }

    fn attribute(&mut self, node: &mut Node, bytes: &Bytes, scope: &Scope) -> Result<(), String> {
        let mut proto: proto::Attribute = decode(bytes, self.budget)?;
        let name = std::mem::take(&mut proto.name);
        let at_fault = |cause| format!("attribute {name:?} of {}: {cause}", node.describe());
        let Some((proto, written_in)) = scope.dereference(proto, self.budget).map_err(at_fault)? else {
            return Ok(());
        };
        let value = if attribute::kind(&proto) == attribute::GRAPH {
            Attribute::Graph(self.nested(|builder| builder.graph(&proto.g.unwrap_or_default(), Some(written_in)))?)
        } else {
            attribute::convert(proto, &mut self.files, self.budget).map_err(at_fault)?
        };
        self.set_attribute(node, name, value)
    }

    pub(super) fn set_attribute(&mut self, node: &mut Node, name: String, value: Attribute) -> Result<(), String> {
        let entries = if node.attributes.is_empty() { MAP_ENTRIES } else { 2 };
        self.budget.spend(entries * size_of::<(String, Attribute)>())?;
        if node.attributes.contains_key(&name) {
            return Err(format!("{} has the attribute {name:?} twice", node.describe()));
        }
        node.attributes.insert(name, value);
        Ok(())
    }

    fn nested<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T, String>) -> Result<T, String> {
        self.depth += 1;
        limits::check_nesting(self.depth)?;
        let built = build(self);
        self.depth -= 1;
        built
    }

    /// Adds a function's body to the current graph in place of `node`.
    fn inline(&mut self, node: &Node, call: &Call) -> Result<(), String> {
        let function = &call.function.proto;
        if call.caller.is_inside(call.function) {
            return Err(format!("the function {:?} calls itself", function.name));
        }
        if node.inputs.len() > function.input.len() || node.outputs.len() > function.output.len() {
            return Err(format!("{} has more inputs or outputs than its function", node.describe()));
        }
        let parameters = function.input.iter().chain(&function.output);
        self.budget.spend(parameters.map(|name| size_of::<Value>() + name.len()).sum())?;
        let prefix = match node.name.as_str() {
            "" => format!("{}_{}/", node.op_type, self.node_count),
            name => format!("{name}/"),
        };
        let mut scope =
            Scope { level: self.frames.len() - 1, names: HashMap::new(), outer: None, call: Some(call), prefix };
        for (index, name) in function.input.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            scope.define(name, node.inputs.get(index).copied().flatten())?;
        }
        let results =
            || function.output.iter().zip(&node.outputs).filter_map(|(name, id)| Some((name.as_str(), (*id)?)));
        let body = self.declare_nodes(&function.node, &mut scope, &mut results().collect())?;
        self.declare_types(&function.value_info, &scope)?;
        self.nested(|builder| body.into_iter().try_for_each(|node| builder.node(node, &scope)))?;
        let inputs: HashSet<&ValueId> = node.inputs.iter().flatten().collect();
        for (name, result) in results() {
            let source = self.read(name, &scope)?;
            let source = source
                .ok_or_else(|| format!("nothing defines the output {name:?} of the function {:?}", function.name))?;
            // The function returns one of its inputs, or one value twice.
            if source != result || inputs.contains(&result) {
                let identity = Node { inputs: vec![Some(source)], ..self.standard_node("Identity", result, &scope) };
                self.current().nodes.push(identity);
            }
        }
        Ok(())
    }
}
