//! What holds for every program.

use vonnx_plan::{ALIGNMENT, Home, plan, verify};

use crate::program::{streams_used, waits};
use crate::{interleave, random};

const PROGRAMS: u64 = 10_000;

#[test]
fn random_programs_survive_the_verifier_and_hostile_interleavings() {
    let (mut with_waits, mut reusing, mut on_four_streams) = (0, 0, 0);
    for seed in 0..PROGRAMS {
        let ((program, cell), streams) = (random::program(seed), 1 + seed as usize % 4);
        let plan = plan(&program.buffers, &program.steps, streams).unwrap();
        assert_eq!(verify(&program.buffers, &program.steps, &plan), Ok(()), "seed {seed}");
        assert_eq!(interleave::check(&program, cell, &plan, seed), Ok(()), "seed {seed}");
        assert!(streams_used(&plan) <= streams, "seed {seed}");

        let placed = program.buffers.iter().zip(&plan.offsets).filter(|(_, offset)| offset.is_some());
        let total: u64 = placed.filter(|(buffer, _)| buffer.home == Home::Scratch).map(|(buffer, _)| buffer.size).sum();
        with_waits += u64::from(waits(&plan) > 0);
        reusing += u64::from(plan.scratch_bytes < total);
        on_four_streams += u64::from(streams_used(&plan) == 4);
    }
    let reached = [with_waits, reusing, on_four_streams];
    assert!(reached.iter().all(|&count| count > PROGRAMS / 10), "the programs are too tame: {reached:?}");
}

#[test]
fn the_reported_live_peak_is_that_of_the_planned_order() {
    for seed in 0..PROGRAMS / 5 {
        let (program, _) = random::program(seed);
        let plan = program.verified_plan(1 + seed as usize % 4);
        let lives = program.lives(plan.order.iter().map(|scheduled| scheduled.step));
        let padded = |buffer: usize| program.size(buffer).next_multiple_of(ALIGNMENT);
        let live_at = |position: usize| {
            let is_live = |&buffer: &usize| lives[buffer].is_some_and(|(from, to)| (from..=to).contains(&position));
            (0..lives.len()).filter(is_live).map(padded).sum::<u64>()
        };
        assert_eq!(Some(plan.live_peak_bytes), (0..plan.order.len()).map(live_at).max(), "seed {seed}");
        assert!(plan.scratch_bytes >= plan.live_peak_bytes, "seed {seed}");
    }
}

/// Breaks valid programs at random. What the planner still accepts must be right, and it must not panic.
#[test]
fn damaged_programs_are_refused_or_planned_safely() {
    let mut refused = 0;
    for seed in 0..PROGRAMS {
        let (mut program, _) = random::program(seed);
        let mut rng = fastrand::Rng::with_seed(!seed);
        let (buffer, other) = (rng.usize(..program.buffers.len()), rng.usize(..program.buffers.len() + 2));
        let (step, other_step) = (rng.usize(..program.steps.len()), rng.usize(..program.steps.len()));
        let number = [0, 1, 255, 1 << 61, u64::MAX][rng.usize(..5)];
        match rng.u8(..6) {
            0 => program.buffers[buffer].size = number,
            1 => program.buffers[buffer].home = [Home::Weight, Home::Output, Home::Scratch][rng.usize(..3)],
            2 => program.steps[step].reads.push(other),
            3 => program.steps[step].writes.push(other),
            4 => program.steps.iter_mut().for_each(|step| step.cost = number),
            _ => program.steps.swap(step, other_step),
        }
        match plan(&program.buffers, &program.steps, 1 + seed as usize % 4) {
            Ok(plan) => assert_eq!(verify(&program.buffers, &program.steps, &plan), Ok(()), "seed {seed}"),
            Err(_) => refused += 1,
        }
    }
    assert!((PROGRAMS / 5..PROGRAMS * 4 / 5).contains(&refused), "{refused} were refused");
}
