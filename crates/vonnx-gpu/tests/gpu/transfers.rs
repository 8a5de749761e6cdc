use std::time::Duration;

use vonnx_gpu::*;

use crate::rig::*;

const PATIENCE: Duration = Duration::from_millis(50);

#[test]
fn bytes_survive_upload_copy_and_download_at_odd_sizes_and_offsets() {
    on_every_route(|rig| {
        for len in [0, 1, 3, 255, 4097, 9 * MIB + 1] {
            let data = bytemuck::cast_slice::<_, u8>(&words(len as usize / 4 + 1, 1))[..len as usize].to_vec();
            let (first, second) = (rig.allocator.alloc(len + 3).unwrap(), rig.allocator.alloc(len + 2).unwrap());
            rig.stream.upload(&second, &vec![9; len as usize + 2]).unwrap();
            rig.stream.upload(&first.slice(3, len).unwrap(), &data).unwrap();
            rig.stream.copy(&first.slice(3, len).unwrap(), &second.slice(1, len).unwrap()).unwrap();
            let mut out = vec![0; len as usize + 2];
            rig.stream.download(&second, &mut out).unwrap();
            assert!(out == [&[9], &data[..], &[9]].concat(), "{len}");
        }
    });
}

#[test]
fn a_streamed_upload_comes_in_whole_granules_through_bounded_staging() {
    on_every_route(|rig| {
        let (granule, data) = (4 * 1001, words(20 << 20, 1));
        let bytes: &[u8] = bytemuck::cast_slice(&data);
        let buffer = rig.allocator.alloc(bytes.len() as u64).unwrap();
        let mut next = 0;
        let fill = |offset: u64, chunk: &mut [u8]| {
            assert!(offset == next as u64 && next % granule == 0 && chunk.as_ptr().cast::<u32>().is_aligned());
            chunk.copy_from_slice(&bytes[next..][..chunk.len()]);
            next += chunk.len();
        };
        rig.stream.upload_with(&buffer, granule, fill).unwrap();
        assert!(rig.read(&buffer) == data);
        assert!(rig.device.memory_stats().staging <= 32 * MIB, "{:?}", rig.device.memory_stats());
    });
}

#[test]
fn unified_memory_needs_no_staging() {
    let rig = Rig::usual();
    assert_eq!(rig.read(&rig.buffer(&words(1000, 1))), words(1000, 1));
    let was_direct = testing::submissions(&rig.device) == 0 && rig.device.memory_stats().staging == 0;
    let is_software = rig.device.info().kind == vonnx_gpu::AdapterKind::Software;
    // An integrated GPU's memory may be too slow for the host to read.
    assert!(was_direct == is_software || rig.device.capabilities().unified_memory && !is_software);
}

#[test]
fn every_kind_of_reader_waits_for_a_writer_that_is_held_back_on_another_stream() {
    type Reader = fn(&Rig, &Buffer, &Buffer) -> Vec<u32>;
    let readers: [Reader; 4] = [
        |rig, tensor, _| rig.read(tensor),
        |rig, tensor, spare| {
            rig.stream.copy(tensor, spare).unwrap();
            rig.read(spare)
        },
        |rig, tensor, spare| {
            let recording = rig.record(vec![identity(rig)]);
            rig.run(&recording, &mut [Binding::Device(tensor), Binding::Device(spare)]).unwrap();
            rig.read(spare)
        },
        |rig, tensor, spare| {
            let recording = Recording::new(&rig.device, vec![tensor.clone()], vec![identity(rig)]).unwrap();
            rig.run(&recording, &mut [Binding::Device(spare)]).unwrap();
            rig.read(spare)
        },
    ];
    on_every_route(|producer| {
        let consumer = producer.sibling();
        identity(&consumer);
        for reader in readers {
            let [source, tensor, spare] = [1, 2, 3].map(|seed| producer.buffer(&words(500, seed)));
            let hold = testing::hold(&producer.stream).unwrap();
            producer.stream.copy(&source, &tensor).unwrap();
            assert!(tensor.is_being_written());
            assert_eq!(
                while_held(&producer.device, hold, PATIENCE, || reader(&consumer, &tensor, &spare)),
                words(500, 1)
            );
        }
    });
}

