//! Adds nodes and values to a graph.

use crate::{Attribute, DType, DeclaredDim, Graph, HostTensor, Node, Value, ValueId};

/// An operator set that has every operator that is added.
const OPSET: i64 = 21;

impl Graph {
    pub fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId {
        let id = self.add_value(Value { name: name.into(), dtype: Some(dtype), shape: Some(shape), constant: None });
        self.inputs.push(id);
        id
    }

    pub fn add_constant(&mut self, tensor: HostTensor) -> ValueId {
        self.add_value(Value { dtype: Some(tensor.dtype()), constant: Some(tensor), ..Value::default() })
    }

    /// A constant vector, followed by `ones` axes of size 1.
    pub(super) fn add_vector<T: bytemuck::Pod>(&mut self, dtype: DType, values: &[T], ones: usize) -> ValueId {
        let (shape, bytes) = ([vec![values.len()], vec![1; ones]].concat(), bytemuck::cast_slice(values).to_vec());
        self.add_constant(HostTensor::new(dtype, shape, bytes.into()).expect("the values are of the type"))
    }

    /// A node of one of ONNX's operators or of vonnx's own, with new values for its outputs. The caller gives it its
    /// place among the nodes.
    pub fn new_node<const N: usize>(&mut self, op_type: &str, inputs: &[ValueId]) -> (Node, [ValueId; N]) {
        let outputs = std::array::from_fn(|_| self.add_value(Value::default()));
        let node = Node {
            op_type: op_type.into(),
            opset: OPSET,
            inputs: inputs.iter().copied().map(Some).collect(),
            outputs: outputs.map(Some).into(),
            is_internal: true,
            ..Node::default()
        };
        (node, outputs)
    }

    /// Adds such a node as the last, and returns its output.
    pub fn append_with(&mut self, op_type: &str, inputs: &[ValueId], attribute: Option<(&str, Attribute)>) -> ValueId {
        let (mut node, [output]) = self.new_node(op_type, inputs);
        node.attributes.extend(attribute.map(|(name, value)| (name.to_owned(), value)));
        self.nodes.push(node);
        output
    }

    pub fn append(&mut self, op_type: &str, inputs: &[ValueId]) -> ValueId {
        self.append_with(op_type, inputs, None)
    }

    pub fn append_cast(&mut self, input: ValueId, dtype: DType) -> ValueId {
        self.append_with("Cast", &[input], Some(("to", Attribute::Int(dtype as i64))))
    }

    /// Makes every reader of one value read another, which must be ready as early.
    pub(super) fn redirect(&mut self, from: ValueId, to: ValueId) {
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
