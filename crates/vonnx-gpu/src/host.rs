//! The host's reads and writes of mapped memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::Device;
use crate::vulkan::Span;

/// One core moves about 10 GB/s, a fifth of what the bus carries. Below this, waking others takes longer than it saves.
const PARALLEL_FROM: usize = 1 << 20;
const PIECE: usize = 128 << 10;
const MAX_HELPERS: usize = 5;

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
}

/// A copy that threads take a piece at a time, so a helper that wakes late holds no one up.
struct Job {
    from: *const u8,
    to: *mut u8,
    len: usize,
    claimed: AtomicUsize,
    copied: AtomicUsize,
}

// SAFETY: each piece is claimed by one thread, and the pointers are not used once all are claimed.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self) {
        loop {
            let start = self.claimed.fetch_add(PIECE, Ordering::Relaxed);
            if start >= self.len {
                return;
            }
            let len = PIECE.min(self.len - start);
            // SAFETY: `Copier::copy` keeps both slices borrowed until this piece is counted as copied.
            unsafe { std::ptr::copy_nonoverlapping(self.from.add(start), self.to.add(start), len) };
            drain_write_buffers();
            self.copied.fetch_add(len, Ordering::Release);
        }
    }
}

/// Stores to write-combined memory can linger in the core that made them, where the device cannot see them.
fn drain_write_buffers() {
    std::sync::atomic::fence(Ordering::SeqCst);
}

type Helper = (Sender<Arc<Job>>, JoinHandle<()>);

/// Threads for large copies. They start with the first such copy and end with the device.
#[derive(Default)]
pub(crate) struct Copier(OnceLock<Vec<Helper>>);

impl Copier {
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        if from.len() < PARALLEL_FROM {
            return to.copy_from_slice(from);
        }
        assert_eq!(from.len(), to.len(), "the ends of a copy must be equally long");
        let (claimed, copied) = Default::default();
        let job = Arc::new(Job { from: from.as_ptr(), to: to.as_mut_ptr(), len: from.len(), claimed, copied });
        for (helper, _) in self.0.get_or_init(start_helpers).iter().take(2 * job.len / PARALLEL_FROM) {
            // Whatever a helper does not copy, this thread does.
            let _ = helper.send(job.clone());
        }
        job.work();
        while job.copied.load(Ordering::Acquire) < job.len {
            thread::yield_now();
        }
    }
}

fn start_helpers() -> Vec<Helper> {
    let start = |_| {
        let (sender, jobs) = channel::<Arc<Job>>();
        let helper = thread::Builder::new().name("vonnx-copy".into());
        Some((sender, helper.spawn(move || jobs.iter().for_each(|job| job.work())).ok()?))
    };
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get());
    (0..(cores / 2).min(MAX_HELPERS)).filter_map(start).collect()
}

impl Drop for Copier {
    fn drop(&mut self) {
        for (sender, helper) in self.0.take().unwrap_or_default() {
            drop(sender);
            let _ = helper.join();
        }
    }
}
