//! Cancellation, which a thread's work looks for between submissions.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

thread_local! {
    static WATCHED: RefCell<Vec<CancelToken>> = const { RefCell::new(Vec::new()) };
}

/// A flag that any thread can raise, once and for all. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Makes this thread's work heed the token, beside any others that it heeds.
    pub fn watch(&self) {
        WATCHED.with_borrow_mut(|watched| watched.push(self.clone()));
    }

    /// Undoes one [`watch`](Self::watch) of this thread's. Returns whether there was one.
    pub fn unwatch(&self) -> bool {
        WATCHED.with_borrow_mut(|watched| {
            watched.iter().rposition(|other| Arc::ptr_eq(&other.0, &self.0)).map(|at| watched.remove(at)).is_some()
        })
    }
}

/// Fails if a token that this thread watches has been cancelled.
pub fn ensure_not_cancelled() -> Result<()> {
    // A thread that is ending has let go of its tokens.
    let is_cancelled = WATCHED.try_with(|watched| watched.borrow().iter().any(CancelToken::is_cancelled));
    if is_cancelled == Ok(true) { Err(Error::Cancelled) } else { Ok(()) }
}
