//! Declared types and shapes.

use bytes::Bytes;

use super::limits::{self, Budget};
use super::proto;
use super::wire::{decode, decode_all};
use crate::{DType, DeclaredDim, HostTensor, Value};

/// Reads a `ValueInfoProto`. Anything but a tensor of a [`DType`] has no type, and may come with a description.
pub fn declared(bytes: &Bytes, budget: &mut Budget) -> Result<(Value, Option<String>), String> {
    let info: proto::ValueInfo = decode(bytes, budget)?;
    let mut value = Value { name: info.name, ..Value::default() };
    let Some(tensor) = decode::<proto::Type>(&info.r#type.unwrap_or_default(), budget)?.tensor_type else {
        return Ok((value, None));
    };
    let tensor: proto::TensorType = decode(&tensor, budget)?;
    value.dtype = DType::from_onnx(tensor.elem_type.into());
    if let Some(shape) = tensor.shape {
        let dims = decode::<proto::Shape>(&shape, budget)?.dim;
        limits::check_rank(dims.len()).map_err(|cause| format!("value {:?}: {cause}", value.name))?;
        value.shape = Some(decode_all(&dims, budget)?.into_iter().map(dimension).collect());
    }
    Ok((value, DType::unsupported_tensor(tensor.elem_type.into())))
}

/// Whether a `ValueInfoProto` declares a sequence or an optional.
pub fn is_container(bytes: &Bytes, budget: &mut Budget) -> Result<bool, String> {
    let declared = decode::<proto::ValueInfo>(bytes, budget)?.r#type.unwrap_or_default();
    let declared: proto::Type = decode(&declared, budget)?;
    Ok(declared.sequence_type.or(declared.optional_type).is_some())
}

/// ONNX's code for the innermost elements of a `TypeProto`, if it has tensors there.
pub fn element_code(mut bytes: Bytes, budget: &mut Budget) -> Result<Option<i64>, String> {
    loop {
        let declared: proto::Type = decode(&bytes, budget)?;
        if let Some(tensor) = declared.tensor_type {
            return Ok(Some(decode::<proto::TensorType>(&tensor, budget)?.elem_type.into()));
        }
        let Some(container) = declared.sequence_type.or(declared.optional_type) else { return Ok(None) };
        bytes = decode::<proto::ContainerType>(&container, budget)?.elem_type;
    }
}

fn dimension(dim: proto::Dimension) -> DeclaredDim {
    // Some exporters write -1 for a size that varies.
    match dim.dim_value.map(usize::try_from) {
        Some(Ok(size)) => DeclaredDim::Fixed(size),
        _ if dim.dim_param.is_empty() => DeclaredDim::Unknown,
        _ => DeclaredDim::Named(dim.dim_param),
    }
}

/// Fills in what `value` does not say yet.
pub fn complete(value: &mut Value, declared: Value) {
    value.dtype = value.dtype.or(declared.dtype);
    value.shape = value.shape.take().or(declared.shape);
}

/// Makes `value` a constant, whatever was declared of it.
pub fn set_constant(value: &mut Value, tensor: HostTensor) {
    value.dtype = Some(tensor.dtype());
    value.shape = Some(tensor.shape().iter().map(|&size| DeclaredDim::Fixed(size)).collect());
    value.constant = Some(tensor);
}

/// Gives a graph input its default. The declared shape stands, as a caller may pass another size.
pub fn set_default(input: &mut Value, tensor: HostTensor) -> Result<(), String> {
    let dtype = *input.dtype.get_or_insert(tensor.dtype());
    if dtype != tensor.dtype() {
        return Err(format!("input {:?} is {dtype}, but its initializer is {}", input.name, tensor.dtype()));
    }
    input.constant = Some(tensor);
    Ok(())
}
