//! Tensors, in host memory or on a device.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use vonnx_engine::{Context, DeviceTensor};
use vonnx_gpu::LeakOnFork;
use vonnx_ir::HostTensor;

use crate::{DType, Element, Error, Result};

/// A dense, row-major array that never changes, unless it views a caller's [buffer](crate::interop::Buffer).
/// Clones share the data.
///
/// A tensor on a device keeps that device open, and may outlive the session that made it.
///
/// ```
/// let tensor = vonnx::Tensor::from_vec([2, 3], vec![1f32, 2., 3., 4., 5., 6.])?;
/// assert_eq!(tensor.dtype(), vonnx::DType::F32);
/// assert_eq!(tensor.to_vec::<f32>()?[3], 4.);
/// # Ok::<(), vonnx::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Storage);

#[derive(Clone)]
enum Storage {
    Host(HostTensor),
    Device(LeakOnFork<DeviceTensor>, LeakOnFork<Context>),
}

/// Lets a vector of elements back a tensor without a copy.
struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// A host tensor that takes over `elements` without a copy. Fails unless their number fits `shape`.
    pub fn from_vec<T: Element>(shape: impl Into<Vec<usize>>, elements: Vec<T>) -> Result<Tensor> {
        let (shape, count) = (shape.into(), elements.len());
        match HostTensor::new(T::DTYPE.to_ir(), shape.clone(), Bytes::from_owner(Elements(elements))) {
            Ok(tensor) => Ok(Tensor(Storage::Host(tensor))),
            Err(_) => Err(Error::invalid(format!("{count} elements do not make a tensor of shape {shape:?}"))),
        }
    }

    /// A host tensor that takes over little-endian `bytes` without a copy. Fails unless their number fits.
    ///
    /// For [`DType::Bool`], any byte but 0 is true.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, mut bytes: Vec<u8>) -> Result<Tensor> {
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let tensor = HostTensor::new(dtype.to_ir(), shape.into(), bytes.into()).map_err(Error::invalid)?;
        Ok(Tensor(Storage::Host(tensor)))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        DType::from_ir(match &self.0 {
            Storage::Host(tensor) => tensor.dtype(),
            Storage::Device(tensor, _) => tensor.dtype(),
        })
    }

    /// Its dimensions, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Host(tensor) => tensor.shape(),
            Storage::Device(tensor, _) => tensor.shape(),
        }
    }

    /// The [`id`](crate::DeviceInfo::id) of the device that holds it, or `None` in host memory.
    pub fn device_id(&self) -> Option<usize> {
        match &self.0 {
            Storage::Host(_) => None,
            Storage::Device(_, context) => Some(context.device.info().index),
        }
    }

    /// Copies out the elements. Fails unless `T` is their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(Error::invalid(format!("cannot read a {} tensor as {}", self.dtype(), T::DTYPE)));
        }
        Ok(T::collect(&self.bytes()?))
    }

    /// The elements as little-endian bytes: borrowed from a host tensor, downloaded from a device tensor.
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        match &self.0 {
            Storage::Host(tensor) => Ok(Cow::Borrowed(tensor.data())),
            Storage::Device(tensor, context) => {
                let size = tensor.dtype().bytes_for(tensor.shape()).expect("a tensor's size is checked as it is made");
                let buffer = tensor.buffer().slice(0, size as u64).map_err(Error::from_gpu)?;
                let mut bytes = vec![0; size];
                context.stream.download(&buffer, &mut bytes).map_err(Error::from_gpu)?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    /// The same tensor in host memory.
    pub fn to_host(&self) -> Result<Tensor> {
        match &self.0 {
            Storage::Host(_) => Ok(self.clone()),
            Storage::Device(..) => Tensor::from_bytes(self.dtype(), self.shape(), self.bytes()?.into_owned()),
        }
    }

    pub(crate) fn to_device(&self, context: &Context) -> Result<Tensor> {
        if matches!(&self.0, Storage::Device(_, owner) if Arc::ptr_eq(&owner.device, &context.device)) {
            return Ok(self.clone());
        }
        let tensor = DeviceTensor::upload(context, self.dtype().to_ir(), self.shape().to_vec(), &self.bytes()?);
        Ok(Tensor::from_engine(vonnx_engine::Tensor::Device(tensor.map_err(Error::from_engine)?), context))
    }

    /// A tensor from another device goes by way of the host.
    pub(crate) fn to_engine(&self, context: &Context) -> Result<vonnx_engine::Tensor> {
        match &self.0 {
            Storage::Host(tensor) => Ok(vonnx_engine::Tensor::Host(tensor.clone())),
            Storage::Device(tensor, owner) if Arc::ptr_eq(&owner.device, &context.device) => {
                Ok(vonnx_engine::Tensor::Device(DeviceTensor::clone(tensor)))
            }
            // The caller wrapped it to avoid a copy, so a quiet one would hide a mistake.
            Storage::Device(tensor, _) if tensor.buffer().is_external() => {
                Err(Error::invalid("an input is in a buffer that was wrapped on another device than the session's"))
            }
            Storage::Device(..) => self.to_host()?.to_engine(context),
        }
    }

    pub(crate) fn from_host(tensor: HostTensor) -> Tensor {
        Tensor(Storage::Host(tensor))
    }

    pub(crate) fn to_host_tensor(&self) -> Result<HostTensor> {
        match &self.0 {
            Storage::Host(tensor) => Ok(tensor.clone()),
            Storage::Device(tensor, context) => tensor.download(&context.stream).map_err(Error::from_engine),
        }
    }

    pub(crate) fn device_buffer(&self) -> Option<&vonnx_gpu::Buffer> {
        match &self.0 {
            Storage::Host(_) => None,
            Storage::Device(tensor, _) => Some(tensor.buffer()),
        }
    }

    pub(crate) fn from_engine(tensor: vonnx_engine::Tensor, context: &Context) -> Tensor {
        Tensor(match tensor {
            vonnx_engine::Tensor::Host(tensor) => Storage::Host(tensor),
            vonnx_engine::Tensor::Device(tensor) => {
                Storage::Device(LeakOnFork::new(tensor), LeakOnFork::new(context.clone()))
            }
        })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("device_id", &self.device_id())
            .finish_non_exhaustive()
    }
}
