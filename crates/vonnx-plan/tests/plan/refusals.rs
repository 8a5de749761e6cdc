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

fn view(of: usize, offset: u64) -> Home {
    Home::View { of, offset }
}

#[test]
fn no_streams() {
    assert_eq!(plan(&[], &[], 0), Err(PlanError::NoStreams));
}

#[test]
fn views_without_a_home() {
    assert_eq!(refusal(&[(4, view(0, 0))], &[]), PlanError::Homeless { buffer: 0 });
    assert_eq!(refusal(&[(4, view(9, 0))], &[]), PlanError::Homeless { buffer: 0 });
    assert!(matches!(refusal(&[(4, view(1, 0)), (4, view(0, 0))], &[]), PlanError::Homeless { .. }));
}

#[test]
fn views_past_the_end() {
    for offset in [5, u64::MAX] {
        let buffers = [(64, Home::Scratch), (8, view(0, 0)), (4, view(1, offset))];
        assert_eq!(refusal(&buffers, &[]), PlanError::ViewOutOfRange { buffer: 2, of: 1 });
    }
}

#[test]
fn unknown_buffers() {
    assert_eq!(refusal(&[], &[(&[3], &[])]), PlanError::UnknownBuffer { step: 0, buffer: 3 });
    assert_eq!(refusal(&[], &[(&[], &[3])]), PlanError::UnknownBuffer { step: 0, buffer: 3 });
}

#[test]
fn reads_of_bytes_that_nothing_wrote() {
    for home in [Home::Scratch, Home::Output] {
        assert_eq!(refusal(&[(8, home)], &[(&[0], &[0])]), PlanError::ReadOfUnwritten { step: 0, buffer: 0 });
        let partly = refusal(&[(8, home), (7, view(0, 0))], &[(&[], &[1]), (&[0], &[])]);
        assert_eq!(partly, PlanError::ReadOfUnwritten { step: 1, buffer: 0 });
    }
}

#[test]
fn writes_to_weights_and_inputs() {
    for home in [Home::Weight, Home::Input] {
        let error = refusal(&[(8, home), (4, view(0, 4))], &[(&[], &[1])]);
        assert_eq!(error, PlanError::WriteToReadOnly { step: 0, buffer: 1 });
    }
}

#[test]
fn an_offer_of_buffers_that_the_step_does_not_use() {
    let step = Step { writes: vec![0], in_place: Some((7, 0)), ..Step::default() };
    let error = plan(&[Buffer { size: 8, home: Home::Scratch }], &[step], 1);
    assert_eq!(error, Err(PlanError::InvalidInPlace { step: 0 }));
}

#[test]
fn sizes_that_overflow() {
    assert_eq!(refusal(&[(u64::MAX, Home::Scratch)], &[(&[], &[0])]), PlanError::TooLarge);
    assert_eq!(refusal(&[(1 << 62, Home::Scratch); 2], &[(&[], &[0, 1])]), PlanError::TooLarge);
}
