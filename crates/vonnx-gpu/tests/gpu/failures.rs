//! A driver that fails at each allocation and submission in turn.

use vonnx_gpu::ash::vk;
use vonnx_gpu::testing::{self, Config};
use vonnx_gpu::*;

use crate::rig::*;

/// Loads weights, runs two lanes with a profile, reads the result back, and runs many steps for the first time.
fn load_and_run(device: &std::sync::Arc<Device>, force_staging: bool) -> Result<()> {
    let stream = Stream::new(device, StreamOptions { force_staging, lanes: 2 })?;
    let rig = Rig { device: device.clone(), allocator: Allocator::new(device, AllocatorKind::Pooled, None), stream };
    let (weights, result) = (rig.allocator.alloc(400)?, rig.allocator.with_kind(AllocatorKind::Bucketized).alloc(400)?);
    rig.stream.upload(&weights, bytemuck::cast_slice(&words(100, 1)))?;
    let slot = |slot| region(slot, 0, 100);
    let second = Step { lane: 1, waits_for: vec![0], ..rig.try_step(slot(1), slot(2), 2)? };
    let recording = Recording::new(device, vec![weights], vec![rig.try_step(slot(0), slot(1), 1)?, second])?;
    let mut output = [0u32; 100];
    let mut bindings = [Binding::Outbound(&result), Binding::HostOut(bytemuck::cast_slice_mut(&mut output))];
    recording.run(&rig.stream, &rig.allocator, &mut bindings, true)?;
    assert_eq!(output[..], after(&words(100, 1), &[1, 2]));
    assert_eq!(rig.try_read(&result)?, after(&words(100, 1), &[1]));
    assert_eq!(rig.run_host(&rig.long_chain(1, &[5; 60])?, &[1], 0)?, after(&[1], &[5; 60]));
    Ok(())
}

/// Calls `check` with the device and the outcome, for a failure at each call.
fn fail_at_every_call(failure: vk::Result, check: impl Fn(&std::sync::Arc<Device>, Result<()>)) {
    // Devices open sooner while the driver has one. A GPU still takes a second, so there each is used again. What it then
    // keeps shifts the later calls forward, and a second pass reaches those that the first has skipped.
    let first = Rig::usual();
    let passes = if first.device.info().kind == AdapterKind::Software { 1 } else { 2 };
    for (staged, no_sparse) in [(true, false), (false, true)] {
        let open = || testing::private_device(Config { audit: true, no_sparse, ..Config::default() }).unwrap();
        let (mut device, mut passes_left, mut successes) = (open(), passes, 0);
        while passes_left > 0 {
            testing::fail_after(&device, successes, failure);
            let outcome = load_and_run(&device, staged);
            if testing::cancel_failure(&device) {
                assert!(outcome.is_ok() && successes > 20, "{outcome:?} after {successes} calls");
                (passes_left, successes) = (passes_left - 1, 0);
            } else {
                assert_eq!(device.memory_stats().in_use, 0);
                check(&device, outcome);
                assert_eq!(std::sync::Arc::strong_count(&device), 1);
                successes += 1;
            }
            if passes == 1 {
                device = open();
            } else {
                testing::revive(&device);
                device.trim();
            }
        }
    }
}

#[test]
fn after_any_refusal_of_memory_the_device_works_and_has_leaked_nothing() {
    fail_at_every_call(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, |device, outcome| {
        assert!(matches!(outcome, Ok(()) | Err(Error::Vulkan { .. })), "{outcome:?}");
        load_and_run(device, true).unwrap();
        device.trim();
        assert_eq!(device.memory_stats().reserved, 0);
    });
}

#[test]
fn a_device_that_is_lost_at_any_call_says_so_from_then_on() {
    fail_at_every_call(vk::Result::ERROR_DEVICE_LOST, |device, outcome| {
        assert!(matches!(outcome, Err(Error::DeviceLost)), "{outcome:?}");
        assert!(matches!(load_and_run(device, false), Err(Error::DeviceLost)));
    });
}

#[test]
fn opening_again_replaces_a_lost_device() {
    let lost = Device::open(None).unwrap();
    assert!(std::sync::Arc::ptr_eq(&lost, &Device::open(Some(lost.info().index)).unwrap()));
    let tensor = Rig::on(&lost, StreamOptions::default()).buffer(&[1]);
    let reader = Rig::on(&lost, StreamOptions::default());
    testing::fail_after(&lost, 0, vk::Result::ERROR_DEVICE_LOST);
    assert!(matches!(load_and_run(&lost, false), Err(Error::DeviceLost)));
    assert!(matches!(reader.try_read(&tensor), Err(Error::DeviceLost)));
    load_and_run(&Device::open(None).unwrap(), false).unwrap();
}
