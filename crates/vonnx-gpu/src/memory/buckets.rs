//! One whole `VkBuffer` for each tensor, recycled by size class.

use std::collections::HashMap;
use std::sync::Arc;

use super::ALIGNMENT;
use crate::vulkan::{Block, Driver, Placement};
use crate::{Error, Result};

#[derive(Default)]
pub struct Buckets(HashMap<u64, Vec<Block>>);

impl Buckets {
    pub fn take(&mut self, driver: &Arc<Driver>, len: u64) -> Result<Block> {
        let largest = driver.largest_block();
        if len > largest {
            let reason = "the bucketized allocator gives each tensor one allocation; try the pooled allocator";
            return Err(Error::TooLarge { asked: len, largest, reason });
        }
        let class = size_class(len).min(largest);
        self.0.get_mut(&class).and_then(Vec::pop).map_or_else(|| Block::new(driver, class, Placement::Device), Ok)
    }

    pub fn give(&mut self, block: Block) {
        self.0.entry(block.span.len).or_default().push(block);
    }

    pub fn trim(&mut self) {
        self.0.clear();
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
