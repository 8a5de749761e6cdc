//! Writes ONNX messages, invalid ones too.

use prost::encoding::encode_varint;
use vonnx_ir::DType;

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

impl Message {
    pub fn int(mut self, tag: u64, value: i64) -> Self {
        encode_varint(tag << 3, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn ints(self, tag: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(tag, value))
    }

    /// A field of 4 or 8 bytes.
    pub fn fixed(mut self, tag: u64, bytes: &[u8]) -> Self {
        encode_varint(tag << 3 | if bytes.len() == 4 { 5 } else { 1 }, &mut self.0);
        self.0.extend(bytes);
        self
    }

    pub fn bytes(mut self, tag: u64, bytes: impl AsRef<[u8]>) -> Self {
        encode_varint(tag << 3 | 2, &mut self.0);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend(bytes.as_ref());
        self
    }

    pub fn each(self, tag: u64, items: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, |message, item| message.bytes(tag, item))
    }

    /// Of a model.
    pub fn function(self, function: Message) -> Self {
        self.bytes(25, function)
    }

    /// Of a graph.
    pub fn initializer(self, tensor: Message) -> Self {
        self.bytes(5, tensor)
    }

    /// Of a node.
    pub fn attribute(self, attribute: Message) -> Self {
        self.bytes(5, attribute)
    }

    /// Of a tensor.
    pub fn raw(self, data: impl AsRef<[u8]>) -> Self {
        self.bytes(9, data)
    }

    /// Of a tensor.
    pub fn external(self, entries: &[(&str, &str)]) -> Self {
        self.each(13, entries.iter().map(|(key, value)| message().bytes(1, key).bytes(2, value))).int(14, 1)
    }
}

pub fn opset(domain: &str, version: i64) -> Message {
    message().bytes(1, domain).int(2, version)
}

pub fn model(graph: Message) -> Message {
    message().int(1, 10).bytes(7, graph).bytes(8, opset("", 21))
}

pub fn model_with(initializer: Message) -> Message {
    model(message().initializer(initializer))
}

/// Names are parted by spaces, and `_` is one that is left out.
fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name })
}

pub fn graph(inputs: &str, nodes: impl IntoIterator<Item = Message>, outputs: &str) -> Message {
    let untyped = |name| message().bytes(1, name);
    message().each(1, nodes).each(11, names(inputs).map(untyped)).each(12, names(outputs).map(untyped))
}

pub fn node(op_type: &str, inputs: &str, outputs: &str) -> Message {
    message().each(1, names(inputs)).each(2, names(outputs)).bytes(4, op_type)
}

pub fn call(function: &str, inputs: &str, outputs: &str) -> Message {
    node(function, inputs, outputs).bytes(7, "local")
}

pub fn function(name: &str, inputs: &str, nodes: impl IntoIterator<Item = Message>, outputs: &str) -> Message {
    message().bytes(1, name).each(4, names(inputs)).each(5, names(outputs)).each(7, nodes).bytes(10, "local")
}

pub fn attribute(name: &str, kind: i64) -> Message {
    message().bytes(1, name).int(20, kind)
}

pub fn int_attribute(name: &str, value: i64) -> Message {
    attribute(name, 2).int(3, value)
}

pub fn tensor_attribute(name: &str, tensor: Message) -> Message {
    attribute(name, 4).bytes(5, tensor)
}

pub fn graph_attribute(name: &str, graph: Message) -> Message {
    attribute(name, 5).bytes(6, graph)
}

/// An attribute that stands for `target` of the function around it.
pub fn reference(name: &str, target: &str) -> Message {
    message().bytes(1, name).bytes(21, target)
}

pub fn tensor(name: &str, dtype: DType, dims: &[i64]) -> Message {
    message().ints(1, dims).int(2, dtype as i64).bytes(8, name)
}

pub fn model_with_sparse(values: Message, indices: Message, dims: &[i64]) -> Message {
    model(message().bytes(15, message().bytes(1, values).bytes(2, indices).ints(3, dims)))
}

pub fn typed(name: &str, dtype: DType, dims: &[i64]) -> Message {
    let shape = message().each(1, dims.iter().map(|&size| message().int(1, size)));
    message().bytes(1, name).bytes(2, message().bytes(1, message().int(1, dtype as i64).bytes(2, shape)))
}
