//! Times the cache's kernels on the layers of Llama 3: decoding with every tile, and a prompt's two dispatches.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use half::f16;
use vonnx_gpu::{
    Allocator, AllocatorKind, Binding, Buffer, Device, Dispatch, Recording, Region, Step, Stream, StreamOptions,
};
use vonnx_ir::DType;
use vonnx_kernels::{Append, Attention, Decode, DecodeTile, Launches, Matrix, Rotation, Target, operand};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: decoding [--chosen] [[SEQUENCESx]HEADS,KEY_HEADS,HEAD_SIZE,CONTEXT[,TOKENS]...]";
const DEFAULT_LAYERS: [&str; 6] =
    ["32,8,64,600", "32,8,128,600", "32,8,64,8192", "32,8,128,8192", "32,8,64,512,512", "32,8,128,512,512"];
/// A run is a chain of this many layers, each with a cache of its own.
const LAYERS: u64 = 128;
const RUNS: u64 = 4;
const OPERAND_BYTES: u64 = 32 << 20;
const SPLITS: [u32; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 33, 49, 66];
const SHOWN: usize = 5;

struct Timer {
    device: Arc<Device>,
    allocator: Allocator,
    stream: Stream,
    noise: Buffer,
    /// Each run takes the next part, so that it finds nothing in the GPU's cache.
    caches: Buffer,
    next_cache: u64,
}

fn main() -> Result<()> {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    let only_chosen = words.extract_if(.., |word| word == "--chosen").count() > 0;
    if words.is_empty() {
        words = DEFAULT_LAYERS.map(String::from).into();
    }
    let device = Device::open(None)?;
    let (target, mut timer) = (Target::new(device.capabilities(), None), Timer::new(&device)?);
    println!("{}", device.info().name);
    for word in words {
        let (batch, sizes) = word.split_once('x').unwrap_or(("1", &word));
        let mut sizes = sizes.split(',').map(str::parse).collect::<std::result::Result<Vec<u64>, _>>()?;
        sizes.extend((sizes.len() == 4).then_some(1));
        let [heads, kv_heads, head_size, context, tokens] = sizes[..] else { return Err(USAGE.into()) };
        let append = layer([batch.parse()?, heads, kv_heads, head_size, context, tokens]);
        let candidates = if tokens == 1 { decoding(&append, &target)? } else { prefilling(&append, &target)? };
        let candidates = &candidates[..if only_chosen { 1 + usize::from(tokens > 1) } else { candidates.len() }];
        let shaders: Vec<_> =
            candidates.iter().map(|candidate| candidate.launches.phases[0][0].shader.clone()).collect();
        let _compiled_together = device.pipelines(&shaders)?;
        let bounds = [context - tokens, context];
        let time = |candidate| Ok((timer.time(candidate, &append, bounds)?, candidate.name.as_str()));
        let mut times = candidates.iter().map(time).collect::<Result<Vec<_>>>()?;
        let bandwidth = (4 * append.batch * kv_heads * context * head_size) as f64 / times[0].0 / 1e6;
        println!("{word}: {:.1} µs, {bandwidth:.2} TB/s of cache, {}", times[0].0, times[0].1);
        times[1..].sort_by(|a, b| a.0.total_cmp(&b.0));
        times.iter().skip(1).take(SHOWN).for_each(|(time, name)| println!("  {time:6.1} µs  {name}"));
    }
    Ok(())
}

