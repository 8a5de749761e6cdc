//! A best-fit pool over sparse buffers or plain blocks.

use std::sync::Arc;

use super::bfc::{Bfc, Chunk};
use crate::vulkan::{Block, Driver, Placement, Span, SparseBuffer};
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// Address space is nearly free, but its page tables are not.
const USUAL_RESERVATION: u64 = 16 << 30;

enum Arena {
    Sparse(SparseBuffer),
    Plain(Block),
}

impl Arena {
    fn span(&self) -> &Span {
        match self {
            Arena::Sparse(buffer) => &buffer.span,
            Arena::Plain(block) => &block.span,
        }
    }
}

pub struct Pool {
    driver: Arc<Driver>,
    placement: Placement,
    is_sparse: bool,
    free: Bfc,
    arenas: Vec<Option<Arena>>,
}

impl Pool {
    pub fn new(driver: &Arc<Driver>, placement: Placement, is_sparse: bool) -> Pool {
        Pool { driver: driver.clone(), placement, is_sparse, free: Bfc::default(), arenas: Vec::new() }
    }

    pub fn take(&mut self, len: u64) -> Result<(Chunk, Span)> {
        let chunk = match self.free.take(len) {
            Some(chunk) => chunk,
            None => self.grow(len)?,
        };
        self.back(chunk)
    }

    /// As [`Pool::take`], but the pool does not grow.
    pub fn take_free(&mut self, len: u64) -> Result<Option<(Chunk, Span)>> {
        self.free.take(len).map(|chunk| self.back(chunk)).transpose()
    }

    /// Adds a block to the pool, and takes `len` bytes from its front.
    pub fn take_front(&mut self, block: Block, len: u64) -> (Chunk, Span) {
        let span = block.span.slice(0, len);
        (self.add(Arena::Plain(block), len), span)
    }

    /// The bytes of its arenas.
    pub fn held(&self) -> u64 {
        self.arenas.iter().flatten().map(|arena| arena.span().len).sum()
    }

    fn back(&mut self, chunk @ Chunk { len, .. }: Chunk) -> Result<(Chunk, Span)> {
        let arena = self.arenas[chunk.arena].as_mut().expect("a free chunk has an arena");
        if let Arena::Sparse(buffer) = arena {
            buffer.back(chunk.offset..chunk.offset + len).inspect_err(|_| self.free.give(chunk))?;
        }
        Ok((chunk, arena.span().slice(chunk.offset, len)))
    }

    pub fn give(&mut self, chunk: Chunk) {
        self.free.give(chunk);
    }

    /// Returns every unused arena and tile to the driver.
    pub fn trim(&mut self) {
        self.drop_unused_arenas();
        for (index, arena) in self.arenas.iter_mut().enumerate() {
            if let Some(Arena::Sparse(buffer)) = arena {
                buffer.release(self.free.free_ranges(index));
            }
        }
    }

    pub fn mapped_pieces(&self, chunk: &Chunk, span: &Span) -> Option<Vec<Span>> {
        match &self.arenas[chunk.arena] {
            Some(Arena::Sparse(buffer)) => buffer.mapped_pieces(span),
            _ => None,
        }
    }

    /// Adds an arena and takes `len` bytes from its front.
    fn grow(&mut self, len: u64) -> Result<Chunk> {
        // Each is too small, and the new one can do its work.
        self.drop_unused_arenas();
        let arena = match self.reserve(len) {
            Some(Ok(buffer)) => Arena::Sparse(buffer),
            Some(Err(error)) if len > self.driver.largest_block() => return Err(error),
            _ => Arena::Plain(self.allocate_block(len)?),
        };
        Ok(self.add(arena, len))
    }

    fn add(&mut self, arena: Arena, len: u64) -> Chunk {
        let index = self.arenas.iter().position(Option::is_none).unwrap_or_else(|| {
            self.arenas.push(None);
            self.arenas.len() - 1
        });
        if arena.span().len > len {
            self.free.give(Chunk { len: arena.span().len - len, arena: index, offset: len });
        }
        self.arenas[index] = Some(arena);
        Chunk { len, arena: index, offset: 0 }
    }

    fn reserve(&self, len: u64) -> Option<Result<SparseBuffer>> {
        let (tile, room) = (self.tile_len(), self.sparse_room());
        let usual = USUAL_RESERVATION.min(self.driver.adapter.heaps.capacity(self.placement));
        (len <= room).then(|| SparseBuffer::new(&self.driver, len.max(usual).next_multiple_of(tile).min(room), tile))
    }

    /// The size of the largest sparse buffer that can still be made.
    fn sparse_room(&self) -> u64 {
        if !self.is_sparse {
            return 0;
        }
        let adapter = &self.driver.adapter;
        let sparse = self.arenas.iter().flatten().filter(|arena| matches!(arena, Arena::Sparse(_)));
        let reserved = sparse.map(|arena| arena.span().len).sum();
        let room = adapter.properties.limits.sparse_address_space_size.saturating_sub(reserved);
        room.min(adapter.extras.max_buffer) / self.tile_len() * self.tile_len()
    }

    /// Small, so that little is wasted, but large enough to fill the heap with half the allocations that the driver
    /// allows, which can be as few as 4,096.
    fn tile_len(&self) -> u64 {
        let adapter = &self.driver.adapter;
        let heap = adapter.heaps.capacity(self.placement);
        let least = 2 * heap / u64::from(adapter.properties.limits.max_memory_allocation_count.max(1));
        1 << (heap / 2048).clamp(8 * MIB, 32 * MIB).max(least).ilog2()
    }

    fn allocate_block(&self, len: u64) -> Result<Block> {
        let largest = self.driver.largest_block();
        if len > largest {
            let room = self.sparse_room();
            let reason = if self.is_sparse {
                "that is the most that the driver lets one buffer span"
            } else {
                "that is the driver's largest allocation, and it has no sparse buffers to join several"
            };
            return Err(Error::TooLarge { asked: len, largest: largest.max(room), reason });
        }
        // Blocks grow with the pool, so that a large model needs few of them and a small one wastes little.
        let least = if self.placement == Placement::Device { 8 * MIB } else { MIB };
        let roomy = len.max((self.held() / 8).clamp(least, 256 * MIB)).next_multiple_of(MIB).min(largest);
        match Block::new(&self.driver, roomy, self.placement) {
            Err(error) if error.is_exhaustion() && roomy > len => Block::new(&self.driver, len, self.placement),
            outcome => outcome,
        }
    }

    fn drop_unused_arenas(&mut self) {
        for (index, arena) in self.arenas.iter_mut().enumerate() {
            arena.take_if(|arena| self.free.remove_if_unused(index, arena.span().len));
        }
    }
}
