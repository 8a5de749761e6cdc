//! What the Python tests call to watch the plugin and to hold its streams back. A `pointer` is a tensor's tagged one.
//!
//! A release build exports none of it, and so leaves it out.
#![cfg_attr(not(any(debug_assertions, feature = "testing")), allow(dead_code))]

use std::ffi::{CStr, c_char};
use std::time::Duration;

use parking_lot::Mutex;
use vonnx_gpu::ash::vk;
use vonnx_gpu::testing::{self, Hold, Imitation};

use crate::memory::{self, Contents, Span};
use crate::ort::guard_or;
use crate::python::{Report, report_all};
use crate::{Result, counters};

static HELD: Mutex<Vec<Hold>> = Mutex::new(Vec::new());

/// # Safety
/// `report` can be called with any C string.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
unsafe extern "C" fn vonnx_testing_counters(report: Report) {
    let figures = [
        (c"providers", memory::live_providers() as u64),
        (c"allocations", memory::live_allocations() as u64),
        (c"partitions", counters::PARTITIONS_COMPILED.get()),
        (c"traces", vonnx_engine::traces()),
        (c"recordings", vonnx_engine::recordings()),
        (c"pipelines", testing::built_pipelines()),
        (c"instances", testing::instances()),
        (c"owner_copies", counters::OWNER_COPIES.get()),
        (c"fallback_copies", counters::FALLBACK_COPIES.get()),
        (c"host_bytes", counters::HOST_BYTES.get()),
        (c"lent_bytes", counters::LENT_BYTES.get()),
    ];
    // SAFETY: the caller's promise.
    unsafe { report_all(report, &figures) }
}

/// Gives -1 for a failure.
fn with_tensor(pointer: usize, body: impl FnOnce(Span) -> Result<i64>) -> i64 {
    guard_or(-1, || Span::resolve(pointer, 1).and_then(body).unwrap_or(-1))
}

/// Makes `vonnx tune` in this process store a tuned choice for every problem.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_rig_tuning() -> i64 {
    vonnx_engine::rig_tuning();
    0
}

/// Has the devices that open from now on imitate the named one. Gives 0 for any other name, which ends that.
///
/// # Safety
/// `name` is a C string.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
unsafe extern "C" fn vonnx_testing_imitate(name: *const c_char) -> i32 {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let found = Imitation::ALL.into_iter().find(|imitation| imitation.name.as_bytes() == name);
    testing::imitate(found);
    found.is_some().into()
}

/// How often the tensor's device has submitted work.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_submissions(pointer: usize) -> i64 {
    with_tensor(pointer, |span| Ok(testing::submissions(&span.context()?.device) as i64))
}

/// Gives each submission on the tensor's device this much work, or with 0 what is measured.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_fix_budget(pointer: usize, budget: usize) -> i64 {
    with_tensor(pointer, |span| {
        testing::fix_budget(&span.context()?.device, Some(budget as u64));
        Ok(0)
    })
}

/// Fails the allocations and submissions of the tensor's device, after `successes` of them.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_keep_failing_after(pointer: usize, successes: usize, loses_device: usize) -> i64 {
    let failure =
        if loses_device == 0 { vk::Result::ERROR_OUT_OF_DEVICE_MEMORY } else { vk::Result::ERROR_DEVICE_LOST };
    with_tensor(pointer, |span| {
        testing::keep_failing_after(&span.context()?.device, successes as u64, failure);
        Ok(0)
    })
}

/// Whether the failure was still to come.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_cancel_failure(pointer: usize) -> i64 {
    with_tensor(pointer, |span| Ok(testing::cancel_failure(&span.context()?.device).into()))
}

#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_is_being_written(pointer: usize) -> i64 {
    with_tensor(pointer, |span| Ok(matches!(span.contents()?, Contents::Device(gpu) if gpu.is_being_written()).into()))
}

/// Stalls the stream of the tensor's owner.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_hold(pointer: usize) -> i64 {
    with_tensor(pointer, |span| {
        HELD.lock().push(testing::hold(&span.context()?.stream)?);
        Ok(0)
    })
}

/// Lets the stalled streams go from another thread, since a reader may wait with Python's lock held.
#[cfg_attr(any(debug_assertions, feature = "testing"), unsafe(no_mangle))]
extern "C" fn vonnx_testing_release_after(milliseconds: usize) -> i64 {
    let held = std::mem::take(&mut *HELD.lock());
    let release = move || {
        std::thread::sleep(Duration::from_millis(milliseconds as u64));
        drop(held);
    };
    std::thread::Builder::new().spawn(release).map_or(-1, |_| 0)
}
