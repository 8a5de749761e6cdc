//! Copies from a device to the host.

use std::collections::VecDeque;

use crate::buffer::Access;
use crate::queue_loan::ensure_queues_are_usable;
use crate::transfer::front;
use crate::vulkan::{Span, Transfer};
use crate::window::{WINDOW, Window};
use crate::{Buffer, Error, Result, Stream};

const SLICE: u64 = 1 << 20;
const SLICES_IN_FLIGHT: usize = 3;

impl Window {
    fn new(stream: &Stream, buffer: &Buffer, offset: u64) -> Result<Window> {
        let from = buffer.span.slice(offset, WINDOW.min(buffer.len() - offset));
        let (staging, to) = stream.staging(from.len)?;
        Ok(Window { from, to, staging, submitted: 0, in_flight: VecDeque::new() })
    }

    /// Submits slices until `most` are in flight, or none is left.
    fn submit(&mut self, stream: &Stream, buffer: &Buffer, most: usize) -> Result<()> {
        while self.in_flight.len() < most && self.submitted < self.from.len {
            let len = SLICE.min(self.from.len - self.submitted);
            let [from, to] = [self.from, self.to].map(|span| span.slice(self.submitted, len));
            let copy =
                stream.submit_copy(Transfer { from, to }, &[(buffer, Access::Read)], Some(self.staging.clone()))?;
            self.in_flight.push_back((copy, len));
            self.submitted += len;
        }
        Ok(())
    }

    /// Waits for the next slice, and gives its length.
    fn arrival(&mut self, stream: &Stream, buffer: &Buffer) -> Result<Option<u64>> {
        self.submit(stream, buffer, SLICES_IN_FLIGHT)?;
        self.in_flight.pop_front().map(|(copy, len)| stream.device().driver.wait(&copy).map(|()| len)).transpose()
    }
}

impl Stream {
    /// Reads the front of `buffer` into `out`.
    pub fn download(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        ensure_queues_are_usable()?;
        self.ensure_same_device(buffer)?;
        let buffer = front(buffer, out.len() as u64)?;
        #[cfg(target_os = "linux")]
        crate::huge_pages::advise(out);
        let downloaded = match self.direct_pieces(&buffer, Access::Read) {
            Some(pieces) => self.download_directly(&buffer, &pieces, out),
            None => self.download_staged(&buffer, out),
        };
        self.device().driver.validated(downloaded)
    }

    /// Queues the first window of a download behind the buffer's writer, so that the bus never waits for the host.
    /// The buffer keeps it for the next download, unless it is written first.
    pub(crate) fn prefetch(&self, buffer: &Buffer) -> Result<()> {
        if buffer.is_empty() || buffer.is_external() || self.direct_pieces(buffer, Access::Read).is_some() {
            return Ok(());
        }
        let mut window = match Window::new(self, buffer, 0) {
            // The download may still find room, once those before it are done.
            Err(Error::OutOfMemory { .. }) => return Ok(()),
            window => window?,
        };
        buffer.keep_prefetched(|| window.submit(self, buffer, usize::MAX).map(|()| window))
    }

    fn download_directly(&self, buffer: &Buffer, pieces: &[Span], out: &mut [u8]) -> Result<()> {
        buffer.wait_for(Access::Read)?;
        for piece in pieces {
            let out = &mut out[(piece.address - buffer.address()) as usize..][..piece.len as usize];
            // SAFETY: `buffer` holds the memory, and its writer is done.
            unsafe { self.device().read_mapped(piece, out) }?;
        }
        Ok(())
    }

    fn download_staged(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        // The threads that drain the staging would otherwise spin for as long as the writer takes.
        if buffer.len() > SLICE {
            buffer.wait_for(Access::Read)?;
        }
        let mut prefetched = buffer.take_prefetched();
        for (index, out) in out.chunks_mut(WINDOW as usize).enumerate() {
            let mut window = prefetched.take().map_or_else(|| Window::new(self, buffer, index as u64 * WINDOW), Ok)?;
            let staging = window.to;
            let arrivals = std::iter::from_fn(|| window.arrival(self, buffer).transpose());
            // SAFETY: `window` holds the memory, and a slice arrives when its copy is done.
            unsafe { self.device().read_arriving(&staging, out, arrivals) }?;
        }
        Ok(())
    }
}
