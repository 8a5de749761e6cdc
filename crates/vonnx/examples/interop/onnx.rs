//! Writes small ONNX models, so that the example needs no file. The numbers are the field tags of `onnx.proto`.

use prost::encoding::{bytes, float, int64};
use tempfile::{NamedTempFile, TempPath};

#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn bytes(mut self, tag: u32, value: impl AsRef<[u8]>) -> Message {
        bytes::encode(tag, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    pub fn int(mut self, tag: u32, value: i64) -> Message {
        int64::encode(tag, &value, &mut self.0);
        self
    }

    pub fn float(mut self, tag: u32, value: f32) -> Message {
        float::encode(tag, &value, &mut self.0);
        self
    }

    pub fn message(self, tag: u32, message: Message) -> Message {
        self.bytes(tag, message.0)
    }

    /// A `TensorProto` of float32.
    pub fn tensor(name: &str, shape: &[usize], values: &[f32]) -> Message {
        let dims = shape.iter().fold(Message::default(), |tensor, &size| tensor.int(1, size as i64));
        dims.int(2, 1).bytes(8, name).bytes(9, bytemuck::cast_slice(values))
    }
}

pub struct Node(pub Message);

impl Node {
    pub fn new(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Node {
        let node = inputs.iter().fold(Message::default(), |node, name| node.bytes(1, name));
        let node = outputs.iter().fold(node, |node, name| node.bytes(2, name));
        Node(node.bytes(3, format!("makes {}", outputs[0])).bytes(4, op_type))
    }

    /// A node of the domain `example`.
    pub fn custom(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Node {
        Node(Node::new(op_type, inputs, outputs).0.bytes(7, "example"))
    }

    pub fn attribute(self, name: &str, kind: i64, value: Message) -> Node {
        Node(self.0.message(5, value.bytes(1, name).int(20, kind)))
    }

    pub fn float(self, name: &str, value: f32) -> Node {
        self.attribute(name, 1, Message::default().float(2, value))
    }
}

#[derive(Default)]
pub struct Graph(pub Message);

impl Graph {
    /// An input of float32 and any shape.
    pub fn input(self, name: &str) -> Graph {
        self.typed_input(name, 1)
    }

    pub fn typed_input(self, name: &str, element_type: i64) -> Graph {
        let tensor_type = Message::default().message(1, Message::default().int(1, element_type));
        Graph(self.0.message(11, Message::default().bytes(1, name).message(2, tensor_type)))
    }

    pub fn constant(self, name: &str, shape: &[usize], values: &[f32]) -> Graph {
        Graph(self.0.message(5, Message::tensor(name, shape, values)))
    }

    pub fn node(self, node: Node) -> Graph {
        Graph(self.0.message(1, node.0))
    }

    pub fn outputs(self, names: &[&str]) -> Graph {
        Graph(names.iter().fold(self.0, |graph, name| graph.message(12, Message::default().bytes(1, name))))
    }

    /// A file that is deleted when the path is dropped.
    pub fn save(self) -> TempPath {
        let opset = |domain: &str, version| Message::default().bytes(1, domain).int(2, version);
        let model = Message::default().int(1, 9).message(7, self.0);
        let path = NamedTempFile::with_suffix(".onnx").expect("a temporary file").into_temp_path();
        std::fs::write(&path, model.message(8, opset("", 18)).message(8, opset("example", 3)).0)
            .expect("a writable file");
        path
    }
}
