//! What random operators start from.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) struct Seeds {
    session: u64,
    stages_run: AtomicU64,
}

impl Seeds {
    pub fn new() -> Seeds {
        Seeds { session: RandomState::new().hash_one(()), stages_run: AtomicU64::new(0) }
    }

    /// The contents of [`SEED_SLOT`](vonnx_ir::builder::SEED_SLOT) for one run of one stage.
    pub fn next(&self) -> [[u8; 8]; 2] {
        [self.session, self.stages_run.fetch_add(1, Ordering::Relaxed)].map(u64::to_le_bytes)
    }
}
