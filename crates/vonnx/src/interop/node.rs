//! What a custom operator may know about its node.

use std::fmt;

use crate::Tensor;

/// A node of the model that a custom operator runs.
#[derive(Clone, Copy)]
pub struct Node<'a>(pub(super) &'a vonnx_ir::Node);

/// The value of a node's attribute.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are ONNX's attribute types")]
pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    Floats(&'a [f32]),
    String(&'a str),
    Strings(&'a [String]),
    Tensor(Tensor),
    /// A kind that operators cannot read, such as a graph. Later versions may give some of these a variant.
    Other,
}

impl<'a> Node<'a> {
    /// Its name in the model, which may be empty.
    pub fn name(self) -> &'a str {
        &self.0.name
    }

    /// The version of the operator's domain that the model imports.
    pub fn opset(self) -> i64 {
        self.0.opset
    }

    /// How many outputs it has, those with empty names included.
    pub fn output_count(self) -> usize {
        self.0.outputs.len()
    }

    /// An attribute, if the node has it.
    pub fn attribute(self, name: &str) -> Option<Attribute<'a>> {
        use vonnx_ir::Attribute as Stored;
        Some(match self.0.attributes.get(name)? {
            Stored::Int(value) => Attribute::Int(*value),
            Stored::Ints(values) => Attribute::Ints(values),
            Stored::Float(value) => Attribute::Float(*value),
            Stored::Floats(values) => Attribute::Floats(values),
            Stored::String(text) => Attribute::String(text),
            Stored::Strings(texts) => Attribute::Strings(texts),
            Stored::Tensor(tensor) => Attribute::Tensor(Tensor::from_host(tensor.clone())),
            Stored::Graph(_) | Stored::Unsupported(_) => Attribute::Other,
        })
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.describe())
    }
}
