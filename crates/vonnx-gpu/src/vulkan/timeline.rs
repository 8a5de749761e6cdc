//! Submission, with completion as a rising counter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ash::vk;

use super::Driver;
use super::commands::CommandBuffer;
use crate::Result;

/// A timeline semaphore that is signalled from one queue. It lives as long as the device, and serves one stream at a
/// time, so a point stays meaningful after its stream is gone.
pub struct Timeline {
    pub(super) raw: vk::Semaphore,
    pub id: usize,
    queue: usize,
    submitted: AtomicU64,
    /// The highest value that the host has seen.
    pub(super) completed: AtomicU64,
    leased: AtomicBool,
}

/// The end of a submission. Only submitting makes one, so no wait can be submitted before its signal.
#[derive(Clone)]
pub struct Point {
    pub timeline: Arc<Timeline>,
    pub value: u64,
}

/// What a submission does with a semaphore that is not one of our timelines.
#[derive(Clone, Copy)]
pub enum Outside {
    Wait(vk::Semaphore, u64),
    Signal(vk::Semaphore, u64),
}

impl Timeline {
    /// The end of all that has been submitted.
    pub fn last(self: &Arc<Self>) -> Point {
        Point { timeline: self.clone(), value: self.submitted.load(Ordering::Acquire) }
    }

    pub fn release(&self) {
        self.leased.store(false, Ordering::Release);
    }
}

impl Point {
    /// Whether the host has already seen this point pass. Asks the driver nothing.
    pub fn is_known_done(&self) -> bool {
        self.timeline.completed.load(Ordering::Acquire) >= self.value
    }

    /// Adds this point to a set that keeps only the latest of each timeline.
    pub fn add_to(&self, points: &mut Vec<Point>) {
        match points.iter_mut().find(|other| other.timeline.id == self.timeline.id) {
            Some(other) => other.value = other.value.max(self.value),
            None => points.push(self.clone()),
        }
    }
}

impl Driver {
    /// An unused timeline on the queue that the fewest streams use, and if possible on none of the queues of `others`.
    pub fn lease_timeline(&self, others: &[Arc<Timeline>]) -> Result<Arc<Timeline>> {
        let mut timelines = self.timelines.lock();
        let is_leased = |timeline: &Timeline| timeline.leased.load(Ordering::Acquire);
        let load = |queue: &usize| {
            let siblings = others.iter().filter(|other| other.queue == *queue).count();
            (siblings, timelines.iter().filter(|other| other.queue == *queue && is_leased(other)).count())
        };
        let queue = (0..self.capabilities.queues).min_by_key(load).unwrap_or(0);
        if let Some(spare) = timelines.iter().find(|spare| spare.queue == queue && !is_leased(spare)) {
            spare.leased.store(true, Ordering::Release);
            return Ok(spare.clone());
        }
        let timeline = Arc::new(Timeline {
            raw: self.create_semaphore()?,
            id: timelines.len(),
            queue,
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            leased: AtomicBool::new(true),
        });
        timelines.push(timeline.clone());
        Ok(timeline)
    }

    /// A timeline semaphore that lasts as long as the device.
    pub fn create_semaphore(&self) -> Result<vk::Semaphore> {
        self.new_semaphore(Default::default()).inspect(|&semaphore| self.keep_semaphore(semaphore))
    }

