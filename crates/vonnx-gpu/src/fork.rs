//! What becomes of a process that is forked while Vulkan is in use.
//!
//! The child has copies of the driver's objects and of every lock, but none of the threads that serve or hold them.
//! So it must neither use nor destroy anything on a device, and cannot open another: drivers keep process-wide state.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::{Error, Result};

static USES: AtomicUsize = AtomicUsize::new(0);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static INHERITS_DRIVERS: AtomicBool = AtomicBool::new(false);

/// Whether this process, or one that it descends from, was forked while Vulkan was in use.
pub fn is_forked() -> bool {
    IS_FORKED.load(SeqCst)
}

/// Comes before taking any lock that another thread may have held at the fork.
pub fn ensure_not_forked() -> Result<()> {
    if is_forked() { Err(Error::Forked) } else { Ok(()) }
}

/// Whether it was forked after the drivers were loaded, even with no device open. Not every driver need start again.
pub(crate) fn inherits_drivers() -> bool {
    INHERITS_DRIVERS.load(SeqCst)
}

/// Marks Vulkan as in use, until it is dropped.
pub(crate) struct InUse(());

impl InUse {
    pub fn new() -> Result<InUse> {
        ensure_not_forked()?;
        #[cfg(unix)]
        watch_for_forks();
        USES.fetch_add(1, SeqCst);
        Ok(InUse(()))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        USES.fetch_sub(1, SeqCst);
    }
}

#[cfg(unix)]
fn watch_for_forks() {
    // Not a `Once`, which a fork could leave running for ever. Registering twice is harmless.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        INHERITS_DRIVERS.store(true, SeqCst);
        if USES.load(SeqCst) > 0 {
            IS_FORKED.store(true, SeqCst);
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            skip_inherited_exit_handlers();
        }
    }
    if !IS_WATCHING.load(SeqCst) {
        // SAFETY: the handler touches atomics and glibc's own state, which glibc has made usable by then.
        IS_WATCHING.store(unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0, SeqCst);
    }
}

/// Drivers and layers register exit handlers that wait for their threads, or that close what the parent still uses.
/// Handlers run newest first, so this one comes after the child's own, and ends the process before any of those.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn skip_inherited_exit_handlers() {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        // SAFETY: null stands for every stream, and the process is ending anyway.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(status)
        }
    }
    // SAFETY: the handler ignores its argument, and this library is never unloaded.
    unsafe { on_exit(leave, null_mut()) };
}

/// Holds something that keeps a device open. A forked child leaks it, as it still belongs to the parent.
#[derive(Clone, Debug)]
pub struct LeakOnFork<T>(ManuallyDrop<T>);

impl<T> LeakOnFork<T> {
    pub fn new(value: T) -> LeakOnFork<T> {
        LeakOnFork(ManuallyDrop::new(value))
    }

    /// The value, for work on its device.
    pub fn usable(&mut self) -> Result<&mut T> {
        ensure_not_forked().map(|()| &mut *self.0)
    }

    pub fn into_inner(self) -> T {
        // SAFETY: the wrapper is never dropped or used again.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl<T> Deref for LeakOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for LeakOnFork<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for LeakOnFork<T> {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: this is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
