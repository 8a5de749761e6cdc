//! Tensors in host memory.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use half::{bf16, f16};

use crate::DType;

/// A dense, row-major, little-endian tensor. Its bytes may be unaligned and may be a mapped file.
#[derive(Clone, Debug)]
pub struct HostTensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

#[derive(Clone, Debug)]
enum Data {
    Ready(Bytes),
    Deferred(Arc<LazyLock<Bytes, Box<dyn FnOnce() -> Bytes + Send>>>),
}

impl PartialEq for HostTensor {
    fn eq(&self, other: &HostTensor) -> bool {
        (self.dtype, &self.shape, self.data()) == (other.dtype, &other.shape, other.data())
    }
}

impl HostTensor {
    /// Fails, saying why, unless `data` has exactly the size that the type and shape need.
    pub fn new(dtype: DType, shape: Vec<usize>, data: Bytes) -> Result<Self, String> {
        match dtype.bytes_for(&shape) {
            Some(bytes) if bytes == data.len() => Ok(Self { dtype, shape, data: Data::Ready(data) }),
            Some(bytes) => Err(format!("{dtype} of shape {shape:?} needs {bytes} bytes, but there are {}", data.len())),
            None => Err(format!("the size of {dtype} of shape {shape:?} overflows")),
        }
    }

    /// A tensor whose bytes are made when they are first read. `make` must give as many as the type and shape need.
    pub(crate) fn deferred(dtype: DType, shape: Vec<usize>, make: impl FnOnce() -> Bytes + Send + 'static) -> Self {
        Self { dtype, shape, data: Data::Deferred(Arc::new(LazyLock::new(Box::new(make)))) }
    }

    /// Joins tensors that differ only in the size of `axis`. That is deferred, so the host holds one copy at a time.
    pub(crate) fn concat(parts: &[&HostTensor], axis: usize) -> Option<Self> {
        let (dtype, mut shape) = (parts.first()?.dtype(), parts[0].shape().to_vec());
        for part in parts {
            *shape.get_mut(axis)? = *part.shape().get(axis)?;
            if part.dtype() != dtype || part.shape() != shape || dtype.bits() < 8 || part.count() == 0 {
                return None;
            }
        }
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let (lines, parts) = (shape[..axis].iter().product(), Vec::from_iter(parts.iter().copied().cloned()));
        Some(HostTensor::deferred(dtype, shape, move || {
            let line = |line: usize| {
                parts.iter().filter_map(move |part| part.data().chunks(part.data().len() / lines).nth(line))
            };
            (0..lines).flat_map(line).collect::<Vec<_>>().concat().into()
        }))
    }

    pub fn is_deferred(&self) -> bool {
        matches!(self.data, Data::Deferred(_))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &Bytes {
        match &self.data {
            Data::Ready(bytes) => bytes,
            Data::Deferred(bytes) => bytes,
        }
    }

    pub fn count(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// The bits of the element at a row-major position, if there is one.
    pub fn bits_at(&self, position: usize) -> Option<u64> {
        if position >= self.count() {
            return None;
        }
        let size = self.dtype.bits() / 8;
        if size == 0 {
            let (bits, start) = (self.dtype.bits(), position * self.dtype.bits());
            return Some(u64::from(self.data()[start / 8] >> (start % 8) & ((1 << bits) - 1)));
        }
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.data()[position * size..][..size]);
        Some(u64::from_le_bytes(bytes))
    }

    /// Its elements, if they are floats of 16 or 32 bits.
    pub(crate) fn floats(&self) -> Option<Vec<f32>> {
        let (halves, words) = (self.data().as_chunks().0.iter(), self.data().as_chunks().0.iter());
        match self.dtype {
            DType::F32 => Some(words.map(|bytes| f32::from_le_bytes(*bytes)).collect()),
            DType::F16 => Some(halves.map(|bytes| f16::from_le_bytes(*bytes).into()).collect()),
            DType::BF16 => Some(halves.map(|bytes| bf16::from_le_bytes(*bytes).into()).collect()),
            _ => None,
        }
    }

    /// A copy that does not keep the original's memory or file alive.
    pub fn detached(&self) -> HostTensor {
        HostTensor { data: Data::Ready(Bytes::copy_from_slice(self.data())), ..self.clone() }
    }
}
