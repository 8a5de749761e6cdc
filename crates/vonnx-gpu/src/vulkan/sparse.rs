//! Reserved address space that is backed with memory a tile at a time.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use super::block::{RawBuffer, RawMemory};
use super::heaps::MemoryType;
use super::{Driver, Placement, Span};
use crate::{Error, Result};

pub struct SparseBuffer {
    pub span: Span,
    buffer: RawBuffer,
    kind: MemoryType,
    tile_len: u64,
    tiles: Vec<Option<RawMemory>>,
}

impl SparseBuffer {
    /// The call that an error names when the driver fails to bind.
    pub const BIND: &str = "vkQueueBindSparse";

    /// `len` is a multiple of `tile_len`.
    pub fn new(driver: &Arc<Driver>, len: u64, tile_len: u64) -> Result<SparseBuffer> {
        let flags = vk::BufferCreateFlags::SPARSE_BINDING | vk::BufferCreateFlags::SPARSE_RESIDENCY;
        let buffer = RawBuffer::new(driver, len, flags, Default::default())?;
        if !tile_len.is_multiple_of(buffer.needs.alignment) {
            return Err(Error::Vulkan { call: "choosing a tile size", result: vk::Result::ERROR_FEATURE_NOT_PRESENT });
        }
        let kind = buffer.memory_type(Placement::Device)?;
        if driver.adapter.heaps.choose(Placement::Device, u32::MAX).is_some_and(|usual| usual.heap != kind.heap) {
            return Err(Error::Vulkan { call: "choosing a heap", result: vk::Result::ERROR_FEATURE_NOT_PRESENT });
        }
        // SAFETY: a sparse buffer has its address before it has memory.
        let span = unsafe { Span::whole(driver, buffer.raw, len) };
        Ok(SparseBuffer { span, buffer, kind, tile_len, tiles: (0..len / tile_len).map(|_| None).collect() })
    }

    /// Gives memory to every tile that `bytes` touches, or to none.
    pub fn back(&mut self, bytes: Range<u64>) -> Result<()> {
        let touched = (bytes.start / self.tile_len) as usize..bytes.end.div_ceil(self.tile_len) as usize;
        let missing: Vec<_> = touched.filter(|&tile| self.tiles[tile].is_none()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let driver = &self.buffer.driver;
        driver.check_budget(self.kind.heap, missing.len() as u64 * self.tile_len)?;
        let allocate = |_| RawMemory::new(driver, self.tile_len, self.kind, Placement::Device);
        let memories = missing.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        self.bind(missing.iter().zip(&memories).map(|(&tile, memory)| (tile, memory.raw)))?;
        for (tile, memory) in missing.into_iter().zip(memories) {
            self.tiles[tile] = Some(memory);
        }
        Ok(())
    }

    /// Returns to the driver every tile that lies wholly within one of the `unused` ranges.
    pub fn release(&mut self, unused: impl Iterator<Item = Range<u64>>) {
        let within = |bytes: Range<u64>| bytes.start.div_ceil(self.tile_len)..bytes.end / self.tile_len;
        let idle: Vec<_> = unused.flat_map(within).map(|t| t as usize).filter(|&t| self.tiles[t].is_some()).collect();
        // Tiles that cannot be unbound stay usable.
        if idle.is_empty() || self.bind(idle.iter().map(|&tile| (tile, vk::DeviceMemory::null()))).is_err() {
            return;
        }
        for tile in idle {
            let span = self.span.slice(tile as u64 * self.tile_len, self.tile_len);
            self.buffer.driver.audit(|auditor| auditor.release(span.addresses()));
            self.tiles[tile] = None;
        }
    }

    /// Cuts a backed span of this buffer at the tiles' edges, where each has a mapping of its own.
    pub fn mapped_pieces(&self, span: &Span) -> Option<Vec<Span>> {
        let mut pieces = Vec::new();
        let mut done = 0;
        while done < span.len {
            let (tile, skip) = ((span.offset + done) / self.tile_len, (span.offset + done) % self.tile_len);
            let host = Some(self.tiles[tile as usize].as_ref()?.host?);
            let whole_tile = Span { host, ..self.span.slice(tile * self.tile_len, self.tile_len) };
            let piece = whole_tile.slice(skip, (self.tile_len - skip).min(span.len - done));
            done += piece.len;
            pieces.push(piece);
        }
        Some(pieces)
    }

    /// Returns when the binding has taken effect, so that no submission has to wait for it.
    fn bind(&self, tiles: impl Iterator<Item = (usize, vk::DeviceMemory)>) -> Result<()> {
        let driver = &self.buffer.driver;
        let describe = |(tile, memory): (usize, _)| {
            let bind = vk::SparseMemoryBind::default().resource_offset(tile as u64 * self.tile_len);
            bind.size(self.tile_len).memory(memory)
        };
        let binds: Vec<_> = tiles.map(describe).collect();
        let buffers = [vk::SparseBufferMemoryBindInfo::default().buffer(self.buffer.raw).binds(&binds)];
        let info = vk::BindSparseInfo::default().buffer_binds(&buffers);
        // SAFETY: the queue is locked for the call, no work uses these tiles, and the fence is destroyed once idle.
        unsafe {
            let fence = driver.call("vkCreateFence", |raw| raw.create_fence(&Default::default(), None))?;
            let bound = driver
                .call(SparseBuffer::BIND, |raw| {
                    if driver.config.refuses_binds {
                        return Err(vk::Result::ERROR_UNKNOWN);
                    }
                    raw.queue_bind_sparse(*driver.queues[driver.sparse_queue].lock(), &[info], fence)
                })
                .and_then(|()| driver.note("vkWaitForFences", driver.raw.wait_for_fences(&[fence], true, u64::MAX)));
            driver.raw.destroy_fence(fence, None);
            bound
        }
    }
}

impl Drop for SparseBuffer {
    fn drop(&mut self) {
        self.buffer.driver.audit(|auditor| auditor.release(self.span.addresses()));
    }
}
