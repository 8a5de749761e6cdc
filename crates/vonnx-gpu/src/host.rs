//! The host's reads and writes of mapped memory.

use std::fmt;
use std::sync::Arc;

use ash::vk;

use crate::memory::{ALIGNMENT, Lease, Source};
use crate::vulkan::{Placement, Span};
use crate::{Device, Result};

/// Staging memory that a run fills and the host then reads in place. Only a run under way lets the device use it.
pub struct Readback {
    len: u64,
    lease: Lease,
    pub(crate) device: Arc<Device>,
}

impl Readback {
    pub fn new(device: &Arc<Device>, len: u64) -> Result<Readback> {
        let lease = device.memory.lease(Source::Pool(Placement::Host), len)?;
        Ok(Readback { len, lease, device: device.clone() })
    }

    pub(crate) fn span(&self) -> Span {
        self.lease.span.slice(0, self.len)
    }
}

impl AsRef<[u8]> for Readback {
    fn as_ref(&self) -> &[u8] {
        self.device.driver.audit(|auditor| auditor.host_read(self.span().addresses()));
        // SAFETY: the lease covers the span, and a run that writes it borrows it mutably until the device is done.
        unsafe { std::slice::from_raw_parts(self.span().host.expect("staging is mapped").as_ptr(), self.len as usize) }
    }
}

impl fmt::Debug for Readback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Readback({} bytes)", self.len)
    }
}

impl Device {
    /// Lets `fill` write a mapped span.
    ///
    /// # Safety
    /// The span's memory must be leased, and the device must not be using it.
    pub(crate) unsafe fn fill_mapped(&self, span: &Span, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        self.driver.audit(|auditor| auditor.host_write(span.addresses()));
        let start = span.host.expect("the span is mapped");
        // SAFETY: the mapping covers the span, and the caller vouches that nothing else touches it.
        fill(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), span.len as usize) });
        let Some(range) = incoherent_range(span) else { return Ok(()) };
        // SAFETY: the range is mapped, and aligned to atoms.
        self.driver.note("vkFlushMappedMemoryRanges", unsafe { self.driver.raw.flush_mapped_memory_ranges(&[range]) })
    }

    /// Lets the host see what the device has written to a mapped span.
    pub(crate) fn invalidate(&self, span: &Span) -> Result<()> {
        let Some(range) = incoherent_range(span) else { return Ok(()) };
        // SAFETY: the range is mapped, and aligned to atoms.
        let outcome = unsafe { self.driver.raw.invalidate_mapped_memory_ranges(&[range]) };
        self.driver.note("vkInvalidateMappedMemoryRanges", outcome)
    }

    /// # Safety
    /// As for [`Device::fill_mapped`].
    pub(crate) unsafe fn write_mapped(&self, span: &Span, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.fill_mapped(span, |mapped| self.copier.copy(data, mapped)) }
    }

    /// # Safety
    /// The span's memory must be leased, and the device must not be writing it.
    pub(crate) unsafe fn read_mapped(&self, span: &Span, out: &mut [u8]) -> Result<()> {
        self.invalidate(span)?;
        self.driver.audit(|auditor| auditor.host_read(span.addresses()));
        let start = span.host.expect("the span is mapped");
        // SAFETY: the mapping covers the span, and the caller vouches that nothing writes it.
        self.copier.copy(unsafe { std::slice::from_raw_parts(start.as_ptr(), span.len as usize) }, out);
        Ok(())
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
            self.invalidate(&part)?;
            arrived += part.len;
            copy.allow(arrived as usize);
        }
        Ok(())
    }
}

/// No device has larger atoms than leases are aligned to, so the range stays within the span's lease.
fn incoherent_range(span: &Span) -> Option<vk::MappedMemoryRange<'static>> {
    let memory = span.incoherent.filter(|_| span.len > 0)?;
    let (start, end) = (span.offset / ALIGNMENT * ALIGNMENT, (span.offset + span.len).next_multiple_of(ALIGNMENT));
    Some(vk::MappedMemoryRange::default().memory(memory).offset(start).size(end - start))
}
