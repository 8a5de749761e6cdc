//! Counts that show tests which route the data took.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Counter {
        Counter(AtomicU64::new(0))
    }

    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub static PARTITIONS_COMPILED: Counter = Counter::new();
/// Copies made on the stream of the session that owns the tensor.
pub static OWNER_COPIES: Counter = Counter::new();
/// Copies of tensors that have no session, and copies from host to host.
pub static FALLBACK_COPIES: Counter = Counter::new();
/// Bytes of tensors that went between the host and the GPU, in a copy or as part of a run.
pub static HOST_BYTES: Counter = Counter::new();
/// Bytes of inputs that the engine was given in place.
pub static LENT_BYTES: Counter = Counter::new();
