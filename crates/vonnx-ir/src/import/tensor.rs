//! Tensors in each of their encodings.

use bytes::Bytes;

use super::external::{ExternalFiles, Reference};
use super::limits::{self, Budget};
use super::proto;
use super::wire::decode;
use crate::{DType, HostTensor};

/// Tensors up to this size are copied: shapes and scalars outlive the weights, and should not pin the file.
pub const COPIED_BYTES: usize = 4096;

/// A tensor, or a description of one that [`DType`] cannot express.
pub enum Contents {
    Tensor(HostTensor),
    Unsupported(String),
}

/// Reads a `TensorProto`, and gives its name too.
pub fn dense(bytes: &Bytes, files: &mut ExternalFiles, budget: &mut Budget) -> Result<(String, Contents), String> {
    let tensor: proto::Tensor = decode(bytes, budget)?;
    let Some(dtype) = DType::from_onnx(tensor.data_type.into()) else {
        return Ok((
            tensor.name,
            Contents::Unsupported(format!("a tensor of {}", DType::unsupported_name(tensor.data_type.into()))),
        ));
    };
    match read(bytes, &tensor, dtype, files, budget) {
        Ok(contents) => Ok((tensor.name, Contents::Tensor(contents))),
        Err(cause) => Err(format!("tensor {:?}: {cause}", tensor.name)),
    }
}

fn read(
    bytes: &Bytes,
    tensor: &proto::Tensor,
    dtype: DType,
    files: &mut ExternalFiles,
    budget: &mut Budget,
) -> Result<HostTensor, String> {
    let (shape, size) = checked_shape(&tensor.dims, dtype)?;
    let mut data = match (Reference::of(tensor, budget)?, &tensor.raw_data) {
        (Some(reference), _) => files.read(&reference, size)?,
        (None, Some(raw)) if !raw.is_empty() => raw.clone(),
        (None, _) => listed(bytes, dtype, budget)?,
    };
    if dtype == DType::Bool {
        budget.spend(data.len())?;
        if data.iter().any(|&byte| byte > 1) {
            data = data.iter().map(|&byte| u8::from(byte != 0)).collect();
        }
    }
    if data.len() <= COPIED_BYTES {
        budget.spend(data.len())?;
        data = Bytes::copy_from_slice(&data);
    }
    HostTensor::new(dtype, shape, data)
}

/// The shape, and the bytes that it takes.
fn checked_shape(dims: &[i64], dtype: DType) -> Result<(Vec<usize>, usize), String> {
    limits::check_rank(dims.len())?;
    let shape: Result<Vec<usize>, _> = dims.iter().map(|&dim| usize::try_from(dim)).collect();
    let shape = shape.map_err(|_| format!("its shape {dims:?} has a negative size"))?;
    // An empty tensor's other sizes must multiply too, as its strides are made from them.
    let nonzero: Vec<usize> = shape.iter().map(|&size| size.max(1)).collect();
    let size = dtype.bytes_for(&nonzero).and(dtype.bytes_for(&shape));
    Ok((shape, size.ok_or_else(|| format!("the size of its shape {dims:?} overflows"))?))
}

