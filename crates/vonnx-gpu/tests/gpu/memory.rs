use std::time::Duration;

use vonnx_gpu::testing::{self, Config};
use vonnx_gpu::*;

use crate::rig::*;

/// Runs `test` with sparse buffers, if the device has them, and with plain blocks.
fn on_both_backings(config: Config, test: impl Fn(Rig)) {
    for no_sparse in [false, true] {
        println!("no_sparse: {no_sparse}");
        test(Rig::new(Config { no_sparse, ..config.clone() }, false));
    }
}

fn tensor_memory(rig: &Rig) -> u64 {
    let stats = rig.device.memory_stats();
    stats.reserved - stats.staging
}

#[test]
fn statistics_follow_allocations_and_trimming_returns_everything() {
    on_both_backings(Config::default(), |rig| {
        let buffers = [0, 1, 257, 3 * MIB].map(|len| rig.allocator.alloc(len).unwrap());
        assert!(buffers.iter().all(|buffer| buffer.address() % ALIGNMENT == 0));
        let held = 256 + 256 + 512 + 3 * MIB;
        let part = buffers[3].slice(5, 5).unwrap();
        assert_eq!((rig.device.memory_stats().in_use, rig.allocator.in_use()), (held, held));
        drop(buffers);
        assert_eq!(rig.device.memory_stats().in_use, 3 * MIB);
        drop(part);
        assert!(rig.device.memory_stats().reserved >= held);
        rig.device.trim();
        let stats = rig.device.memory_stats();
        assert_eq!((stats.in_use, stats.peak, stats.reserved), (0, held, 0));
        rig.device.reset_peak();
        assert_eq!(rig.device.memory_stats().peak, 0);
    });
}

#[test]
fn trimming_frees_the_memory_between_live_tensors_and_keeps_their_contents() {
    on_both_backings(Config::default(), |rig| {
        let first = rig.buffer(&words(1000, 1));
        let middle = rig.allocator.alloc(256 * MIB).unwrap();
        let last = rig.buffer(&words(1000, 2));
        drop(middle);
        let before = tensor_memory(&rig);
        rig.device.trim();
        assert!(before - tensor_memory(&rig) >= 192 * MIB, "{before} to {}", tensor_memory(&rig));
        let again = rig.allocator.alloc(256 * MIB).unwrap().slice(128 * MIB - 2000, 4000).unwrap();
        rig.stream.copy(&first, &again).unwrap();
        assert_eq!([&first, &last, &again].map(|buffer| rig.read(buffer)), [1, 2, 1].map(|seed| words(1000, seed)));
    });
}

#[test]
fn sessions_that_run_in_turn_hold_no_more_scratch_than_the_largest() {
    on_both_backings(Config::default(), |rig| {
        let in_scratch = || rig.record(vec![rig.step(region(0, 0, 8), region(0, 8, 8), 1)]);
        let reserved_by = |sizes: &[u64]| {
            rig.device.trim();
            let sessions: Vec<_> = sizes.iter().map(|&size| (rig.sibling(), in_scratch(), size * MIB)).collect();
            for (session, recording, scratch) in sessions.iter().cycle().take(9) {
                session.run(recording, &mut [Binding::Scratch(*scratch)]).unwrap();
            }
            tensor_memory(&rig)
        };
        let largest_alone = reserved_by(&[128]);
        assert_eq!([largest_alone, reserved_by(&[40, 70, 128]), reserved_by(&[128, 40, 70])], [128 * MIB; 3]);
    });
}

#[test]
fn reserved_memory_is_flat_over_ten_thousand_runs_of_changing_shapes() {
    on_every_route(|rig| {
        let mut dice = Dice(7);
        let mut run = || {
            let (count, scratch) = (1 + dice.below(300), dice.below(30 << 20) as u64 + 1200);
            let input = words(count, 1);
            assert_eq!(rig.run_host(&rig.chain(count), &input, scratch).unwrap(), after(&input, &[1, 2]));
        };
        (0..500).for_each(|_| run());
        let warm = rig.device.memory_stats();
        (0..2500).for_each(|_| run());
        let end = rig.device.memory_stats();
        assert_eq!((end.in_use, end.reserved, end.driver_allocations), (0, warm.reserved, warm.driver_allocations));
    });
}