/// With packed projections and a whole rotation, in a cache that has grown as a generator's does.
fn layer([batch, heads, kv_heads, head_size, context, tokens]: [u64; 6]) -> Append {
    let row_stride = (heads + 2 * kv_heads) * head_size;
    let part = |head: u64| Matrix {
        offset: head * head_size,
        batch_strides: [tokens * row_stride, head_size],
        row_stride,
        col_stride: 1,
    };
    let pairs = head_size / 2;
    let angles = Matrix { offset: 0, batch_strides: [0, tokens * pairs], row_stride: pairs, col_stride: 1 };
    Append {
        dtype: DType::F16,
        batch,
        heads,
        kv_heads,
        tokens,
        head_size,
        capacity: (context + 1).next_multiple_of(256),
        new: [0, heads, heads + kv_heads].map(part),
        codes: None,
        has_new_keys: true,
        norms: None,
        rotation: Some(Rotation { has_wide_angles: false, angles, pairs, interleaved: false }),
        decode: (tokens == 1).then_some(Decode { scale: 0.1, softcap: None, window: None, has_sinks: false }),
    }
}

struct Candidate {
    name: String,
    launches: Launches,
    /// The operand that is the key cache. The value cache and the bounds follow it.
    key_cache: usize,
}

fn decoding(append: &Append, target: &Target) -> Result<Vec<Candidate>> {
    let chosen = DecodeTile::choose(append, target);
    let mut tiles = vec![chosen];
    for rows in [1, 2, 4].map(|rows: u32| rows.min(chosen.rows.max((append.heads / append.kv_heads) as u32))) {
        for (threads, keys) in
            [32, 64, 128, 256, 512].into_iter().flat_map(|threads| [2, 4, 8].map(|keys| (threads, keys)))
        {
            let tile = |splits| DecodeTile { rows, threads, keys, splits, in_fragments: false };
            tiles.extend(SPLITS.map(tile));
        }
    }
    for threads in [64, 128, 256] {
        tiles.extend(SPLITS.map(|splits| DecodeTile { threads, splits, ..DecodeTile::in_fragments(append, target) }));
    }
    // Far fewer threads leave the GPU idle, and far more do not fit at once.
    let units = u64::from(target.capabilities.compute_units);
    let sensible = (8 * append.capacity).min(100 * units)..=1024 * units;
    let threads =
        |tile: &DecodeTile| append.batch * append.heads / u64::from(tile.rows) * u64::from(tile.splits * tile.threads);
    let is_used =
        |tile: &DecodeTile| tile.fits(append, target) && u64::from(tile.splits) <= tile.blocks(append, target);
    tiles.retain(|tile| *tile == chosen || is_used(tile) && sensible.contains(&threads(tile)));
    let candidate = |tile: DecodeTile| {
        Ok(Candidate { name: tile.to_string(), launches: append.decode_with(target, tile)?, key_cache: 3 })
    };
    tiles.into_iter().map(candidate).collect()
}

/// The attention as chosen, the appending, and the attention with each tile.
fn prefilling(append: &Append, target: &Target) -> Result<Vec<Candidate>> {
    let Append { dtype, batch, heads, kv_heads, tokens, head_size, capacity, .. } = *append;
    let batch_strides = [kv_heads * capacity * head_size, capacity * head_size];
    let cache = Matrix { offset: 0, batch_strides, row_stride: head_size, col_stride: 1 };
    let attention = Attention {
        dtype,
        batch,
        heads,
        kv_heads,
        q_len: tokens,
        kv_len: capacity,
        head_size,
        value_size: head_size,
        q: Matrix { row_stride: heads * head_size, ..append.new[0] },
        k: cache,
        v: cache,
        mask: None,
        masking: Default::default(),
        scale: 0.1,
        softcap: None,
        causal_offset: Some(0),
        window: None,
        bounded: true,
        has_sinks: false,
        zero_when_all_masked: true,
        zero_when_nan: false,
        mask_extent: None,
    };
    let candidate = |launches: Launches, key_cache| Candidate { name: launches.label.clone(), launches, key_cache };
    let mut candidates = vec![candidate(attention.launches(target)?, 1), candidate(append.launches(target)?, 3)];
    for tile in attention.candidates(target) {
        candidates.push(candidate(attention.launches_with(target, tile)?, 1));
    }
    Ok(candidates)
}

