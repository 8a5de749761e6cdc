//! ORT's tensors, and the context through which a kernel reaches them.

use std::ptr::{null, null_mut};

use bytes::Bytes;
use vonnx_ir::{DType, HostTensor};

use super::slice;
use super::sys::{self, ONNXTensorElementDataType, OrtKernelContext, OrtMemoryDevice, OrtValue};
use crate::Result;

/// ONNX's code for one of ORT's element types. They number three types differently.
pub(super) fn onnx_code(code: ONNXTensorElementDataType) -> i64 {
    /// float8e8m0, which is newer than the header that `sys` follows.
    const POWER_OF_TWO: ONNXTensorElementDataType = 26;
    match code {
        POWER_OF_TWO => DType::F8E8M0 as i64,
        sys::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2 => DType::U2 as i64,
        sys::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 => DType::I2 as i64,
        _ => code.into(),
    }
}

pub fn dtype_of(code: ONNXTensorElementDataType) -> Result<DType> {
    let code = onnx_code(code);
    DType::from_onnx(code).ok_or_else(|| error!("a tensor of {}", DType::unsupported_name(code)))
}

impl OrtMemoryDevice {
    pub fn is_host(&self) -> bool {
        // SAFETY: a plain query.
        unsafe { function!(ep.MemoryDevice_GetDeviceType)(self) == sys::OrtMemoryInfoDeviceType_CPU }
    }

    /// Host memory that no other device may be writing, as one may write pinned memory.
    pub fn is_plain_host(&self) -> bool {
        // SAFETY: a plain query.
        self.is_host() && unsafe { function!(ep.MemoryDevice_GetMemoryType)(self) == sys::OrtDeviceMemoryType_DEFAULT }
    }

    /// The index of the Vulkan adapter, if this is the plugin's kind of memory.
    pub fn adapter(&self) -> Option<usize> {
        // SAFETY: plain queries.
        unsafe {
            let ours = function!(ep.MemoryDevice_GetDeviceType)(self) == sys::OrtMemoryInfoDeviceType_GPU
                && function!(ep.MemoryDevice_GetVendorId)(self) == crate::devices::MEMORY_VENDOR_ID;
            ours.then(|| function!(ep.MemoryDevice_GetDeviceId)(self) as usize)
        }
    }
}

impl OrtValue {
    /// Whether this is an optional that holds nothing.
    pub fn is_none(&self) -> Result<bool> {
        // SAFETY: a plain query.
        unsafe { get!(HasValue(self)) }.map(|has_value| has_value == 0)
    }

    pub fn is_on_host(&self) -> bool {
        // SAFETY: the device is null or lives as long as the value.
        unsafe { function!(ep.Value_GetMemoryDevice)(self).as_ref() }.is_none_or(OrtMemoryDevice::is_host)
    }

    /// ONNX's code for the element type, and the shape.
    pub fn layout(&self) -> Result<(ONNXTensorElementDataType, &[i64])> {
        let (mut code, mut dims, mut rank) = (0, null(), 0);
        // SAFETY: the dimensions live as long as the value.
        unsafe {
            call!(GetTensorElementTypeAndShapeDataReference(self, &mut code, &mut dims, &mut rank))?;
            Ok((code, slice(dims, rank)))
        }
    }

    pub fn dtype_and_shape(&self) -> Result<(DType, Vec<usize>)> {
        let (code, dims) = self.layout()?;
        Ok((dtype_of(code)?, dims.iter().map(|&dim| dim as usize).collect()))
    }

    pub fn holds_strings(&self) -> Result<bool> {
        Ok(self.layout()?.0 == sys::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    }

    /// The address and the size in bytes. Off the host, the address is a tagged pointer. Fails for strings.
    pub fn data(&self) -> Result<(*mut u8, usize)> {
        // SAFETY: plain queries.
        unsafe { Ok((get!(GetTensorData(self))?.cast_mut().cast(), get!(GetTensorSizeInBytes(self))?)) }
    }

    /// Reads a tensor in host memory, with `keep` to copy or borrow its bytes.
    pub fn to_host(&self, keep: impl FnOnce(&[u8]) -> Bytes) -> Result<HostTensor> {
        if !self.is_on_host() {
            return Err(error!("the tensor is not in host memory"));
        }
        let (dtype, shape) = self.dtype_and_shape()?;
        let (data, len) = self.data()?;
        // SAFETY: a host tensor's bytes live as long as the value.
        HostTensor::new(dtype, shape, keep(unsafe { slice(data, len) })).map_err(crate::Error::Other)
    }

    /// Fills a host tensor of strings from another of the same shape.
    pub fn copy_strings_from(&self, source: &OrtValue) -> Result<()> {
        let count: i64 = source.layout()?.1.iter().product();
        for index in 0..count as usize {
            // SAFETY: ORT checks types and indices, and sizes the string that the second call fills.
            unsafe {
                let len = get!(GetStringTensorElementLength(source, index))?;
                let string =
                    get!(GetResizedStringTensorElementBuffer(std::ptr::from_ref(self).cast_mut(), index, len))?;
                call!(GetStringTensorElement(source, len, index, string.cast()))?;
            }
        }
        Ok(())
    }
}

impl OrtKernelContext {
    pub fn input(&self, index: usize) -> Result<&OrtValue> {
        // SAFETY: the input is null or lives as long as the context.
        unsafe { get!(KernelContext_GetInput(self, index))?.as_ref() }.ok_or_else(|| error!("input {index} is missing"))
    }

    /// Has ORT allocate the output, or check the one that the user bound.
    pub fn output(&self, index: usize, shape: &[i64]) -> Result<&OrtValue> {
        let mut value = null_mut();
        // SAFETY: the context is opaque, so our reference covers none of what ORT changes. The output lives as long.
        unsafe {
            let context = std::ptr::from_ref(self).cast_mut();
            call!(KernelContext_GetOutput(context, index, shape.as_ptr(), shape.len(), &mut value))?;
            value.as_ref().ok_or_else(|| error!("output {index} is missing"))
        }
    }
}
