//! Tensors and their element types.

use std::ffi::c_void;

use vonnx::interop::BufferRange;
use vonnx::{DType, Tensor};

use super::arguments::{Growing, array, required, write_struct};
use super::error::{Error, Out, Result, Status, guard, produce};

const DTYPES: [(i32, DType); 23] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
    (17, DType::F8E4M3FN),
    (18, DType::F8E4M3FNUZ),
    (19, DType::F8E5M2),
    (20, DType::F8E5M2FNUZ),
    (21, DType::U4),
    (22, DType::I4),
    (23, DType::F4E2M1),
    (24, DType::F8E8M0),
    (25, DType::U2),
    (26, DType::I2),
];

pub fn dtype_of(code: i32) -> Result<DType> {
    let found = DTYPES.iter().find(|entry| entry.0 == code).map(|entry| entry.1);
    found.ok_or_else(|| Error::invalid(format!("{code} is not an element type that vonnx has")))
}

pub fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().find(|entry| entry.1 == dtype).map_or(0, |entry| entry.0)
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TensorInfo {
    dtype: i32,
    rank: usize,
    shape: *const usize,
    bytes: u64,
    buffer: u64,
    offset: u64,
    address: u64,
}

impl TensorInfo {
    pub fn of_type(dtype: DType) -> TensorInfo {
        let shape = std::ptr::null();
        TensorInfo { dtype: code_of(dtype), rank: 0, shape, bytes: 0, buffer: 0, offset: 0, address: 0 }
    }

    /// It points into `shape`.
    pub fn new(dtype: DType, shape: &[usize], range: Option<&BufferRange>) -> TensorInfo {
        // An empty tensor's other sizes may be huge.
        let bits = shape.iter().fold(dtype.bits() as u64, |bits, &size| bits.wrapping_mul(size as u64));
        let (buffer, offset, address) = range.map_or((0, 0, 0), |range| (range.buffer, range.offset, range.address));
        let (rank, shape) = (shape.len(), shape.as_ptr());
        TensorInfo { dtype: code_of(dtype), rank, shape, bytes: bits.div_ceil(8), buffer, offset, address }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tensor_new(
    dtype: i32,
    shape: *const usize,
    rank: usize,
    data: *const c_void,
    bytes: usize,
    tensor: Out<Tensor>,
) -> Status {
    produce(tensor, || {
        // SAFETY: the header's contract.
        let (shape, data) = unsafe { (array(shape, rank, "shape")?, array(data.cast::<u8>(), bytes, "data")?) };
        Ok(Tensor::from_bytes(dtype_of(dtype)?, shape, data.to_vec())?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tensor_get_info(tensor: Option<&Tensor>, info: *mut Growing<TensorInfo>) -> Status {
    guard(|| {
        let tensor = required(tensor, "tensor")?;
        let found = TensorInfo::new(tensor.dtype(), tensor.shape(), tensor.vulkan_buffer()?.as_ref());
        // SAFETY: the header's contract.
        unsafe { write_struct(info, "info", found) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tensor_read(tensor: Option<&Tensor>, data: *mut c_void, bytes: usize) -> Status {
    guard(|| {
        let contents = required(tensor, "tensor")?.bytes()?;
        if contents.len() != bytes {
            return Err(Error::invalid(format!("the tensor has {} bytes, not {bytes}", contents.len())));
        }
        required((bytes == 0 || !data.is_null()).then_some(()), "data")?;
        // SAFETY: the header's contract; a copy of no bytes may go anywhere.
        unsafe { data.cast::<u8>().copy_from_nonoverlapping(contents.as_ptr(), bytes) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tensor_free(tensor: Option<Box<Tensor>>) {
    super::free(tensor);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_the_code_that_onnx_gives_it() {
        for dtype in vonnx_ir::DType::ALL {
            assert_eq!(dtype_of(dtype as i32).ok().map(|found| found.to_string()), Some(dtype.to_string()));
        }
    }
}
