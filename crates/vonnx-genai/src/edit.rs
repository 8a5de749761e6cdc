//! Adds nodes and values to a graph.

use vonnx_ir::{Attribute, DType, DeclaredDim, Graph, HostTensor, Node, Value, ValueId};

/// An operator set that has every operator that is added.
const OPSET: i64 = 21;

pub(crate) trait Edit {
    fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId;

    fn add_constant(&mut self, tensor: HostTensor) -> ValueId;

    /// A node with new values for its outputs. The caller gives it its place among the nodes.
    fn new_node<const N: usize>(&mut self, domain: &str, op_type: &str, inputs: &[ValueId]) -> (Node, [ValueId; N]);

    /// Makes every reader of one value read another, which must be ready as early.
    fn redirect(&mut self, from: ValueId, to: ValueId);

    /// Adds one of ONNX's own operators as the last node, and returns its output.
    fn append_with(&mut self, op_type: &str, inputs: &[ValueId], attribute: Option<(&str, Attribute)>) -> ValueId;

    fn append(&mut self, op_type: &str, inputs: &[ValueId]) -> ValueId {
        self.append_with(op_type, inputs, None)
    }

    fn append_cast(&mut self, input: ValueId, dtype: DType) -> ValueId {
        self.append_with("Cast", &[input], Some(("to", Attribute::Int(dtype as i64))))
    }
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

    fn append_with(&mut self, op_type: &str, inputs: &[ValueId], attribute: Option<(&str, Attribute)>) -> ValueId {
        let (mut node, [output]) = self.new_node("", op_type, inputs);
        node.attributes.extend(attribute.map(|(name, value)| (name.to_owned(), value)));
        self.nodes.push(node);
        output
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