    /// A timeline semaphore that the caller destroys, or gives to [`Driver::keep_semaphore`].
    pub fn new_semaphore(&self, exports: vk::ExternalSemaphoreHandleTypeFlags) -> Result<vk::Semaphore> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let mut exportable = vk::ExportSemaphoreCreateInfo::default().handle_types(exports);
        let mut info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        if !exports.is_empty() {
            info = info.push_next(&mut exportable);
        }
        // SAFETY: `info` outlives the call.
        self.call("vkCreateSemaphore", |raw| unsafe { raw.create_semaphore(&info, None) })
    }

    /// Has it destroyed with the device.
    pub fn keep_semaphore(&self, semaphore: vk::Semaphore) {
        self.semaphores.lock().push(semaphore);
    }

    /// Runs `commands` after `waits`. `slots` holds the address of each slot, for the auditor.
    ///
    /// The caller keeps the commands, and all that they touch, until the returned point has passed.
    pub fn submit(
        &self,
        timeline: &Arc<Timeline>,
        waits: &[Point],
        commands: &[&CommandBuffer],
        slots: &[u64],
    ) -> Result<Point> {
        self.submit_with(timeline, waits, commands, slots, None)
    }

    /// As [`Driver::submit`]. The caller keeps the semaphore of `outside` too.
    pub fn submit_with(
        &self,
        timeline: &Arc<Timeline>,
        waits: &[Point],
        commands: &[&CommandBuffer],
        slots: &[u64],
        outside: Option<Outside>,
    ) -> Result<Point> {
        let raw_waits: Vec<_> = waits.iter().map(|point| (point.timeline.raw, point.value)).collect();
        let mut verdict = Ok(());
        let point = self.submit_raw(timeline, &raw_waits, outside, |value| {
            self.audit(|auditor| {
                let waits = waits.iter().map(|point| (point.timeline.id, point.value));
                auditor.submit(timeline.id, value, waits, commands.iter().flat_map(|buffer| &buffer.ops), slots);
                verdict = auditor.findings.report();
            });
            // Work with a hazard could read addresses that are not there yet, so only its signal is submitted.
            commands.iter().filter(|_| verdict.is_ok()).map(|buffer| buffer.raw).collect()
        })?;
        if verdict.is_err() {
            self.wait(&point)?;
        }
        verdict.map(|()| point)
    }

    /// Stalls a timeline until the host raises `gate` to 1.
    pub fn submit_gate(&self, timeline: &Arc<Timeline>, gate: vk::Semaphore) -> Result<Point> {
        self.submit_raw(timeline, &[], Some(Outside::Wait(gate, 1)), |value| {
            self.audit(|auditor| auditor.submit(timeline.id, value, [], [], &[]));
            Vec::new()
        })
    }

    /// `commands` is told the value that the submission will signal.
    fn submit_raw(
        &self,
        timeline: &Arc<Timeline>,
        waits: &[(vk::Semaphore, u64)],
        outside: Option<Outside>,
        commands: impl FnOnce(u64) -> Vec<vk::CommandBuffer>,
    ) -> Result<Point> {
        let (also_waits, also_signals) = match outside {
            Some(Outside::Wait(semaphore, value)) => (Some((semaphore, value)), None),
            Some(Outside::Signal(semaphore, value)) => (None, Some((semaphore, value))),
            None => (None, None),
        };
        let (semaphores, values): (Vec<_>, Vec<_>) = waits.iter().copied().chain(also_waits).unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; semaphores.len()];

        let queue = self.queues[timeline.queue].lock();
        let value = timeline.submitted.load(Ordering::Acquire) + 1;
        self.call("vkQueueSubmit", |raw| {
            let buffers = commands(value);
            let (other, other_value) = also_signals.unwrap_or_default();
            let (signalled, reached, count) =
                ([timeline.raw, other], [value, other_value], 1 + also_signals.iter().len());
            let mut timeline_info = vk::TimelineSemaphoreSubmitInfo::default()
                .wait_semaphore_values(&values)
                .signal_semaphore_values(&reached[..count]);
            let info = vk::SubmitInfo::default()
                .wait_semaphores(&semaphores)
                .wait_dst_stage_mask(&stages)
                .command_buffers(&buffers)
                .signal_semaphores(&signalled[..count])
                .push_next(&mut timeline_info);
            // SAFETY: the queue is locked, the value exceeds every earlier one, and the caller keeps the commands.
            unsafe { raw.queue_submit(*queue, &[info], vk::Fence::null()) }
        })?;
        timeline.submitted.store(value, Ordering::Release);
        self.counters.submissions.fetch_add(1, Ordering::Relaxed);
        Ok(Point { timeline: timeline.clone(), value })
    }
}
