use vonnx_gpu::testing::{self, Config};
use vonnx_gpu::*;

use crate::rig::*;

#[test]
fn host_data_of_every_size_class_passes_through_a_run() {
    on_every_route(|rig| {
        for count in [0, 1, 129, 70_001, 2_400_003] {
            let recording = rig.chain(count);
            for seed in 0..2 {
                let input = words(count, seed);
                assert!(
                    rig.run_host(&recording, &input, 4 * count as u64).unwrap() == after(&input, &[1, 2]),
                    "{count}"
                );
            }
        }
    });
}

#[test]
fn one_recording_serves_buffers_at_any_address() {
    on_every_route(|rig| {
        let recording = rig.chain(100);
        let mut kept = Vec::new();
        for seed in 0..4 {
            let (input, output) = (rig.buffer(&words(100, seed)), rig.buffer(&[7; 108]));
            let inner = output.slice(16, 400).unwrap();
            rig.run(&recording, &mut [Binding::Device(&input), Binding::Device(&inner), Binding::Scratch(400)])
                .unwrap();
            kept.push((input, output));
        }
        for (seed, (_, output)) in kept.iter().enumerate() {
            assert_eq!(rig.read(output), [vec![7; 4], after(&words(100, seed as u32), &[1, 2]), vec![7; 4]].concat());
        }
    });
}

#[test]
fn a_steady_run_is_one_submission_and_no_driver_allocation() {
    on_every_route(|rig| {
        let (recording, input) = (rig.chain(50_000), words(50_000, 1));
        rig.run_host(&recording, &input, 200_000).unwrap();
        let (submissions, stats) = (testing::submissions(&rig.device), rig.device.memory_stats());
        for _ in 0..20 {
            rig.run_host(&recording, &input, 200_000).unwrap();
        }
        assert_eq!(testing::submissions(&rig.device) - submissions, 20);
        assert_eq!(rig.device.memory_stats(), stats);
    });
}

#[test]
fn a_first_run_of_many_steps_starts_before_all_are_recorded() {
    on_every_route(|rig| {
        let adds = Vec::from_iter(0..100);
        let (recording, input) = (rig.long_chain(5000, &adds).unwrap(), words(5000, 1));
        for expected in [2, 1, 1] {
            let submissions = testing::submissions(&rig.device);
            assert!(rig.run_host(&recording, &input, 0).unwrap() == after(&input, &adds));
            assert_eq!(testing::submissions(&rig.device) - submissions, expected);
        }
    });
}

#[test]
fn constants_are_read_as_last_uploaded() {
    on_every_route(|rig| {
        let weights = rig.buffer(&words(64, 1));
        let steps = vec![rig.step(region(0, 4, 60), region(1, 0, 60), 5)];
        let recording = Recording::new(&rig.device, vec![weights.clone()], steps).unwrap();
        for seed in 1..4 {
            let mut output = [0u32; 60];
            rig.run(&recording, &mut [Binding::HostOut(bytemuck::cast_slice_mut(&mut output))]).unwrap();
            assert_eq!(output[..], after(&words(64, seed)[4..], &[5]));
            rig.sibling().stream.upload(&weights, bytemuck::cast_slice(&words(64, seed + 1))).unwrap();
        }
    });
}

#[test]
fn steps_may_overwrite_an_input_and_read_an_output() {
    on_every_route(|rig| {
        let slot = |slot| region(slot, 0, 33);
        let steps = vec![rig.step(slot(0), slot(0), 1), rig.step(slot(0), slot(1), 2), rig.step(slot(1), slot(1), 3)];
        assert_eq!(rig.run_host(&rig.record(steps), &words(33, 1), 0).unwrap(), after(&words(33, 1), &[1, 2, 3]));
    });
}

#[test]
fn each_dispatch_of_a_step_has_its_own_arguments() {
    let rig = Rig::usual();
    let mut step = rig.step(region(0, 0, 40), region(1, 0, 40), 0);
    let part = |part: usize| rig.step(region(0, 10 * part, 10), region(1, 10 * part, 10), part as u32).dispatches;
    step.dispatches = (0..4).flat_map(part).collect();
    step.dispatches[1].args.extend(Args::default().u64(0).pointer(0, 0).extend(&part(0)[0].args));
    let input = words(40, 1);
    let expected: Vec<_> = input.chunks(10).zip(0..).flat_map(|(chunk, add)| after(chunk, &[add])).collect();
    assert_eq!(rig.run_host(&rig.record(vec![step]), &input, 0).unwrap(), expected);
}

#[test]
fn a_step_with_thousands_of_dispatches_is_cut_between_them() {
    let (rig, count) = (Rig::usual(), 9000);
    let mut step = rig.step(region(0, 0, count), region(1, 0, count), 0);
    let pipeline = step.dispatches[0].pipeline.clone();
    let part = |part: u64| {
        let mut args = Args::default();
        args.pointer(0, 4 * part).pointer(1, 4 * part).pointer(ERROR_SLOT, 0).u64(1).u32(3).u32(part as u32).u32(0);
        Dispatch { pipeline: pipeline.clone(), grid: [1; 3], args }
    };
    step.dispatches = (0..count as u64).map(part).collect();
    let input = words(count, 1);
    let expected: Vec<_> = input.iter().zip(0..).flat_map(|(&word, add)| after(&[word], &[add])).collect();
    assert!(rig.run_host(&rig.record(vec![step]), &input, 0).unwrap() == expected);
    assert_eq!(testing::submissions(&rig.device), 3);
}

