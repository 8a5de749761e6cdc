//! The caches of layers with a sliding window, which forget the tokens that no layer sees any more.
//!
//! Such a cache is written in place like any other. When it is full, its latest rows move to a new one.

use vonnx_engine::{Context, DeviceTensor, Result};
use vonnx_ir::HostTensor;

use super::cache::{Resizer, capacity_for, rows};
use super::{Entry, Extent, MARGIN};

/// The least room that a move makes for new tokens.
const SLACK: usize = 128;

pub(super) struct Windows {
    /// The most tokens that a layer sees, its own included.
    size: usize,
    /// The position of the caches' first row. After a failure some may still start earlier.
    first: usize,
    saved: Option<Saved>,
    is_restoring: bool,
}

/// The caches as they were before they forgot the mark. They are on the host, so that the GPU holds only one window.
struct Saved {
    first: usize,
    length: usize,
    tensors: Vec<HostTensor>,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    first: usize,
    capacity: usize,
}

fn sliding(entries: &mut [Entry]) -> impl Iterator<Item = &mut Entry> {
    entries.iter_mut().filter(|entry| entry.layout.kind.window().is_some())
}

impl Windows {
    pub fn new(size: usize) -> Windows {
        Windows { size, first: 0, saved: None, is_restoring: false }
    }

    pub fn first(&self) -> usize {
        self.first
    }

    /// Whether caches that start at `first` have all that the token after the first `length` sees.
    fn serve(&self, first: usize, length: usize) -> bool {
        first == 0 || first + self.size <= length + 1
    }

    /// The most tokens, up to `length`, that the caches can go back to.
    pub fn reach(&self, length: usize) -> usize {
        match &self.saved {
            _ if self.serve(self.first, length) => length,
            Some(saved) if self.serve(saved.first, length.min(saved.length)) => length.min(saved.length),
            _ => 0,
        }
    }

    /// `length` is its own [reach](Self::reach).
    pub fn rewind(&mut self, length: usize) {
        let is_held = self.serve(self.first, length);
        match &mut self.saved {
            Some(saved) if length > 0 => {
                saved.length = saved.length.min(length);
                if !is_held {
                    (self.first, self.is_restoring) = (saved.first, true);
                }
            }
            _ if length > 0 => {}
            _ => *self = Windows::new(self.size),
        }
    }

    /// Where the caches must lie for a step, unless they can stay as they are.
    pub fn move_for(&self, entries: &[Entry], extent: &Extent) -> Option<Span> {
        let caches = || entries.iter().filter(|entry| entry.layout.kind.window().is_some());
        let capacity = rows(&caches().next()?.tensor);
        let are_alike = caches().all(|entry| (entry.first, rows(&entry.tensor)) == (self.first, capacity));
        if are_alike && !self.is_restoring && extent.held + extent.width < self.first + capacity {
            return None;
        }
        let first = self.first.max(extent.least.saturating_sub(self.size + MARGIN));
        // A prompt then moves them at every other chunk.
        let end = extent.longest.clamp(extent.held + extent.width, extent.held + 2 * extent.width);
        Some(Span { first, capacity: capacity_for(end - first + SLACK) })
    }

    /// Saves the caches first, if they would forget what follows `mark` tokens.
    pub fn move_to(
        &mut self,
        Span { first, capacity }: Span,
        entries: &mut [Entry],
        [mark, held]: [usize; 2],
        resizer: &Resizer,
        context: &Context,
    ) -> Result<()> {
        if let Some(saved) = self.saved.as_ref().filter(|_| self.is_restoring) {
            for (entry, host) in sliding(entries).zip(&saved.tensors) {
                entry.tensor = DeviceTensor::upload(context, host.dtype(), host.shape().to_vec(), host.data())?;
                entry.first = saved.first;
            }
            self.is_restoring = false;
        }
        let forgets_mark = (1..=held).contains(&mark) && self.serve(self.first, mark) && !self.serve(first, mark);
        if forgets_mark && sliding(entries).all(|entry| entry.first == self.first) {
            self.saved = None;
            let tensors =
                sliding(entries).map(|entry| entry.tensor.download(&context.stream)).collect::<Result<_>>()?;
            self.saved = Some(Saved { first: self.first, length: held, tensors });
        }
        self.first = first;
        for entry in sliding(entries) {
            resizer.shift(&mut entry.tensor, first.saturating_sub(entry.first), capacity, held - first)?;
            entry.first = first;
        }
        Ok(())
    }
}
