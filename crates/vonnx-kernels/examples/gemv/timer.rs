//! Times a product as a model runs it: in a chain with barriers, each link with weights that are not in the cache.

use std::sync::Arc;
use std::time::Instant;

use half::f16;
use vonnx_gpu::{
    Allocator, AllocatorKind, Binding, Buffer, Device, Dispatch, Recording, Region, Result, Step, Stream, StreamOptions,
};
use vonnx_kernels::{Gemv, Launches, OUTPUT, WORKSPACE, operand};

/// The first operand of a pair's second matrix, after any that the first has.
pub const SECOND: usize = 5;

const ACTIVATION_BYTES: u64 = 128 << 20;
/// Many times any GPU's cache.
const WEIGHT_BYTES: u64 = 1 << 30;
const RUNS: usize = 6;

pub struct Timer {
    device: Arc<Device>,
    allocator: Allocator,
    stream: Stream,
    /// The result, the workspace, the left matrix, and two sets of weights.
    buffers: [Buffer; 5],
    next_weights: u64,
    is_warm: bool,
}

/// The bytes of each operand from the first right matrix's on.
fn operand_bytes(Gemv { gemm, right, .. }: &Gemv) -> Vec<u64> {
    let matrix = match right.blocks {
        Some(_) => right.column_bytes(gemm).map(|bytes| bytes * gemm.n)[..right.operands()].to_vec(),
        None => vec![gemm.n * gemm.k * gemm.dtype.bits() as u64 / 8],
    };
    let mut bytes = [&matrix[..], &[4 * gemm.k]].concat();
    bytes.resize(SECOND - 1, 0);
    bytes.extend(matrix.iter().filter(|_| right.second.is_some()));
    bytes.iter().map(|bytes| bytes.next_multiple_of(256)).collect()
}

pub fn weight_bytes(problem: &Gemv) -> u64 {
    operand_bytes(problem).iter().sum()
}

impl Timer {
    pub fn new(device: &Arc<Device>) -> Result<Timer> {
        let allocator = Allocator::new(device, AllocatorKind::Pooled, None);
        let stream = Stream::new(device, StreamOptions { force_staging: false, lanes: 1 })?;
        // Zeros would run faster than real data does.
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..1 << 16).flat_map(|_| f16::from_f32(rng.f32() - 0.5).to_ne_bytes()).collect();
        let filled = |bytes| {
            let buffer = allocator.alloc(bytes)?;
            let fill = |_, piece: &mut [u8]| {
                piece.chunks_mut(noise.len()).for_each(|to| to.copy_from_slice(&noise[..to.len()]))
            };
            stream.upload_with(&buffer, 4, fill).map(|()| buffer)
        };
        let activations = || filled(ACTIVATION_BYTES);
        let buffers = [activations()?, activations()?, activations()?, filled(WEIGHT_BYTES)?, filled(WEIGHT_BYTES)?];
        Ok(Timer { device: device.clone(), allocator, stream, buffers, next_weights: 0, is_warm: false })
    }

    /// The GPU's clocks fall while shaders compile.
    pub fn note_pause(&mut self) {
        self.is_warm = false;
    }

    pub fn fits(problem: &Gemv, launches: &Launches) -> bool {
        let elements = problem.gemm.m * problem.gemm.n.max(problem.gemm.k);
        launches.workspace_bytes.max(4 * elements) <= ACTIVATION_BYTES && weight_bytes(problem) <= WEIGHT_BYTES
    }

    /// Microseconds for each link of each candidate. The candidates take turns, so that a disturbance spoils only one run of each.
    pub fn times(&mut self, problem: &Gemv, candidates: &[Launches]) -> Result<Vec<f64>> {
        let start = Instant::now();
        // The GPU's clocks take a while to rise from idle.
        while !self.is_warm {
            self.chain(problem, &candidates[0], 1)?;
            self.is_warm = start.elapsed().as_millis() > 600;
        }
        let overhead = (0..20).try_fold(f64::INFINITY, |least, _| self.run(vec![]).map(|time| time.min(least)))?;
        // Chains of about a millisecond make the cost of a submission small.
        let links = (2000.0 / (self.chain(problem, &candidates[0], 2)? - overhead).max(1.0)).clamp(2.0, 128.0) as u64;
        let mut times = vec![f64::INFINITY; candidates.len()];
        for _ in 0..RUNS {
            for (time, candidate) in times.iter_mut().zip(candidates) {
                *time = time.min((self.chain(problem, candidate, links)? - overhead) / links as f64);
            }
        }
        Ok(times)
    }

    fn chain(&mut self, problem: &Gemv, launches: &Launches, links: u64) -> Result<f64> {
        let whole = |slot: u32| Region { slot, offset: 0, len: self.buffers[slot as usize].len() };
        let (reads, writes) = ([WORKSPACE, operand(0), operand(1)].map(whole), [OUTPUT, WORKSPACE].map(whole));
        let (sizes, mut steps) = (operand_bytes(problem), Vec::new());
        for _ in 0..links {
            let total = weight_bytes(problem);
            let start = if self.next_weights + total > WEIGHT_BYTES { 0 } else { self.next_weights };
            self.next_weights = start + total;
            for launch in launches.phases.iter().flatten() {
                let pipeline = self.device.pipelines(std::slice::from_ref(&launch.shader))?.remove(0);
                let mut args = launch.args.clone();
                args.relocate(|slot| match slot.checked_sub(operand(1)) {
                    Some(index) => (operand(1), start + sizes[..index as usize].iter().sum::<u64>()),
                    None => (slot, 0),
                });
                let (dispatches, barrier_before) =
                    (vec![Dispatch { pipeline, grid: launch.grid, args }], !steps.is_empty());
                let (reads, writes) = (reads.to_vec(), writes.to_vec());
                steps.push(Step { dispatches, reads, writes, barrier_before, ..Step::default() });
            }
        }
        self.run(steps)
    }

    /// The second run of a recording, as the first also records it. Each has weights of its own.
    fn run(&self, steps: Vec<Step>) -> Result<f64> {
        let recording = Recording::new(&self.device, vec![], steps)?;
        let run = |weights: usize| {
            let mut bindings = [0, 1, 2, weights].map(|index| Binding::Device(&self.buffers[index]));
            recording.run(&self.stream, &self.allocator, &mut bindings, false)
        };
        run(3)?;
        let start = Instant::now();
        run(4)?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    }
}
