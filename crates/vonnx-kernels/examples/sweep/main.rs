//! Times every candidate tile on the layers of well-known models, and compares the cost model's choice with the best.

mod epilogues;
mod layers;
mod tiles;
mod timer;

use std::error::Error;
use std::fmt::Write;
use std::process::ExitCode;

use vonnx_gpu::{Device, Tier};
use vonnx_ir::DType;
use vonnx_kernels::{AttentionTile, Bytes, Launches, Target};

use layers::{Layer, Work};
use tiles::Tiles;
use timer::Timer;

const USAGE: &str = "usage: sweep [--tier TIER] [--runs] [--tiles FILE] [--csv FILE] [--chosen] [--within FACTOR] [PART_OF_MODEL/LAYER...]";

#[derive(Default)]
struct Options {
    tier: Option<Tier>,
    extra: Tiles,
    csv: Option<String>,
    only_chosen: bool,
    rounds_runs: bool,
    /// Only products' candidates whose estimate is within this factor of the best are timed.
    within: f32,
    filters: Vec<String>,
}

/// The candidates for one layer. The first is the cost model's.
struct Trials {
    candidates: Vec<(String, Launches)>,
    /// The number of products, and M, N and K.
    sizes: [u64; 4],
    weight_bytes: u64,
}

fn main() -> ExitCode {
    match options().and_then(|options| sweep(&options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sweep: {error}");
            ExitCode::FAILURE
        }
    }
}

fn options() -> Result<Options, Box<dyn Error>> {
    let (mut options, mut words) = (Options { within: 4.0, ..Options::default() }, std::env::args().skip(1));
    while let Some(word) = words.next() {
        match word.as_str() {
            "--tier" => options.tier = Some(words.next().ok_or(USAGE)?.parse()?),
            "--tiles" => {
                let path = words.next().ok_or(USAGE)?;
                options.extra =
                    tiles::parse(&std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?)?;
            }
            "--csv" => options.csv = Some(words.next().ok_or(USAGE)?),
            "--within" => options.within = words.next().ok_or(USAGE)?.parse()?,
            "--runs" => options.rounds_runs = true,
            "--chosen" => options.only_chosen = true,
            flag if flag.starts_with('-') => return Err(USAGE.into()),
            _ => options.filters.push(word),
        }
    }
    Ok(options)
}

fn sweep(options: &Options) -> Result<(), Box<dyn Error>> {
    let device = Device::open(None)?;
    let mut target = Target::new(device.capabilities(), options.tier);
    target.rounds_runs = options.rounds_runs;
    println!("{}, {} tier", device.info().name, target.tier);
    let mut models = layers::models();
    for (model, layers) in &mut models {
        let wanted =
            |name: String| options.filters.is_empty() || options.filters.iter().any(|part| name.contains(part));
        layers.retain(|layer| wanted(format!("{model}/{}", layer.name)));
    }
    models.retain(|(_, layers)| !layers.is_empty());
    let mut timers = [Timer::new(&device, DType::F32)?, Timer::new(&device, DType::F16)?];
    let mut csv = "model,layer,count,batches,m,n,k,tile,splits,chosen,microseconds\n".to_owned();
    let of_model = |(_, layers): &(_, Vec<Layer>)| layers.iter().map(|layer| trials(layer, &target, options)).collect();
    let trials: Vec<Vec<Trials>> = models.iter().map(of_model).collect::<Result<_, _>>()?;
    let candidates = trials.iter().flatten().flat_map(|trials| &trials.candidates);
    let launches = candidates.flat_map(|(_, candidate)| candidate.phases.iter().flatten());
    let _compiled_together = device.pipelines(&launches.map(|launch| launch.shader.clone()).collect::<Vec<_>>())?;
    let first = trials.iter().flatten().next().ok_or("no layer has such a name")?;
    timers[0].warm_up(&first.candidates[0].1)?;
    for ((model, layers), trials) in models.into_iter().zip(trials) {
        let timer = &mut timers[usize::from(!model.contains("f32"))];
        let (mut chosen_total, mut best_total) = (0.0, 0.0);
        for (layer, Trials { candidates, sizes, weight_bytes }) in layers.iter().zip(&trials) {
            // Chains of about a quarter of a millisecond make the cost of a submission small.
            let repeats = (250.0 / timer.time(&candidates[0].1, *weight_bytes, 2)?).clamp(2.0, 32.0) as u64;
            let times = candidates
                .iter()
                .map(|(_, candidate)| timer.time(candidate, *weight_bytes, repeats))
                .collect::<Result<Vec<_>, _>>()?;
            for (index, ((candidate, _), time)) in candidates.iter().zip(&times).enumerate() {
                let (Layer { name, count, .. }, [batches, m, n, k]) = (layer, sizes);
                writeln!(csv, "{model},{name},{count},{batches},{m},{n},{k},{candidate},{},{time:.2}", index == 0)?;
            }
            let best = (0..times.len()).min_by(|a, b| times[*a].total_cmp(&times[*b])).unwrap_or(0);
            let teraflops = 2e-6 * sizes.iter().product::<u64>() as f64 / times[0];
            println!(
                "  {:36} {:7.1} µs {teraflops:5.1} TFLOP/s  {:34} best {:7.1} µs  {}",
                layer.name, times[0], candidates[0].0, times[best], candidates[best].0
            );
            chosen_total += f64::from(layer.count) * times[0];
            best_total += f64::from(layer.count) * times[best];
        }
        println!("{model}: {chosen_total:.0} µs as chosen, {best_total:.0} µs at best");
        if let Some(path) = &options.csv {
            std::fs::write(path, &csv).map_err(|error| format!("{path}: {error}"))?;
        }
    }
    Ok(())
}

