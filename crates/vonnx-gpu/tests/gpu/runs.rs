use vonnx_gpu::*;

use crate::rig::*;

#[test]
fn host_data_of_every_size_class_passes_through_a_run() {
    on_every_route(|rig| {
        for count in [0, 1, 129, 70_001, 2_400_003] {
            let recording = rig.chain(count);
            for seed in 0..2 {
                let input = words(count, seed);
                assert!(
                    rig.run_host(&recording, &input, 4 * count as u64).unwrap() == after(&input, &[1, 2]),
                    "{count}"
                );
            }
        }
    });
}

#[test]
fn one_recording_serves_buffers_at_any_address() {
    on_every_route(|rig| {
        let recording = rig.chain(100);
        let mut kept = Vec::new();
        for seed in 0..4 {
            let (input, output) = (rig.buffer(&words(100, seed)), rig.buffer(&[7; 108]));
            let inner = output.slice(16, 400).unwrap();
            rig.run(&recording, &mut [Binding::Device(&input), Binding::Device(&inner), Binding::Scratch(400)])
                .unwrap();
            kept.push((input, output));
        }
        for (seed, (_, output)) in kept.iter().enumerate() {
            assert_eq!(rig.read(output), [vec![7; 4], after(&words(100, seed as u32), &[1, 2]), vec![7; 4]].concat());
        }
    });
}
