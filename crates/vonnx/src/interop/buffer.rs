//! The caller's buffers as tensors, and tensors as buffers.

use std::fmt;

use vonnx_engine::{Context, DeviceTensor};
use vonnx_gpu::ash::vk::Handle;
use vonnx_gpu::{LeakOnFork, RawBuffer};

use super::Device;
use crate::{DType, Error, Result, Tensor};

/// Where a tensor's bytes are.
///
/// vonnx's buffers have the usages `STORAGE_BUFFER`, `UNIFORM_BUFFER`, `INDIRECT_BUFFER`, `SHADER_DEVICE_ADDRESS`,
/// `TRANSFER_SRC` and `TRANSFER_DST`, and belong to the device's queue family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferRange {
    /// The `VkBuffer`, which may be longer than the tensor.
    pub buffer: u64,
    /// Where the tensor starts in it. From the [bucketized](crate::AllocatorKind::Bucketized) allocator this is 0.
    pub offset: u64,
    /// The tensor's size in bytes.
    pub len: u64,
    /// The device address of its first byte, a multiple of 16.
    pub address: u64,
}

impl BufferRange {
    pub(super) fn from_gpu(&RawBuffer { buffer, offset, len, address }: &RawBuffer) -> BufferRange {
        BufferRange { buffer: buffer.as_raw(), offset, len, address }
    }
}

/// A range of your own `VkBuffer`, or of memory that another API shares.
///
/// Every call that uses it returns with its work done, unless you order that with a [`Semaphore`](super::Semaphore).
#[derive(Clone)]
pub struct Buffer {
    pub(super) range: LeakOnFork<vonnx_gpu::Buffer>,
    context: LeakOnFork<Context>,
}

impl Device {
    /// Uses `len` bytes of your `VkBuffer` in place, from an `offset` that is a multiple of 16.
    ///
    /// # Safety
    /// - `buffer` belongs to this device and its queue family, holds the range, and is bound to memory.
    /// - It has the usages `STORAGE_BUFFER`, `SHADER_DEVICE_ADDRESS`, `TRANSFER_SRC` and `TRANSFER_DST`.
    /// - It outlives the result, its clones, and the tensors that view it.
    /// - While a call into vonnx reads the range nothing else writes it, and while one writes it nothing else uses it.
    ///   That includes your own submissions, which you wait for first or order with a semaphore, and other buffers over the same memory.
    pub unsafe fn wrap_buffer(&self, buffer: u64, offset: u64, len: u64) -> Result<Buffer> {
        // SAFETY: the caller makes the same promises.
        let range = unsafe { vonnx_gpu::Buffer::from_raw(&self.0.device, Handle::from_raw(buffer), offset, len) };
        Ok(self.buffer(range.map_err(Error::from_gpu)?))
    }

    pub(super) fn buffer(&self, range: vonnx_gpu::Buffer) -> Buffer {
        Buffer { range: LeakOnFork::new(range), context: self.0.clone() }
    }
}

impl Buffer {
    /// The front of the range as a dense tensor, without a copy. It shows whatever the buffer holds when it is read.
    ///
    /// For [`DType::Bool`], each byte must be 0 or 1.
    pub fn tensor(&self, dtype: DType, shape: impl Into<Vec<usize>>) -> Result<Tensor> {
        view(dtype, shape.into(), vonnx_gpu::Buffer::clone(&self.range), &self.context)
    }

    /// A part of the range, from an `offset` that is a multiple of 16. For semaphores, the parts and the whole are one.
    pub fn slice(&self, offset: u64, len: u64) -> Result<Buffer> {
        if !offset.is_multiple_of(16) {
            return Err(Error::invalid(format!("offset {offset} is not a multiple of 16")));
        }
        let range = self.range.slice(offset, len).map_err(Error::from_gpu)?;
        Ok(Buffer { range: LeakOnFork::new(range), context: self.context.clone() })
    }

    /// Copies a tensor, from the host or any device, to the front of the range.
    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        tensor.copy_to(&self.range, &self.context)
    }
}

impl Tensor {
    /// Waits until the tensor is written, and says where it is on its device; `None` for a host tensor.
    ///
    /// Only read the range, and keep the tensor until your work on it is done.
    pub fn vulkan_buffer(&self) -> Result<Option<BufferRange>> {
        let Some(buffer) = self.device_buffer() else { return Ok(None) };
        buffer.wait_until_written().map_err(Error::from_gpu)?;
        Ok(Some(BufferRange::from_gpu(&buffer.raw())))
    }

    pub(super) fn copy_to(&self, to: &vonnx_gpu::Buffer, context: &Context) -> Result<()> {
        let copied = match self.device_buffer() {
            Some(from) => context.stream.copy(from, to),
            None => context.stream.upload(to, &self.bytes()?),
        };
        copied.map_err(Error::from_gpu)
    }
}

pub(super) fn view(dtype: DType, shape: Vec<usize>, buffer: vonnx_gpu::Buffer, context: &Context) -> Result<Tensor> {
    let tensor = DeviceTensor::new(dtype.to_ir(), shape, buffer).map_err(Error::from_engine)?;
    Ok(Tensor::from_engine(vonnx_engine::Tensor::Device(tensor), context))
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range.fmt(f)
    }
}
