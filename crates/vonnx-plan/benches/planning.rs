//! Prints the time that planning takes, and the memory, barriers and waits of the plans.

#[path = "../tests/plan/networks.rs"]
mod networks;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/plan/program.rs"]
mod program;

use std::hint::black_box;
use std::time::Instant;

use networks::Fusion::{Fused, Unfused};
use networks::{bert, branches, resnet50, unet};
use program::{MIB, barriers, waits};
use vonnx_plan::plan;

fn main() {
    let programs = [
        ("ResNet-50, batch 32", resnet50(32, Fused)),
        ("BERT, batch 32", bert(32, 128, 12, Fused)),
        ("BERT, batch 32, unfused", bert(32, 128, 12, Unfused)),
        ("UNet, batch 2", unet(2, 64, Fused)),
        ("BERT, 17 layers", bert(32, 128, 17, Fused)),
        ("BERT, 1,000 layers", bert(32, 128, 1000, Fused)),
        ("BERT, 10,000 layers", bert(32, 128, 10_000, Fused)),
        ("3,000 branches", branches(3000, 3, MIB)),
        ("30,000 branches", branches(30_000, 3, MIB)),
    ];
    println!("| Program | Streams | Steps | Best time (µs) | Scratch (MiB) | Live peak (MiB) | Barriers | Waits |");
    println!("|---|---|---|---|---|---|---|---|");
    for (name, program) in &programs {
        for streams in [1, 4] {
            let steps = program.steps.len();
            let run = || plan(black_box(&program.buffers), &program.steps, streams).unwrap();
            let time = |_| {
                let start = Instant::now();
                black_box(run());
                start.elapsed().as_micros()
            };
            let micros = (0..5 + 50_000 / steps).map(time).min().unwrap();
            let plan = run();
            let [scratch, peak] = [plan.scratch_bytes, plan.live_peak_bytes].map(|bytes| bytes as f64 / MIB as f64);
            let (barriers, waits) = (barriers(&plan), waits(&plan));
            println!("| {name} | {streams} | {steps} | {micros} | {scratch:.1} | {peak:.1} | {barriers} | {waits} |");
        }
    }
}
