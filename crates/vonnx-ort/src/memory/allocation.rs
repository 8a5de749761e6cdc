//! What a tagged pointer stands for.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use vonnx_engine::Context;
use vonnx_gpu::Buffer;

use super::current_run::{self, RunId};
use super::original::Originals;
use super::owners::Owner;
use super::patches::{Patches, overlap};
use super::pointer::{SIZE_LIMIT, Table};
use crate::{Result, counters};

static ALLOCATIONS: Mutex<Table<Arc<Allocation>>> = Mutex::new(Table::new());

pub fn live_allocations() -> usize {
    ALLOCATIONS.lock().len()
}

/// Returns the tagged pointer.
pub fn allocate(owner: Owner, len: usize) -> Option<usize> {
    if vonnx_gpu::is_forked() {
        // Any pointer but null leads to a first use, which names the cause.
        return Some(SIZE_LIMIT);
    }
    let born_in = current_run::of(owner);
    let allocation =
        Arc::new(Allocation { owner, len, born_in, state: Mutex::default(), originals: Originals::default() });
    let pointer = ALLOCATIONS.lock().insert(len, allocation.clone())?;
    if born_in.is_none() {
        // ORT gives `Alloc` no way to say why it failed. The first use tries again, and reports the cause.
        let _ = allocation.buffer(&mut allocation.state.lock(), &(0..len));
    }
    Some(pointer)
}

/// Frees what [`Allocation::point_into`] returned.
pub fn free_within(pointer: usize) -> Result<()> {
    free(pointer - pointer % SIZE_LIMIT)
}

pub fn free(pointer: usize) -> Result<()> {
    if vonnx_gpu::is_forked() {
        return Ok(());
    }
    // Dropped once the table is unlocked, since the last tensor closes the device.
    let allocation = ALLOCATIONS.lock().remove(pointer);
    allocation.map(drop)
}

pub struct Allocation {
    owner: Owner,
    len: usize,
    born_in: Option<RunId>,
    state: Mutex<State>,
    pub(super) originals: Originals,
}

#[derive(Default)]
struct State {
    /// Taken from the pool when first needed.
    buffer: Option<Buffer>,
    /// Newer than what the buffer holds.
    patches: Patches,
    fallback: Option<Arc<Context>>,
    was_written: bool,
}

impl Allocation {
    pub fn imported(owner: Owner, buffer: Buffer) -> Arc<Allocation> {
        let (len, originals) = (buffer.len() as usize, Originals::default());
        let state = State { buffer: Some(buffer), was_written: true, ..State::default() }.into();
        Arc::new(Allocation { owner, len, born_in: None, state, originals })
    }

    /// A tagged pointer to `offset`, which holds the allocation by itself. Tensors that overlap are then known to.
    pub fn point_into(self: &Arc<Self>, offset: usize) -> Result<usize> {
        let start = ALLOCATIONS.lock().insert(self.len, self.clone());
        Ok(start.ok_or_else(|| error!("{} bytes are too many for one allocation", self.len))? + offset)
    }

    /// All of its memory, if it has any yet.
    pub fn whole(&self) -> Option<Buffer> {
        self.state.lock().buffer.clone()
    }

    /// Ends the wait of any bytes on the host. They are let go even if they cannot be uploaded.
    pub fn settle(&self) -> Result<()> {
        let mut state = self.state.lock();
        let uploaded = self.upload_patches(&mut state, &(0..self.len));
        state.patches = Patches::default();
        uploaded
    }

    /// Looks the owner up afresh, since it may have been released since the last use.
    fn context(&self, state: &mut State) -> Result<Arc<Context>> {
        match self.owner.provider().or_else(|| state.fallback.clone()) {
            Some(context) => Ok(context),
            None => Ok(state.fallback.insert(self.owner.fallback()?).clone()),
        }
    }

    fn context_for_copy(&self, state: &mut State) -> Result<Arc<Context>> {
        let context = self.context(state)?;
        if state.fallback.is_some() { &counters::FALLBACK_COPIES } else { &counters::OWNER_COPIES }.add(1);
        Ok(context)
    }

    fn buffer(&self, state: &mut State, range: &Range<usize>) -> Result<Buffer> {
        let whole = match &state.buffer {
            Some(buffer) => buffer,
            None => {
                let buffer = self.context(state)?.allocator.alloc(self.len as u64)?;
                state.buffer.insert(buffer)
            }
        };
        Ok(whole.slice(range.start as u64, range.len() as u64)?)
    }

