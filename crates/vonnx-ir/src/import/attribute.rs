//! Attributes other than graphs, and the tensors that Constant nodes spell with them.

use bytes::Bytes;

use super::external::ExternalFiles;
use super::limits::Budget;
use super::tensor::{self, Contents};
use super::{proto, types};
use crate::{Attribute, DType, HostTensor};

// `AttributeProto.AttributeType`.
pub const FLOAT: i32 = 1;
pub const INT: i32 = 2;
pub const STRING: i32 = 3;
pub const TENSOR: i32 = 4;
pub const GRAPH: i32 = 5;
pub const FLOATS: i32 = 6;
pub const INTS: i32 = 7;
pub const STRINGS: i32 = 8;
const TENSORS: i32 = 9;
const GRAPHS: i32 = 10;
const SPARSE_TENSOR: i32 = 11;
const SPARSE_TENSORS: i32 = 12;
const TYPE: i32 = 13;
const TYPES: i32 = 14;

/// The declared type or, in files older than that field, the type of whichever field is set.
pub fn kind(attribute: &proto::Attribute) -> i32 {
    let candidates = [
        (attribute.r#type != 0, attribute.r#type),
        (attribute.f.is_some(), FLOAT),
        (attribute.i.is_some(), INT),
        (attribute.s.is_some(), STRING),
        (attribute.t.is_some(), TENSOR),
        (attribute.g.is_some(), GRAPH),
        (!attribute.floats.is_empty(), FLOATS),
        (!attribute.ints.is_empty(), INTS),
        (!attribute.strings.is_empty(), STRINGS),
    ];
    candidates.into_iter().find_map(|(present, kind)| present.then_some(kind)).unwrap_or(0)
}

pub fn convert(
    attribute: proto::Attribute,
    files: &mut ExternalFiles,
    budget: &mut Budget,
) -> Result<Attribute, String> {
    let text = |bytes: Bytes| String::from_utf8_lossy(&bytes).into_owned();
    let unsupported = |what: &str| Attribute::Unsupported(what.into());
    let of_tensor = |(_, contents)| match contents {
        Contents::Tensor(tensor) => Attribute::Tensor(tensor),
        Contents::Unsupported(what) => Attribute::Unsupported(what),
    };
    Ok(match kind(&attribute) {
        FLOAT => Attribute::Float(attribute.f.unwrap_or_default()),
        INT => Attribute::Int(attribute.i.unwrap_or_default()),
        STRING => Attribute::String(text(attribute.s.unwrap_or_default())),
        FLOATS => Attribute::Floats(attribute.floats),
        INTS => Attribute::Ints(attribute.ints),
        STRINGS => Attribute::Strings(attribute.strings.into_iter().map(text).collect()),
        TENSOR => of_tensor(tensor::dense(&attribute.t.unwrap_or_default(), files, budget)?),
        SPARSE_TENSOR => of_tensor(tensor::sparse(&attribute.sparse_tensor.unwrap_or_default(), files, budget)?),
        TENSORS | SPARSE_TENSORS => unsupported("a list of tensors"),
        GRAPHS => unsupported("a list of graphs"),
        TYPE => {
            types::element_code(attribute.tp.unwrap_or_default(), budget)?.map_or(unsupported("a type"), Attribute::Int)
        }
        TYPES => unsupported("a list of types"),
        other => Attribute::Unsupported(format!("of attribute type {other}")),
    })
}

/// The value of a Constant node with this attribute, if a [`HostTensor`] can hold it.
pub fn constant(name: &str, attribute: &Attribute) -> Option<HostTensor> {
    let floats =
        |shape, xs: &[f32]| HostTensor::new(DType::F32, shape, xs.iter().flat_map(|x| x.to_le_bytes()).collect());
    let ints =
        |shape, xs: &[i64]| HostTensor::new(DType::I64, shape, xs.iter().flat_map(|x| x.to_le_bytes()).collect());
    match (name, attribute) {
        ("value" | "sparse_value", Attribute::Tensor(tensor)) => Some(tensor.clone()),
        ("value_float", Attribute::Float(x)) => floats(vec![], &[*x]).ok(),
        ("value_floats", Attribute::Floats(xs)) => floats(vec![xs.len()], xs).ok(),
        ("value_int", Attribute::Int(x)) => ints(vec![], &[*x]).ok(),
        ("value_ints", Attribute::Ints(xs)) => ints(vec![xs.len()], xs).ok(),
        _ => None,
    }
}
