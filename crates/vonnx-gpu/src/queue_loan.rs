//! Keeps a thread that has borrowed a queue from waiting for it.

use std::cell::Cell;

use crate::{Error, Result, ensure_not_forked};

thread_local! {
    /// Whether this thread is inside `Device::with_queue`.
    static HOLDS_QUEUE: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as holding a queue, until it is dropped.
pub(crate) struct QueueLoan(());

impl QueueLoan {
    pub fn new() -> QueueLoan {
        HOLDS_QUEUE.set(true);
        QueueLoan(())
    }
}

impl Drop for QueueLoan {
    fn drop(&mut self) {
        HOLDS_QUEUE.set(false);
    }
}

/// Work that needs a queue would wait for ever on the thread that has borrowed it, or in a forked child.
pub(crate) fn ensure_queues_are_usable() -> Result<()> {
    ensure_not_forked()?;
    match HOLDS_QUEUE.get() {
        true => Err(Error::Invalid("vonnx cannot use a device while this thread holds a queue in with_queue".into())),
        false => Ok(()),
    }
}
