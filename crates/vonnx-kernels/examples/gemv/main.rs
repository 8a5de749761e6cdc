//! Times every candidate for the products of a language model, and compares the engine's choice with the best.

mod timer;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use vonnx_gpu::{Args, Device};
use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;
use vonnx_kernels::{
    Blocks, Epilogue, Gemm, Gemv, GemvForm, GemvTile, Launches, Matrix, Norm, Right, Second, Target, WeightOrder,
    ZeroPoints, operand, weight_order,
};

use timer::Timer;

const USAGE: &str = "usage: gemv [--chosen] [--tiles FILE] [--only PART_OF_MODEL/LAYER] (int4|int8|f16|f32):ROWS...";
const TILES: &str = "each line of tiles must be N ROWS COLUMNS SLICES PARTS DEPTH SPLITS";

/// The hidden size, that of keys and values together, the feed-forward size, and the vocabulary.
const MODELS: [(&str, [u64; 4]); 3] = [
    ("smollm2-135m", [576, 384, 1536, 49152]),
    ("llama3-1b", [2048, 1024, 8192, 128256]),
    ("llama3-8b", [4096, 2048, 14336, 128256]),
];

const EPILOGUE: &str = "
#if PAIRED
#define e_DEFINE(name, Type, Pair) Type name(uint row, uint col, Pair x) { return x[0] * x[1] / (1.0 + exp(-x[0])); }
#else
layout(buffer_reference, buffer_reference_align = OUTPUT_BYTES) readonly buffer e_Values { OutputScalar at[]; };
#define e_DEFINE(name, Type, Pair) Type name(uint row, uint col, Type x) { \\
    return e_RESIDUAL ? x + float(e_Values(args.e_residual).at[col]) : x; \\
}
#endif
e_DEFINE(epilogue, float, vec2)
e_DEFINE(epilogue4, vec4, mat2x4)
";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Normed,
    Gated,
    Residual,
}

fn main() -> ExitCode {
    match sweep() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gemv: {error}");
            ExitCode::FAILURE
        }
    }
}

fn sweep() -> Result<(), Box<dyn Error>> {
    let (mut most, mut filter, mut kinds) = (usize::MAX, String::new(), Vec::new());
    let mut listed = Vec::new();
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        match (word.as_str(), word.split_once(':')) {
            ("--chosen", _) => most = 1,
            ("--tiles", _) => {
                let text = std::fs::read_to_string(words.next().ok_or(USAGE)?)?;
                listed = text.lines().map(listed_tile).collect::<Option<_>>().ok_or(TILES)?;
            }
            ("--only", _) => filter = words.next().ok_or(USAGE)?,
            (_, Some((format, rows))) => kinds.push((format.to_owned(), rows.parse::<u64>().or(Err(USAGE))?)),
            _ => return Err(USAGE.into()),
        }
    }
    let device = Device::open(None)?;
    let target = Target::new(device.capabilities(), None);
    println!("{}, {} tier", device.info().name, target.tier);
    let mut timer = Timer::new(&device)?;
    for (format, rows) in kinds {
        let mut trials = Vec::new();
        for (name, sizes, role) in layers().filter(|(name, ..)| name.contains(&filter)) {
            let problem = problem(&target, &format, [rows, sizes[0], sizes[1]], role)?;
            let mut candidates = candidates(&problem, &target, role, &listed)?;
            candidates.retain(|candidate| Timer::fits(&problem, candidate));
            candidates.truncate(most);
            trials.extend((!candidates.is_empty()).then_some((name, problem, candidates)));
        }
        let launches = trials.iter().flat_map(|trial| &trial.2).flat_map(|candidate| candidate.phases.iter().flatten());
        let _compiled_together = device.pipelines(&launches.map(|launch| launch.shader.clone()).collect::<Vec<_>>())?;
        timer.note_pause();
        for (name, problem, candidates) in &trials {
            let times = timer.times(problem, candidates)?;
            let Gemm { m, n, k, .. } = problem.gemm;
            let products = m * n * k * if problem.right.second.is_some() { 2 } else { 1 };
            let rates = [timer::weight_bytes(problem) as f64 / 1e3, 2e-6 * products as f64].map(|work| work / times[0]);
            let [gigabytes, teraflops] = rates;
            println!(
                "{format}:{rows} {name:22} {:7.1} µs {gigabytes:5.0} GB/s {teraflops:5.1} TFLOP/s  {}",
                times[0], candidates[0].label
            );
            let mut others: Vec<_> = times.iter().zip(candidates).skip(1).collect();
            others.sort_by(|a, b| a.0.total_cmp(b.0));
            others.iter().for_each(|(time, candidate)| println!("    {time:7.1} µs  {}", candidate.label));
        }
    }
    Ok(())
}