/// Copies 500 words from slot 0 to slot 1 with a kernel.
fn identity(rig: &Rig) -> Step {
    let mut step = rig.step(region(0, 0, 500), region(1, 0, 500), 0);
    step.dispatches[0].args = Args::default();
    step.dispatches[0].args.pointer(0, 0).pointer(1, 0).pointer(ERROR_SLOT, 0).u64(500).u32(1).u32(0).u32(0);
    step
}

#[test]
fn a_download_waits_for_another_threads_run() {
    on_every_route(|producer| {
        let (consumer, recording) = (producer.sibling(), producer.chain(500));
        let (input, output) = (producer.buffer(&words(500, 1)), producer.allocator.alloc(2000).unwrap());
        let run = || {
            producer.run(&recording, &mut [Binding::Device(&input), Binding::Device(&output), Binding::Scratch(2000)])
        };
        run().unwrap();
        producer.stream.upload(&input, bytemuck::cast_slice(&words(500, 2))).unwrap();
        let hold = testing::hold(&producer.stream).unwrap();
        std::thread::scope(|scope| {
            let running = scope.spawn(|| run().unwrap());
            while !output.is_being_written() && !running.is_finished() {
                std::thread::yield_now();
            }
            let seen = while_held(&producer.device, hold, PATIENCE, || consumer.read(&output));
            assert_eq!(seen, after(&words(500, 2), &[1, 2]));
        });
    });
}

#[test]
fn a_writer_waits_for_a_reader_that_is_held_back() {
    on_every_route(|reader| {
        let (writer, tensor, copy) = (reader.sibling(), reader.buffer(&words(500, 1)), reader.buffer(&[0; 500]));
        let hold = testing::hold(&reader.stream).unwrap();
        reader.stream.copy(&tensor, &copy).unwrap();
        let overwrite = || writer.stream.upload(&tensor, bytemuck::cast_slice(&words(500, 2)));
        while_held(&reader.device, hold, PATIENCE, overwrite).unwrap();
        assert_eq!((writer.read(&copy), writer.read(&tensor)), (words(500, 1), words(500, 2)));
    });
}

#[test]
fn a_tensor_outlives_the_session_that_is_still_to_write_it() {
    on_every_route(|session| {
        let (source, tensor) = (session.buffer(&words(500, 1)), session.buffer(&[0; 500]));
        let (hold, options) = (testing::hold(&session.stream).unwrap(), session.stream.options());
        session.stream.copy(&source, &tensor).unwrap();
        assert!(session.allocator.owns(&tensor));
        drop((source, session));
        let later = Rig::on(tensor.device(), options);
        assert!(!later.allocator.owns(&tensor));
        assert_eq!(while_held(tensor.device(), hold, PATIENCE, || later.read(&tensor)), words(500, 1));
    });
}

#[test]
fn random_work_on_three_streams_matches_the_host() {
    const COUNT: usize = 2000;
    on_every_route(|rig| {
        let (sessions, recording) = ([rig.sibling(), rig.sibling(), rig.sibling()], rig.chain(COUNT));
        let mut tensors: Vec<_> = (0..6).map(|seed| (rig.buffer(&words(COUNT, seed)), words(COUNT, seed))).collect();
        let mut dice = Dice(1);
        for round in 0..600 {
            let (session, from, to) = (&sessions[dice.below(3)], dice.below(6), dice.below(6));
            let (source, values) = tensors[from].clone();
            match dice.below(6) {
                0 => tensors[to] = (session.buffer(&words(COUNT, round)), words(COUNT, round)),
                1 => {
                    tensors[to].1 = words(COUNT, round);
                    session.stream.upload(&tensors[to].0, bytemuck::cast_slice(&tensors[to].1)).unwrap();
                }
                2 | 3 => {
                    session.stream.copy(&source, &tensors[to].0).unwrap();
                    tensors[to].1 = values;
                }
                4 => {
                    let scratch = Binding::Scratch(source.len());
                    session
                        .run(&recording, &mut [Binding::Device(&source), Binding::Device(&tensors[to].0), scratch])
                        .unwrap();
                    tensors[to].1 = after(&values, &[1, 2]);
                }
                _ => assert!(session.read(&source) == values, "round {round}"),
            }
        }
        assert!(tensors.iter().all(|(buffer, values)| rig.read(buffer) == *values));
    });
}

