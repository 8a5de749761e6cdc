//! Adds each kernel's GPU time to ORT's profile.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use vonnx_engine::{KernelReport, Report};

use crate::Result;
use crate::ort::sys::*;
use crate::ort::{self, c_string, guard};

/// What ORT makes for a session, or for one run.
#[repr(C)]
struct Profiler {
    base: OrtEpProfilerImpl,
    profile: Arc<Profile>,
}

pub struct Profile {
    /// The address of the session's provider.
    provider: usize,
    /// `None` unless profiling has started and not ended.
    timeline: Mutex<Option<Timeline>>,
}

struct Timeline {
    started: Instant,
    /// ORT's clock at that moment.
    offset: Duration,
    kernels: Vec<(Duration, KernelReport)>,
}

thread_local! {
    /// ORT starts an event for a node, computes the node and stops the event, all on one thread.
    static CURRENT: RefCell<Weak<Profile>> = const { RefCell::new(Weak::new()) };
}

impl Profile {
    /// The profile of the node that this thread is computing. A run that failed may have left another's behind.
    pub fn current(provider: usize) -> Option<Arc<Profile>> {
        let profile = CURRENT.with_borrow(Weak::upgrade)?;
        (profile.provider == provider && profile.timeline.lock().is_some()).then_some(profile)
    }

    /// Only lengths are measured, so the kernels are laid end to end from the start of their partition.
    pub fn add(&self, started: Instant, report: Report) {
        let Some(timeline) = &mut *self.timeline.lock() else { return };
        let mut start = timeline.offset + started.saturating_duration_since(timeline.started);
        for kernel in report.stages.into_iter().flat_map(|stage| stage.kernels) {
            let length = Duration::from_nanos(kernel.gpu_nanos);
            timeline.kernels.push((start, kernel));
            start += length;
        }
    }
}

pub unsafe extern "C" fn create(ep: *mut OrtEp, profiler: *mut *mut OrtEpProfilerImpl) -> *mut OrtStatus {
    let base = OrtEpProfilerImpl {
        ort_version_supported: ORT_API_VERSION,
        Release: Some(release),
        StartProfiling: Some(start),
        StartEvent: Some(start_event),
        StopEvent: Some(stop_event),
        EndProfiling: Some(end),
    };
    let profile = Arc::new(Profile { provider: ep.addr(), timeline: Mutex::new(None) });
    // SAFETY: ORT passes a place for the profiler.
    unsafe { profiler.write(Box::into_raw(Box::new(Profiler { base, profile })).cast()) };
    null_mut()
}

unsafe extern "C" fn release(profiler: *mut OrtEpProfilerImpl) {
    // SAFETY: ORT gives back what `create` made.
    unsafe { ort::release(profiler.cast::<Profiler>()) }
}

unsafe extern "C" fn start(profiler: *mut OrtEpProfilerImpl, offset_nanos: i64) -> *mut OrtStatus {
    // SAFETY: ORT passes one of our profilers.
    let profile = unsafe { &(*profiler.cast::<Profiler>()).profile };
    let offset = Duration::from_nanos(offset_nanos.try_into().unwrap_or(0));
    *profile.timeline.lock() = Some(Timeline { started: Instant::now(), offset, kernels: Vec::new() });
    null_mut()
}

unsafe extern "C" fn start_event(profiler: *mut OrtEpProfilerImpl, _id: u64) -> *mut OrtStatus {
    // SAFETY: ORT passes one of our profilers.
    let profile = unsafe { &(*profiler.cast::<Profiler>()).profile };
    guard(|| {
        CURRENT.set(Arc::downgrade(profile));
        Ok(())
    })
}

extern "C" fn stop_event(_: *mut OrtEpProfilerImpl, _id: u64, _: *const OrtProfilingEvent) -> *mut OrtStatus {
    guard(|| {
        CURRENT.take();
        Ok(())
    })
}

unsafe extern "C" fn end(profiler: *mut OrtEpProfilerImpl, events: *mut OrtProfilingEventsContainer) -> *mut OrtStatus {
    // SAFETY: ORT passes one of our profilers, and a container that outlives the call.
    guard(|| unsafe {
        let profile = &(*profiler.cast::<Profiler>()).profile;
        let timeline = profile.timeline.lock().take();
        let mut kernels = timeline.into_iter().flat_map(|timeline| timeline.kernels);
        kernels.try_for_each(|(start, kernel)| add_event(events, start, &kernel))
    })
}

/// # Safety
/// `events` is alive.
unsafe fn add_event(events: *mut OrtProfilingEventsContainer, start: Duration, kernel: &KernelReport) -> Result<()> {
    let name = c_string(if kernel.name.is_empty() { &kernel.kernel } else { &kernel.name });
    let arguments = [
        (c"op_name", c_string(&kernel.nodes.join(" + "))),
        (c"kernel", c_string(&kernel.kernel)),
        (c"dispatches", c_string(&kernel.dispatches.to_string())),
        (c"gpu_ns", c_string(&kernel.gpu_nanos.to_string())),
    ];
    let keys = arguments.each_ref().map(|(key, _)| key.as_ptr());
    let values = arguments.each_ref().map(|(_, value)| value.as_ptr());
    let (category, no_id) = (OrtProfilingEventCategory_KERNEL, -1);
    let (start, length) = (start.as_micros() as i64, (kernel.gpu_nanos / 1000) as i64);
    // SAFETY: ORT copies the strings into the event, and the event into the container.
    unsafe {
        let event = get!(ep.CreateProfilingEvent(
            category,
            no_id,
            no_id,
            name.as_ptr(),
            start,
            length,
            keys.as_ptr(),
            values.as_ptr(),
            keys.len()
        ))?;
        let added = call!(ep.ProfilingEventsContainer_AddEvents(events, &event.cast_const(), 1));
        function!(ep.ReleaseProfilingEvent)(event);
        added
    }
}
