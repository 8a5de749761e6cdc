//! Finds and adds nodes and values.

use vonnx_ir::{Attribute, DType, DeclaredDim, Graph, HostTensor, Node, Value, ValueId};

/// An operator set that has every operator that is added.
const OPSET: i64 = 21;

pub(in crate::text) trait Edit {
    fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId;

    fn add_constant(&mut self, tensor: HostTensor) -> ValueId;

    /// A node with new values for its outputs. The caller gives it its place among the nodes.
    fn new_node<const N: usize>(&mut self, domain: &str, op_type: &str, inputs: &[ValueId]) -> (Node, [ValueId; N]);

    /// Makes every reader of one value read another, which must be ready as early.
    fn redirect(&mut self, from: ValueId, to: ValueId);
}

impl Edit for Graph {
    fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId {
        let id = self.add_value(Value { name: name.into(), dtype: Some(dtype), shape: Some(shape), constant: None });
        self.inputs.push(id);
        id
    }

    fn add_constant(&mut self, tensor: HostTensor) -> ValueId {
        self.add_value(Value { dtype: Some(tensor.dtype()), constant: Some(tensor), ..Value::default() })
    }

    fn new_node<const N: usize>(&mut self, domain: &str, op_type: &str, inputs: &[ValueId]) -> (Node, [ValueId; N]) {
        let outputs = std::array::from_fn(|_| self.add_value(Value::default()));
        let node = Node {
            op_type: op_type.into(),
            domain: domain.into(),
            opset: OPSET,
            inputs: inputs.iter().copied().map(Some).collect(),
            outputs: outputs.map(Some).into(),
            ..Node::default()
        };
        (node, outputs)
    }

    fn redirect(&mut self, from: ValueId, to: ValueId) {
        for node in &mut self.nodes {
            let captured = node.attributes.values_mut().flat_map(|attribute| match attribute {
                Attribute::Graph(subgraph) => &mut subgraph.captures[..],
                _ => &mut [],
            });
            let read = node.inputs.iter_mut().flatten().chain(captured.map(|(_, outer)| outer));
            read.filter(|id| **id == from).for_each(|id| *id = to);
        }
    }
}

/// Who makes and who reads each value, as the graph was when this was made.
pub(super) struct Links {
    producers: Vec<Option<usize>>,
    /// Being an output counts as one.
    reads: Vec<usize>,
}

impl Links {
    pub fn new(graph: &Graph) -> Links {
        let mut links = Links { producers: vec![None; graph.values.len()], reads: vec![0; graph.values.len()] };
        for (index, node) in graph.nodes.iter().enumerate() {
            node.outputs.iter().flatten().for_each(|id| links.producers[id.0] = Some(index));
            node.reads().for_each(|id| links.reads[id.0] += 1);
        }
        graph.outputs.iter().for_each(|id| links.reads[id.0] += 1);
        links
    }

    pub fn reads(&self, id: ValueId) -> usize {
        self.reads[id.0]
    }

    pub fn has_one_reader(&self, id: ValueId) -> bool {
        self.reads(id) == 1
    }

    /// The index of the node that makes a value.
    pub fn producer(&self, id: ValueId) -> Option<usize> {
        *self.producers.get(id.0)?
    }

    /// The node that makes a value, if it is of this operator.
    pub fn made_by<'a>(&self, graph: &'a Graph, id: ValueId, op_type: &str) -> Option<&'a Node> {
        self.producer(id).map(|index| &graph.nodes[index]).filter(|node| node.op_type == op_type)
    }

    /// What a value was before any casts.
    pub fn uncast(&self, graph: &Graph, mut id: ValueId) -> ValueId {
        while let Some(source) = self.made_by(graph, id, "Cast").and_then(|cast| input(cast, 0)) {
            id = source;
        }
        id
    }
}

pub(super) fn input(node: &Node, index: usize) -> Option<ValueId> {
    *node.inputs.get(index)?
}

pub(super) fn output(node: &Node, index: usize) -> Option<ValueId> {
    *node.outputs.get(index)?
}

pub(super) fn int(node: &Node, name: &str, default: i64) -> i64 {
    match node.attributes.get(name) {
        Some(Attribute::Int(value)) => *value,
        _ => default,
    }
}

pub(super) fn constant(graph: &Graph, id: Option<ValueId>) -> Option<&HostTensor> {
    graph.value(id?).constant.as_ref()
}

/// The value of a constant that is one integer.
pub(super) fn constant_int(graph: &Graph, id: Option<ValueId>) -> Option<i64> {
    let tensor = constant(graph, id).filter(|tensor| tensor.count() == 1)?;
    match tensor.dtype() {
        DType::I32 => Some((tensor.bits_at(0)? as i32).into()),
        DType::I64 => Some(tensor.bits_at(0)? as i64),
        _ => None,
    }
}