#[test]
fn a_copy_crosses_between_devices() {
    let (here, there) = (Rig::usual(), Rig::staged());
    let (from, to) = (here.buffer(&words(1_100_000, 1)), there.allocator.alloc(4_400_000).unwrap());
    here.stream.copy(&from, &to).unwrap();
    assert!(there.read(&to) == words(1_100_000, 1));
    assert_refused(here.try_read(&to), "another device");
}

#[test]
fn misfit_copies_are_refused() {
    let rig = Rig::usual();
    let buffer = rig.buffer(&[1, 2, 3, 4]);
    let part = |offset| buffer.slice(offset, 8).unwrap();
    assert_refused(rig.stream.upload(&buffer, &[0; 17]), "17 bytes does not fit a buffer of 16");
    assert_refused(rig.stream.download(&buffer, &mut [0; 17]), "does not fit");
    assert_refused(rig.stream.copy(&buffer, &part(0)), "does not fit");
    assert_refused(rig.stream.copy(&part(0), &part(4)), "overlap");
    assert_refused(buffer.slice(9, 8), "outside");
    assert_refused(buffer.slice(u64::MAX, 2), "outside");
    rig.stream.copy(&part(0), &part(8)).unwrap();
    assert_eq!(rig.read(&buffer), [1, 2, 1, 2]);
}

#[test]
fn an_outbound_result_is_on_its_way_before_its_download() {
    let rig = Rig::staged();
    // The last is longer than the staging that a download may hold.
    for (count, later_submissions) in [(3, 0), (700_001, 0), ((17 << 18) + 1, 2)] {
        let (input, output) = (words(count, 1), rig.allocator.alloc(4 * count as u64).unwrap());
        send_out(&rig, &input, &output);
        let submissions = testing::submissions(&rig.device);
        assert!(rig.sibling().read(&output) == after(&input, &[1, 2]), "{count}");
        assert_eq!(testing::submissions(&rig.device) - submissions, later_submissions);
    }
}

#[test]
fn a_download_that_started_early_is_dropped_by_every_kind_of_write() {
    type Writer = fn(&Rig, &Buffer, &[u32]);
    let writers: [Writer; 4] = [
        |rig, tensor, new| rig.stream.upload(tensor, bytemuck::cast_slice(new)).unwrap(),
        |rig, tensor, new| {
            let unstaged = Rig::on(&rig.device, StreamOptions::default());
            unstaged.stream.upload(tensor, bytemuck::cast_slice(new)).unwrap();
        },
        |rig, tensor, new| rig.stream.copy(&rig.buffer(new), tensor).unwrap(),
        |rig, tensor, new| {
            let recording = rig.record(vec![identity(rig)]);
            rig.run(&recording, &mut [Binding::HostIn(bytemuck::cast_slice(new)), Binding::Device(tensor)]).unwrap();
        },
    ];
    let (rig, input, new) = (Rig::staged(), words(1000, 1), words(500, 2));
    let (output, result) = (rig.allocator.alloc(4000).unwrap(), after(&input, &[1, 2]));
    for write in writers {
        send_out(&rig, &input, &output);
        write(&rig.sibling(), &output.slice(2000, 2000).unwrap(), &new);
        assert_eq!(rig.read(&output), [&result[..500], &new].concat());
    }
    send_out(&rig, &input, &output);
    assert_eq!(rig.read(&output.slice(2000, 2000).unwrap()), result[500..]);
    // Whoever has the handle may write through it.
    let (_handle, submissions) = (output.raw(), testing::submissions(&rig.device));
    assert_eq!(rig.read(&output), result);
    assert_eq!(testing::submissions(&rig.device) - submissions, 1);
}

fn send_out(rig: &Rig, input: &[u32], output: &Buffer) {
    let mut bindings =
        [Binding::HostIn(bytemuck::cast_slice(input)), Binding::Outbound(output), Binding::Scratch(output.len())];
    rig.run(&rig.chain(input.len()), &mut bindings).unwrap();
}
