//! Times what the GPU layer adds to a model's kernels: submission, dispatch, recording and transfer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use vonnx_gpu::*;

const KERNEL: &str = include_str!("../tests/gpu/shaders/affine.comp");
const STEPS: usize = 200;

struct Bench {
    device: Arc<Device>,
    allocator: Allocator,
    stream: Stream,
    pipeline: Arc<Pipeline>,
}

impl Bench {
    /// A step that reads and writes `len` bytes at `offset` of two slots.
    fn step(&self, from: u32, to: u32, offset: u64, len: u64) -> Step {
        let mut args = Args::default();
        args.pointer(from, offset).pointer(to, offset).pointer(ERROR_SLOT, 0).u64(len / 4).u32(3).u32(1).u32(0);
        let grid = [len.div_ceil(256).min(65_535) as u32, 1, 1];
        Step {
            dispatches: vec![Dispatch { pipeline: self.pipeline.clone(), grid, args }],
            reads: vec![Region { slot: from, offset, len }],
            writes: vec![Region { slot: to, offset, len }],
            barrier_before: true,
            ..Step::default()
        }
    }

    fn record(&self, steps: Vec<Step>) -> Result<Recording> {
        Recording::new(&self.device, Vec::new(), steps)
    }

    fn run(&self, recording: &Recording, bindings: &mut [Binding]) -> Result<()> {
        recording.run(&self.stream, &self.allocator, bindings, false).map(drop)
    }

    fn dispatches(&self) -> Result<()> {
        let empty = self.record(Vec::new())?;
        time("an empty run", || self.run(&empty, &mut []))?;

        let chain = vec![self.step(0, 0, 0, 256); STEPS];
        let recording = self.record(chain.clone())?;
        time("200 tiny dispatches with barriers", || self.run(&recording, &mut [Binding::Scratch(256)]))?;
        let buffers = [self.allocator.alloc(256)?, self.allocator.alloc(256)?];
        let mut turns = buffers.iter().cycle();
        time("  at new addresses", || self.run(&recording, &mut [Binding::Device(turns.next().unwrap())]))?;
        time("  built and recorded afresh", || self.run(&self.record(chain.clone())?, &mut [Binding::Scratch(256)]))?;
        let on_lane = |lane| Step { lane, ..self.step(0, 0, 256 * lane as u64, 256) };
        let spread = self.record((0..STEPS).map(|index| on_lane(index % 4)).collect())?;
        time("  as four independent lanes", || self.run(&spread, &mut [Binding::Scratch(1024)]))
    }

    /// The host waits for a long run in another way than for a short one.
    fn long_runs(&self) -> Result<()> {
        let [short, long] = [1, 5000].map(|steps| self.record(vec![self.step(0, 0, 0, 256); steps]));
        let (short, long) = (short?, long?);
        time("one tiny dispatch", || self.run(&short, &mut [Binding::Scratch(256)]))?;
        time("5,000 tiny dispatches with barriers", || self.run(&long, &mut [Binding::Scratch(256)]))?;
        time("one tiny dispatch, after those", || self.run(&short, &mut [Binding::Scratch(256)]))
    }

    fn transfers(&self) -> Result<()> {
        for len in [4_000, 300_000, 3_000_000, 10_000_000, 20_000_000] {
            let recording = self.record(vec![self.step(0, 1, 0, len)])?;
            let mut data: Vec<u8> = (0..len).map(|index| index as u8).collect();
            let scratch = || Binding::Scratch(len);
            time(&format!("one kernel over {len} bytes"), || self.run(&recording, &mut [scratch(), scratch()]))?;
            time("  from the host", || self.run(&recording, &mut [Binding::HostIn(&data), scratch()]))?;
            time("  to the host", || self.run(&recording, &mut [scratch(), Binding::HostOut(&mut data)]))?;
        }
        Ok(())
    }
}

/// Prints the median of as many calls as fit in a tenth of a second, after one to warm up.
fn time(name: &str, mut call: impl FnMut() -> Result<()>) -> Result<()> {
    call()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_millis(100) || times.len() < 9 {
        let before = Instant::now();
        call()?;
        times.push(before.elapsed());
    }
    times.sort();
    println!("{name:40} {:9.1} µs", times[times.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::open(None)?;
    println!("{} ({})", device.info().name, device.info().driver);
    let bench = Bench {
        allocator: Allocator::new(&device, AllocatorKind::Pooled, None),
        stream: Stream::new(&device, StreamOptions { force_staging: false, lanes: 4 })?,
        pipeline: device.pipelines(&[Shader::new("affine", KERNEL.into(), None)])?.remove(0),
        device,
    };
    bench.dispatches()?;
    bench.transfers()?;
    bench.long_runs()
}
