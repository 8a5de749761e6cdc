//! Large copies on the host, shared between threads.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// One core moves about 10 GB/s, a fifth of what the bus carries. Below this, waking others takes longer than it saves.
const PARALLEL_FROM: usize = 1 << 20;
const PIECE: usize = 64 << 10;
const MAX_HELPERS: usize = 7;
/// How long a helper with nothing to do stays awake, since copies come in bursts and waking is slow.
const PATIENCE: Duration = Duration::from_micros(300);

/// A copy that threads take a piece at a time, so a helper that wakes late holds no one up.
struct Job {
    from: *const u8,
    to: *mut u8,
    len: usize,
    /// The bytes at the front that may be read, that a thread has taken on, and that are done.
    allowed: AtomicUsize,
    claimed: AtomicUsize,
    copied: AtomicUsize,
}

// SAFETY: each piece is claimed by one thread, and the pointers are not used once all that is allowed is copied.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// False if none is left to claim for now.
    fn copy_a_piece(&self) -> bool {
        let allowed = self.allowed.load(Ordering::Acquire);
        let end = |start: usize| (start < allowed).then(|| allowed.min(start + PIECE));
        let Ok(start) = self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end) else { return false };
        let len = PIECE.min(allowed - start);
        // SAFETY: the `SharedCopy` keeps both ends borrowed until this piece is counted as copied.
        unsafe { std::ptr::copy_nonoverlapping(self.from.add(start), self.to.add(start), len) };
        drain_write_buffers();
        self.copied.fetch_add(len, Ordering::Release);
        true
    }
}

/// Stores to write-combined memory can linger in the core that made them, where the device cannot see them.
fn drain_write_buffers() {
    std::sync::atomic::fence(Ordering::SeqCst);
}

/// A copy under way. Dropping it finishes what has been allowed.
pub(crate) struct SharedCopy<'a>(Arc<Job>, PhantomData<&'a mut [u8]>);

impl SharedCopy<'_> {
    /// Lets the threads read this many bytes from the front.
    pub fn allow(&self, len: usize) {
        self.0.allowed.fetch_max(len.min(self.0.len), Ordering::Release);
    }
}

impl Drop for SharedCopy<'_> {
    fn drop(&mut self) {
        while self.0.copy_a_piece() {}
        while self.0.copied.load(Ordering::Acquire) < self.0.allowed.load(Ordering::Relaxed) {
            thread::yield_now();
        }
    }
}

type Helper = (Sender<Option<Arc<Job>>>, JoinHandle<()>);

/// Its threads start with the first large copy and end with the device.
#[derive(Default)]
pub(crate) struct Copier(OnceLock<Vec<Helper>>);

impl Copier {
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        if from.len() < PARALLEL_FROM {
            return to.copy_from_slice(from);
        }
        assert_eq!(from.len(), to.len(), "the ends of a copy must be equally long");
        // SAFETY: `from` is as long as `to`, and the copy ends with this statement.
        unsafe { self.start(from.as_ptr(), to) }.allow(from.len());
    }

    /// Wakes the helpers, which copy nothing until it is allowed.
    ///
    /// # Safety
    /// Whatever is allowed must be readable at `from`, and stay unchanged until the result is dropped, as it must be.
    pub unsafe fn start<'a>(&self, from: *const u8, to: &'a mut [u8]) -> SharedCopy<'a> {
        let (allowed, claimed, copied) = Default::default();
        let job = Arc::new(Job { from, to: to.as_mut_ptr(), len: to.len(), allowed, claimed, copied });
        self.wake(job.len, Some(&job));
        SharedCopy(job, PhantomData)
    }

    /// Wakes the helpers that a copy of `len` bytes will need in a moment.
    pub fn rouse(&self, len: usize) {
        self.wake(len, None);
    }

    fn wake(&self, len: usize, job: Option<&Arc<Job>>) {
        if len >= PARALLEL_FROM {
            for (helper, _) in self.0.get_or_init(start_helpers).iter().take(2 * len / PARALLEL_FROM) {
                // Whatever a helper does not copy, the caller does.
                let _ = helper.send(job.cloned());
            }
        }
    }
}

fn start_helpers() -> Vec<Helper> {
    let start = |_| {
        let (sender, jobs) = channel();
        let helper = thread::Builder::new().name("vonnx-copy".into());
        Some((sender, helper.spawn(move || help(&jobs)).ok()?))
    };
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get());
    (0..(cores / 2).min(MAX_HELPERS)).filter_map(start).collect()
}

fn help(jobs: &Receiver<Option<Arc<Job>>>) {
    while let Ok(mut job) = jobs.recv() {
        let mut last_busy = Instant::now();
        while last_busy.elapsed() < PATIENCE {
            if job.as_deref().is_some_and(Job::copy_a_piece) || jobs.try_recv().map(|next| job = next).is_ok() {
                last_busy = Instant::now();
            } else {
                // The system may have woken this thread on the core of the one that it is waiting for.
                thread::yield_now();
            }
        }
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        for (sender, helper) in self.0.take().unwrap_or_default() {
            drop(sender);
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_allowed_is_copied() {
        let (copier, from) = (Copier::default(), Vec::from_iter((0..3 * PARALLEL_FROM + 5).map(|at| at as u8 | 1)));
        for allowed in [0, 1, PIECE + 1, 2 * PARALLEL_FROM - 3, from.len()] {
            let mut to = vec![0; from.len()];
            // SAFETY: `from` is as long as `to`, and outlives the copy.
            let copy = unsafe { copier.start(from.as_ptr(), &mut to) };
            copy.allow(allowed / 3);
            copy.allow(allowed);
            drop(copy);
            assert!(to[..allowed] == from[..allowed] && to[allowed..].iter().all(|&byte| byte == 0), "{allowed}");
        }
    }
}
