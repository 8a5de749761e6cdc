//! What a model declares about its inputs and outputs.

use std::fmt;

use vonnx_ir::{DeclaredDim, Value};

use crate::DType;

/// One dimension of an input or an output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size, under a name such as `batch`.
    Named(String),
    /// Any size.
    Unknown,
}

/// An input or an output of a model. It displays as `input_ids: int64[batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the model.
    pub name: String,
    /// The type of its elements, if the model says.
    pub dtype: Option<DType>,
    /// Its dimensions, if the model says how many there are.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is an input that may be left out, because the model holds a default.
    pub has_default: bool,
}

impl TensorInfo {
    pub(crate) fn input(value: &Value) -> TensorInfo {
        TensorInfo { has_default: value.constant.is_some(), ..TensorInfo::output(value) }
    }

    pub(crate) fn output(value: &Value) -> TensorInfo {
        let dim = |dim: &DeclaredDim| match dim {
            DeclaredDim::Fixed(size) => Dim::Fixed(*size),
            DeclaredDim::Named(name) => Dim::Named(name.clone()),
            DeclaredDim::Unknown => Dim::Unknown,
        };
        TensorInfo {
            name: value.name.clone(),
            dtype: value.dtype.map(DType::from_ir),
            shape: value.shape.as_ref().map(|shape| shape.iter().map(dim).collect()),
            has_default: false,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => f.write_str(name),
            Dim::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match self.dtype {
            Some(dtype) => write!(f, "{dtype}")?,
            None => f.write_str("tensor")?,
        }
        match &self.shape {
            Some(shape) => write!(f, "[{}]", shape.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("[...]"),
        }
    }
}
