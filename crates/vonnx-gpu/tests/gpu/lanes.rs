use vonnx_gpu::*;

use crate::rig::*;

const BRANCHES: usize = 4;

/// Slot 0 forks into branches on lanes of their own. They join into slot 1, after which their scratch is reused.
pub fn fork_and_join(rig: &Rig, part: usize) -> Recording {
    let whole = |slot| region(slot, 0, BRANCHES * part);
    let piece = |half, branch| region(2, (half * BRANCHES + branch) * part, part);
    let mut steps = vec![rig.step(whole(0), whole(2), 1)];
    for lane in 0..BRANCHES {
        let waits_for = if lane == 0 { vec![] } else { vec![0] };
        steps.push(Step { lane, waits_for, ..rig.step(piece(0, lane), piece(1, lane), 2) });
    }
    steps.extend((0..BRANCHES).map(|lane| Step { lane, ..rig.step(piece(1, lane), piece(1, lane), lane as u32) }));
    let waits_for = (0..BRANCHES).filter(|&lane| lane != 1).map(|lane| 1 + BRANCHES + lane).collect();
    steps.push(Step { lane: 1, waits_for, ..rig.step(region(2, BRANCHES * part, BRANCHES * part), whole(2), 3) });
    steps.push(Step { lane: 1, ..rig.step(whole(2), whole(1), 4) });
    rig.record(steps)
}

pub fn check_fork_and_join(rig: &Rig, recording: &Recording, part: usize, seed: u32) -> Result<()> {
    let input = words(BRANCHES * part, seed);
    let expected: Vec<_> =
        input.chunks(part).zip(0..).flat_map(|(chunk, lane)| after(chunk, &[1, 2, lane, 3, 4])).collect();
    assert!(rig.run_host(recording, &input, 8 * input.len() as u64)? == expected);
    Ok(())
}

#[test]
fn branches_join_rightly_on_any_number_of_lanes() {
    on_every_route(|rig| {
        for part in [5, 100_000] {
            let recording = fork_and_join(&rig, part);
            for lanes in 1..=5 {
                let rig = rig.with_lanes(lanes);
                (0..3).for_each(|seed| check_fork_and_join(&rig, &recording, part, seed).unwrap());
            }
        }
    });
}

#[test]
fn sessions_whose_lanes_share_queues_do_not_deadlock() {
    let rig = Rig::staged();
    let recording = fork_and_join(&rig, 1000);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (rig, recording) = (rig.with_lanes(4), &recording);
            scope.spawn(move || {
                (0..25).for_each(|run| check_fork_and_join(&rig, recording, 1000, 25 * thread + run).unwrap())
            });
        }
    });
}

#[test]
fn every_lane_waits_for_the_writer_of_an_input() {
    let rig = Rig::staged().with_lanes(2);
    let half = |lane| Step { lane, ..rig.step(region(0, 50 * lane, 50), region(1, 50 * lane, 50), 1) };
    let recording = rig.record(vec![half(0), half(1)]);
    let (source, input, output) = (rig.buffer(&words(100, 1)), rig.buffer(&[0; 100]), rig.buffer(&[0; 100]));
    let producer = rig.sibling();
    let hold = testing::hold(&producer.stream).unwrap();
    producer.stream.copy(&source, &input).unwrap();
    let run = || rig.run(&recording, &mut [Binding::Device(&input), Binding::Device(&output)]);
    while_held(&rig.device, hold, std::time::Duration::from_millis(100), run).unwrap();
    assert_eq!(rig.read(&output), after(&words(100, 1), &[1]));
}
