//! What depends on the whole process: its environment, its threads and its end.

use std::process::Command;

use vonnx_gpu::ash::vk;
use vonnx_gpu::*;

use crate::lanes::{check_fork_and_join, fork_and_join};
use crate::rig::*;

/// Runs `child` in a new process with these variables, and returns what it printed.
fn run_child(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", "processes::child", "--ignored", "--nocapture"]);
    let output = output.envs(variables.iter().copied()).env("VONNX_TEST_CHILD", "1").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "run by the other tests here"]
fn child() {
    if std::env::var_os("VONNX_TEST_CHILD").is_none() {
        return;
    }
    match Device::open(None) {
        Ok(device) => {
            let rig = Rig::on(&device, StreamOptions { force_staging: true, lanes: 1 });
            println!("result {:?}", rig.run_host(&rig.chain(1), &[1], 4));
            if std::env::var_os("VONNX_TEST_MISUSE").is_some() {
                println!("{:?}", copy_onto_itself(&rig));
            }
            std::mem::forget((rig.buffer(&words(1 << 20, 1)), rig));
        }
        Err(error) => println!("{error}"),
    }
}

/// Breaks a rule of Vulkan's that the auditor does not know.
fn copy_onto_itself(rig: &Rig) -> Result<RunReport> {
    let record = |context: &CustomContext| {
        let RawBuffer { buffer, offset, len, .. } = context.writes[0];
        let copy = vk::BufferCopy { src_offset: offset, dst_offset: offset, size: len };
        // SAFETY: at worst this garbles scratch that nothing reads.
        unsafe { context.device.cmd_copy_buffer(context.command_buffer, buffer, buffer, &[copy]) };
        Ok(())
    };
    // SAFETY: as above.
    let custom = Some(unsafe { CustomCommands::new(record) });
    rig.run(
        &rig.record(vec![Step { custom, writes: vec![region(0, 0, 4)], ..Step::default() }]),
        &mut [Binding::Scratch(16)],
    )
}

#[test]
fn validation_returns_the_layers_messages_or_says_that_they_are_missing() {
    let printed = run_child(&[("VONNX_VALIDATE", "1"), ("VONNX_TEST_MISUSE", "1")]);
    let was_caught = printed.contains("Err(Validation(") && printed.contains("vkCmdCopyBuffer");
    let is_required = std::env::var("VONNX_VALIDATE").as_deref() == Ok("1");
    assert!(was_caught || !is_required && printed.contains("install vulkan-validationlayers"), "{printed}");
}

#[test]
fn a_process_ends_cleanly_with_live_objects_and_work_in_flight() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run_child(&[("VONNX_CACHE_DIR", folder.path().to_str().unwrap())]).contains("result Ok([14])"));
    assert_eq!(folder.path().join("pipelines").read_dir().unwrap().count(), 1);
}

#[test]
fn without_a_driver_the_error_says_what_to_install() {
    let printed = run_child(&[("VK_DRIVER_FILES", "none.json"), ("VK_ICD_FILENAMES", "none.json")]);
    assert!(printed.contains("no working Vulkan driver was found") && printed.contains("install"), "{printed}");
}

#[test]
fn an_unknown_validation_setting_is_refused() {
    assert!(run_child(&[("VONNX_VALIDATE", "yes")]).contains("expected 0, 1 or audit"));
}

#[test]
fn devices_open_and_close_on_many_threads_at_once() {
    let session = |seed| {
        // Lanes wait on each other's semaphores, which closing must not destroy under the driver.
        let rig = Rig::staged().with_lanes(4);
        check_fork_and_join(&rig, &fork_and_join(&rig, 9), 9, seed).unwrap();
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..4).for_each(session)))));
}

/// On one core, a driver's thread is still tidying up when the thread that it woke closes the device. Freed memory is
/// overwritten, so that a late use of it crashes.
#[test]
#[cfg(target_os = "linux")]
fn closing_a_device_frees_nothing_that_the_driver_still_uses() {
    // SAFETY: an all-zero set is an empty one, and the call changes only this thread and its children.
    unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["lanes::sessions_whose_lanes", "lanes::every_lane"]);
    command.env("MALLOC_PERTURB_", "165").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    for _ in 0..4 {
        let output = command.output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("2 passed"), "{output:?}");
    }
}
