//! Counts a session's memory against its limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What one allocator and its clones hold.
#[derive(Debug)]
pub(crate) struct Account {
    pub limit: u64,
    pub in_use: AtomicU64,
}

/// Bytes that count against an allocator's limit until this is dropped.
pub(crate) struct Charge {
    pub account: Arc<Account>,
    pub bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.in_use.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