    fn upload_patches(&self, state: &mut State, range: &Range<usize>) -> Result<()> {
        while let Some((place, bytes)) = state.patches.within(range) {
            self.context_for_copy(state)?.stream.upload(&self.buffer(state, &place)?, &bytes)?;
            counters::HOST_BYTES.add(bytes.len());
            state.patches.erase(&place);
        }
        Ok(())
    }
}

/// Where a tensor's newest bytes are.
pub enum Contents {
    Host(Bytes),
    Device(Buffer),
}

/// One tensor's part of an allocation. It is never empty.
#[derive(Clone)]
pub struct Span {
    allocation: Arc<Allocation>,
    range: Range<usize>,
}

impl PartialEq for Span {
    fn eq(&self, other: &Span) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation) && self.range == other.range
    }
}

impl Span {
    /// Fails for a pointer that is freed, foreign or out of range.
    pub fn resolve(pointer: usize, len: usize) -> Result<Span> {
        vonnx_gpu::ensure_not_forked()?;
        let table = ALLOCATIONS.lock();
        let (allocation, range) = table.resolve(pointer, len)?;
        Ok(Span { allocation: allocation.clone(), range })
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn offset(&self) -> usize {
        self.range.start
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Whether anything has been put anywhere in its allocation.
    pub fn was_written(&self) -> bool {
        self.allocation.state.lock().was_written
    }

    pub fn adapter(&self) -> usize {
        self.allocation.owner.adapter
    }

    pub fn born_in(&self) -> Option<RunId> {
        self.allocation.born_in
    }

    pub fn allocation(&self) -> &Arc<Allocation> {
        &self.allocation
    }

    pub fn overlaps(&self, other: &Span) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation) && overlap(&self.range, &other.range)
    }

    pub fn contents(&self) -> Result<Contents> {
        let on_host = self.allocation.state.lock().patches.read(&self.range);
        on_host.map_or_else(|| self.on_device().map(Contents::Device), |bytes| Ok(Contents::Host(bytes)))
    }

    pub(super) fn on_device(&self) -> Result<Buffer> {
        let mut state = self.allocation.state.lock();
        self.allocation.upload_patches(&mut state, &self.range)?;
        self.allocation.buffer(&mut state, &self.range)
    }

    /// The GPU memory, for a caller that is about to write all of it.
    pub fn overwrite(&self) -> Result<Buffer> {
        let mut state = self.allocation.state.lock();
        let buffer = self.allocation.buffer(&mut state, &self.range)?;
        state.patches.erase(&self.range);
        state.was_written = true;
        Ok(buffer)
    }

    /// Leaves new contents on the host. The caller sees to it that the allocation is settled.
    pub(super) fn patch(&self, bytes: Bytes) {
        let mut state = self.allocation.state.lock();
        state.patches.write(self.range.start, bytes);
        state.was_written = true;
    }

    pub fn upload(&self, bytes: &[u8]) -> Result<()> {
        counters::HOST_BYTES.add(bytes.len());
        Ok(self.context_for_copy()?.stream.upload(&self.overwrite()?, bytes)?)
    }

    /// `contents` are this span's.
    pub fn download(&self, contents: Contents, into: &mut [u8]) -> Result<()> {
        match contents {
            Contents::Host(bytes) => into.copy_from_slice(&bytes),
            Contents::Device(buffer) => {
                counters::HOST_BYTES.add(into.len());
                self.context_for_copy()?.stream.download(&buffer, into)?;
            }
        }
        Ok(())
    }

    pub fn to_bytes(&self, contents: Contents) -> Result<Bytes> {
        let mut bytes = vec![0; self.len()];
        self.download(contents, &mut bytes)?;
        Ok(bytes.into())
    }

    /// `source` is other memory, of any device.
    pub fn copy_from(&self, source: &Buffer) -> Result<()> {
        Ok(self.context_for_copy()?.stream.copy(source, &self.overwrite()?)?)
    }

    /// A copy on the same device that shares no memory with this, and starts on the pool's alignment.
    pub fn duplicate(&self, contents: &Buffer) -> Result<Buffer> {
        let context = self.context_for_copy()?;
        let copy = context.allocator.alloc(contents.len())?;
        context.stream.copy(contents, &copy)?;
        Ok(copy)
    }

    /// The owner's context, or the fallback.
    pub fn context(&self) -> Result<Arc<Context>> {
        self.allocation.context(&mut self.allocation.state.lock())
    }

    fn context_for_copy(&self) -> Result<Arc<Context>> {
        self.allocation.context_for_copy(&mut self.allocation.state.lock())
    }
}
