//! The run that this thread is in, from ORT's `OnRunStart` to its `OnRunEnd`.
//!
//! It only decides what may wait on the host. Who owns a tensor is always read from its pointer, and a thread that
//! knows of no run, as in ORT's parallel mode, copies at once.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::allocation::{Allocation, Span};
use super::owners::Owner;
use crate::loan::Lender;
use crate::{Result, counters};

/// Up to this size, one more copy on the host is cheaper than one more submission.
pub const SMALL_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RunId(u64);

struct Run {
    id: RunId,
    owner: Owner,
    /// While [`COMPUTES`] has this value, ORT is still copying the caller's inputs, which outlive the run.
    borrows_at: Option<u64>,
    fed_from_host: bool,
    lender: Lender,
    patched: Vec<Weak<Allocation>>,
}

/// Shared, because a run may compute on any thread. Another run's count can only cost this one a copy.
static COMPUTES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

/// ORT may free tensors while the thread is ending, when `RUN` is gone.
fn with_run<T>(body: impl FnOnce(&mut Run) -> Option<T>) -> Option<T> {
    RUN.try_with(|run| run.borrow_mut().as_mut().and_then(body)).ok().flatten()
}

fn with_run_of<T>(span: &Span, body: impl FnOnce(&mut Run) -> T) -> Option<T> {
    with_run(|run| (span.born_in() == Some(run.id)).then(|| body(run)))
}

/// # Safety
/// If `may_borrow`, what ORT copies to the GPU before it calls [`note_compute`] stays unchanged until [`end`].
pub unsafe fn start(owner: Owner, may_borrow: bool) -> Result<()> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    // An operator of one session may run another session.
    end()?;
    let id = RunId(NEXT.fetch_add(1, Ordering::Relaxed));
    let borrows_at = may_borrow.then(|| COMPUTES.load(Ordering::SeqCst));
    RUN.set(Some(Run { id, owner, borrows_at, fed_from_host: false, lender: Lender::default(), patched: Vec::new() }));
    Ok(())
}

/// Puts on the GPU whatever outlives the run.
pub fn end() -> Result<()> {
    let Some(run) = RUN.take() else { return Ok(()) };
    let mut settled = Ok(());
    for allocation in run.patched.iter().filter_map(Weak::upgrade) {
        settled = settled.and(allocation.settle());
    }
    assert!(run.lender.is_repaid(), "an input is still borrowed after its run");
    settled
}

/// This thread's run, if it is one of `owner`'s.
pub fn of(owner: Owner) -> Option<RunId> {
    with_run(|run| (run.owner == owner).then_some(run.id))
}

/// Whether the span was allocated in this thread's run.
pub fn has_made(span: &Span) -> bool {
    with_run_of(span, |_| ()).is_some()
}

pub fn note_compute() {
    COMPUTES.fetch_add(1, Ordering::SeqCst);
}

/// An exception may end a run without notice, but not without freeing its inputs.
pub fn note_free() {
    with_run(|run| run.borrows_at.take());
}

/// Takes a copy that ORT's data transfer asks for, without a copy if it is an input of the run.
pub fn feed(span: &Span, bytes: &[u8]) -> Result<()> {
    let lent = with_run_of(span, |run| {
        run.fed_from_host = true;
        let is_input = run.borrows_at == Some(COMPUTES.load(Ordering::SeqCst));
        // SAFETY: the promise made to `start`. `end` lets go of the bytes.
        is_input.then(|| patch(run, span, unsafe { run.lender.lend(bytes) }))
    });
    match lent.flatten() {
        Some(()) => counters::LENT_BYTES.add(bytes.len()),
        None => write(span, bytes, || Bytes::copy_from_slice(bytes))?,
    }
    Ok(())
}

/// Fills `span` from the host. A small tensor of this run stays there, in the form that `keep` gives.
pub fn write(span: &Span, bytes: &[u8], keep: impl FnOnce() -> Bytes) -> Result<()> {
    if span.len() <= SMALL_BYTES && with_run_of(span, |run| patch(run, span, keep())).is_some() {
        return Ok(());
    }
    span.upload(bytes)
}

/// Whether the host is likely to read an output next. A caller who feeds from there reads from there.
pub fn goes_to_host(span: &Span) -> bool {
    with_run_of(span, |run| run.fed_from_host) == Some(true)
}

fn patch(run: &mut Run, span: &Span, bytes: Bytes) {
    span.patch(bytes);
    // A Loop may make any number of tensors in one run.
    if run.patched.len() == run.patched.capacity() {
        run.patched.retain(|allocation| allocation.strong_count() > 0);
        run.patched.sort_unstable_by_key(Weak::as_ptr);
        run.patched.dedup_by_key(|allocation| allocation.as_ptr());
        run.patched.reserve(run.patched.len());
    }
    run.patched.push(Arc::downgrade(span.allocation()));
}
