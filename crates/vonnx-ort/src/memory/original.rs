//! What an allocation held before a run wrote an output to it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::Buffer;

use super::allocation::{Contents, Span};
use super::patches::overlap;
use crate::Result;

/// Which contents a reader gets from memory that has an [`Original`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// It reads an output of the model, and gets the newest.
    OfOutput,
    /// It reads any other value, and gets the original.
    OfInput,
    /// ORT's data transfer, which gets what [`Original::keep`] was told.
    Transfer,
}

/// An allocation's originals, the oldest first.
#[derive(Default)]
pub(super) struct Originals(Mutex<Vec<Arc<Entry>>>);

struct Entry {
    range: Range<usize>,
    contents: Option<Buffer>,
    serves_transfers: bool,
}

/// Stands in for a span's contents until it is dropped.
pub struct Original(Span, Arc<Entry>);

impl Original {
    /// Without `copies`, reading the original is an error.
    pub fn keep(span: &Span, copies: bool, serves_transfers: bool) -> Result<Original> {
        let contents = copies.then(|| span.duplicate(&span.on_device()?)).transpose()?;
        let entry = Arc::new(Entry { range: span.range(), contents, serves_transfers });
        span.allocation().originals.0.lock().push(entry.clone());
        Ok(Original(span.clone(), entry))
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        self.0.allocation().originals.0.lock().retain(|entry| !Arc::ptr_eq(entry, &self.1));
    }
}

impl Span {
    pub fn contents_for(&self, reader: Reader) -> Result<Contents> {
        let range = self.range();
        let applies = |entry: &&Arc<Entry>| {
            overlap(&entry.range, &range)
                && (reader == Reader::OfInput || reader == Reader::Transfer && entry.serves_transfers)
        };
        let entries: Vec<_> = self.allocation().originals.0.lock().iter().filter(applies).cloned().collect();
        if entries.is_empty() {
            return self.contents();
        }
        let (restored, context) = (self.duplicate(&self.on_device()?)?, self.context()?);
        for entry in entries.iter().rev() {
            let original = entry.contents.as_ref().ok_or_else(|| {
                error!("an output has updated this memory in place as another input; give the two inputs a tensor each")
            })?;
            let (start, end) = (range.start.max(entry.range.start), range.end.min(entry.range.end));
            let part = |buffer: &Buffer, origin: usize| buffer.slice((start - origin) as u64, (end - start) as u64);
            context.stream.copy(&part(original, entry.range.start)?, &part(&restored, range.start)?)?;
        }
        Ok(Contents::Device(restored))
    }
}
