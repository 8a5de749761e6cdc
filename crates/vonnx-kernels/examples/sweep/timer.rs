//! Times launches as a model runs them: in a chain with barriers, with weights that are not in the cache.

use std::sync::Arc;
use std::time::Instant;

use half::f16;
use vonnx_gpu::{
    Allocator, AllocatorKind, Binding, Buffer, Device, Dispatch, Recording, Region, Result, Step, Stream, StreamOptions,
};
use vonnx_ir::DType;
use vonnx_kernels::{Launches, OUTPUT, WORKSPACE, operand};

const ACTIVATION_BYTES: u64 = 128 << 20;
/// Several times any GPU's cache.
const WEIGHT_BYTES: u64 = 512 << 20;
/// The most weights that one chain reads.
const WINDOW_BYTES: u64 = WEIGHT_BYTES / 2;
const RUNS: usize = 3;

pub struct Timer {
    device: Arc<Device>,
    allocator: Allocator,
    stream: Stream,
    /// By slot, apart from the weights.
    activations: Vec<Buffer>,
    weights: Buffer,
    next_weights: u64,
    /// Microseconds that a run takes with nothing in it.
    overhead: f64,
}

impl Timer {
    pub fn new(device: &Arc<Device>, dtype: DType) -> Result<Timer> {
        let allocator = Allocator::new(device, AllocatorKind::Pooled, None);
        let stream = Stream::new(device, StreamOptions { force_staging: false, lanes: 1 })?;
        // Zeros would run faster than real data does.
        let mut rng = fastrand::Rng::with_seed(1);
        let values = (0..1 << 16).map(|_| rng.f32() - 0.5);
        let noise: Vec<u8> = match dtype {
            DType::F16 => values.flat_map(|value| f16::from_f32(value).to_ne_bytes()).collect(),
            _ => values.flat_map(f32::to_ne_bytes).collect(),
        };
        let filled = |bytes| {
            let buffer = allocator.alloc(bytes)?;
            let fill = |_, piece: &mut [u8]| {
                piece.chunks_mut(noise.len()).for_each(|to| to.copy_from_slice(&noise[..to.len()]))
            };
            stream.upload_with(&buffer, 4, fill).map(|()| buffer)
        };
        let activations = (0..=operand(3)).map(|_| filled(ACTIVATION_BYTES)).collect::<Result<_>>()?;
        let weights = filled(WEIGHT_BYTES)?;
        let mut timer =
            Timer { device: device.clone(), allocator, stream, activations, weights, next_weights: 0, overhead: 0.0 };
        timer.overhead = timer.fastest_run(vec![], 0, 100)?;
        Ok(timer)
    }

    /// Keeps the GPU busy until its clocks have risen from idle.
    pub fn warm_up(&mut self, launches: &Launches) -> Result<()> {
        let start = Instant::now();
        while start.elapsed().as_millis() < 600 {
            self.time(launches, 0, 32)?;
        }
        Ok(())
    }

    /// Microseconds for each of `repeats` links of a chain. Operand 1 is `weight_bytes` that each link reads afresh.
    pub fn time(&mut self, launches: &Launches, weight_bytes: u64, repeats: u64) -> Result<f64> {
        let weight_bytes = weight_bytes.next_multiple_of(256);
        let repeats = repeats.min(WINDOW_BYTES / weight_bytes.max(1));
        let whole = |slot| Region { slot, offset: 0, len: ACTIVATION_BYTES };
        let mut steps = Vec::new();
        for repeat in 0..repeats {
            for launch in launches.phases.iter().flatten() {
                let pipeline = self.device.pipelines(std::slice::from_ref(&launch.shader))?.remove(0);
                let mut args = launch.args.clone();
                args.relocate(|slot| (slot, if slot == operand(1) { repeat * weight_bytes } else { 0 }));
                let dispatches = vec![Dispatch { pipeline, grid: launch.grid, args }];
                let (reads, writes) =
                    ((WORKSPACE..=operand(3)).map(whole).collect(), vec![whole(OUTPUT), whole(WORKSPACE)]);
                steps.push(Step { dispatches, reads, writes, barrier_before: !steps.is_empty(), ..Step::default() });
            }
        }
        Ok((self.fastest_run(steps, repeats * weight_bytes, RUNS)? - self.overhead) / repeats as f64)
    }

    fn fastest_run(&mut self, steps: Vec<Step>, weight_bytes: u64, runs: usize) -> Result<f64> {
        let recording = Recording::new(&self.device, vec![], steps)?;
        let mut fastest = f64::INFINITY;
        for _ in 0..runs {
            let weights = self.weights.slice(self.next_weights, WINDOW_BYTES)?;
            self.next_weights = (self.next_weights + weight_bytes) % (WEIGHT_BYTES - WINDOW_BYTES);
            let mut bindings: Vec<_> = self.activations.iter().map(Binding::Device).collect();
            bindings[operand(1) as usize] = Binding::Device(&weights);
            let start = Instant::now();
            recording.run(&self.stream, &self.allocator, &mut bindings, false)?;
            fastest = fastest.min(start.elapsed().as_secs_f64() * 1e6);
        }
        Ok(fastest)
    }

    pub fn fits(launches: &Launches) -> bool {
        launches.workspace_bytes <= ACTIVATION_BYTES
    }
}
