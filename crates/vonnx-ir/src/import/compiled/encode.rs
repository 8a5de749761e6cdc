//! Writes a graph as an ONNX model, with its large tensors as external data.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use prost::Message;

use super::record::ALIGNMENT;
use crate::import::tensor::COPIED_BYTES;
use crate::import::{attribute, proto};
use crate::{Attribute, DeclaredDim, Graph, HostTensor, Node, Value, ValueId};

/// What tensors call the record's weights.
pub(super) const WEIGHTS: &str = "weights";
const IR_VERSION: i64 = 10;

#[derive(Default)]
struct Encoder {
    /// The newest version among each domain's nodes. No other node's operator has changed up to there.
    opsets: BTreeMap<String, i64>,
    weights: Vec<Bytes>,
    weights_len: usize,
}

/// The model, and the pieces of its external data.
pub(super) fn model(graph: &Graph) -> (Bytes, Vec<Bytes>) {
    let mut encoder = Encoder::default();
    let graph = Some(encoder.graph(graph));
    let opsets = encoder.opsets.into_iter().map(|(domain, version)| bytes(proto::OperatorSetId { domain, version }));
    let model = proto::Model { ir_version: IR_VERSION, graph, opset_import: opsets.collect(), functions: Vec::new() };
    (bytes(model), encoder.weights)
}

impl Encoder {
    fn graph(&mut self, graph: &Graph) -> Bytes {
        let declare = |ids: &[ValueId]| ids.iter().map(|&id| value_info(graph.value(id))).collect();
        let outputs: HashSet<&ValueId> = graph.outputs.iter().collect();
        let results = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        let inner: Vec<ValueId> = results.filter(|id| !outputs.contains(id)).copied().collect();
        let constants = graph.values.iter().filter_map(|value| Some((&value.name, value.constant.as_ref()?)));
        bytes(proto::Graph {
            name: graph.name.clone(),
            initializer: constants.map(|(name, tensor)| self.tensor(name, tensor)).collect(),
            node: graph.nodes.iter().map(|node| self.node(node, graph)).collect(),
            input: declare(&graph.inputs),
            output: declare(&graph.outputs),
            value_info: declare(&inner),
            sparse_initializer: Vec::new(),
        })
    }

    fn node(&mut self, node: &Node, graph: &Graph) -> Bytes {
        let opset = self.opsets.entry(node.domain.clone()).or_default();
        *opset = node.opset.max(*opset);
        let name = |id: &Option<ValueId>| id.map_or_else(String::new, |id| graph.value(id).name.clone());
        bytes(proto::Node {
            input: node.inputs.iter().map(name).collect(),
            output: node.outputs.iter().map(name).collect(),
            name: node.name.clone(),
            op_type: node.op_type.clone(),
            attribute: node.attributes.iter().filter_map(|(name, value)| self.attribute(name, value)).collect(),
            domain: node.domain.clone(),
            overload: String::new(),
        })
    }

    /// `None` for a kind that vonnx cannot hold, which no node that it takes depends on.
    fn attribute(&mut self, name: &str, value: &Attribute) -> Option<Bytes> {
        let of_kind = |kind| proto::Attribute { name: name.to_owned(), r#type: kind, ..Default::default() };
        let text = |text: &String| Bytes::from(text.clone());
        Some(bytes(match value {
            Attribute::Int(int) => proto::Attribute { i: Some(*int), ..of_kind(attribute::INT) },
            Attribute::Ints(ints) => proto::Attribute { ints: ints.clone(), ..of_kind(attribute::INTS) },
            Attribute::Float(float) => proto::Attribute { f: Some(*float), ..of_kind(attribute::FLOAT) },
            Attribute::Floats(floats) => proto::Attribute { floats: floats.clone(), ..of_kind(attribute::FLOATS) },
            Attribute::String(string) => proto::Attribute { s: Some(text(string)), ..of_kind(attribute::STRING) },
            Attribute::Strings(strings) => {
                proto::Attribute { strings: strings.iter().map(text).collect(), ..of_kind(attribute::STRINGS) }
            }
            Attribute::Tensor(tensor) => {
                proto::Attribute { t: Some(self.tensor("", tensor)), ..of_kind(attribute::TENSOR) }
            }
            Attribute::Graph(graph) => proto::Attribute { g: Some(self.graph(graph)), ..of_kind(attribute::GRAPH) },
            Attribute::Unsupported(_) => return None,
        }))
    }

    fn tensor(&mut self, name: &str, tensor: &HostTensor) -> Bytes {
        let (dims, data) = (tensor.shape().iter().map(|&size| size as i64).collect(), tensor.data().clone());
        let described =
            proto::Tensor { name: name.into(), dims, data_type: tensor.dtype() as i32, ..Default::default() };
        if data.len() <= COPIED_BYTES {
            return bytes(proto::Tensor { raw_data: Some(data), ..described });
        }
        let entries = [("location", WEIGHTS.to_owned()), ("offset", self.weights_len.to_string())];
        let external_data = entries.map(|(key, value)| bytes(proto::Entry { key: key.into(), value })).into();
        self.weights_len += data.len().next_multiple_of(ALIGNMENT);
        self.weights.push(data);
        bytes(proto::Tensor { external_data, data_location: proto::EXTERNAL, ..described })
    }
}

fn value_info(value: &Value) -> Bytes {
    let dimension = |dim: &DeclaredDim| {
        bytes(match dim {
            DeclaredDim::Fixed(size) => proto::Dimension { dim_value: Some(*size as i64), ..Default::default() },
            DeclaredDim::Named(name) => proto::Dimension { dim_param: name.clone(), ..Default::default() },
            DeclaredDim::Unknown => proto::Dimension::default(),
        })
    };
    let shape = value.shape.as_ref().map(|dims| bytes(proto::Shape { dim: dims.iter().map(dimension).collect() }));
    let tensor = proto::TensorType { elem_type: value.dtype.map_or(0, |dtype| dtype as i32), shape };
    let r#type = Some(bytes(proto::Type { tensor_type: Some(bytes(tensor)), ..Default::default() }));
    bytes(proto::ValueInfo { name: value.name.clone(), r#type })
}

fn bytes(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}
