//! Spreads a plan's scratch over several blocks, for devices that limit the size of one.

use crate::{Buffer, Plan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// In bytes. There is at least one.
    pub sizes: Vec<u64>,
    /// For each buffer, its block and its offset there. Both are 0 if the plan gives it no offset.
    pub places: Vec<(usize, u64)>,
}

/// No block exceeds `largest`, unless one buffer does.
///
/// A block is a window on the plan's arena, and each buffer lies wholly in one. So buffers share bytes only if they do in
/// the arena, and the plan's order holds for them.
pub fn split(buffers: &[Buffer], plan: &Plan, largest: u64) -> Blocks {
    if plan.scratch_bytes <= largest {
        let places = plan.offsets.iter().map(|offset| (0, offset.unwrap_or(0))).collect();
        return Blocks { sizes: vec![plan.scratch_bytes], places };
    }
    let placed = plan.offsets.iter().zip(buffers).enumerate().filter(|(_, (_, buffer))| buffer.size > 0);
    let mut placed: Vec<_> =
        placed.filter_map(|(index, (offset, buffer))| Some(((*offset)?, buffer.size, index))).collect();
    placed.sort_unstable();
    let (mut starts, mut sizes, mut places) = (vec![0], vec![0], vec![(0, 0); buffers.len()]);
    for (offset, size, index) in placed {
        let mut block = starts.partition_point(|start| offset + size - start > largest);
        if size > largest || block == starts.len() {
            block = starts.len();
            starts.push(offset);
            sizes.push(0);
        }
        places[index] = (block, offset - starts[block]);
        sizes[block] = (offset - starts[block] + size).max(sizes[block]);
    }
    Blocks { sizes, places }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    /// For buffers at these offsets and of these sizes.
    fn split_at(largest: u64, placed: &[(u64, u64)]) -> (Vec<u64>, Vec<(usize, u64)>) {
        let buffers = Vec::from_iter(placed.iter().map(|&(_, size)| Buffer { size, home: Home::Scratch }));
        let offsets = placed.iter().map(|&(offset, _)| Some(offset)).collect();
        let scratch_bytes = placed.iter().map(|(offset, size)| offset + size).max().unwrap();
        let Blocks { sizes, places } = split(&buffers, &Plan { offsets, scratch_bytes, ..Plan::default() }, largest);
        (sizes, places)
    }

    #[test]
    fn each_buffer_lies_whole_in_the_first_block_that_reaches_its_end() {
        let placed = [(0, 6), (6, 6), (7, 2), (12, 3), (15, 5), (0, 0)];
        assert_eq!(split_at(20, &placed).0, [20]);
        assert_eq!(split_at(10, &placed), (vec![9, 9, 5], vec![(0, 0), (1, 0), (0, 7), (1, 6), (2, 0), (0, 0)]));
    }

    #[test]
    fn a_buffer_that_is_too_large_makes_a_block_of_its_own_size() {
        assert_eq!(split_at(10, &[(0, 2), (2, 30), (32, 1)]).0, [2, 30, 1]);
    }
}
