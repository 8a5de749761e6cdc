//! Programs for which there is no plan.

use vonnx_plan::{Buffer, Home, PlanError, Step, plan};

fn refusal(buffers: &[(u64, Home)], steps: &[(&[usize], &[usize])]) -> PlanError {
    let buffers: Vec<_> = buffers.iter().map(|&(size, home)| Buffer { size, home }).collect();
    let step = |&(reads, writes): &(&[usize], &[usize])| Step {
        reads: reads.into(),
        writes: writes.into(),
        ..Step::default()
    };
    plan(&buffers, &steps.iter().map(step).collect::<Vec<_>>(), 2).unwrap_err()
}

#[test]
fn no_streams() {
    assert_eq!(plan(&[], &[], 0), Err(PlanError::NoStreams));
}

#[test]
fn unknown_buffers() {
    assert_eq!(refusal(&[], &[(&[3], &[])]), PlanError::UnknownBuffer { step: 0, buffer: 3 });
    assert_eq!(refusal(&[], &[(&[], &[3])]), PlanError::UnknownBuffer { step: 0, buffer: 3 });
}

#[test]
fn reads_of_buffers_that_nothing_wrote() {
    for home in [Home::Scratch, Home::Output] {
        assert_eq!(refusal(&[(8, home)], &[(&[0], &[0])]), PlanError::ReadOfUnwritten { step: 0, buffer: 0 });
    }
}

#[test]
fn writes_to_weights_and_inputs() {
    for home in [Home::Weight, Home::Input] {
        let error = refusal(&[(8, home)], &[(&[], &[0])]);
        assert_eq!(error, PlanError::WriteToReadOnly { step: 0, buffer: 0 });
    }
}

#[test]
fn sizes_that_overflow() {
    assert_eq!(refusal(&[(u64::MAX, Home::Scratch)], &[(&[], &[0])]), PlanError::TooLarge);
    assert_eq!(refusal(&[(1 << 62, Home::Scratch); 2], &[(&[], &[0, 1])]), PlanError::TooLarge);
}
