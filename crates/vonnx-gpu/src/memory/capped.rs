//! The memory of a session that has a limit. It shares no block with others, so the limit can bound its blocks.

use std::sync::Arc;

use parking_lot::Mutex;

use super::ALIGNMENT;
use super::bfc::Chunk;
use super::pool::Pool;
use crate::vulkan::{Block, Driver, Placement, Span};
use crate::{Error, Result};

/// Anything beyond this share of the limit has a block to itself, so freeing it makes room for a tensor of any size.
/// That bounds the number of blocks, of which drivers may allow only 4,096.
const MOST_BLOCKS: u64 = 512;
/// How many of the largest other allocations a shared block holds.
const SHARED_BY: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// For a weight.
    Tight,
    /// Its block may be up to a 16th larger, so that it serves the next run too if that is a little longer.
    Roomy,
    /// It is a whole buffer, however small.
    Whole,
}

pub struct Capped {
    driver: Arc<Driver>,
    limit: u64,
    state: Mutex<State>,
}

struct State {
    small: Pool,
    idle: Vec<Block>,
    /// The bytes of all blocks but those of `small`.
    in_own_blocks: u64,
    /// The part of those that lies beyond the end of a lease.
    padding: u64,
    leased_from_small: u64,
}

pub enum Part {
    Small(Chunk),
    /// With the length of its lease.
    Own(Block, u64),
}

impl Capped {
    pub fn new(driver: &Arc<Driver>, limit: u64) -> Capped {
        let small = Pool::new(driver, Placement::Device, false);
        let state = State { small, idle: Vec::new(), in_own_blocks: 0, padding: 0, leased_from_small: 0 };
        Capped { driver: driver.clone(), limit, state: state.into() }
    }

    /// The bytes that no lease holds, and that no trim would free either.
    pub fn gaps(&self) -> u64 {
        let state = self.state.lock();
        state.padding + state.small.held() - state.leased_from_small
    }

    /// `len` is aligned, and fits a block.
    pub fn take(&self, len: u64, fit: Fit) -> Result<(Span, Part)> {
        let state = &mut *self.state.lock();
        let largest_small =
            (self.limit / MOST_BLOCKS).min(self.driver.largest_block() / SHARED_BY) / ALIGNMENT * ALIGNMENT;
        if len <= largest_small && fit != Fit::Whole {
            let (chunk, span) = match state.small.take_free(len)? {
                Some(found) => found,
                None => {
                    let size = self.make_room(state, len, SHARED_BY * largest_small)?;
                    state.small.take_front(Block::new(&self.driver, size, Placement::Device)?, len)
                }
            };
            state.leased_from_small += len;
            return Ok((span, Part::Small(chunk)));
        }
        let roomy = if fit == Fit::Roomy { len.next_multiple_of((1 << len.ilog2() >> 4).max(ALIGNMENT)) } else { len };
        let block = match state.idle.iter().rposition(|block| (len..=roomy).contains(&block.span.len)) {
            Some(found) => state.idle.remove(found),
            None => {
                let size = self.make_room(state, len, roomy.min(self.driver.largest_block()))?;
                Block::new(&self.driver, size, Placement::Device).inspect(|_| state.in_own_blocks += size)?
            }
        };
        state.padding += block.span.len - len;
        Ok((block.span.slice(0, len), Part::Own(block, len)))
    }

    pub fn give(&self, part: Part) {
        let mut state = self.state.lock();
        match part {
            Part::Small(chunk) => {
                state.leased_from_small -= chunk.len;
                state.small.give(chunk);
            }
            Part::Own(block, len) => {
                state.padding -= block.span.len - len;
                state.idle.push(block);
            }
        }
    }

    pub fn trim(&self) {
        let state = &mut *self.state.lock();
        state.in_own_blocks -= state.idle.drain(..).map(|block| block.span.len).sum::<u64>();
        state.small.trim();
    }

    /// Frees idle blocks, oldest first, until one of `wanted` bytes fits. Returns that size, or else `least`.
    fn make_room(&self, state: &mut State, least: u64, wanted: u64) -> Result<u64> {
        let room = |state: &State| self.limit.saturating_sub(state.in_own_blocks + state.small.held());
        while room(state) < wanted && !state.idle.is_empty() {
            state.in_own_blocks -= state.idle.remove(0).span.len;
        }
        if room(state) < wanted {
            state.small.trim();
        }
        let (room, limit) = (room(state), self.limit);
        let refusal = Error::OutOfMemory { asked: least, in_use: limit - room, limit, bound: "gpu_mem_limit" };
        [wanted, least].into_iter().find(|&size| size <= room).ok_or(refusal)
    }
}
