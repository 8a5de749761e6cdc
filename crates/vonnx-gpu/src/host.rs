//! The host's reads and writes of mapped memory.

use std::fmt;
use std::sync::Arc;

use crate::memory::{Lease, Source};
use crate::vulkan::{Placement, Span};
use crate::{Device, Result};

/// Staging memory that a run fills and the host then reads in place. Only a run under way lets the device use it.
pub struct Readback {
    pub(crate) span: Span,
    _lease: Lease,
    pub(crate) device: Arc<Device>,
}

impl Readback {
    pub fn new(device: &Arc<Device>, len: u64) -> Result<Readback> {
        let lease = device.memory.lease(Source::Pool(Placement::Host), len)?;
        Ok(Readback { span: lease.span.slice(0, len), _lease: lease, device: device.clone() })
    }
}

impl AsRef<[u8]> for Readback {
    fn as_ref(&self) -> &[u8] {
        self.device.driver.audit(|auditor| auditor.host_read(self.span.addresses()));
        // SAFETY: the lease covers the span, and a run that writes it borrows it mutably until the device is done.
        unsafe {
            std::slice::from_raw_parts(self.span.host.expect("staging is mapped").as_ptr(), self.span.len as usize)
        }
    }
}

impl fmt::Debug for Readback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Readback({} bytes)", self.span.len)
    }
}

impl Device {
    /// Lets `fill` write a mapped span.
    ///
    /// # Safety
    /// The span's memory must be leased, and the device must not be using it.
    pub(crate) unsafe fn fill_mapped(&self, span: &Span, fill: impl FnOnce(&mut [u8])) {
        self.driver.audit(|auditor| auditor.host_write(span.addresses()));
        let start = span.host.expect("the span is mapped");
        // SAFETY: the mapping covers the span, and the caller vouches that nothing else touches it.
        fill(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), span.len as usize) });
    }

    /// # Safety
    /// As for [`Device::fill_mapped`].
    pub(crate) unsafe fn write_mapped(&self, span: &Span, data: &[u8]) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.fill_mapped(span, |mapped| self.copier.copy(data, mapped)) }
    }

    /// # Safety
    /// The span's memory must be leased, and the device must not be writing it.
    pub(crate) unsafe fn read_mapped(&self, span: &Span, out: &mut [u8]) {
        self.driver.audit(|auditor| auditor.host_read(span.addresses()));
        let start = span.host.expect("the span is mapped");
        // SAFETY: the mapping covers the span, and the caller vouches that nothing writes it.
        self.copier.copy(unsafe { std::slice::from_raw_parts(start.as_ptr(), span.len as usize) }, out);
    }

    /// Reads a span while the device is still filling it. Each item of `arrivals` is how many more bytes are there.
    ///
    /// # Safety
    /// The span's memory must be leased, and the device must be done with the bytes that have arrived.
    pub(crate) unsafe fn read_arriving(
        &self,
        span: &Span,
        out: &mut [u8],
        arrivals: impl Iterator<Item = Result<u64>>,
    ) -> Result<()> {
        assert_eq!(span.len, out.len() as u64, "the ends of a copy must be equally long");
        // SAFETY: the mapping covers the span, and the copy reads only what the caller says has arrived.
        let copy = unsafe { self.copier.start(span.host.expect("the span is mapped").as_ptr(), out) };
        let mut arrived = 0;
        for len in arrivals {
            let part = span.slice(arrived, len?);
            self.driver.audit(|auditor| auditor.host_read(part.addresses()));
            arrived += part.len;
            copy.allow(arrived as usize);
        }
        Ok(())
    }
}
