//! An ONNX graph, as read from a file or handed over by ONNX Runtime.

use std::collections::BTreeMap;

use crate::{DType, HostTensor};

/// An index into the `values` of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// One dimension as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeclaredDim {
    Fixed(usize),
    Named(String),
    Unknown,
}

impl DeclaredDim {
    pub fn fixed(&self) -> Option<usize> {
        if let DeclaredDim::Fixed(size) = self { Some(*size) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub name: String,
    /// `None` until types are inferred, and for what [`DType`] cannot express (strings, sequences).
    pub dtype: Option<DType>,
    /// `None` when even the rank is undeclared.
    pub shape: Option<Vec<DeclaredDim>>,
    /// The contents of an initializer or a Constant node. For a graph input, its default.
    pub constant: Option<HostTensor>,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    String(String),
    Strings(Vec<String>),
    Tensor(HostTensor),
    Graph(Graph),
    /// A kind that vonnx cannot hold, described for the message that declines the node.
    Unsupported(String),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op_type: String,
    /// Empty for ONNX's own operators.
    pub domain: String,
    /// The operator set in which to read this node, or any version back to the operator's last change.
    pub opset: i64,
    /// `None` is an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: BTreeMap<String, Attribute>,
    /// Present if the user's own operator runs this node.
    pub custom: Option<Custom>,
    /// vonnx made it, so it may use operators and attributes that no model can.
    pub is_internal: bool,
}

/// One of the user's own operators, as far as a graph needs to know it.
#[derive(Clone, Debug)]
pub struct Custom {
    /// Its number among those that the session has.
    pub index: usize,
    /// Gives the types of a node's outputs from those of its inputs, or declines it.
    pub types: CustomTypes,
}

type TypeFunction = dyn Fn(&Node, &[DType]) -> Result<Vec<DType>, String> + Send + Sync;

#[derive(Clone)]
pub struct CustomTypes(pub std::sync::Arc<TypeFunction>);

impl std::fmt::Debug for CustomTypes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CustomTypes")
    }
}

/// Nodes in an order in which they can run. Each value has at most one producer.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// What a subgraph reads from the graph directly around it: (id here, id there).
    pub captures: Vec<(ValueId, ValueId)>,
    /// Describes the values whose type [`DType`] cannot express, for the messages that decline their readers.
    pub unsupported_values: BTreeMap<ValueId, String>,
    /// The inputs may have other ranks and sizes than they declare. Otherwise a run refuses such inputs.
    pub shapes_are_hints: bool,
}

impl Graph {
    pub fn add_value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }

    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl Node {
    pub fn input_id(&self, index: usize) -> Option<ValueId> {
        *self.inputs.get(index)?
    }

    pub fn output_id(&self, index: usize) -> Option<ValueId> {
        *self.outputs.get(index)?
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.values().filter_map(|attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    /// Every value that the node reads, its subgraphs' captures included.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let captured = self.subgraphs().flat_map(|graph| graph.captures.iter().map(|&(_, outer)| outer));
        self.inputs.iter().flatten().copied().chain(captured)
    }

    /// How messages name the node.
    pub fn describe(&self) -> String {
        match self.name.as_str() {
            "" => format!("a {} node", self.op_type),
            name => format!("{} node {name:?}", self.op_type),
        }
    }
}