impl Timer {
    fn new(device: &Arc<Device>) -> Result<Timer> {
        let allocator = Allocator::new(device, AllocatorKind::Pooled, None);
        let stream = Stream::new(device, StreamOptions { force_staging: false, lanes: 1 })?;
        let mut rng = fastrand::Rng::with_seed(1);
        let values = (0..OPERAND_BYTES / 2).flat_map(|_| f16::from_f32(rng.f32() - 0.5).to_ne_bytes());
        let noise = allocator.alloc(OPERAND_BYTES)?;
        stream.upload(&noise, &values.collect::<Vec<u8>>())?;
        let parts = if device.info().kind == vonnx_gpu::AdapterKind::Software { 2 } else { 48 };
        let caches = allocator.alloc(parts * OPERAND_BYTES)?;
        for part in 0..parts {
            stream.copy(&noise, &caches.slice(part * OPERAND_BYTES, OPERAND_BYTES)?)?;
        }
        Ok(Timer { device: device.clone(), allocator, stream, noise, caches, next_cache: 0 })
    }

    /// Microseconds for each layer, with its barrier.
    fn time(&mut self, candidate: &Candidate, append: &Append, bounds: [u64; 2]) -> Result<f64> {
        let (launch, [keys, values, lengths]) =
            (&candidate.launches.phases[0][0], [0, 1, 2].map(|at| operand(candidate.key_cache + at)));
        let cache_bytes = 2 * append.batch * append.kv_heads * append.capacity * append.head_size;
        let layers = LAYERS.min(self.caches.len() / (2 * cache_bytes));
        if layers == 0 || 2 * append.batch * append.tokens * append.new[0].row_stride > OPERAND_BYTES {
            return Err("the layer is too large".into());
        }
        let mut buffers = vec![self.noise.clone(); operand(8) as usize];
        buffers[0] = self.allocator.alloc(OPERAND_BYTES)?;
        buffers[1] = self.allocator.alloc(candidate.launches.workspace_bytes)?;
        let counters = vec![0; (append.batch * append.heads) as usize];
        for (slot, numbers) in [(lengths, bounds.repeat(append.batch as usize)), (operand(7), counters)] {
            let bytes: Vec<u8> = numbers.iter().flat_map(|&number| (number as u32).to_ne_bytes()).collect();
            buffers[slot as usize] = self.allocator.alloc(bytes.len() as u64)?;
            self.stream.upload(&buffers[slot as usize], &bytes)?;
        }
        let pipeline = self.device.pipelines(std::slice::from_ref(&launch.shader))?.remove(0);
        let step = |layer: u64| {
            let mut args = launch.args.clone();
            let cache = |slot| (keys, (2 * layer + u64::from(slot - keys)) * cache_bytes);
            args.relocate(|slot| if [keys, values].contains(&slot) { cache(slot) } else { (slot, 0) });
            let dispatches = vec![Dispatch { pipeline: pipeline.clone(), grid: launch.grid, args }];
            let writes = vec![Region { slot: 0, offset: 0, len: OPERAND_BYTES }];
            Step { dispatches, writes, barrier_before: layer > 0, ..Step::default() }
        };
        // The difference between two chains leaves out the cost of a submission.
        let mut fastest = [f64::INFINITY; 2];
        for (count, fastest) in [0, layers].into_iter().zip(&mut fastest) {
            let recording = Recording::new(&self.device, vec![], (0..count).map(step).collect())?;
            let bytes = 2 * count * cache_bytes;
            for _ in 0..RUNS {
                let start = if self.next_cache + bytes > self.caches.len() { 0 } else { self.next_cache };
                (buffers[keys as usize], self.next_cache) = (self.caches.slice(start, bytes)?, start + bytes);
                let mut bindings: Vec<_> = buffers.iter().map(Binding::Device).collect();
                let start = Instant::now();
                recording.run(&self.stream, &self.allocator, &mut bindings, false)?;
                *fastest = fastest.min(start.elapsed().as_secs_f64() * 1e6);
            }
        }
        Ok((fastest[1] - fastest[0]) / layers as f64)
    }
}
