//! Copies a spilled weight to the GPU just before a step that reads it many times over.
//!
//! A product reads its weight once for each tile of its rows. Across the bus, that would take longer than its arithmetic.

use super::Step;
use crate::vulkan::{Span, Transfer};
use crate::{Allocator, Weight};

/// From this much work for each byte of a weight, a step has several tiles of rows. Decoding has 16 to 32.
const LEAST_WORK_PER_BYTE: u64 = 48;
/// A smaller weight stays in the GPU's cache.
const SMALLEST: u64 = 1 << 20;
/// Other weights have to make way for the copies, so those of one step take at most this share of the memory.
const MOST_SHARE: u64 = 8;

/// The weights that would be copied if they were spilled, in the order of their steps.
pub struct Streaming(Vec<Candidate>);

struct Candidate {
    step: usize,
    lane: usize,
    slot: u32,
    weight: Weight,
    /// Among the copies of its step.
    offset: u64,
    end: u64,
}

/// In one run, a copy that stands in for a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Streamed {
    pub step: usize,
    pub slot: u32,
    pub copy: Transfer,
}

impl Streaming {
    /// A slot has one address in a run, so a weight that several steps read is left where it is.
    pub fn new(weights: &[Weight], steps: &[Step]) -> Streaming {
        let mut readers = vec![0; weights.len()];
        let slots_of = |step: &Step| {
            let mut slots: Vec<_> =
                step.reads.iter().map(|read| read.slot).filter(|&slot| (slot as usize) < weights.len()).collect();
            slots.sort_unstable();
            slots.dedup();
            slots
        };
        steps.iter().flat_map(slots_of).for_each(|slot| readers[slot as usize] += 1);
        let mut candidates = Vec::new();
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.custom.is_none()) {
            let whole = slots_of(step).into_iter().filter(|&slot| step.work_on(slot) == step.work.most);
            let sized: Vec<_> = whole.map(|slot| (slot, weights[slot as usize].buffer().len())).collect();
            if step.work.most / LEAST_WORK_PER_BYTE < sized.iter().map(|(_, len)| len).sum() {
                continue;
            }
            let mut offset = 0;
            for (slot, len) in sized.into_iter().filter(|&(slot, len)| len >= SMALLEST && readers[slot as usize] == 1) {
                let (weight, end) = (weights[slot as usize].clone(), offset + len.next_multiple_of(crate::ALIGNMENT));
                candidates.push(Candidate { step: index, lane: step.lane, slot, weight, offset, end });
                offset = end;
            }
        }
        Streaming(candidates)
    }

    /// The bytes that each lane's copies take, and the number of lanes. `None` if there is nothing to copy.
    pub fn room(&self, allocator: &Allocator) -> Option<(u64, u64)> {
        let lanes = self.0.iter().map(|candidate| candidate.lane as u64 + 1).max()?;
        let most = (allocator.capacity() / MOST_SHARE).min(allocator.largest()) / lanes;
        let fitting = || self.0.iter().filter(|candidate| candidate.end <= most);
        let each = fitting().map(|candidate| candidate.end).max()?;
        fitting().any(|candidate| candidate.weight.buffer().is_spilled()).then_some((each, lanes))
    }

    /// The copies into `memory`, of which each lane has `each` bytes. The weights are pinned.
    pub fn copies(&self, memory: &Span, each: u64) -> Vec<Streamed> {
        let copy = |&Candidate { step, lane, slot, ref weight, offset, end }: &Candidate| {
            let from = Some(weight.buffer()).filter(|buffer| buffer.is_spilled() && end <= each)?.span;
            Some(Streamed {
                step,
                slot,
                copy: Transfer { from, to: memory.slice(lane as u64 * each + offset, from.len) },
            })
        };
        self.0.iter().filter_map(copy).collect()
    }
}
