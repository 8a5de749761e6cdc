//! Read-only data that may move between the GPU's memory and the host's.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::memory::Fit;
use crate::{Allocator, Buffer, Result, Stream};

/// Kernels read it wherever it is. It moves only while no run is reading any.
#[derive(Clone, Debug)]
pub struct Weight(Arc<Shared>);

/// Names a weight without keeping it.
#[derive(Clone, Debug)]
pub struct WeakWeight(Weak<Shared>);

#[derive(Debug)]
struct Shared {
    buffer: Mutex<Buffer>,
    /// `None` for one that stays where it is.
    owner: Option<Allocator>,
    priority: AtomicU32,
}

impl Weight {
    /// Takes over a buffer from [`Allocator::alloc_for_weight`], which nothing may write from now on.
    pub fn new(allocator: &Allocator, buffer: Buffer) -> Weight {
        let weight = Weight::of(buffer, Some(allocator.clone()));
        allocator.device().residency.list(&weight);
        weight
    }

    pub(crate) fn fixed(buffer: Buffer) -> Weight {
        Weight::of(buffer, None)
    }

    fn of(buffer: Buffer, owner: Option<Allocator>) -> Weight {
        Weight(Arc::new(Shared { buffer: Mutex::new(buffer), owner, priority: AtomicU32::new(0) }))
    }

    /// Where it is now. The buffer keeps its contents if the weight moves on.
    pub fn buffer(&self) -> Buffer {
        self.0.buffer.lock().clone()
    }

    pub fn downgrade(&self) -> WeakWeight {
        WeakWeight(Arc::downgrade(&self.0))
    }

    pub(crate) fn belongs_to(&self, allocator: &Allocator) -> bool {
        self.0.owner.as_ref().is_some_and(|owner| owner.shares_limit_with(allocator))
    }

    /// Its claim to the GPU's memory: 0 if it is never read, and one more for each doubling of the work that a step does per byte of it.
    pub(crate) fn priority(&self) -> u32 {
        self.0.priority.load(Ordering::Relaxed)
    }

    /// Notes a step that reads `bytes` of it. Returns whether that raises its priority.
    pub(crate) fn note_reader(&self, work: u64, bytes: u64) -> bool {
        // The shift tells tables apart, of which a step reads only a small part.
        let priority = 1 + ((u128::from(work) << 20) / u128::from(bytes.max(1))).max(1).ilog2();
        self.0.priority.fetch_max(priority, Ordering::Relaxed) < priority
    }

    /// Moves it to the other memory. No run may be reading it.
    pub(crate) fn relocate(&self, stream: &Stream) -> Result<()> {
        let (from, owner) = (self.buffer(), self.0.owner.as_ref().expect("only weights with owners are listed"));
        let to = if from.is_spilled() {
            owner.alloc_on_gpu(from.len(), Fit::Tight)
        } else {
            owner.alloc_spilled(from.len())
        }?;
        stream.copy(&from, &to)?;
        to.wait()?;
        *self.0.buffer.lock() = to;
        stream.device().constant_writes.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

impl WeakWeight {
    pub fn upgrade(&self) -> Option<Weight> {
        self.0.upgrade().map(Weight)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}
