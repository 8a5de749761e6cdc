//! One run of a recording.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::bind::Bound;
use super::frame::{FIRST_BATCH, Frame, SLICE, copies_of};
use super::slices::{Cursor, MAX_DISPATCHES, MAX_SPILLED_READS};
use super::streaming::Streaming;
use super::{Binding, Recording, RunReport, Spares};
use crate::pace::{self, LONGEST_WHOLE_RUN};
use crate::queue_loan::ensure_queues_are_usable;
use crate::switches::Fault;
use crate::vulkan::{Point, Timestamps};
use crate::{Allocator, Error, Result, Stream, ensure_not_cancelled};

impl Recording {
    /// Runs the steps on `bindings`, and returns when the device is done. Any number of threads may run at once.
    ///
    /// Scratch comes from `allocator`. If the steps name more lanes than `stream` has, some share one.
    /// A long run is cut into short submissions, between which it can be cancelled. A short one on
    /// [acquired](crate::Semaphore::wait) buffers returns once it is submitted, unless the host needs something of it.
    pub fn run(
        &self,
        stream: &Stream,
        allocator: &Allocator,
        bindings: &mut [Binding],
        profile: bool,
    ) -> Result<RunReport> {
        self.run_with(stream, allocator, bindings, profile, &mut Spares::default())
    }

    /// As [`run`](Self::run), but it uses the memory in `spares` where that fits, and leaves its own there.
    pub fn run_with(
        &self,
        stream: &Stream,
        allocator: &Allocator,
        bindings: &mut [Binding],
        profile: bool,
        spares: &mut Spares,
    ) -> Result<RunReport> {
        ensure_queues_are_usable()?;
        ensure_not_cancelled()?;
        if !Arc::ptr_eq(stream.device(), &self.device) || !Arc::ptr_eq(allocator.device(), &self.device) {
            return Err(Error::Invalid("a recording needs a stream and an allocator of its own device".into()));
        }
        self.device.driver.validated(self.execute(
            stream,
            allocator,
            bindings,
            profile && !self.steps.is_empty(),
            spares,
        ))
    }

    fn execute(
        &self,
        stream: &Stream,
        allocator: &Allocator,
        bindings: &mut [Binding],
        profile: bool,
        spares: &mut Spares,
    ) -> Result<RunReport> {
        // After a failure the frame is dropped, so a half-updated one is never reused.
        let mut frame = self.take_frame(profile)?;
        let offered = Some(std::mem::take(spares)).filter(|spares| spares.suit(allocator));
        let mut bound = Bound::new(self, stream, allocator, bindings, offered.unwrap_or_default())?;
        let streaming = (allocator.spilled() > 0 && allocator.device().memory.can_spill())
            .then(|| self.streaming.get_or_init(|| Streaming::new(&self.constants.weights, &self.steps)));
        let room = streaming.and_then(|streaming| streaming.room(allocator));
        let copies =
            match room.map(|(each, lanes)| bound.allocate(allocator, each * lanes).map(|memory| (memory, each))) {
                // The weights can still be read where they are.
                Some(Err(error)) if error.is_lack_of_room() => None,
                copies => copies.transpose()?,
            };
        let held_for_copies = copies.map_or(0, |(memory, _)| memory.len);
        if held_for_copies > 0 {
            allocator.streaming_room().fetch_max(held_for_copies, Ordering::Relaxed);
        }
        let pinned = self.constants.pin(&self.device, allocator, held_for_copies)?;
        let forget_time = || self.last_nanos.store(0, Ordering::Relaxed);
        bound.constants = self.constants.settle(&self.device, &self.steps, &self.table, forget_time)?;
        bound.streamed =
            streaming.zip(copies).map_or(Vec::new(), |(streaming, (memory, each))| streaming.copies(&memory, each));
        frame.prepare(self, stream, &mut bound)?;

        let last = Some(Duration::from_nanos(self.last_nanos.load(Ordering::Relaxed))).filter(|took| !took.is_zero());
        let is_small = self.dispatches <= MAX_DISPATCHES && bound.constants.all_spilled_reads <= MAX_SPILLED_READS;
        let is_short = is_small || last.is_some_and(|took| took <= LONGEST_WHOLE_RUN);
        let is_whole = is_short && self.device.pace.allows_whole(self.work, last);
        if bound.has_acquired_buffers() {
            let reports = profile || self.can_fail || self.has_custom_steps;
            let reads_back = bindings.iter().any(|each| matches!(each, Binding::HostOut(_) | Binding::Readback(_)));
            if is_whole && !reports && !reads_back && !bound.needs_host_wait() {
                return self.start(stream, frame, bound).map(|()| RunReport::default());
            }
            // The other API's time is no part of this run's.
            self.device.driver.wait_all(&bound.waits())?;
        }
        let took = if is_whole {
            self.run_whole(stream, &mut frame, &bound, last)?
        } else {
            self.run_in_slices(stream, &mut frame, &bound)?
        };
        drop(pinned);
        self.last_nanos.store((took.as_nanos() as u64).max(1), Ordering::Relaxed);

        // SAFETY: every submission of the run is done.
        let error_flag = unsafe { bound.deliver(stream, bindings) }?;
        let step_nanos = frame.timestamps.as_ref().map_or(Ok(Vec::new()), Timestamps::read)?;
        self.idle.lock().push(frame);
        *spares = bound.into_spares();
        Ok(RunReport { error_flag, step_nanos })
    }

