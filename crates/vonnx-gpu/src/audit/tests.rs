use super::*;

const COMPUTE: PipelineStages = PipelineStages::COMPUTE_SHADER;
const TRANSFER: PipelineStages = PipelineStages::TRANSFER;

fn work(stage: PipelineStages, addresses: Range<u64>, writes: bool) -> Op {
    Op::Work { stage, name: "work".into(), touches: vec![Touch::at(addresses, writes)] }
}

fn read(addresses: Range<u64>) -> Op {
    work(COMPUTE, addresses, false)
}

fn write(addresses: Range<u64>) -> Op {
    work(COMPUTE, addresses, true)
}

fn barrier(from: PipelineStages, to: PipelineStages) -> Op {
    Op::Barrier { from, to }
}

fn is_clean(events: impl FnOnce(&mut Auditor)) -> bool {
    let mut auditor = Auditor::default();
    events(&mut auditor);
    auditor.findings.report().is_ok()
}

fn is_clean_in_one_submission(ops: &[Op]) -> bool {
    is_clean(|auditor| auditor.submit(0, 1, [], ops, &[]))
}

#[test]
fn only_overlap_with_a_write_is_a_hazard() {
    assert!(is_clean_in_one_submission(&[read(0..8), read(0..8), write(8..16), write(16..17), write(4..4)]));
    assert!(!is_clean_in_one_submission(&[write(0..8), read(7..9)]));
    assert!(!is_clean_in_one_submission(&[write(0..8), write(2..3)]));
    assert!(!is_clean_in_one_submission(&[read(0..100), read(10..20), write(99..200)]));
}

#[test]
fn a_barrier_orders_only_its_own_stages() {
    let copy = || work(TRANSFER, 0..8, true);
    assert!(is_clean_in_one_submission(&[copy(), barrier(TRANSFER, COMPUTE), read(0..8)]));
    assert!(!is_clean_in_one_submission(&[copy(), barrier(COMPUTE, COMPUTE), read(0..8)]));
    assert!(!is_clean_in_one_submission(&[copy(), barrier(TRANSFER, TRANSFER), read(0..8)]));
    assert!(!is_clean_in_one_submission(&[barrier(COMPUTE, COMPUTE), write(0..8), read(0..8)]));
}

#[test]
fn a_partial_overwrite_keeps_the_history_on_either_side() {
    let then = |last| {
        is_clean(|auditor| {
            auditor.submit(0, 1, [], &[write(0..30)], &[]);
            auditor.shadow.forget(&(10..20));
            auditor.submit(1, 1, [], &[last], &[]);
        })
    };
    assert_eq!([read(9..10), read(10..20), read(20..21)].map(then), [false, true, false]);
}

#[test]
fn timelines_are_ordered_by_chains_of_waits_and_by_nothing_else() {
    let with = |waits: &[(usize, u64)]| {
        is_clean(|auditor| {
            auditor.submit(0, 1, [], [], &[]);
            auditor.submit(0, 2, [], &[write(0..8), barrier(COMPUTE, COMPUTE)], &[]);
            auditor.submit(1, 1, [(0, 2)], [], &[]);
            auditor.submit(2, 1, waits.iter().copied(), &[barrier(COMPUTE, COMPUTE), read(0..8)], &[]);
        })
    };
    assert_eq!([with(&[]), with(&[(0, 1)]), with(&[(0, 2)]), with(&[(1, 1)])], [false, false, true, true]);
}

#[test]
fn the_host_needs_a_wait_to_write_and_a_barrier_too_to_read() {
    let with = |flushes: bool, waits: bool, access: fn(&mut Auditor, Range<u64>)| {
        is_clean(|auditor| {
            auditor.submit(
                0,
                1,
                [],
                &[write(0..8), barrier(COMPUTE, if flushes { PipelineStages::HOST } else { COMPUTE })],
                &[],
            );
            auditor.host_saw(0, waits.into());
            access(auditor, 4..12);
        })
    };
    let cases = [(true, true), (false, true), (true, false)];
    assert_eq!(cases.map(|(flushes, waits)| with(flushes, waits, Auditor::host_read)), [true, false, false]);
    assert_eq!(cases.map(|(flushes, waits)| with(flushes, waits, Auditor::host_write)), [true, true, false]);
    assert_eq!(cases.map(|(flushes, waits)| with(flushes, waits, Auditor::release)), [true, true, false]);
}

#[test]
fn slots_clash_by_their_addresses() {
    let touching = |slot| {
        let touches = vec![Touch::of(&Region { slot, offset: 8, len: 8 }, true)];
        Op::Work { stage: COMPUTE, name: "step".into(), touches }
    };
    let with = |slots: [u64; 2]| is_clean(|auditor| auditor.submit(0, 1, [], &[touching(0), touching(1)], &slots));
    assert_eq!([with([100, 108]), with([100, 107])], [true, false]);
}
