//! What the tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use vonnx_gpu::testing::{self, Config};
use vonnx_gpu::*;

pub const MIB: u64 = 1 << 20;
pub const AFFINE: &str = include_str!("shaders/affine.comp");

/// One session's worth of objects.
#[derive(Clone)]
pub struct Rig {
    pub device: Arc<Device>,
    pub allocator: Allocator,
    pub stream: Stream,
}

impl Rig {
    pub fn new(config: Config, force_staging: bool) -> Rig {
        let device = testing::private_device(Config { audit: true, ..config }).unwrap();
        Rig::on(&device, StreamOptions { force_staging, lanes: 1 })
    }

    pub fn usual() -> Rig {
        Rig::new(Config::default(), false)
    }

    /// Every transfer is a submission, whatever the device.
    pub fn staged() -> Rig {
        Rig::new(Config::default(), true)
    }

    pub fn on(device: &Arc<Device>, options: StreamOptions) -> Rig {
        let allocator = Allocator::new(device, AllocatorKind::Pooled, None);
        Rig { device: device.clone(), allocator, stream: Stream::new(device, options).unwrap() }
    }

    /// Another session on the same device.
    pub fn sibling(&self) -> Rig {
        Rig::on(&self.device, self.stream.options())
    }

    pub fn with_lanes(&self, lanes: usize) -> Rig {
        Rig::on(&self.device, StreamOptions { lanes, ..self.stream.options() })
    }

    pub fn buffer(&self, words: &[u32]) -> Buffer {
        let buffer = self.allocator.alloc(4 * words.len() as u64).unwrap();
        self.stream.upload(&buffer, bytemuck::cast_slice(words)).unwrap();
        buffer
    }

    pub fn try_read(&self, buffer: &Buffer) -> Result<Vec<u32>> {
        let mut words = vec![0xdead_beef; buffer.len() as usize / 4];
        self.stream.download(buffer, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    pub fn read(&self, buffer: &Buffer) -> Vec<u32> {
        self.try_read(buffer).unwrap()
    }

    /// A step that writes `from * 3 + add` to `to`, after a barrier. It raises the error flag at a word of 666.
    pub fn step(&self, from: Region, to: Region, add: u32) -> Step {
        self.try_step(from, to, add).unwrap()
    }

    pub fn try_step(&self, from: Region, to: Region, add: u32) -> Result<Step> {
        let pipeline = self.device.pipelines(&[Shader::new("affine", AFFINE.into(), None)])?.remove(0);
        let mut args = Args::default();
        args.pointer(from.slot, from.offset).pointer(to.slot, to.offset).pointer(ERROR_SLOT, 0);
        args.u64(to.len / 4).u32(3).u32(add).u32(666);
        let dispatches = vec![Dispatch { pipeline, grid: [to.len.div_ceil(256).min(4096) as u32, 1, 1], args }];
        Ok(Step { dispatches, reads: vec![from], writes: vec![to], barrier_before: true, ..Step::default() })
    }

    pub fn record(&self, steps: Vec<Step>) -> Recording {
        Recording::new(&self.device, Vec::new(), steps).unwrap()
    }

    /// Slot 0 through scratch in slot 2 to slot 1, adding 1 and then 2.
    pub fn chain(&self, words: usize) -> Recording {
        let slot = |slot| region(slot, 0, words);
        self.record(vec![self.step(slot(0), slot(2), 1), self.step(slot(2), slot(1), 2)])
    }

    /// Slot 0 to slot 1, and then slot 1 onto itself, with a step for each of `adds`.
    pub fn long_chain(&self, words: usize, adds: &[u32]) -> Result<Recording> {
        let step = |(at, &add)| self.try_step(region(u32::from(at > 0), 0, words), region(1, 0, words), add);
        Recording::new(&self.device, Vec::new(), adds.iter().enumerate().map(step).collect::<Result<_>>()?)
    }

    pub fn run(&self, recording: &Recording, bindings: &mut [Binding]) -> Result<RunReport> {
        recording.run(&self.stream, &self.allocator, bindings, false)
    }

    /// Runs with `input` in slot 0, as much output in slot 1, and `scratch` bytes in slot 2.
    pub fn run_host(&self, recording: &Recording, input: &[u32], scratch: u64) -> Result<Vec<u32>> {
        let mut output = vec![0xdead_beef; input.len()];
        let (from, to) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(&mut output));
        self.run(recording, &mut [Binding::HostIn(from), Binding::HostOut(to), Binding::Scratch(scratch)])?;
        Ok(output)
    }
}

/// Runs `test` on each way in which data reaches a device, with sparse buffers (if there are any) and without.
pub fn on_every_route(test: impl Fn(Rig)) {
    for (discrete, no_sparse, staged) in
        [(false, false, false), (false, true, false), (true, true, false), (true, false, true)]
    {
        println!("discrete: {discrete}, no_sparse: {no_sparse}, force_staging: {staged}");
        test(Rig::new(Config { discrete, no_sparse, ..Config::default() }, staged));
    }
}

/// `offset` and `len` count words.
pub fn region(slot: u32, offset: usize, len: usize) -> Region {
    Region { slot, offset: 4 * offset as u64, len: 4 * len as u64 }
}

pub fn words(count: usize, seed: u32) -> Vec<u32> {
    (0..count as u32).map(|index| index.wrapping_add(seed << 20).wrapping_mul(2_654_435_761) | 1).collect()
}

/// What a sequence of [`Rig::step`]s computes.
pub fn after(input: &[u32], adds: &[u32]) -> Vec<u32> {
    input.iter().map(|&word| adds.iter().fold(word, |word, &add| word.wrapping_mul(3).wrapping_add(add))).collect()
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, expected: &str) {
    let Err(error) = result else { panic!("expected an error about {expected:?}") };
    assert!(error.to_string().contains(expected), "expected {expected:?} in: {error}");
}

/// Runs `consumer` while `hold` stalls a producer. The hold ends a little after the consumer has submitted something,
/// or when it returns, or after `patience` in case it is waiting on the host.
pub fn while_held<T>(device: &Device, hold: testing::Hold, patience: Duration, consumer: impl FnOnce() -> T) -> T {
    let (start, submissions, has_returned) = (Instant::now(), testing::submissions(device), AtomicBool::new(false));
    let is_over = || has_returned.load(Ordering::SeqCst) || testing::submissions(device) > submissions;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over() && start.elapsed() < patience {
                std::thread::sleep(Duration::from_millis(1));
            }
            std::thread::sleep(Duration::from_millis(20));
            drop(hold);
        });
        let result = consumer();
        has_returned.store(true, Ordering::SeqCst);
        result
    })
}

/// Seeded numbers below a bound.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}
