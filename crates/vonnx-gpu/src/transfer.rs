//! Copies to and within a device. Each waits for the buffers' real last users, on whichever stream.

use std::sync::Arc;

use ash::vk::PipelineStageFlags as PipelineStages;

use crate::buffer::Access;
use crate::memory::{Lease, Source};
use crate::queue_loan::ensure_queues_are_usable;
use crate::vulkan::{Commands, Placement, Point, Span, Transfer};
use crate::{Buffer, Error, Result, Stream, StreamOptions};

/// The host fills one chunk of staging while the device moves another.
const CHUNK: u64 = 4 << 20;
/// The most that one submission copies within the device: about 30 ms of the slowest memory.
const MAX_COPY: u64 = 128 << 20;

impl Stream {
    /// Writes `data` to the front of `buffer`. It may return before the device has the data; later uses wait for it.
    pub fn upload(&self, buffer: &Buffer, data: &[u8]) -> Result<()> {
        let copier = &self.device().copier;
        self.upload_with(&front(buffer, data.len() as u64)?, 1, |offset, chunk| {
            copier.copy(&data[offset as usize..][..chunk.len()], chunk);
        })
    }

    /// Has `fill` write all of `buffer`, in chunks, given each one's offset. Every chunk but the last is a multiple of
    /// `granule` bytes. A chunk's old contents are undefined, and may be slow to read.
    pub fn upload_with(&self, buffer: &Buffer, granule: usize, mut fill: impl FnMut(u64, &mut [u8])) -> Result<()> {
        ensure_queues_are_usable()?;
        self.ensure_same_device(buffer)?;
        let granule = granule.max(1) as u64;
        let uploaded = match self.direct_pieces(buffer, Access::Write) {
            Some(pieces) => self.upload_directly(buffer, &pieces, granule, &mut fill),
            None => self.upload_staged(buffer, granule, &mut fill),
        };
        self.device().driver.validated(uploaded)
    }

    /// Copies `from` to the front of `to`. It may return before the copy is done; later uses wait for it.
    /// Buffers of other devices are copied through the host.
    pub fn copy(&self, from: &Buffer, to: &Buffer) -> Result<()> {
        ensure_queues_are_usable()?;
        let to = &front(to, from.len())?;
        if self.ensure_same_device(from).and(self.ensure_same_device(to)).is_err() {
            return copy_between_devices(from, to, self.options());
        }
        if from.is_empty() || from.address() == to.address() {
            return Ok(());
        }
        if from.overlaps(to) {
            return Err(Error::Invalid("the source and the destination of a copy overlap".into()));
        }
        let copied = (0..from.len()).step_by(MAX_COPY as usize).try_for_each(|offset| {
            let len = MAX_COPY.min(from.len() - offset);
            let transfer = Transfer { from: from.span.slice(offset, len), to: to.span.slice(offset, len) };
            self.submit_copy(transfer, &[(from, Access::Read), (to, Access::Write)], None)
                .and_then(|done| self.pace(&done))
        });
        self.device().driver.validated(copied)
    }

    /// Where the host can reach the buffer's own memory at full speed.
    pub(crate) fn direct_pieces(&self, buffer: &Buffer, access: Access) -> Option<Vec<Span>> {
        let placement = if buffer.is_spilled() { Placement::Spill } else { Placement::Device };
        let kind = self.device().driver.adapter.heaps.choose(placement, u32::MAX)?;
        let is_fast = kind.mapped && (kind.cached || access == Access::Write);
        (is_fast && !self.options().force_staging).then(|| buffer.mapped_pieces())?
    }

    fn upload_directly(
        &self,
        buffer: &Buffer,
        pieces: &[Span],
        granule: u64,
        fill: &mut dyn FnMut(u64, &mut [u8]),
    ) -> Result<()> {
        buffer.wait_for(Access::Write)?;
        let device = self.device();
        let mut done = 0;
        while done < buffer.len() {
            let left = buffer.len() - done;
            let piece = parts(pieces, buffer.address() + done, left).next().expect("the pieces cover the buffer");
            let whole = if piece.len == left { left } else { piece.len / granule * granule };
            if whole > 0 {
                // SAFETY: `buffer` holds the memory, and its users are done.
                unsafe { device.fill_mapped(&piece.slice(0, whole), |chunk| fill(done, chunk)) }?;
                done += whole;
                continue;
            }
            // This granule straddles tiles, which are mapped apart.
            let len = granule.min(left) as usize;
            let mut aligned = vec![0u128; len.div_ceil(16)];
            let mut bytes = &mut bytemuck::cast_slice_mut(&mut aligned)[..len];
            fill(done, bytes);
            for part in parts(pieces, buffer.address() + done, len as u64) {
                let (head, rest) = bytes.split_at_mut(part.len as usize);
                // SAFETY: as above.
                unsafe { device.write_mapped(&part, head) }?;
                bytes = rest;
            }
            done += len as u64;
        }
        buffer.note_host_write();
        Ok(())
    }