#[test]
fn reading_weights_ahead_changes_no_result() {
    on_every_route(|rig| {
        let lengths = [1, 7, 4096, 4099, 65_536, 600_000, 3];
        let weights = Vec::from_iter(lengths.iter().zip(0..).map(|(&len, seed)| words(len, seed)));
        let (mut steps, mut expected) = (Vec::new(), Vec::new());
        for (weight, slot) in weights.iter().zip(0..) {
            let place = region(lengths.len() as u32, expected.len(), weight.len());
            steps.push(rig.step(region(slot, 0, weight.len()), place, slot));
            expected.extend(after(weight, &[slot]));
        }
        let compiled = testing::built_pipelines();
        let recording = Recording::new(&rig.device, weights.iter().map(|w| rig.buffer(w)).collect(), steps).unwrap();
        let prefetches =
            rig.device.capabilities().profile.prefetches_weights || !rig.device.capabilities().unified_memory;
        assert!(!prefetches || testing::built_pipelines() > compiled, "nothing reads ahead");
        let mut output = vec![0u32; expected.len()];
        let report = rig.run(&recording, &mut [Binding::HostOut(bytemuck::cast_slice_mut(&mut output))]).unwrap();
        assert!(output == expected && report.error_flag == 0);
    });
}

#[test]
fn the_error_flag_belongs_to_one_run() {
    on_every_route(|rig| {
        let recording = rig.chain(2);
        let flag = |input: [u32; 2]| {
            let mut bindings = [Binding::HostIn(bytemuck::bytes_of(&input)), Binding::Scratch(8), Binding::Scratch(8)];
            rig.run(&recording, &mut bindings).unwrap().error_flag
        };
        assert_eq!([[1, 2], [1, 666], [1, 2]].map(flag), [0, 666, 0]);
    });
}

#[test]
fn a_profile_times_each_step() {
    let rig = Rig::usual().with_lanes(2);
    let count = 4 << 20;
    let small = |lane| Step { lane, ..rig.step(region(0, lane, 1), region(0, lane, 1), 1) };
    let large = Step { lane: 1, ..rig.step(region(1, 0, count), region(1, 0, count), 1) };
    let recording = rig.record(vec![small(0), large, small(0), small(1)]);
    for profile in [true, false, true] {
        let mut bindings = [Binding::Scratch(8), Binding::Scratch(4 * count as u64)];
        let nanos = recording.run(&rig.stream, &rig.allocator, &mut bindings, profile).unwrap().step_nanos;
        assert_eq!(nanos.len(), if profile { 4 } else { 0 });
        // No device moves 32 MB within a microsecond.
        assert!(!profile || nanos[1] > 1000, "{nanos:?}");
    }
    let empty = rig.record(Vec::new()).run(&rig.stream, &rig.allocator, &mut [], true);
    assert_eq!(empty.unwrap(), RunReport::default());
}

#[test]
fn many_threads_run_one_recording_on_shared_and_separate_streams() {
    on_every_route(|rig| {
        let recording = rig.chain(3000);
        std::thread::scope(|scope| {
            for thread in 0..6 {
                let (rig, recording) = (if thread < 3 { rig.clone() } else { rig.sibling() }, &recording);
                scope.spawn(move || {
                    for round in 0..30 {
                        let input = words(3000, 100 * thread + round);
                        assert!(rig.run_host(recording, &input, 12_000).unwrap() == after(&input, &[1, 2]));
                    }
                });
            }
        });
    });
}

#[test]
fn misfit_bindings_are_refused_before_anything_runs() {
    let (rig, other) = (Rig::usual(), Rig::new(Config::default(), false));
    let recording = rig.chain(16);
    let with = |first| rig.run(&recording, &mut [first, Binding::Scratch(64), Binding::Scratch(64)]);
    let (misaligned, foreign) = (rig.allocator.alloc(128).unwrap().slice(4, 64).unwrap(), other.buffer(&[0; 16]));
    assert_refused(with(Binding::HostIn(&[0; 63])), "slot 0 holds 63 bytes, but steps touch 64");
    assert_refused(with(Binding::Device(&misaligned)), "not aligned");
    assert_refused(with(Binding::Device(&foreign)), "another device");
    assert_refused(rig.run(&recording, &mut [Binding::Scratch(64)]), "needs 3 bindings, but got 1");
    assert_refused(other.run(&recording, &mut []), "its own device");
    assert_eq!(testing::submissions(&rig.device), 0);
    assert_eq!(rig.run_host(&recording, &words(16, 1), 64).unwrap(), after(&words(16, 1), &[1, 2]));
}

#[test]
fn misfit_steps_are_refused() {
    let (rig, other) = (Rig::usual(), Rig::usual());
    let new = |step| Recording::new(&rig.device, vec![rig.buffer(&[0; 4])], vec![step]);
    let fitting = || rig.step(region(0, 0, 4), region(1, 0, 4), 0);
    assert_refused(new(rig.step(region(1, 0, 4), region(0, 0, 4), 0)), "slot 0 is a constant");
    assert_refused(new(rig.step(region(0, 1, 4), region(1, 0, 4), 0)), "slot 0 holds 16 bytes");
    assert_refused(new(other.step(region(0, 0, 4), region(1, 0, 4), 0)), "another device");
    assert_refused(
        new(Step { reads: vec![Region { slot: 1, offset: u64::MAX, len: 2 }], ..fitting() }),
        "cannot exist",
    );
    assert_refused(new(Step { waits_for: vec![0], ..fitting() }), "not earlier");
    let mut wide = fitting();
    wide.dispatches[0].grid = [u32::MAX; 3];
    assert_refused(new(wide), "the device allows");
}
