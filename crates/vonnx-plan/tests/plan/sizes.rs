//! How much scratch plans take.

use vonnx_plan::{Home, Plan};

use crate::networks::Fusion::{Fused, Unfused};
use crate::networks::{bert, branches, resnet50, unet};
use crate::program::{MIB, Program};

/// The most bytes live at once when the steps run one by one as given.
fn serial_peak(program: &Program) -> u64 {
    let mut changes = vec![0i64; program.steps.len() + 1];
    for (buffer, life) in program.lives(0..program.steps.len()).into_iter().enumerate() {
        if let Some((first, last)) = life {
            changes[first] += program.size(buffer) as i64;
            changes[last + 1] -= program.size(buffer) as i64;
        }
    }
    changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change))).1 as u64
}

#[track_caller]
fn assert_tight(name: &str, program: &Program, plan: &Plan) {
    // The plan's own peak would do, but for a planner that raised it by reordering.
    let peak = plan.live_peak_bytes.min(serial_peak(program));
    assert!(plan.scratch_bytes * 10 <= peak * 11, "{name}: {} bytes for a peak of {peak}", plan.scratch_bytes);
}

#[test]
fn networks_stay_within_a_tenth_of_their_live_peak() {
    for (fusion, batch) in [Fused, Unfused].into_iter().flat_map(|fusion| [1, 2, 7, 32].map(|batch| (fusion, batch))) {
        let networks = [
            ("ResNet-50", resnet50(batch, fusion)),
            ("BERT at 128", bert(batch, 128, 12, fusion)),
            ("BERT at 77", bert(batch, 77, 12, fusion)),
            ("BERT at 512", bert(batch, 512, 12, fusion)),
            ("UNet at 64", unet(batch, 64, fusion)),
            ("UNet at 24", unet(batch, 24, fusion)),
        ];
        for ((name, program), streams) in networks.iter().flat_map(|network| (1..=4).map(move |n| (network, n))) {
            let name = format!("{name}, {fusion:?}, batch {batch}, {streams} streams");
            assert_tight(&name, program, &program.verified_plan(streams));
        }
    }
}

#[test]
fn batches_of_32_fit_their_budgets_on_one_stream() {
    for fusion in [Fused, Unfused] {
        assert!(resnet50(32, fusion).verified_plan(1).scratch_bytes <= 160 * MIB);
        assert!(bert(32, 128, 12, fusion).verified_plan(1).scratch_bytes <= 64 * MIB);
    }
}

#[test]
fn a_chain_takes_two_buffers() {
    assert_eq!(branches(1, 50, MIB).verified_plan(4).scratch_bytes, 2 * MIB);
}

#[test]
fn independent_steps_are_not_grouped_at_the_cost_of_memory() {
    let mut program = Program::default();
    let input = program.buffer(MIB, Home::Input);
    for _ in 0..8 {
        let large = program.compute(&[input], 64 * MIB);
        program.output(&[large], MIB);
    }
    for streams in 1..=4 {
        assert_eq!(program.verified_plan(streams).scratch_bytes, 64 * MIB);
    }
}

#[test]
fn offsets_go_beyond_four_gibibytes() {
    assert_eq!(branches(1, 3, 6 << 30).verified_plan(1).scratch_bytes, 12 << 30);
}

#[test]
fn long_and_wide_programs_stay_tight() {
    for (name, program) in [("long", bert(8, 128, 300, Unfused)), ("wide", branches(1500, 3, MIB))] {
        for streams in [1, 4] {
            assert_tight(name, &program, &program.verified_plan(streams));
        }
    }
}

/// So many buffers are live together here that they are packed in one sweep.
#[test]
fn many_long_lives_of_mixed_sizes_reuse_memory_safely() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut program = Program::default();
    let mut live: Vec<usize> = (0..400).map(|_| program.compute(&[], rng.u64(1..MIB))).collect();
    for _ in 0..2000 {
        let replaced = rng.usize(..live.len());
        live[replaced] = program.compute(&[live[replaced]], rng.u64(1..MIB));
    }
    program.output(&live, MIB);
    for streams in [1, 3] {
        let plan = program.verified_plan(streams);
        assert!(plan.scratch_bytes * 4 <= plan.live_peak_bytes * 5);
    }
}