    /// Returns how long the device took.
    fn run_whole(&self, stream: &Stream, frame: &mut Frame, bound: &Bound, last: Option<Duration>) -> Result<Duration> {
        let has_head_start = self.gains_by_head_start(frame);
        if !has_head_start {
            frame.record_batches(self, bound)?;
        }
        let (driver, start, mut submitted) = (&self.device.driver, Instant::now(), Vec::new());
        let outcome = match has_head_start {
            true => self.submit_with_head_start(stream, frame, bound, &mut submitted),
            false => self.submit(stream, frame, bound, &mut submitted),
        };
        let outcome = outcome.and_then(|()| bound.outbound.iter().try_for_each(|buffer| stream.prefetch(buffer)));
        // The host would only wait now, so it records what later runs submit.
        let outcome = outcome.and_then(|()| if has_head_start { frame.record_batches(self, bound) } else { Ok(()) });
        // The last submission follows all others, unless one failed.
        submitted.reverse();
        let expected = last.unwrap_or_default().saturating_sub(start.elapsed());
        let rouse = || self.device.copier.rouse(bound.largest_pickup() as usize);
        let ended = submitted.first().map_or(Ok(()), |end| driver.wait_expecting(end, expected, rouse));
        outcome.and(ended).and(driver.wait_all(&submitted))?;
        let took = start.elapsed();
        if last.is_none() {
            self.device.pace.observe(self.work, took);
        }
        Ok(took)
    }

    /// Each slice ends before the next is cut, so that its time corrects the budget. Returns the sum of those times.
    fn run_in_slices(&self, stream: &Stream, frame: &mut Frame, bound: &Bound) -> Result<Duration> {
        let (device, slots) = (&self.device, self.audited_addresses(bound));
        let fewest = device.pace.fewest_workgroups(device.capabilities());
        let (mut cursor, mut total) = (Cursor::default(), Duration::ZERO);
        let [mut copies_in, copies_out] = copies_of(bound);
        while !cursor.is_at_end(&self.steps) {
            ensure_not_cancelled()?;
            let (pieces, work) =
                cursor.advance(&self.steps, &bound.constants.spilled_reads, device.pace.budget(), fewest);
            frame.record_slice(SLICE, self, bound, &pieces)?;
            let copies_out = copies_out.filter(|_| cursor.is_at_end(&self.steps));
            let commands = frame.commands(&[copies_in.take(), Some(SLICE), copies_out]);

            let (start, ordering) = (Instant::now(), device.ordering.lock());
            let end = device.driver.submit(&stream.lanes()[0], &bound.waits(), &commands, &slots)?;
            bound.note_use(&end);
            drop(ordering);
            device.driver.wait_expecting(&end, pace::SLICE, || ())?;
            let took = start.elapsed();
            device.pace.observe(work, took);
            total += took;
        }
        Ok(total)
    }

    /// The address of each slot, if the auditor wants them.
    pub(super) fn audited_addresses(&self, bound: &Bound) -> Vec<u64> {
        if !self.device.is_audited() {
            return Vec::new();
        }
        let mut addresses: Vec<_> = bound.constants.spans.iter().chain(&bound.spans).map(|span| span.address).collect();
        bound.streamed.iter().for_each(|each| addresses[each.slot as usize] = each.copy.to.address);
        addresses
    }

    fn take_frame(&self, profile: bool) -> Result<Frame> {
        let ended = self.unfinished.take_oldest()?;
        let mut idle = self.idle.lock();
        idle.extend(ended);
        let found = idle.iter().rposition(|frame| frame.timestamps.is_some() == profile).map(|at| idle.remove(at));
        drop(idle);
        found.map_or_else(|| Frame::new(self, profile), Ok)
    }

    /// Adds each submission to `submitted`, which the caller must wait for even after a failure.
    pub(super) fn submit(
        &self,
        stream: &Stream,
        frame: &Frame,
        bound: &Bound,
        submitted: &mut Vec<Point>,
    ) -> Result<()> {
        let (driver, slots) = (&self.device.driver, self.audited_addresses(bound));
        let mut submit = |lane: usize, waits: &[Point], indices: &[Option<usize>]| {
            let commands = frame.commands(indices);
            let timeline = &stream.lanes()[lane % stream.lanes().len()];
            driver.submit(timeline, waits, &commands, &slots).inspect(|point| submitted.push(point.clone()))
        };
        let [copies_in, copies_out] = copies_of(bound);

        let _ordering = self.device.ordering.lock();
        let mut start = bound.waits();
        let end = if self.batches.len() == 1 {
            submit(0, &start, &[copies_in, Some(FIRST_BATCH), copies_out])?
        } else {
            if copies_in.is_some() {
                start = vec![submit(0, &start, &[copies_in])?];
            }
            let (mut ends, mut lane_ends) = (Vec::<Point>::new(), Vec::new());
            for (index, batch) in self.batches.iter().enumerate() {
                let mut waits = if batch.starts_lane { start.clone() } else { Vec::new() };
                if !driver.switches.has(Fault::SkipLaneWaits) {
                    batch.waits_for.iter().for_each(|&other| ends[other].add_to(&mut waits));
                }
                ends.push(submit(batch.lane, &waits, &[Some(FIRST_BATCH + index)])?);
                ends[index].add_to(&mut lane_ends);
            }
            submit(0, &lane_ends, &[copies_out])?
        };
        bound.note_use(&end);
        Ok(())
    }
}