#[test]
fn the_limit_is_one_sessions_and_leaves_it_usable() {
    let rig = Rig::usual();
    let limited = Rig { allocator: Allocator::new(&rig.device, AllocatorKind::Pooled, Some(MIB)), ..rig.clone() };
    let (held, recording) = (limited.allocator.alloc(MIB / 2).unwrap(), rig.chain(8));
    let message = "asked for 786432 bytes with 524288 in use and a limit of 1048576 (gpu_mem_limit)";
    assert_refused(limited.allocator.alloc(3 * MIB / 4), message);
    assert_refused(limited.allocator.with_kind(AllocatorKind::Bucketized).alloc(3 * MIB / 4), message);
    assert_refused(limited.run_host(&recording, &[1; 8], 3 * MIB / 4), "gpu_mem_limit");
    rig.allocator.alloc(2 * MIB).unwrap();
    drop(held);
    assert_eq!(limited.run_host(&recording, &[1; 8], 3 * MIB / 4).unwrap(), after(&[1; 8], &[1, 2]));
    assert_eq!(limited.allocator.in_use(), 0);
}

#[test]
fn a_limit_bounds_what_the_driver_hands_out_and_wastes_little() {
    const LIMIT: u64 = 40 * MIB;
    for kind in [AllocatorKind::Pooled, AllocatorKind::Bucketized] {
        let (device, mut dice) = (Rig::usual().device, Dice(7));
        let allocator = Allocator::new(&device, kind, Some(LIMIT));
        let mut size = |most: usize| 1 + (dice.below(1 << most) >> dice.below(12)) as u64;
        let load = |_| Weight::new(&allocator, allocator.alloc_for_weight(size(22)).unwrap());
        let _weights: Vec<_> = (0..200).map(load).collect();
        assert!(allocator.spilled() > 0 && allocator.in_use() > LIMIT / 100 * 97);
        let mut tensors = std::collections::VecDeque::new();
        for _ in 0..300 {
            tensors.push_front(allocator.alloc(size(22)).unwrap());
            tensors.truncate(6);
            let stats = device.memory_stats();
            assert!(stats.reserved - stats.staging <= LIMIT, "{stats:?}");
        }
        tensors.clear();
        allocator.alloc(LIMIT).unwrap();
    }
}

#[test]
fn a_spilled_weight_is_copied_ahead_only_of_a_step_that_reads_it_many_times() {
    let rig = Rig::new(Config { imitation: Some(testing::Imitation::TOY_CARD), ..Config::default() }, false);
    let rig = Rig { allocator: Allocator::new(&rig.device, AllocatorKind::Pooled, Some(9 * MIB)), ..rig };
    let (count, _ballast) = (MIB as usize / 4, rig.allocator.alloc(7 * MIB + 256).unwrap());
    let load = |seed| {
        let buffer = rig.allocator.alloc_for_weight(MIB).unwrap();
        rig.stream.upload(&buffer, bytemuck::cast_slice(&words(count, seed))).unwrap();
        Weight::new(&rig.allocator, buffer)
    };
    let weights = Vec::from([0, 1, 2].map(load));
    let outputs = Allocator::new(&rig.device, AllocatorKind::Pooled, None).alloc(3 * MIB).unwrap();
    for (work_per_byte, budget, spilled) in [(20, None, 2), (200, None, 3), (200, Some(250 * MIB), 3)] {
        let step = |slot: u32| rig.step(region(slot, 0, count), region(3, slot as usize * count, count), work_per_byte);
        let steps = (0..3).map(|slot| Step { work: Work::exactly(u64::from(work_per_byte) * MIB), ..step(slot) });
        testing::fix_budget(&rig.device, budget.or(Some(u64::MAX)));
        let recording = Recording::with_weights(&rig.device, weights.clone(), steps.collect()).unwrap();
        rig.run(&recording, &mut [Binding::Device(&outputs)]).unwrap();
        let expected: Vec<_> = (0..3).flat_map(|seed| after(&words(count, seed), &[work_per_byte])).collect();
        assert!(rig.read(&outputs) == expected);
        // The copies need the room of the one weight that was on the GPU.
        assert_eq!(rig.allocator.spilled(), spilled * MIB);
    }
    let light = rig.step(region(0, 0, 64), region(3, 0, 64), 1);
    let light = Recording::with_weights(&rig.device, weights, vec![light]).unwrap();
    (0..8).for_each(|_| drop(rig.run(&light, &mut [Binding::Device(&outputs)]).unwrap()));
    assert_eq!(rig.allocator.spilled(), 3 * MIB, "a weight took the room that the next copies need");
}

