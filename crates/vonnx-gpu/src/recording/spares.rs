//! Memory that one run hands to the next.

use crate::memory::{Lease, Memory, Source};
use crate::vulkan::Placement;
use crate::{Allocator, Buffer, Result, Stream};

/// The scratch and the staging of a finished run. A run like it takes them over, and asks no pool for anything.
#[derive(Default)]
pub struct Spares {
    buffers: Vec<Buffer>,
    leases: Vec<(Placement, Lease)>,
}

impl Spares {
    pub(super) fn new(buffers: Vec<Buffer>, leases: Vec<(Placement, Lease)>) -> Spares {
        Spares { buffers, leases }
    }

    /// Whether they can serve a run with this allocator.
    pub(super) fn suit(&self, allocator: &Allocator) -> bool {
        self.buffers.first().is_some_and(|buffer| allocator.owns(buffer))
    }

    pub(super) fn allocate(&mut self, allocator: &Allocator, len: u64) -> Result<Buffer> {
        match self.buffers.iter().position(|buffer| buffer.len() == len) {
            Some(found) => Ok(self.buffers.remove(found)),
            None => allocator.alloc(len),
        }
    }

    pub(super) fn lease(&mut self, stream: &Stream, placement: Placement, len: u64) -> Result<Lease> {
        let source = Source::Pool(placement);
        let padded = Memory::padded(source, len);
        match self.leases.iter().position(|(place, lease)| *place == placement && lease.span.len == padded) {
            Some(found) => Ok(self.leases.remove(found).1),
            None => stream.device().memory.lease(source, len),
        }
    }
}