fn trials(layer: &Layer, target: &Target, options: &Options) -> Result<Trials, String> {
    let limit = if options.only_chosen { 1 } else { usize::MAX };
    match &layer.work {
        Work::Product(conv, fused) | Work::Quantized(conv, fused) => {
            let product = match layer.work {
                Work::Quantized(..) => layers::in_blocks(conv)?,
                _ => layers::packed(conv, target).product()?,
            };
            // Activations after a ReLU have a zero point, and weights have none.
            let activations = Bytes { known_padding: Some(128), ..Bytes::default() };
            let product = product.of_bytes([activations, Bytes::default()]).storing(conv.dtype);
            let sizes @ [batches, _, n, k] = product.sizes();
            let bytes = |count: u64| (count * conv.dtype.bits() as u64 / 8).next_multiple_of(256);
            let (epilogue, args) = fused.epilogue(conv.dtype, conv.out_channels, bytes(batches * n * k));
            let mut choices = vec![product.choose(target)?];
            let extra = options
                .extra
                .products
                .iter()
                .map(|tile| tile.scaled(target, conv.dtype))
                .filter(|tile| product.accepts(target, tile));
            let tiles = product.candidates(target).chain(extra);
            let estimates: Vec<_> = tiles.flat_map(|tile| product.estimates(target, tile)).collect();
            let most = options.within * estimates.iter().fold(f32::INFINITY, |least, (_, cost)| least.min(*cost));
            choices.extend(estimates.into_iter().filter(|(_, cost)| *cost <= most).map(|(choice, _)| choice));
            let mut candidates = Vec::new();
            for choice in choices.into_iter().take(limit) {
                let name = format!("{},{}", tiles::describe(&choice.tile), choice.splits);
                candidates.push((name, product.launches(target, choice, &epilogue, &args)?));
            }
            candidates.retain(|(_, candidate)| Timer::fits(candidate));
            Ok(Trials { candidates, sizes, weight_bytes: bytes(batches * n * k) + bytes(batches * n) })
        }
        Work::Attention(attention) => {
            let extra = options.extra.attentions.iter().copied().filter(|tile| attention.accepts(target, tile));
            let tiles = [attention.choose(target)?].into_iter().chain(attention.candidates(target)).chain(extra);
            let candidate = |tile: AttentionTile| {
                Ok((
                    format!("{},{}", tiles::describe_attention(&tile), tile.splits),
                    attention.launches_with(target, tile)?,
                ))
            };
            let width = attention.head_size + attention.value_size;
            let sizes = [attention.batch * attention.heads, attention.q_len, attention.kv_len, width];
            Ok(Trials {
                candidates: tiles.take(limit).map(candidate).collect::<Result<_, String>>()?,
                sizes,
                weight_bytes: 0,
            })
        }
    }
}
