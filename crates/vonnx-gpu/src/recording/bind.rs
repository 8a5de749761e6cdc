//! Gives each binding of a run its memory.

use std::sync::Arc;

use super::constants::Places;
use super::routes::Route;
use super::streaming::Streamed;
use super::{Binding, Recording, SlotUse, Spares, check_buffer};
use crate::buffer::Access;
use crate::memory::Lease;
use crate::vulkan::{Placement, Point, Span, Transfer};
use crate::window::WINDOW;
use crate::{Allocator, Buffer, Device, Error, Result, Stream};

/// The most mapped memory that one run takes for all its host data.
const MAX_MAPPED: u64 = 128 << 20;

/// Where the host finds an output after the run.
enum Pickup {
    Mapped(Span),
    Download(Buffer),
}

/// The memory of one run. It must be kept until the device is done.
pub struct Bound {
    /// Where the recording's constants are, once they are pinned.
    pub constants: Arc<Places>,
    /// The copies that stand in for some of them.
    pub streamed: Vec<Streamed>,
    /// By binding.
    pub spans: Vec<Span>,
    /// Buffers that other submissions may use too.
    shared: Vec<(Buffer, Access)>,
    /// Those of them whose downloads are queued behind the steps.
    pub outbound: Vec<Buffer>,
    pub copies_in: Vec<Transfer>,
    pub copies_out: Vec<Transfer>,
    pub error_flag: Span,
    pickups: Vec<(usize, Pickup)>,
    private: Vec<Buffer>,
    leases: Vec<(Placement, Lease)>,
    spares: Spares,
    mapped_bytes: u64,
}

impl Bound {
    pub fn new(
        recording: &Recording,
        stream: &Stream,
        allocator: &Allocator,
        bindings: &[Binding],
        mut spares: Spares,
    ) -> Result<Bound> {
        let first = recording.constants.len();
        if first + bindings.len() < recording.slots.len() {
            let (needed, given) = (recording.slots.len() - first, bindings.len());
            return Err(Error::Invalid(format!("the recording needs {needed} bindings, but got {given}")));
        }
        let flag = spares.lease(stream, Placement::Host, 4)?;
        let error_flag = flag.span.slice(0, 4);
        // SAFETY: the memory was just leased.
        unsafe { recording.device.write_mapped(&error_flag, &[0; 4]) }?;
        let (spans, shared, outbound, copies_in, copies_out, pickups, private) = Default::default();
        let mut bound = Bound {
            constants: Arc::default(),
            streamed: Vec::new(),
            spans,
            shared,
            outbound,
            copies_in,
            copies_out,
            error_flag,
            pickups,
            private,
            leases: vec![(Placement::Host, flag)],
            spares,
            mapped_bytes: 0,
        };

        for (index, binding) in bindings.iter().enumerate() {
            let slot = first + index;
            let usage = recording.slots.get(slot).copied().unwrap_or_default();
            let span = match binding {
                Binding::Device(buffer) | Binding::Outbound(buffer) => {
                    check_buffer(&recording.device, slot, buffer)?;
                    if matches!(binding, Binding::Outbound(_)) {
                        bound.send_out(buffer);
                    }
                    bound.share((*buffer).clone(), usage)
                }
                Binding::Scratch(len) => bound.allocate(allocator, *len)?,
                Binding::HostIn(data) => {
                    let route = bound.within_bounds(recording.route_in(stream, allocator, data.len() as u64));
                    bound.input(stream, allocator, route, data, usage)?
                }
                Binding::Readback(out) if !Arc::ptr_eq(&out.device, &recording.device) => {
                    return Err(Error::Invalid(format!("the staging in slot {slot} is on another device")));
                }
                Binding::Readback(out) => match recording.route_out(stream, out.span().len, usage) {
                    Route::Direct => out.span(),
                    _ => bound.download_staged(allocator, out.span())?,
                },
                Binding::HostOut(out) => {
                    let route = bound.within_bounds(recording.route_out(stream, out.len() as u64, usage));
                    bound.output(stream, allocator, route, out.len() as u64, index)?
                }
            };
            usage.check_len(slot, span.len)?;
            bound.spans.push(span);
        }
        Ok(bound)
    }

    /// Fills the host's outputs and returns the error flag.
    ///
    /// # Safety
    /// The run must be done.
    pub unsafe fn deliver(&self, stream: &Stream, bindings: &mut [Binding]) -> Result<u32> {
        for (index, pickup) in &self.pickups {
            let Binding::HostOut(out) = &mut bindings[*index] else { continue };
            match pickup {
                Pickup::Mapped(span) => {
                    #[cfg(target_os = "linux")]
                    crate::huge_pages::advise(out);
                    // SAFETY: `leases` holds the memory, and the run is done.
                    unsafe { stream.device().read_mapped(span, out) }?;
                }
                Pickup::Download(buffer) => stream.download(buffer, out)?,
            }
        }
        for binding in bindings {
            if let Binding::Readback(out) = binding {
                stream.device().invalidate(&out.span())?;
            }
        }
        let mut flag = [0; 4];
        // SAFETY: as above.
        unsafe { stream.device().read_mapped(&self.error_flag, &mut flag) }?;
        Ok(u32::from_ne_bytes(flag))
    }

