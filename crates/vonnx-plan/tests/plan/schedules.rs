//! Which streams, barriers and addresses small programs get.

use vonnx_plan::{Home, MAX_STREAMS, Plan};

use crate::networks::{Fusion, bert, branches};
use crate::program::{MIB, Program, barriers, streams_used, waits};

#[test]
fn no_steps_make_an_empty_plan() {
    assert_eq!(Program::default().verified_plan(4), Plan::default());
}

#[test]
fn a_chain_stays_on_one_stream() {
    let plan = branches(1, 20, MIB).verified_plan(4);
    assert_eq!((streams_used(&plan), barriers(&plan), waits(&plan)), (1, 20, 0));
}

#[test]
fn branches_on_one_stream_share_their_barriers() {
    assert_eq!(barriers(&branches(4, 5, 1024).verified_plan(1)), 5);
}

#[test]
fn the_projections_of_attention_share_a_barrier() {
    let program = bert(32, 128, 12, Fusion::Fused);
    assert_eq!(barriers(&program.verified_plan(1)), program.steps.len() - 1 - 2 * 12);
}

#[test]
fn each_branch_gets_a_stream_and_waits_only_to_join() {
    for count in 2..=4 {
        let plan = branches(count, 5, 1024).verified_plan(4);
        assert_eq!((streams_used(&plan), waits(&plan)), (count, count - 1));
    }
}

#[test]
fn streams_are_capped() {
    assert_eq!(streams_used(&branches(20, 3, 1024).verified_plan(usize::MAX)), MAX_STREAMS);
}

#[test]
fn a_step_cheaper_than_a_wait_does_not_leave_its_stream() {
    let mut program = branches(2, 1, 1024);
    for (step, cost) in program.steps.iter_mut().zip([1_000_000, 100, 1_000_000]) {
        step.cost = cost;
    }
    assert_eq!(streams_used(&program.verified_plan(2)), 1);
}

#[test]
fn state_is_not_overwritten_under_its_readers() {
    let mut program = Program::default();
    let state = program.buffer(1024, Home::State);
    program.output(&[state], 4);
    program.output(&[state], 4);
    program.step(&[], &[state]);
    let plan = program.verified_plan(1);
    assert_eq!(plan.order.iter().map(|at| at.barrier_before).collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn only_used_scratch_has_offsets() {
    let mut program = Program::default();
    let input = program.buffer(8, Home::Input);
    program.buffer(8, Home::Scratch);
    let empty = program.compute(&[], 0);
    let whole = program.compute(&[input, empty], 100);
    program.output(&[whole], 8);
    let plan = program.verified_plan(1);
    assert_eq!(plan.offsets, [None, None, Some(0), Some(0), None]);
    assert_eq!(plan.scratch_bytes, 256);
}
