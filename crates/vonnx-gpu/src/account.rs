//! Counts a session's memory against its limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What one allocator and its clones hold.
#[derive(Debug)]
pub(crate) struct Account {
    pub limit: u64,
    pub in_use: AtomicU64,
    /// Weights in the host's memory, which the limit leaves out.
    pub spilled: AtomicU64,
}

/// Bytes that an allocator's account holds until this is dropped.
pub(crate) struct Charge {
    pub account: Arc<Account>,
    pub bytes: u64,
    pub is_spilled: bool,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Account { in_use, spilled, .. } = &*self.account;
        if self.is_spilled { spilled } else { in_use }.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
