//! A device lives as long as its holders. This counts the process's threads, so it is alone in its binary.
#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "gpu/rig.rs"]
mod rig;

use std::time::Duration;

use rig::*;
use vonnx_gpu::*;

fn count(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

/// A joined thread stays listed for a moment.
fn assert_threads_return_to(expected: usize) {
    for _ in 0..5000 {
        if count("/proc/self/task") == expected {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("{} threads are left of {expected}", count("/proc/self/task"));
}

/// A session whose result outlives it.
fn cycle(seed: u32) {
    // Large enough to start the threads that copy.
    const COUNT: usize = 300_000;
    let options = StreamOptions { force_staging: seed.is_multiple_of(2), lanes: 2 };
    let rig = Rig::on(&Device::open(None).unwrap(), options);
    assert_eq!(memory_stats().peak, 0);
    let (input, result) = (words(COUNT, seed), rig.allocator.alloc(4 * COUNT as u64).unwrap());
    let mut bindings =
        [Binding::HostIn(bytemuck::cast_slice(&input)), Binding::Device(&result), Binding::Scratch(result.len())];
    rig.run(&rig.chain(COUNT), &mut bindings).unwrap();
    drop(rig);

    trim();
    assert_eq!((memory_stats().devices, memory_stats().in_use), (1, result.len().next_multiple_of(ALIGNMENT)));
    assert!(Rig::on(&Device::open(None).unwrap(), options).read(&result) == after(&input, &[1, 2]));
}

#[test]
fn two_hundred_cycles_leave_no_thread_no_file_and_no_memory() {
    let threads = count("/proc/self/task");
    assert!(!adapters().unwrap().is_empty());
    assert_threads_return_to(threads);

    let mut files = Vec::new();
    for seed in 0..200 {
        cycle(seed);
        assert_eq!(memory_stats(), MemoryStats::default());
        assert_threads_return_to(threads);
        files.push(count("/proc/self/fd"));
        println!("cycle {seed} left {} files open", files[files.len() - 1]);
    }
    // A pinned driver may keep what it opened the first time.
    assert!(files.iter().all(|&open| open == files[0]));
    assert_eq!(testing::unreported_findings(), 0);
}
