//! One whole `VkBuffer` for each tensor, recycled by size class.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ALIGNMENT;
use crate::vulkan::{Block, Driver, Placement, Span};
use crate::{Error, Result};

/// A tensor takes an idle buffer of up to this many times its class, so sizes that vary need few buffers.
const LOOSEST_FIT: u64 = 2;
/// All buffers together stay within this many times the most that tensors have needed at once.
const MOST_OVER_PEAK: u64 = 2;

#[derive(Default)]
pub struct Buckets {
    /// By the order in which they were freed.
    idle: BTreeMap<u64, Block>,
    /// The length and the key of each.
    by_len: BTreeSet<(u64, u64)>,
    frees: u64,
    /// The bytes of all buffers, idle or not.
    held: u64,
    /// The sum of the live tensors' classes, and the most that it has been.
    needed: u64,
    peak: u64,
}

impl Buckets {
    /// The span starts the block, and has the size of its class.
    pub fn take(&mut self, driver: &Arc<Driver>, len: u64) -> Result<(Span, Block)> {
        let largest = driver.largest_block();
        if len > largest {
            let reason = "the bucketized allocator gives each tensor one allocation; try the pooled allocator";
            return Err(Error::TooLarge { asked: len, largest, reason });
        }
        let class = size_class(len).min(largest);
        let peak = self.peak.max(self.needed + class);
        let fitting = self.by_len.range((class, 0)..=(LOOSEST_FIT * class, u64::MAX)).next().copied();
        let block = match fitting.and_then(|(_, key)| self.remove(key)) {
            Some(block) => block,
            None => {
                self.shrink_to(MOST_OVER_PEAK * peak - class);
                Block::new(driver, class, Placement::Device).inspect(|_| self.held += class)?
            }
        };
        (self.needed, self.peak) = (self.needed + class, peak);
        Ok((block.span.slice(0, class), block))
    }

    pub fn give(&mut self, span: &Span, block: Block) {
        self.needed -= span.len;
        self.frees += 1;
        self.by_len.insert((block.span.len, self.frees));
        self.idle.insert(self.frees, block);
    }

    pub fn trim(&mut self) {
        self.shrink_to(0);
        self.peak = self.needed;
    }

    fn remove(&mut self, key: u64) -> Option<Block> {
        self.idle.remove(&key).inspect(|block| _ = self.by_len.remove(&(block.span.len, key)))
    }

    /// Frees the buffers that have been idle for longest.
    fn shrink_to(&mut self, most: u64) {
        while self.held > most {
            let Some(block) = self.idle.keys().next().copied().and_then(|oldest| self.remove(oldest)) else { return };
            self.held -= block.span.len;
        }
    }
}

/// Four classes to each doubling waste at most a fifth of a buffer, where powers of two waste up to half.
pub fn size_class(len: u64) -> u64 {
    len.next_multiple_of((1 << len.ilog2() >> 2).max(ALIGNMENT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_hold_their_sizes_and_waste_little() {
        assert_eq!([1, 256, 257, 4096, 4097, 7169].map(size_class), [256, 256, 512, 4096, 5120, 8192]);
        for len in (1024..1 << 34).step_by(7_654_321) {
            let class = size_class(len);
            assert!(class >= len && class - len <= class / 5 && size_class(class) == class, "{len}");
        }
    }
}
