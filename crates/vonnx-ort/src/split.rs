//! Keeps a model's inputs as they were until its run ends, though the caller may have bound outputs onto them.
//!
//! The engine does that within a partition. But a partition of a split model cannot see the inputs of those that follow
//! it, so it keeps an [`Original`] of whatever it overwrites in the caller's memory.

use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex, RwLock};

use crate::Result;
use crate::boundary::Boundary;
use crate::memory::{Original, Span, current_run};

/// What a session's provider and partitions share.
#[derive(Default)]
pub struct Split {
    /// `None` if one partition is the whole model.
    pub boundary: RwLock<Option<Boundary>>,
    runs: Mutex<Runs>,
    all_ended: Condvar,
}

#[derive(Default)]
struct Runs {
    threads: Vec<ThreadId>,
    /// Each with the thread of its run. In ORT's parallel mode other threads compute, and the run is unknown.
    originals: Vec<(Option<ThreadId>, Original)>,
}

impl Runs {
    fn has_unowned_originals(&mut self) -> bool {
        self.originals.iter().any(|(thread, _)| thread.is_none())
    }
}

impl Split {
    pub fn start_run(&self) {
        // An exception may have ended this thread's last run without notice.
        self.end_run();
        self.runs.lock().threads.push(thread::current().id());
    }

    /// An original of an unknown run lasts until all have ended, and until then none may return or start.
    pub fn end_run(&self) {
        let (mut runs, this) = (self.runs.lock(), thread::current().id());
        runs.threads.retain(|&thread| thread != this);
        let is_last = runs.threads.is_empty();
        runs.originals.retain(|(thread, _)| !is_last && *thread != Some(this));
        if is_last {
            self.all_ended.notify_all();
        }
        self.all_ended.wait_while(&mut runs, Runs::has_unowned_originals);
    }

    /// Whether a partition that reads this value wants what the run has written, and not an original.
    pub fn is_output(&self, name: &str) -> bool {
        self.boundary.read().as_ref().is_some_and(|boundary| boundary.outputs.contains(name))
    }

    /// Called before a partition with these inputs writes `output` to `span`.
    pub fn before_writing(&self, output: &str, span: &Span, inputs: &[(&str, Span)]) -> Result<()> {
        let boundary = self.boundary.read();
        let Some(boundary) = boundary.as_ref().filter(|boundary| boundary.outputs.contains(output)) else {
            return Ok(());
        };
        if current_run::has_made(span) || !span.was_written() {
            return Ok(());
        }
        // A key/value cache that is updated in place must not be copied at each step.
        let is_state = span.len() > current_run::SMALL_BYTES
            && inputs.iter().any(|(name, input)| input == span && boundary.private_inputs.contains(*name));
        let original = Original::keep(span, !is_state, boundary.copies_inputs_late)?;
        let mut runs = self.runs.lock();
        let thread = Some(thread::current().id()).filter(|this| runs.threads.contains(this));
        runs.originals.push((thread, original));
        Ok(())
    }
}