/// A tile of the `fragments` form, and the N of the products that are to try it.
fn listed_tile(line: &str) -> Option<(u64, GemvTile)> {
    let numbers: Vec<u32> =
        line.split_whitespace().map(|word| word.parse().ok().filter(|size| *size > 0)).collect::<Option<_>>()?;
    let [n, rows, columns, slices, parts, depth, splits] = numbers.try_into().ok()?;
    Some((n.into(), GemvTile { form: GemvForm::Fragments { depth, splits }, rows, columns, slices, parts }))
}

/// Each has a name, N and K.
fn layers() -> impl Iterator<Item = (String, [u64; 2], Role)> {
    MODELS.into_iter().flat_map(|(model, [hidden, cached, inner, vocabulary])| {
        let layers = [
            ("qkv", [hidden + cached, hidden], Role::Normed),
            ("out", [hidden, hidden], Role::Residual),
            ("gate_up", [inner, hidden], Role::Gated),
            ("down", [hidden, inner], Role::Residual),
            ("head", [vocabulary, hidden], Role::Normed),
        ];
        layers.map(|(layer, sizes, role)| (format!("{model}/{layer}"), sizes, role))
    })
}

fn problem(target: &Target, format: &str, [m, n, k]: [u64; 3], role: Role) -> Result<Gemv, String> {
    let blocks = |bits| Some(Blocks { bits, length: 32, zero_points: ZeroPoints::Middle, exact_inputs: false });
    let (dtype, blocks) = match format {
        "int4" => (DType::F16, blocks(4)),
        "int8" => (DType::F16, blocks(8)),
        "f16" => (DType::F16, None),
        "f32" => (DType::F32, None),
        _ => return Err(USAGE.to_owned()),
    };
    let rows = |row_stride| Matrix { row_stride, col_stride: 1, ..Matrix::default() };
    let along_k = blocks.is_some() || weight_order(target, dtype) == WeightOrder::KContiguous;
    let b = if along_k { rows(k).transposed() } else { rows(n) };
    Ok(Gemv {
        gemm: Gemm { dtype, batch: [1, 1], m, n, k, a: rows(k), b },
        right: Right { blocks, second: (role == Role::Gated).then_some(Second::Operands(timer::SECOND)), picks: None },
        norm: (role != Role::Residual && m <= FEW_ROWS as u64).then_some(Norm {
            input: dtype,
            gain: dtype,
            epsilon: 1e-5,
        }),
    })
}

/// The first is the engine's. With many rows, and in the tiled kernels, the norm is another dispatch, which is not timed.
fn candidates(
    problem: &Gemv,
    target: &Target,
    role: Role,
    listed: &[(u64, GemvTile)],
) -> Result<Vec<Launches>, String> {
    let code = format!("#define e_RESIDUAL {}{EPILOGUE}", role == Role::Residual);
    let epilogue = Arc::new(Epilogue {
        fields: "uint64_t e_residual;".to_owned(),
        code,
        output: problem.gemm.dtype,
        is_costly: false,
    });
    let mut args = Args::default();
    args.pointer(operand(0), 0);
    let mut candidates = Vec::new();
    if problem.is_possible(target) {
        for tile in problem.tiles(target) {
            candidates.push(problem.launches(target, tile, &epilogue, &args)?);
        }
        let own = listed.iter().filter(|(n, tile)| *n == problem.gemm.n && u64::from(tile.rows) == problem.gemm.m);
        candidates.extend(own.flat_map(|(_, tile)| problem.launches(target, *tile, &epilogue, &args)));
    }
    let product = problem.gemm.product_with(problem.right)?;
    let mut choices = vec![product.choose(target)?];
    for tile in product.candidates(target).filter(|_| candidates.is_empty()) {
        choices.extend(product.estimates(target, tile).map(|(choice, _)| choice));
    }
    for choice in choices {
        candidates.push(product.launches(target, choice, &epilogue, &args)?);
    }
    Ok(candidates)
}
