//! The tensors that go into a run and come out of it.

use vonnx_gpu::{Buffer, Stream};
use vonnx_ir::container::Container;
use vonnx_ir::import::limits::MAX_RANK;
use vonnx_ir::{DType, HostTensor};

use crate::{Context, Error, Result};

#[derive(Clone, Debug)]
pub enum Tensor {
    Host(HostTensor),
    Device(DeviceTensor),
}

/// A dense, row-major tensor that fills its buffer.
#[derive(Clone, Debug)]
pub struct DeviceTensor {
    dtype: DType,
    shape: Vec<usize>,
    buffer: Buffer,
}

/// Where an output is to go.
#[derive(Debug)]
pub enum Place {
    Host,
    /// On the host, but still in staging memory. That saves a copy for a small result that is soon copied and dropped.
    Staging,
    Device,
    /// The front of this buffer. It may overlap inputs and other outputs, and is then written after all reads.
    ///
    /// A key/value cache that lies exactly on its past is not copied: only its new rows are written.
    Into(Buffer),
    /// The same, for a result that the caller will download next. Its copy starts as soon as the GPU has it.
    Outbound(Buffer),
}

/// Chooses the place of an output, given its index, type and shape.
pub(crate) type Placer<'a> = dyn FnMut(usize, DType, &[usize]) -> Result<Place> + 'a;

impl DeviceTensor {
    /// A tensor at the front of `buffer`.
    pub fn new(dtype: DType, shape: Vec<usize>, buffer: Buffer) -> Result<DeviceTensor> {
        match dtype.bytes_for(&shape).map(|bytes| bytes as u64).filter(|&bytes| bytes <= buffer.len()) {
            Some(bytes) if bytes == buffer.len() => Ok(DeviceTensor { dtype, shape, buffer }),
            Some(bytes) => Ok(DeviceTensor { dtype, shape, buffer: buffer.slice(0, bytes)? }),
            None => Err(Error::Invalid(format!("{dtype} of shape {shape:?} does not fit in {} bytes", buffer.len()))),
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn upload(context: &Context, dtype: DType, shape: Vec<usize>, bytes: &[u8]) -> Result<DeviceTensor> {
        let buffer = context.allocator.alloc(bytes.len() as u64)?;
        context.stream.upload(&buffer, bytes)?;
        DeviceTensor::new(dtype, shape, buffer)
    }

    pub fn download(&self, stream: &Stream) -> Result<HostTensor> {
        let mut bytes = vec![0; self.buffer.len() as usize];
        stream.download(&self.buffer, &mut bytes)?;
        HostTensor::new(self.dtype, self.shape.clone(), bytes.into()).map_err(Error::internal)
    }
}

impl Tensor {
    /// The same tensor on the device, uploaded if need be.
    pub fn to_device(&self, context: &Context) -> Result<Tensor> {
        let Tensor::Host(host) = self else { return Ok(self.clone()) };
        DeviceTensor::upload(context, host.dtype(), host.shape().to_vec(), host.data()).map(Tensor::Device)
    }

    pub(crate) fn to_host(&self, context: &Context) -> Result<HostTensor> {
        match self {
            Tensor::Host(host) => Ok(host.clone()),
            Tensor::Device(device) => device.download(&context.stream),
        }
    }

    /// Its rank, if that is beyond the limit and it is no container. Tracing would take it for one.
    pub(crate) fn excessive_rank(&self) -> Option<usize> {
        let is_container = self.container().is_some_and(|container| container.shape() == self.shape());
        Some(self.shape().len()).filter(|&rank| rank > MAX_RANK && !is_container)
    }

    /// What it stands for, if that is not a tensor.
    pub(crate) fn container(&self) -> Option<Container> {
        Container::of_rank(self.shape().len())
    }

    /// The same bytes as another type or shape of the same size.
    pub(crate) fn viewed_as(&self, dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
        match self {
            Tensor::Host(host) => {
                HostTensor::new(dtype, shape, host.data().clone()).map(Tensor::Host).map_err(Error::internal)
            }
            Tensor::Device(device) => DeviceTensor::new(dtype, shape, device.buffer.clone()).map(Tensor::Device),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Tensor::Host(tensor) => tensor.dtype(),
            Tensor::Device(tensor) => tensor.dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Tensor::Host(tensor) => tensor.shape(),
            Tensor::Device(tensor) => &tensor.shape,
        }
    }
}