/// The elements in whichever typed list holds `dtype`.
fn listed(bytes: &Bytes, dtype: DType, budget: &mut Budget) -> Result<Bytes, String> {
    if let Ok(packed) = decode::<proto::PackedFloats>(bytes, budget) {
        match (dtype, &packed.float_data[..], &packed.double_data[..]) {
            (DType::F32, [data], _) | (DType::F64, _, [data]) => return Ok(data.clone()),
            _ => {}
        }
    }
    let lists: proto::TensorLists = decode(bytes, budget)?;
    Ok(match dtype {
        DType::F32 => lists.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => lists.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => lists.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U64 => lists.uint64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 => lists.uint64_data.iter().flat_map(|&x| (x as u32).to_le_bytes()).collect(),
        DType::I32 => lists.int32_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::Bool => lists.int32_data.iter().map(|&x| u8::from(x != 0)).collect(),
        // An entry holds the bits of a 16-bit float.
        DType::F16 | DType::BF16 | DType::I16 | DType::U16 => {
            lists.int32_data.iter().flat_map(|&x| (x as u16).to_le_bytes()).collect()
        }
        // An entry holds a byte: the bits of an 8-bit element, or of several smaller ones.
        DType::I8
        | DType::U8
        | DType::I4
        | DType::U4
        | DType::I2
        | DType::U2
        | DType::F4E2M1
        | DType::F8E4M3FN
        | DType::F8E4M3FNUZ
        | DType::F8E5M2
        | DType::F8E5M2FNUZ
        | DType::F8E8M0 => lists.int32_data.iter().map(|&x| x as u8).collect(),
    })
}

/// Reads a `SparseTensorProto` as a dense tensor, and gives its name too.
pub fn sparse(bytes: &Bytes, files: &mut ExternalFiles, budget: &mut Budget) -> Result<(String, Contents), String> {
    let sparse: proto::SparseTensor = decode(bytes, budget)?;
    let (name, values) = dense(&sparse.values.ok_or("a sparse tensor has no values")?, files, budget)?;
    let Contents::Tensor(values) = values else {
        return Ok((name, values));
    };
    let indices = match dense(&sparse.indices.unwrap_or_default(), files, budget)?.1 {
        Contents::Tensor(indices) => Some(indices),
        Contents::Unsupported(_) => None,
    };
    match scatter(&values, indices.as_ref(), &sparse.dims, budget) {
        Ok(tensor) => Ok((name, Contents::Tensor(tensor))),
        Err(cause) => Err(format!("sparse tensor {name:?}: {cause}")),
    }
}

fn scatter(
    values: &HostTensor,
    indices: Option<&HostTensor>,
    dims: &[i64],
    budget: &mut Budget,
) -> Result<HostTensor, String> {
    let dtype = values.dtype();
    let (shape, size) = checked_shape(dims, dtype)?;
    budget.spend(size.saturating_add(values.data().len()))?;
    let mut data = vec![0u8; size];
    if values.count() > 0 {
        let indices = indices.filter(|indices| indices.dtype().is_signed_integer() && indices.dtype().bits() >= 8);
        let indices = indices.ok_or("its indices are not signed integers")?;
        budget.spend(indices.data().len())?;
        let bounds = match *indices.shape() {
            [count] if count == values.count() => vec![shape.iter().product()],
            [count, rank] if count == values.count() && rank == shape.len() => shape.clone(),
            _ => return Err(format!("it has {} values, but indices of shape {:?}", values.count(), indices.shape())),
        };
        let mut coordinates = indices.data().chunks_exact(indices.dtype().bits() / 8).map(non_negative);
        let (source, width) = (values.data(), dtype.bits() / 8);
        for from in 0..values.count() {
            let to = bounds.iter().try_fold(0, |flat, &bound| {
                coordinates.next().flatten().filter(|&index| index < bound).map(|index| flat * bound + index)
            });
            let to = to.ok_or_else(|| format!("the index of value {from} is outside the shape {shape:?}"))?;
            match width {
                0 => {
                    let (byte, shift) = (to * dtype.bits() / 8, to * dtype.bits() % 8);
                    data[byte] |= (values.bits_at(from).expect("it is below the count") as u8) << shift;
                }
                _ => data[to * width..][..width].copy_from_slice(&source[from * width..][..width]),
            }
        }
    }
    HostTensor::new(dtype, shape, data.into())
}

/// A little-endian signed integer of any width, unless it is negative.
fn non_negative(bytes: &[u8]) -> Option<usize> {
    let value = bytes.iter().rev().fold(0u64, |value, &byte| value << 8 | u64::from(byte));
    usize::try_from(value).ok().filter(|_| bytes.last().is_some_and(|&high| high < 0x80))
}
