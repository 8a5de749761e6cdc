//! Each scenario is clean as it stands, and is caught once the fault that it guards against is put back.

use std::time::Duration;

use vonnx_gpu::testing::{self, Config, Fault};
use vonnx_gpu::*;

use crate::lanes::{check_fork_and_join, fork_and_join};
use crate::rig::*;

/// `scenario` is given the patience for [`while_held`]. With the fault in, nothing waits, so no time limit decides.
fn assert_guarded(fault: Fault, staged: bool, scenario: impl Fn(&Rig, Duration) -> Result<()>) {
    scenario(&Rig::new(Config::default(), staged), Duration::from_millis(50)).unwrap();
    let rig = Rig::new(Config::default(), staged);
    testing::set_faults(&rig.device, &[fault]);
    assert_refused(scenario(&rig, Duration::from_secs(60)), "hazard");
}

fn run_chain(rig: &Rig, _: Duration) -> Result<()> {
    assert_eq!(rig.run_host(&rig.chain(100), &words(100, 1), 400)?, after(&words(100, 1), &[1, 2]));
    Ok(())
}

/// Two tensors, with the staging that later transfers need already reserved.
fn settled_pair(rig: &Rig) -> [Buffer; 2] {
    let pair = [1, 2].map(|seed| rig.buffer(&words(100, seed)));
    rig.stream.synchronize().unwrap();
    pair
}

#[test]
fn a_dropped_barrier_is_caught() {
    [false, true].into_iter().for_each(|staged| assert_guarded(Fault::DropBarriers, staged, run_chain));
}

#[test]
fn a_host_read_without_a_barrier_is_caught() {
    [false, true].into_iter().for_each(|staged| assert_guarded(Fault::DropHostBarriers, staged, run_chain));
}

#[test]
fn a_plan_without_a_barrier_is_caught_and_named() {
    let rig = Rig::usual();
    let slot = |slot| region(slot, 0, 8);
    let hasty = Step { barrier_before: false, ..rig.step(slot(2), slot(1), 2) };
    let result = rig.run_host(&rig.record(vec![rig.step(slot(0), slot(2), 1), hasty]), &[1; 8], 32);
    assert_refused(result.clone(), "hazard: step 1 (affine)");
    assert_refused(result, "the write by step 0 (affine)");
}

#[test]
fn lanes_that_do_not_wait_are_caught_even_on_one_queue() {
    assert_guarded(Fault::SkipLaneWaits, false, |rig, _| {
        check_fork_and_join(&rig.with_lanes(4), &fork_and_join(rig, 10), 10, 1)
    });
}

#[test]
fn a_download_that_ignores_another_streams_write_is_caught() {
    for staged in [false, true] {
        assert_guarded(Fault::SkipBufferWaits, staged, |producer, patience| {
            let (consumer, [source, tensor]) = (producer.sibling(), settled_pair(producer));
            consumer.read(&source);
            let hold = testing::hold(&producer.stream)?;
            producer.stream.copy(&source, &tensor)?;
            assert_eq!(while_held(&producer.device, hold, patience, || consumer.try_read(&tensor))?, words(100, 1));
            Ok(())
        });
    }
}

#[test]
fn an_upload_that_ignores_another_streams_read_is_caught() {
    for staged in [false, true] {
        assert_guarded(Fault::SkipBufferWaits, staged, |reader, patience| {
            let (writer, [tensor, copy]) = (reader.sibling(), settled_pair(reader));
            let hold = testing::hold(&reader.stream)?;
            reader.stream.copy(&tensor, &copy)?;
            while_held(&reader.device, hold, patience, || writer.stream.upload(&tensor, &[0; 400]))?;
            assert_eq!(writer.try_read(&copy)?, words(100, 1));
            Ok(())
        });
    }
}

#[test]
fn memory_that_is_reused_while_a_copy_still_reads_it_is_caught() {
    for staged in [false, true] {
        assert_guarded(Fault::FreeEarly, staged, |first, patience| {
            let (second, [source, copy]) = (first.sibling(), settled_pair(first));
            let hold = testing::hold(&first.stream)?;
            first.stream.copy(&source, &copy)?;
            drop(source);
            let reuse = || second.stream.upload(&second.allocator.alloc(400)?, &[0; 400]);
            while_held(&first.device, hold, patience, reuse)?;
            assert_eq!(second.try_read(&copy)?, words(100, 1));
            Ok(())
        });
    }
}
