//! The parts of an allocation whose newest bytes are still on the host.

use std::ops::Range;

use bytes::Bytes;

/// Offsets with their bytes. No two overlap.
#[derive(Default)]
pub struct Patches(Vec<(usize, Bytes)>);

impl Patches {
    pub fn write(&mut self, offset: usize, bytes: Bytes) {
        self.erase(&(offset..offset + bytes.len()));
        self.0.push((offset, bytes));
    }

    /// The bytes of `range`, if one patch holds them all.
    pub fn read(&self, range: &Range<usize>) -> Option<Bytes> {
        let (start, bytes) =
            self.0.iter().find(|(start, bytes)| *start <= range.start && range.end <= start + bytes.len())?;
        Some(bytes.slice(range.start - start..range.end - start))
    }

    /// Any one patch that reaches into `range`.
    pub fn within(&self, range: &Range<usize>) -> Option<(Range<usize>, Bytes)> {
        let placed = self.0.iter().map(|(start, bytes)| (*start..start + bytes.len(), bytes));
        placed.filter(|(place, _)| overlap(place, range)).map(|(place, bytes)| (place, bytes.clone())).next()
    }

    pub fn erase(&mut self, range: &Range<usize>) {
        while let Some((place, bytes)) = self.within(range) {
            self.0.retain(|(start, _)| *start != place.start);
            if place.start < range.start {
                self.0.push((place.start, bytes.slice(..range.start - place.start)));
            }
            if range.end < place.end {
                self.0.push((range.end, bytes.slice(range.end - place.start..)));
            }
        }
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_byte_is_the_last_one_written(edits in prop::collection::vec((0..24usize, 1..12usize, any::<bool>()), 0..16)) {
            let (mut patches, mut expected) = (Patches::default(), [None; 36]);
            for (turn, (start, len, is_write)) in edits.into_iter().enumerate() {
                let bytes: Vec<u8> = (0..len).map(|index| (turn * 16 + index) as u8).collect();
                for (slot, &byte) in expected[start..].iter_mut().zip(&bytes) {
                    *slot = is_write.then_some(byte);
                }
                if is_write { patches.write(start, bytes.into()) } else { patches.erase(&(start..start + len)) }
            }
            for (index, byte) in expected.into_iter().enumerate() {
                prop_assert_eq!(patches.read(&(index..index + 1)).map(|bytes| bytes[0]), byte);
            }
        }
    }
}