#[test]
fn plain_blocks_serve_where_binding_fails() {
    let rig = Rig::new(Config { refuses_binds: true, ..Config::default() }, false);
    assert_eq!(rig.run_host(&rig.chain(9), &words(9, 1), 20 * MIB).unwrap(), after(&words(9, 1), &[1, 2]));
    assert_eq!(rig.read(&rig.buffer(&[1, 2])), [1, 2]);
    rig.device.trim();
    assert_eq!(rig.device.memory_stats().reserved, 0);
}

fn tight() -> Config {
    Config { budget: Some(200 * MIB), ..Config::default() }
}

#[test]
fn the_budget_is_never_exceeded_and_a_refusal_says_why() {
    on_both_backings(tight(), |rig| {
        let held = rig.allocator.alloc(128 * MIB).unwrap();
        let message = "asked for 134217728 bytes with 134217728 in use and a limit of 209715200 (the driver's budget)";
        assert_refused(rig.allocator.alloc(128 * MIB), message);
        assert_eq!((rig.device.memory_stats().reserved, rig.allocator.in_use()), (held.len(), held.len()));
        assert_eq!(rig.read(&rig.buffer(&[1, 2])), [1, 2]);
    });
}

#[test]
fn under_pressure_one_allocators_idle_memory_serves_the_other() {
    on_both_backings(tight(), |rig| {
        for kind in [AllocatorKind::Pooled, AllocatorKind::Bucketized].repeat(2) {
            rig.allocator.with_kind(kind).alloc(128 * MIB).unwrap();
            assert_eq!(rig.device.memory_stats().reserved, 128 * MIB);
        }
    });
}

#[test]
fn under_pressure_an_allocation_waits_for_pending_frees() {
    on_both_backings(tight(), |rig| {
        let (source, large) = (rig.buffer(&[1; 64]), rig.allocator.alloc(120 * MIB).unwrap());
        let hold = testing::hold(&rig.stream).unwrap();
        rig.stream.copy(&source, &large).unwrap();
        drop(large);
        while_held(&rig.device, hold, Duration::from_millis(50), || rig.allocator.alloc(120 * MIB)).unwrap();
    });
}

#[test]
fn only_sparse_buffers_hold_a_tensor_beyond_the_largest_allocation() {
    on_both_backings(Config { max_allocation: Some(64 * MIB), ..Config::default() }, |rig| {
        let too_large = "a tensor of 136314880 bytes exceeds the largest that this device can hold, 67108864 bytes";
        assert_refused(rig.allocator.with_kind(AllocatorKind::Bucketized).alloc(130 * MIB), too_large);
        if rig.device.capabilities().sparse_buffers {
            pass_through_a_kernel(&rig, 130 * MIB);
        } else {
            assert_refused(rig.allocator.alloc(130 * MIB), too_large);
        }
        assert!(matches!(rig.allocator.alloc(u64::MAX), Err(Error::TooLarge { asked: u64::MAX, .. })));
    });
}

