//! One run of a recording.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::bind::Bound;
use super::frame::{COPIES_IN, COPIES_OUT, FIRST_BATCH, Frame};
use super::{Binding, Recording, RunReport, Spares};
use crate::buffer::Access;
use crate::external::ensure_no_queue_is_held;
use crate::testing::Fault;
use crate::vulkan::Point;
use crate::{Allocator, Error, Result, Stream};

impl Recording {
    /// Runs the steps on `bindings`, and returns when the device is done. Any number of threads may run at once.
    ///
    /// Scratch comes from `allocator`. If the steps name more lanes than `stream` has, some share one.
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
        ensure_no_queue_is_held()?;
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
        self.settle_constants()?;
        // After a failure the frame is dropped, so a half-updated one is never reused.
        let mut frame = self.take_frame(profile)?;
        let offered = Some(std::mem::take(spares)).filter(|spares| spares.suit(allocator));
        let mut bound = Bound::new(self, stream, allocator, bindings, offered.unwrap_or_default())?;
        frame.prepare(self, stream, &mut bound)?;

        let mut submitted = Vec::new();
        let outcome = self.submit(stream, &frame, &bound, &mut submitted);
        // The last submission follows all others, unless one failed.
        submitted.reverse();
        let (driver, start) = (&self.device.driver, Instant::now());
        let ended = submitted.first().map_or(Ok(()), |last| driver.wait_expecting(last, frame.last_wait));
        outcome.and(ended).and(driver.wait_all(&submitted))?;
        frame.last_wait = start.elapsed();

        // SAFETY: every submission of the run is done.
        let error_flag = unsafe { bound.deliver(stream, bindings) }?;
        let mut step_nanos = Vec::new();
        if let Some(timestamps) = &frame.timestamps {
            step_nanos.resize(self.steps.len(), 0);
            let order = self.batches.iter().flat_map(|batch| &batch.steps);
            order.zip(timestamps.read()?).for_each(|(&step, nanos)| step_nanos[step] = nanos);
        }
        self.idle.lock().push(frame);
        *spares = bound.into_spares();
        Ok(RunReport { error_flag, step_nanos })
    }

    /// A model has hundreds of constants, so they are looked at only if one of the device's has been written.
    fn settle_constants(&self) -> Result<()> {
        let writes = self.device.constant_writes.load(Ordering::SeqCst);
        if self.settled_at.load(Ordering::SeqCst) != writes {
            self.constants.iter().try_for_each(|constant| constant.wait_for(Access::Read))?;
            self.settled_at.store(writes, Ordering::SeqCst);
        }
        Ok(())
    }

    fn take_frame(&self, profile: bool) -> Result<Frame> {
        let mut idle = self.idle.lock();
        let found = idle.iter().rposition(|frame| frame.timestamps.is_some() == profile).map(|at| idle.remove(at));
        drop(idle);
        found.map_or_else(|| Frame::new(self, profile), Ok)
    }

    /// Adds each submission to `submitted`, which the caller must wait for even after a failure.
    fn submit(&self, stream: &Stream, frame: &Frame, bound: &Bound, submitted: &mut Vec<Point>) -> Result<()> {
        let driver = &self.device.driver;
        let mut slots = Vec::new();
        if driver.is_audited() {
            let constants = self.constants.iter().map(|constant| &constant.span);
            slots.extend(constants.chain(&bound.spans).map(|span| span.address));
        }
        let mut submit = |lane: usize, waits: &[Point], commands: &[Option<usize>]| {
            let commands: Vec<_> = commands.iter().flatten().map(|&index| &frame.commands[index]).collect();
            let timeline = &stream.lanes()[lane % stream.lanes().len()];
            driver.submit(timeline, waits, &commands, &slots).inspect(|point| submitted.push(point.clone()))
        };
        let copies_in = (!bound.copies_in.is_empty()).then_some(COPIES_IN);
        let copies_out = (!bound.copies_out.is_empty()).then_some(COPIES_OUT);

        let _ordering = self.device.ordering.lock();
        let mut start = Vec::new();
        bound.shared.iter().for_each(|(buffer, access)| buffer.add_waits(*access, &mut start));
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
        bound.shared.iter().for_each(|(buffer, access)| buffer.note_use(*access, &end));
        Ok(())
    }
}
