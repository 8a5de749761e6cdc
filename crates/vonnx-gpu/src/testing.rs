//! Hooks for tests: odd devices, failing drivers, stalled streams, and old faults put back.
//!
//! Nothing here can be reached through an option or the environment.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ash::vk;

use crate::switches::{BUILT_PIPELINES, IMITATION, INSTANCES};
pub use crate::switches::{Config, Fault};
pub use crate::vulkan::Imitation;
use crate::vulkan::Point;
use crate::{Device, Result, Stream, registry};

/// A device of the default adapter that no one else is given.
pub fn private_device(config: Config) -> Result<Arc<Device>> {
    registry::open_private(config)
}

/// Has the shared devices that open from now on imitate another.
pub fn imitate(imitation: Option<Imitation>) {
    *IMITATION.lock() = imitation;
}

/// Replaces the device's faults.
pub fn set_faults(device: &Device, faults: &[Fault]) {
    let bits = faults.iter().fold(0, |bits, &fault| bits | 1 << fault as u32);
    device.driver.switches.faults.store(bits, Ordering::Relaxed);
}

/// Lets `successes` allocations and submissions through, then fails one with `failure` before it reaches the driver.
/// After `ERROR_DEVICE_LOST` the device stays lost.
pub fn fail_after(device: &Device, successes: u64, failure: vk::Result) {
    device.driver.switches.failure.store(failure.as_raw(), Ordering::SeqCst);
    device.driver.switches.calls_to_failure.store(successes + 1, Ordering::SeqCst);
}

/// As [`fail_after`], but every later call fails too, so that trying again does not help.
pub fn keep_failing_after(device: &Device, successes: u64, failure: vk::Result) {
    fail_after(device, successes, failure);
    device.driver.switches.lasts.store(true, Ordering::SeqCst);
}

/// Makes a device work again whose loss was only arranged, which saves a test building its pipelines anew.
pub fn revive(device: &Device) {
    device.driver.forget_loss();
}

/// Calls off the failure that was arranged. Returns whether it was still to come.
pub fn cancel_failure(device: &Device) -> bool {
    device.driver.switches.lasts.store(false, Ordering::SeqCst);
    device.driver.switches.calls_to_failure.swap(0, Ordering::SeqCst) > 0
}

/// Gives every submission this much [`Work`](crate::Work), whatever is measured. `None` ends that.
pub fn fix_budget(device: &Device, budget: Option<u64>) {
    device.pace.fix(budget);
}

/// How often the device has submitted to a queue.
pub fn submissions(device: &Device) -> u64 {
    device.driver.counters.submissions.load(Ordering::Relaxed)
}

/// How often the steps of a recording have been written to command buffers.
pub fn recordings(device: &Device) -> u64 {
    device.driver.counters.recordings.load(Ordering::Relaxed)
}

/// How many shaders the device has compiled from GLSL, having found them in no cache.
pub fn compiled_shaders(device: &Device) -> u64 {
    device.driver.switches.compiled_shaders.load(Ordering::Relaxed)
}

/// How many pipelines the process has made, from GLSL or from the cache on disk.
pub fn built_pipelines() -> u64 {
    BUILT_PIPELINES.load(Ordering::Relaxed)
}

/// How many Vulkan instances the process has made.
pub fn instances() -> u64 {
    INSTANCES.load(Ordering::Relaxed)
}

/// How many times the layers or the auditor found something too late for any call to return it.
pub fn unreported_findings() -> usize {
    crate::findings::unreported_findings()
}

/// Keeps the work of a stream from starting until it is dropped.
pub struct Hold {
    device: Arc<Device>,
    gate: vk::Semaphore,
    stalls: Vec<Point>,
}

/// Holds back all that is submitted to `stream` from now on.
///
/// Streams that share its queue stall too, as does the binding of tiles on a device with one queue. So allocate first,
/// and drop the hold from a thread that waits for none of them.
pub fn hold(stream: &Stream) -> Result<Hold> {
    let device = stream.device().clone();
    let mut hold = Hold { gate: device.driver.create_semaphore()?, device, stalls: Vec::new() };
    for lane in stream.lanes() {
        hold.stalls.push(hold.device.driver.submit_gate(lane, hold.gate)?);
    }
    Ok(hold)
}

impl Drop for Hold {
    fn drop(&mut self) {
        let driver = &self.device.driver;
        let open = vk::SemaphoreSignalInfo::default().semaphore(self.gate).value(1);
        // SAFETY: the gate lives as long as the device, and is still 0.
        let _ = unsafe { driver.raw.signal_semaphore(&open) };
        // On a lost device nothing is stalled.
        let _ = driver.wait_all(&self.stalls);
    }
}
