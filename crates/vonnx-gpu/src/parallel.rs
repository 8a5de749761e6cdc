//! Shares out host work at load, with no pool whose threads would outlive it.

use std::sync::LazyLock;
use std::thread;

use parking_lot::Mutex;

/// Starting more takes longer than a millisecond's work gains from them.
const MAX_THREADS: usize = 8;
/// Compilers recurse over expressions, and generated ones can be deep.
pub(crate) const DEEP_STACK: usize = 16 << 20;

/// Calls `work` on each item, on this thread and on up to one more for each further item.
pub fn in_parallel<T>(items: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get()));
    let (threads, items) = (items.len().min(*CORES).min(MAX_THREADS), Mutex::new(items));
    let next = || items.lock().next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    on_threads((1..threads).map(|_| thread::Builder::new().name("vonnx-load".into())), drain, drain);
}

/// Calls `own` on this thread, and `other` on a new one with a deep stack. If that cannot start, they run in turn.
pub fn side_by_side<A, B: Send>(own: impl FnOnce() -> A, other: impl FnOnce() -> B + Send) -> (A, B) {
    let (other, theirs, mut ours) = (Mutex::new(Some(other)), Mutex::new(None), None);
    let work = || other.lock().take().into_iter().for_each(|other| *theirs.lock() = Some(other()));
    let helper = thread::Builder::new().name("vonnx-load".into()).stack_size(DEEP_STACK);
    on_threads([helper].into_iter(), work, || ours = Some(own()));
    work();
    ours.zip(theirs.into_inner()).expect("both have run")
}

/// Calls `work` on each of `threads` that starts, and `meanwhile` on this one. Returns when all have ended.
pub(crate) fn on_threads(
    threads: impl Iterator<Item = thread::Builder>,
    work: impl Fn() + Sync,
    meanwhile: impl FnOnce(),
) {
    thread::scope(|scope| {
        let others: Vec<_> = threads.filter_map(|thread| thread.spawn_scoped(scope, &work).ok()).collect();
        meanwhile();
        // Joining waits for the threads' ends, where leaving the scope would wait only for their work.
        for other in others {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}