    fn upload_staged(&self, buffer: &Buffer, granule: u64, fill: &mut dyn FnMut(u64, &mut [u8])) -> Result<()> {
        let chunk_len = (CHUNK / granule).max(1) * granule;
        for offset in (0..buffer.len()).step_by(chunk_len as usize) {
            let to = buffer.span.slice(offset, chunk_len.min(buffer.len() - offset));
            let (staging, from) = self.staging(to.len)?;
            // SAFETY: the memory was just leased.
            unsafe { self.device().fill_mapped(&from, |chunk| fill(offset, chunk)) }?;
            self.pace(&self.submit_copy(Transfer { from, to }, &[(buffer, Access::Write)], Some(staging))?)?;
        }
        Ok(())
    }

    pub(crate) fn staging(&self, len: u64) -> Result<(Arc<Lease>, Span)> {
        let lease = self.device().memory.lease(Source::Pool(Placement::Host), len)?;
        let span = lease.span.slice(0, len);
        Ok((Arc::new(lease), span))
    }

    /// `staging` is kept until the copy is done.
    pub(crate) fn submit_copy(
        &self,
        copy: Transfer,
        uses: &[(&Buffer, Access)],
        staging: Option<Arc<Lease>>,
    ) -> Result<Point> {
        let device = self.device();
        device.memory.reclaim();
        let mut commands = Commands::new(&device.driver, 1)?;
        commands.record(0, |encoder| {
            encoder.copy(&copy);
            encoder.barrier(PipelineStages::TRANSFER, PipelineStages::HOST);
            Ok(())
        })?;

        let ordering = device.ordering.lock();
        let mut waits = Vec::new();
        uses.iter().for_each(|(buffer, access)| buffer.add_waits(*access, &mut waits));
        let done = device.driver.submit(&self.lanes()[0], &waits, &[&commands[0]], &[])?;
        uses.iter().for_each(|(buffer, access)| buffer.note_use(*access, &done));
        drop(ordering);

        device.memory.retire(vec![done.clone()], (commands, staging));
        // The owner of an external buffer cannot wait on our timelines.
        if uses.iter().any(|(buffer, _)| buffer.needs_host_wait()) {
            device.driver.wait(&done)?;
        }
        Ok(done)
    }
}

pub(crate) fn front(buffer: &Buffer, len: u64) -> Result<Buffer> {
    let misfit = |_| Error::Invalid(format!("a copy of {len} bytes does not fit a buffer of {} bytes", buffer.len()));
    buffer.slice(0, len).map_err(misfit)
}

/// The parts of `pieces` that lie within `len` bytes from `address`.
fn parts(pieces: &[Span], address: u64, len: u64) -> impl Iterator<Item = Span> {
    pieces.iter().filter_map(move |piece| {
        let (start, end) = (piece.address.max(address), (piece.address + piece.len).min(address + len));
        (start < end).then(|| piece.slice(start - piece.address, end - start))
    })
}

fn copy_between_devices(from: &Buffer, to: &Buffer, options: StreamOptions) -> Result<()> {
    let options = StreamOptions { lanes: 1, ..options };
    let (source, destination) = (Stream::new(from.device(), options)?, Stream::new(to.device(), options)?);
    if Arc::ptr_eq(from.device(), to.device()) {
        return source.copy(from, to);
    }
    let mut bounce = vec![0; from.len().min(CHUNK) as usize];
    for offset in (0..from.len()).step_by(CHUNK as usize) {
        let len = CHUNK.min(from.len() - offset);
        source.download(&from.slice(offset, len)?, &mut bounce[..len as usize])?;
        destination.upload(&to.slice(offset, len)?, &bounce[..len as usize])?;
    }
    Ok(())
}
