//! Best fit with coalescing: the book-keeping of free ranges, with no memory behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A range within one of a pool's arenas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    // The order of the fields is the order of preference: the tightest fit, then the lowest address.
    pub len: u64,
    pub arena: usize,
    pub offset: u64,
}

pub struct Bfc {
    /// Bin `n` holds the free chunks of at least 2^n bytes and less than twice that.
    bins: [BTreeSet<Chunk>; 64],
    /// Bit `n` is set if bin `n` holds any.
    filled: u64,
    /// The length of the free chunk at each arena and offset, to find neighbours.
    by_address: BTreeMap<(usize, u64), u64>,
}

impl Default for Bfc {
    fn default() -> Self {
        Bfc { bins: std::array::from_fn(|_| BTreeSet::new()), filled: 0, by_address: BTreeMap::new() }
    }
}

impl Bfc {
    /// The front of the smallest free chunk that holds `len` bytes. `len` is not 0.
    pub fn take(&mut self, len: u64) -> Option<Chunk> {
        let bin = len.ilog2();
        let in_own_bin = self.bins[bin as usize].range(Chunk { len, arena: 0, offset: 0 }..).next();
        let in_next_bin = || self.bins.get((self.filled >> bin >> 1 << 1 << bin).trailing_zeros() as usize)?.first();
        let found = *in_own_bin.or_else(in_next_bin)?;
        self.remove(found);
        if found.len > len {
            self.insert(Chunk { len: found.len - len, offset: found.offset + len, ..found });
        }
        Some(Chunk { len, ..found })
    }

    /// Frees a chunk, or adds a new arena.
    pub fn give(&mut self, mut chunk: Chunk) {
        let arena = chunk.arena;
        let before = self.by_address.range((arena, 0)..(arena, chunk.offset)).next_back();
        if let Some((&(_, offset), &len)) = before.filter(|&(&(_, offset), &len)| offset + len == chunk.offset) {
            self.remove(Chunk { len, arena, offset });
            chunk = Chunk { len: len + chunk.len, arena, offset };
        }
        let end = chunk.offset + chunk.len;
        if let Some(&len) = self.by_address.get(&(arena, end)) {
            self.remove(Chunk { len, arena, offset: end });
            chunk.len += len;
        }
        self.insert(chunk);
    }

    /// Forgets an arena of `len` bytes if all of it is free.
    pub fn remove_if_unused(&mut self, arena: usize, len: u64) -> bool {
        let unused = self.by_address.get(&(arena, 0)) == Some(&len);
        if unused {
            self.remove(Chunk { len, arena, offset: 0 });
        }
        unused
    }

    pub fn free_ranges(&self, arena: usize) -> impl Iterator<Item = Range<u64>> {
        self.by_address.range((arena, 0)..(arena + 1, 0)).map(|(&(_, offset), &len)| offset..offset + len)
    }

    fn insert(&mut self, chunk: Chunk) {
        let bin = chunk.len.ilog2();
        self.bins[bin as usize].insert(chunk);
        self.filled |= 1 << bin;
        self.by_address.insert((chunk.arena, chunk.offset), chunk.len);
    }

    fn remove(&mut self, chunk: Chunk) {
        let bin = chunk.len.ilog2();
        self.bins[bin as usize].remove(&chunk);
        if self.bins[bin as usize].is_empty() {
            self.filled &= !(1 << bin);
        }
        self.by_address.remove(&(chunk.arena, chunk.offset));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ARENAS: [u64; 3] = [300, 64, 1000];

    /// The best fit, found from a map of which bytes are taken.
    fn best_fit(taken: &[Vec<bool>], len: u64) -> Option<Chunk> {
        let mut gaps = Vec::new();
        for (arena, bytes) in taken.iter().enumerate() {
            let mut offset = 0;
            for run in bytes.chunk_by(|a, b| a == b) {
                gaps.extend((!run[0] && run.len() as u64 >= len).then_some((run.len(), arena, offset)));
                offset += run.len() as u64;
            }
        }
        gaps.into_iter().min().map(|(_, arena, offset)| Chunk { len, arena, offset })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_a_byte_map_and_coalesces_fully(actions in prop::collection::vec((any::<bool>(), 1..200u64), 0..200)) {
            let mut bfc = Bfc::default();
            ARENAS.iter().enumerate().for_each(|(arena, &len)| bfc.give(Chunk { len, arena, offset: 0 }));
            let mut taken = ARENAS.map(|len| vec![false; len as usize]);
            let mut live: Vec<Chunk> = Vec::new();
            for (frees, number) in actions {
                let frees = frees && !live.is_empty();
                let changed = if frees {
                    let chunk = live.swap_remove(number as usize % live.len());
                    bfc.give(chunk);
                    Some(chunk)
                } else {
                    let chunk = bfc.take(number);
                    prop_assert_eq!(chunk, best_fit(&taken, number));
                    live.extend(chunk);
                    chunk
                };
                if let Some(chunk) = changed {
                    taken[chunk.arena][chunk.offset as usize..][..chunk.len as usize].fill(!frees);
                }
            }
            live.into_iter().for_each(|chunk| bfc.give(chunk));
            prop_assert!(ARENAS.iter().enumerate().all(|(arena, &len)| bfc.remove_if_unused(arena, len)));
            prop_assert_eq!(bfc.take(1), None);
        }
    }
}