    /// The run must be done.
    pub fn into_spares(self) -> Spares {
        Spares::new(self.private, self.leases)
    }

    /// For a run that is not done: its own memory returns to the pools at `end`.
    pub fn release_after(self, device: &Device, end: &Point) {
        self.private.iter().for_each(|buffer| buffer.note_use(Access::Write, end));
        device.memory.retire(vec![end.clone()], self.leases);
    }

    pub fn has_acquired_buffers(&self) -> bool {
        self.shared.iter().any(|(buffer, _)| buffer.is_acquired())
    }

    pub fn needs_host_wait(&self) -> bool {
        self.shared.iter().any(|(buffer, _)| buffer.needs_host_wait())
    }

    /// Has `data` copied to `to` before the steps start.
    pub fn upload_staged(&mut self, stream: &Stream, data: &[u8], to: Span) -> Result<()> {
        let from = self.lease_filled(stream, Placement::Host, data)?;
        self.copies_in.extend((!data.is_empty()).then_some(Transfer { from, to }));
        Ok(())
    }

    /// Memory on the device that is copied to `to` after the steps.
    fn download_staged(&mut self, allocator: &Allocator, to: Span) -> Result<Span> {
        let from = self.allocate(allocator, to.len)?;
        self.copies_out.extend((to.len > 0).then_some(Transfer { from, to }));
        Ok(from)
    }

    fn within_bounds(&self, route: Route) -> Route {
        if self.mapped_bytes < MAX_MAPPED { route } else { Route::Chunked }
    }

    fn input(&mut self, stream: &Stream, from: &Allocator, route: Route, data: &[u8], usage: SlotUse) -> Result<Span> {
        match route {
            Route::Direct => match self.lease_filled(stream, Placement::Window, data) {
                // Other programs may have filled the window.
                Err(Error::OutOfMemory { .. }) => self.input(stream, from, Route::Chunked, data, usage),
                outcome => outcome,
            },
            Route::Staged => {
                let span = self.allocate(from, data.len() as u64)?;
                self.upload_staged(stream, data, span)?;
                Ok(span)
            }
            Route::Chunked => {
                let buffer = from.alloc(data.len() as u64)?;
                stream.upload(&buffer, data)?;
                Ok(self.share(buffer, usage))
            }
        }
    }

    fn output(&mut self, stream: &Stream, from: &Allocator, route: Route, len: u64, index: usize) -> Result<Span> {
        let (span, pickup) = match route {
            Route::Direct => {
                let span = self.lease(stream, Placement::Host, len)?;
                (span, Pickup::Mapped(span))
            }
            Route::Staged => {
                let to = self.lease(stream, Placement::Host, len)?;
                (self.download_staged(from, to)?, Pickup::Mapped(to))
            }
            Route::Chunked => {
                let buffer = from.alloc(len)?;
                self.send_out(&buffer);
                self.shared.push((buffer.clone(), Access::Write));
                (buffer.span, Pickup::Download(buffer))
            }
        };
        self.pickups.push((index, pickup));
        Ok(span)
    }

    fn send_out(&mut self, buffer: &Buffer) {
        if self.mapped_bytes < MAX_MAPPED {
            self.mapped_bytes += buffer.len().min(WINDOW);
            self.outbound.push(buffer.clone());
        }
    }

    /// The most bytes that the host will copy at once when the run ends.
    pub fn largest_pickup(&self) -> u64 {
        let mapped = |(_, pickup): &(_, Pickup)| if let Pickup::Mapped(span) = pickup { span.len } else { 0 };
        self.pickups.iter().map(mapped).chain(self.outbound.iter().map(Buffer::len)).max().unwrap_or(0)
    }

    /// What a submission must wait for before it uses the shared buffers.
    pub fn waits(&self) -> Vec<Point> {
        let mut waits = Vec::new();
        self.shared.iter().for_each(|(buffer, access)| buffer.add_waits(*access, &mut waits));
        waits
    }

    /// Tells the shared buffers that they are in use until `end`.
    pub fn note_use(&self, end: &Point) {
        self.shared.iter().for_each(|(buffer, access)| buffer.note_use(*access, end));
    }

    fn share(&mut self, buffer: Buffer, usage: SlotUse) -> Span {
        let span = buffer.span;
        self.shared.push((buffer, if usage.written { Access::Write } else { Access::Read }));
        span
    }

    pub fn allocate(&mut self, allocator: &Allocator, len: u64) -> Result<Span> {
        let buffer = self.spares.allocate(allocator, len)?;
        let span = buffer.span;
        self.private.push(buffer);
        Ok(span)
    }

    fn lease(&mut self, stream: &Stream, placement: Placement, len: u64) -> Result<Span> {
        let lease = self.spares.lease(stream, placement, len)?;
        let span = lease.span.slice(0, len);
        self.leases.push((placement, lease));
        self.mapped_bytes += len;
        Ok(span)
    }

    fn lease_filled(&mut self, stream: &Stream, placement: Placement, data: &[u8]) -> Result<Span> {
        let span = self.lease(stream, placement, data.len() as u64)?;
        // SAFETY: the memory was just leased.
        unsafe { stream.device().write_mapped(&span, data) }?;
        Ok(span)
    }
}
