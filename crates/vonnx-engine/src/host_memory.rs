//! Host memory for outputs, taken back when the caller drops them.
//!
//! A large allocation comes fresh from the system each time, and faulting its pages in takes longer than filling them.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// The system's allocator keeps smaller blocks itself.
const SMALLEST_KEPT: usize = 128 << 10;
const MOST_KEPT_BYTES: usize = 256 << 20;
const MOST_KEPT_BLOCKS: usize = 64;

/// The oldest first.
type Spares = Mutex<Vec<Vec<u8>>>;

#[derive(Default)]
pub(crate) struct HostMemory(Arc<Spares>);

/// Bytes with any contents, which go back to their [`HostMemory`] if that is still there.
pub(crate) struct HostBlock {
    bytes: Vec<u8>,
    home: Weak<Spares>,
}

impl HostMemory {
    /// `None` if the system has no room.
    pub fn take(&self, len: usize) -> Option<HostBlock> {
        let mut spares = self.0.lock();
        let spare = spares.iter().rposition(|spare| spare.len() == len).map(|position| spares.remove(position));
        // A block that fits no output is from other shapes, which may never come back.
        if spare.is_none() && len >= SMALLEST_KEPT && !spares.is_empty() {
            spares.remove(0);
        }
        drop(spares);
        let bytes = spare.or_else(|| bytemuck::allocation::try_zeroed_vec(len).ok())?;
        Some(HostBlock { bytes, home: Arc::downgrade(&self.0) })
    }
}

impl HostBlock {
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for HostBlock {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade().filter(|_| self.bytes.len() >= SMALLEST_KEPT) else { return };
        // In a forked child, the lock may be held by a thread that is gone.
        let Some(mut spares) = home.try_lock() else { return };
        let kept: usize = spares.iter().map(Vec::len).sum();
        if spares.len() < MOST_KEPT_BLOCKS && kept + self.bytes.len() <= MOST_KEPT_BYTES {
            spares.push(std::mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_reused_only_once_every_clone_is_gone() {
        let memory = HostMemory::default();
        let take = || memory.take(SMALLEST_KEPT).unwrap().into_bytes();
        let first = take();
        let (clone, address) = (first.clone(), first.as_ptr());
        drop(first);
        let second = take();
        assert_ne!(second.as_ptr(), address);
        drop(clone);
        assert_eq!(take().as_ptr(), address);
    }

    #[test]
    fn changing_sizes_leave_no_blocks_behind() {
        let memory = HostMemory::default();
        (0..10).for_each(|extra| drop(memory.take(SMALLEST_KEPT + extra)));
        assert_eq!(memory.0.lock().len(), 1);
    }
}
