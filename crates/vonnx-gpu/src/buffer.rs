//! Device memory that knows who last used it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::account::Charge;
use crate::memory::Lease;
use crate::sharing::SharedBlock;
use crate::switches::Fault;
use crate::vulkan::{Point, Span};
use crate::window::{WINDOW, Window};
use crate::{Device, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The submissions that may still be using an allocation.
#[derive(Default)]
struct Uses {
    /// Each writer waits for the one before, so the last stands for all.
    writer: Option<Point>,
    readers: Vec<Point>,
    /// Counts the host's writes and the device's.
    writes: u64,
    /// A copy of some of the present contents.
    prefetched: Option<Window>,
}

impl Uses {
    fn note_write(&mut self) {
        self.writes += 1;
        self.prefetched = None;
    }
}

struct Allocation {
    /// `None` for a caller's buffer, and for one that another API shares.
    memory: Option<(Lease, Charge)>,
    shared: Option<SharedBlock>,
    /// A semaphore has been awaited for it, and none has been signalled since.
    is_acquired: AtomicBool,
    uses: Mutex<Uses>,
    /// A recording holds it, and does not look at its uses on each run.
    is_constant: AtomicBool,
    device: Arc<Device>,
}

/// A range of an allocation, which is freed when its last range is dropped and the device has finished with it.
#[derive(Clone)]
pub struct Buffer {
    allocation: Arc<Allocation>,
    pub(crate) span: Span,
}

impl Buffer {
    pub(crate) fn leased(device: &Arc<Device>, lease: Lease, len: u64, charge: Charge) -> Buffer {
        device.memory.count_use(lease.span.len, charge.is_spilled);
        Buffer::new(device, lease.span.slice(0, len), Some((lease, charge)))
    }

    pub(crate) fn new(device: &Arc<Device>, span: Span, memory: Option<(Lease, Charge)>) -> Buffer {
        Buffer::over(device, span, memory, None)
    }

    pub(crate) fn shared(device: &Arc<Device>, shared: SharedBlock) -> Buffer {
        Buffer::over(device, shared.block.span, None, Some(shared))
    }

    fn over(device: &Arc<Device>, span: Span, memory: Option<(Lease, Charge)>, shared: Option<SharedBlock>) -> Buffer {
        let (uses, is_acquired, is_constant) = Default::default();
        let allocation = Allocation { memory, shared, is_acquired, uses, is_constant, device: device.clone() };
        Buffer { allocation: Arc::new(allocation), span }
    }

    pub fn len(&self) -> u64 {
        self.span.len
    }

    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.span.address
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.allocation.device
    }

    /// A part of this buffer, which keeps the whole allocation alive.
    pub fn slice(&self, offset: u64, len: u64) -> Result<Buffer> {
        if offset.checked_add(len).is_none_or(|end| end > self.len()) {
            let whole = self.len();
            return Err(Error::Invalid(format!(
                "{len} bytes at offset {offset} lie outside a buffer of {whole} bytes"
            )));
        }
        Ok(Buffer { allocation: self.allocation.clone(), span: self.span.slice(offset, len) })
    }

    /// Whether the two share any byte.
    pub fn overlaps(&self, other: &Buffer) -> bool {
        let (ours, theirs) = (self.span.addresses(), other.span.addresses());
        Arc::ptr_eq(self.device(), other.device()) && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Returns when all submitted work that uses this buffer is done, on whichever stream.
    pub fn wait(&self) -> Result<()> {
        self.wait_for(Access::Write)
    }

    /// Whether submitted work is still to write this buffer.
    pub fn is_being_written(&self) -> bool {
        self.allocation.uses.lock().writer.as_ref().is_some_and(|writer| !self.device().driver.is_done(writer))
    }

    pub(crate) fn charge(&self) -> Option<&Charge> {
        self.allocation.memory.as_ref().map(|(_, charge)| charge)
    }

    /// Whether it is a weight's, in the host's memory.
    pub fn is_spilled(&self) -> bool {
        self.charge().is_some_and(|charge| charge.is_spilled)
    }

    /// Whether it is a caller's own, or shared with another API.
    pub fn is_external(&self) -> bool {
        self.allocation.memory.is_none()
    }

    pub(crate) fn shared_block(&self) -> Option<&SharedBlock> {
        self.allocation.shared.as_ref()
    }

    pub(crate) fn is_acquired(&self) -> bool {
        self.allocation.is_acquired.load(Ordering::SeqCst)
    }

    pub(crate) fn set_acquired(&self, is_acquired: bool) {
        self.allocation.is_acquired.store(is_acquired, Ordering::SeqCst);
    }

    /// Whether its owner learns that work on it is done only from the call's return.
    pub(crate) fn needs_host_wait(&self) -> bool {
        self.is_external() && !self.is_acquired()
    }

    pub(crate) fn mapped_pieces(&self) -> Option<Vec<Span>> {
        self.allocation.memory.as_ref()?.0.mapped_pieces(&self.span)
    }

    pub(crate) fn mark_constant(&self) {
        self.allocation.is_constant.store(true, Ordering::SeqCst);
    }

    /// Blocks until the host may access the buffer in this way.
    pub(crate) fn wait_for(&self, access: Access) -> Result<()> {
        let mut waits = Vec::new();
        self.add_waits(access, &mut waits);
        self.device().driver.wait_all(&waits)
    }

    /// Adds what an access has to wait for. A submission holds the device's `ordering` from here to `note_use`.
    pub(crate) fn add_waits(&self, access: Access, waits: &mut Vec<Point>) {
        if self.device().driver.switches.has(Fault::SkipBufferWaits) {
            return;
        }
        let uses = self.allocation.uses.lock();
        let readers = uses.readers.iter().filter(|_| access == Access::Write);
        uses.writer.iter().chain(readers).filter(|point| !point.is_known_done()).for_each(|point| point.add_to(waits));
    }

    /// Keeps the window that `start` gives for as long as nothing has written the allocation since that call began.
    pub(crate) fn keep_prefetched(&self, start: impl FnOnce() -> Result<Window>) -> Result<()> {
        let writes = self.allocation.uses.lock().writes;
        let window = start()?;
        let mut uses = self.allocation.uses.lock();
        uses.prefetched = (uses.writes == writes).then_some(window);
        Ok(())
    }

    /// The first window of a download of this buffer, if that has been started.
    pub(crate) fn take_prefetched(&self) -> Option<Window> {
        let first = self.span.slice(0, WINDOW.min(self.len()));
        self.allocation.uses.lock().prefetched.take_if(|window| window.from == first)
    }

    /// For writes that no submission of ours makes.
    pub(crate) fn note_host_write(&self) {
        self.allocation.uses.lock().note_write();
    }

    pub(crate) fn note_use(&self, access: Access, point: &Point) {
        let mut uses = self.allocation.uses.lock();
        match access {
            Access::Read => point.add_to(&mut uses.readers),
            Access::Write => {
                uses.note_write();
                uses.writer = Some(point.clone());
                uses.readers.clear();
                if self.allocation.is_constant.load(Ordering::SeqCst) {
                    self.device().constant_writes.fetch_add(1, Ordering::SeqCst);
                }
            }
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:#x})", self.len(), self.address())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Uses { writer, readers: mut pending, .. } = std::mem::take(self.uses.get_mut());
        pending.extend(writer);
        if self.device.driver.switches.has(Fault::FreeEarly) {
            pending.clear();
        }
        if let Some((lease, charge)) = self.memory.take() {
            self.device.memory.count_free(lease.span.len, charge.is_spilled);
            self.device.memory.retire(pending, lease);
        } else {
            // The caller may destroy the buffer next. A lost device no longer uses it either.
            let _ = self.device.driver.wait_all(&pending);
        }
    }
}
