//! The verifier names each way in which a plan can be malformed.

use vonnx_plan::Violation::{self, *};
use vonnx_plan::{Home, Plan, verify};

use crate::program::Program;

#[test]
fn malformed_plans_are_named() {
    let mut original = Program::default();
    let input = original.buffer(512, Home::Input);
    let first = original.compute(&[input], 512);
    let second = original.compute(&[first], 512);
    original.output(&[second], 512);
    assert_eq!([input, first, second], [0, 1, 2]);

    type Damage = fn(&mut Program, &mut Plan);
    let cases: [(Damage, Violation); 14] = [
        (|_, plan| _ = plan.order.pop(), NotEachStepOnce),
        (|_, plan| plan.order[2].step = 1, NotEachStepOnce),
        (|_, plan| plan.order[1].waits_for.push(2), InvalidWait { step: 1, position: 2 }),
        (|_, plan| plan.order[1].waits_for.push(0), InvalidWait { step: 1, position: 0 }),
        (|_, plan| plan.offsets[1] = None, Homeless { buffer: 1 }),
        (|_, plan| plan.offsets.clear(), Homeless { buffer: 0 }),
        (|program, _| program.steps[1].reads.push(9), Homeless { buffer: 9 }),
        (|_, plan| plan.offsets[0] = Some(0), Misplaced { buffer: 0 }),
        (|_, plan| plan.offsets[1] = Some(128), Misplaced { buffer: 1 }),
        (|_, plan| plan.offsets[2] = Some(plan.scratch_bytes - 256), Misplaced { buffer: 2 }),
        (|program, _| program.steps[0].writes.clear(), ReadOfUnwritten { step: 1, buffer: 1 }),
        (|program, _| program.steps[2].writes.push(0), WriteToReadOnly { step: 2, buffer: 0 }),
        (|_, plan| plan.order[2].stream = 1, Race { first: 1, second: 2, buffer: 2 }),
        (|_, plan| plan.offsets[2] = plan.offsets[1], UnsafeReuse { first: 1, second: 2 }),
    ];
    for (index, (damage, expected)) in cases.into_iter().enumerate() {
        let (mut program, mut plan) = (original.clone(), original.verified_plan(1));
        damage(&mut program, &mut plan);
        assert_eq!(verify(&program.buffers, &program.steps, &plan), Err(expected), "case {index}");
    }
}
