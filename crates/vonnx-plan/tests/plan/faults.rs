//! Puts known faults back into plans, to show that the verifier and the interleaver each catch them.

use std::ops::Range;

use vonnx_plan::{ALIGNMENT, Home, Plan, Violation, verify};

use crate::interleave::{self, Corruption};
use crate::program::{MIB, Program, streams_used};
use crate::{networks, random};

/// Reuse as ONNX Runtime planned it for DirectML: memory is free once its count of uses along one list reaches zero.
fn reuse_by_reference_counts(program: &Program, mut plan: Plan) -> Plan {
    let lives = program.lives(plan.order.iter().map(|scheduled| scheduled.step));
    let mut by_birth: Vec<_> = lives.iter().enumerate().filter_map(|(buffer, life)| Some(((*life)?, buffer))).collect();
    by_birth.sort_unstable();
    let mut live: Vec<(Range<u64>, usize)> = Vec::new();
    for ((first, last), buffer) in by_birth {
        live.retain(|&(_, until)| until >= first);
        live.sort_by_key(|(bytes, _)| bytes.start);
        let size = program.size(buffer).next_multiple_of(ALIGNMENT);
        let start =
            live.iter().fold(0, |start, (taken, _)| if start + size <= taken.start { start } else { taken.end });
        live.push((start..start + size, last));
        plan.offsets[buffer] = Some(start);
        plan.scratch_bytes = plan.scratch_bytes.max(start + size);
    }
    plan
}

fn judge(program: &Program, cell: u64, plan: &Plan) -> (Result<(), Violation>, Result<(), Corruption>) {
    (verify(&program.buffers, &program.steps, plan), interleave::check(program, cell, plan, 0))
}

/// The same plan on one stream, with a barrier before every step.
fn serialized(mut plan: Plan) -> Plan {
    for scheduled in &mut plan.order {
        (scheduled.stream, scheduled.barrier_before, scheduled.waits_for) = (0, true, vec![]);
    }
    plan
}

#[test]
fn reference_counts_are_right_on_one_list_and_wrong_on_two_streams() {
    let program = networks::branches(2, 4, 1024);
    let plan = program.verified_plan(2);
    assert_eq!(streams_used(&plan), 2);
    let faulty = reuse_by_reference_counts(&program, plan);
    let verdicts = judge(&program, 1024, &faulty);
    assert!(
        matches!(verdicts, (Err(Violation::UnsafeReuse { .. }), Err(Corruption::WrongRead { .. }))),
        "{verdicts:?}"
    );
    assert_eq!(judge(&program, 1024, &serialized(faulty)), (Ok(()), Ok(())));
}

#[test]
fn a_dropped_barrier_is_caught() {
    let program = networks::branches(1, 2, MIB);
    let mut plan = program.verified_plan(1);
    plan.order[1].barrier_before = false;
    let race = Violation::Race { first: 0, second: 1, buffer: 1 };
    assert_eq!(judge(&program, MIB, &plan), (Err(race), Err(Corruption::WrongRead { step: 1 })));
}

#[test]
fn a_dropped_wait_is_caught() {
    let program = networks::branches(2, 1, MIB);
    let mut plan = program.verified_plan(2);
    assert!(plan.order[2].waits_for.pop().is_some());
    let verdicts = judge(&program, MIB, &plan);
    assert!(matches!(verdicts, (Err(Violation::Race { second: 2, .. }), Err(Corruption::WrongRead { step: 2 }))));
}

#[test]
fn writes_out_of_order_are_caught() {
    let mut program = Program::default();
    let state = program.buffer(256, Home::State);
    program.step(&[], &[state]);
    program.step(&[], &[state]);
    let mut plan = program.verified_plan(1);
    plan.order[1].barrier_before = false;
    let race = Violation::Race { first: 0, second: 1, buffer: state };
    assert_eq!(judge(&program, 256, &plan), (Err(race), Err(Corruption::WrongResult { buffer: state })));
}

/// A race can be harmless, as between two results that nothing reads, so the interleaver need not show them all.
#[track_caller]
fn assert_mostly_shown(shown: usize, flagged: usize) {
    assert!(flagged > 300 && shown * 10 >= flagged * 8, "the interleaver showed {shown} of {flagged} faults");
}

#[test]
fn every_barrier_and_wait_of_a_random_plan_is_needed() {
    let (mut barriers, mut waits) = ((0, 0), (0, 0));
    for seed in 0..500 {
        let (program, cell) = random::program(seed);
        let plan = program.verified_plan(1 + seed as usize % 4);
        for (position, scheduled) in plan.order.iter().enumerate() {
            let dropped_waits = (0..scheduled.waits_for.len()).map(Some);
            for wait in dropped_waits.chain(scheduled.barrier_before.then_some(None)) {
                let mut faulty = plan.clone();
                match wait {
                    Some(wait) => _ = faulty.order[position].waits_for.remove(wait),
                    None => faulty.order[position].barrier_before = false,
                }
                let (verified, interleaved) = judge(&program, cell, &faulty);
                assert!(verified.is_err(), "seed {seed}, position {position}, wait {wait:?}");
                let (shown, flagged) = if wait.is_some() { &mut waits } else { &mut barriers };
                *shown += usize::from(interleaved.is_err());
                *flagged += 1;
            }
        }
    }
    assert_mostly_shown(barriers.0, barriers.1);
    assert_mostly_shown(waits.0, waits.1);
}

#[test]
fn reference_counts_are_caught_in_random_plans_on_two_streams() {
    let (mut shown, mut flagged) = (0, 0);
    for seed in 0..1000 {
        let (program, cell) = random::program(seed);
        let faulty = reuse_by_reference_counts(&program, program.verified_plan(2));
        let (verified, interleaved) = judge(&program, cell, &faulty);
        assert!(verified.is_err() || interleaved.is_ok(), "seed {seed}: the verifier missed {interleaved:?}");
        shown += usize::from(interleaved.is_err());
        flagged += usize::from(verified.is_err());
        assert_eq!(judge(&program, cell, &serialized(faulty)), (Ok(()), Ok(())), "seed {seed}");
    }
    assert_mostly_shown(shown, flagged);
}
