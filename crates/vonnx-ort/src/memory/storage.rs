//! The memory behind one of ORT's tensors.

use std::marker::PhantomData;

use super::allocation::Span;
use crate::Result;
use crate::ort::sys::OrtValue;

pub enum Storage<'a> {
    /// Also any tensor with no elements.
    Host(HostMemory<'a>),
    Device(Span),
}

impl Storage<'_> {
    pub fn of(value: &OrtValue) -> Result<Storage<'_>> {
        let (data, len) = value.data()?;
        match len == 0 || value.is_on_host() {
            true => Ok(Storage::Host(HostMemory { data, len, value: PhantomData })),
            false => Span::resolve(data.addr(), len).map(Storage::Device),
        }
    }

    pub fn span(&self) -> Option<&Span> {
        if let Storage::Device(span) = self { Some(span) } else { None }
    }

    pub fn len(&self) -> usize {
        match self {
            Storage::Host(host) => host.len,
            Storage::Device(span) => span.len(),
        }
    }
}

pub struct HostMemory<'a> {
    data: *mut u8,
    len: usize,
    value: PhantomData<&'a OrtValue>,
}

impl HostMemory<'_> {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a host tensor's bytes live as long as the value.
        unsafe { crate::ort::slice(self.data, self.len) }
    }

    /// # Safety
    /// ORT gave us the tensor to write, and nothing else refers to its bytes meanwhile.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller's promise, and the bytes live as long as the value.
        if self.len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.data, self.len) } }
    }

    /// # Safety
    /// ORT gave us the tensor to write, and `source` is readable. The two may overlap.
    pub unsafe fn fill(&mut self, source: *const [u8]) -> Result<()> {
        if source.len() != self.len {
            return Err(error!("cannot copy {} bytes to a tensor of {}", source.len(), self.len));
        }
        if self.len > 0 {
            // SAFETY: the caller's promise, and both have this length.
            unsafe { self.data.copy_from(source.cast(), self.len) }
        }
        Ok(())
    }
}