#[test]
#[ignore = "needs a GPU with sparse buffers and 7 GiB free"]
fn a_tensor_of_six_gibibytes_passes_through_a_kernel() {
    let rig = Rig::usual();
    pass_through_a_kernel(&rig, 6 << 30);
    rig.device.trim();
    assert_eq!(rig.device.memory_stats().reserved, 0);
}

/// Numbers each word of a tensor, transforms it in place, and checks every word.
fn pass_through_a_kernel(rig: &Rig, len: u64) {
    let tensor = rig.allocator.alloc(len).unwrap();
    let number = |offset: u64, chunk: &mut [u8]| {
        bytemuck::cast_slice_mut(chunk).iter_mut().zip((offset / 4) as u32..).for_each(|(word, index)| *word = index);
    };
    rig.stream.upload_with(&tensor, 4, number).unwrap();
    let whole = Region { slot: 0, offset: 0, len };
    rig.run(&rig.record(vec![rig.step(whole, whole, 1)]), &mut [Binding::Device(&tensor)]).unwrap();
    let mut words = vec![0u32; 16 << 20];
    for offset in (0..len).step_by(64 << 20) {
        let words = &mut words[..(len - offset).min(64 * MIB) as usize / 4];
        rig.stream.download(&tensor.slice(offset, len - offset).unwrap(), bytemuck::cast_slice_mut(words)).unwrap();
        let is_right = |(&word, index): (&u32, u32)| word == index.wrapping_mul(3).wrapping_add(1);
        assert!(words.iter().zip((offset / 4) as u32..).all(is_right), "at {offset}");
    }
}

#[test]
fn the_bucketized_allocator_gives_whole_buffers_and_recycles_them() {
    let rig = Rig::usual();
    let rig = Rig { allocator: rig.allocator.with_kind(AllocatorKind::Bucketized), ..rig };
    let [first, second] = [1, 2].map(|seed| rig.buffer(&words(1100, seed)));
    assert!(first.raw().buffer != second.raw().buffer && first.raw().offset == 0 && second.raw().offset == 0);
    assert_eq!(rig.device.memory_stats().in_use, 2 * 5120);
    assert_eq!([rig.read(&first), rig.read(&second)], [words(1100, 1), words(1100, 2)]);
    let (handle, allocations) = (first.raw().buffer, rig.device.memory_stats().driver_allocations);
    drop(first);
    assert_eq!(rig.allocator.alloc(5000).unwrap().raw().buffer, handle);
    assert_eq!(rig.device.memory_stats().driver_allocations, allocations);
    assert_eq!(rig.run_host(&rig.chain(9), &words(9, 1), 36).unwrap(), after(&words(9, 1), &[1, 2]));
}

#[test]
fn the_bucketized_allocator_holds_at_most_twice_its_peak() {
    let rig = Rig::usual();
    let allocator = rig.allocator.with_kind(AllocatorKind::Bucketized);
    let before = rig.device.memory_stats().reserved;
    let sweep = |sizes: &mut dyn Iterator<Item = u64>| {
        sizes.for_each(|mib| drop(allocator.alloc(mib * MIB).unwrap()));
        rig.device.memory_stats()
    };
    let rising = sweep(&mut (1..=32));
    assert!(rising.reserved - before <= 2 * 32 * MIB, "{rising:?}");

    // Sizes that come round again soon need no new buffer.
    let rounds = [0; 6].map(|_| sweep(&mut [32, 3, 20, 7, 12, 1, 28, 14, 5].into_iter()));
    assert!(rounds[5].reserved - before <= 2 * 32 * MIB, "{rounds:?}");
    assert_eq!(rounds[5].driver_allocations, rounds[2].driver_allocations);
}
