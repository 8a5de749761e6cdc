//! Quantised, paired and normalised products, on the tiled kernels and on that for few rows.

use std::sync::Arc;

use fastrand::Rng;
use vonnx_gpu::{Args, Capabilities, Profile};
use vonnx_ir::DType;
use vonnx_kernels::{
    Blocks, Choice, Epilogue, Family, Gemm, Gemv, GemvForm, GemvTile, Launches, Matrix, Norm, Right, Second, Target,
    Tile, ZeroPoints,
};

use crate::products;
use crate::runner::{Case, Expected, Targets, compiles_slowly, with_profile};
use crate::tensor::{Order, Tensor, indices, pick};

#[derive(Clone, Copy, Debug)]
enum Format {
    Plain(Order),
    Quantized(u32, u32, ZeroPoints),
}

const FORMATS: [Format; 10] = [
    Format::Quantized(4, 32, ZeroPoints::Middle),
    Format::Plain(Order::Columns),
    Format::Quantized(4, 16, ZeroPoints::Packed),
    Format::Quantized(8, 32, ZeroPoints::Packed),
    Format::Plain(Order::Rows),
    Format::Quantized(4, 128, ZeroPoints::F16),
    Format::Quantized(2, 64, ZeroPoints::Packed),
    Format::Quantized(8, 16, ZeroPoints::Middle),
    Format::Quantized(2, 16, ZeroPoints::F32),
    Format::Quantized(4, 32, ZeroPoints::Minifloat),
];

/// A result depends on where it is and, in a pair, on which sum is which.
const CODE: &str = "
#if PAIRED
float epilogue(uint row, uint col, vec2 acc) { return acc[0] - 0.5 * acc[1] + float((row + col) % 3); }
vec4 epilogue4(uint row, uint col, mat2x4 acc) { return acc[0] - 0.5 * acc[1] + vec4((row + col + uvec4(0, 1, 2, 3)) % 3); }
#else
float epilogue(uint row, uint col, float acc) { return acc + float((row + col) % 3); }
vec4 epilogue4(uint row, uint col, vec4 acc) { return acc + vec4((row + col + uvec4(0, 1, 2, 3)) % 3); }
#endif
";

pub fn tiled(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut tiles = products::tiles(targets, dtype);
    // Tiles are slow to compile, so they share out the formats. A software device runs only its own.
    let software = compiles_slowly(&targets[0]);
    tiles.retain(|(target, tile)| !software || Tile::all(target, dtype).any(|own| own == *tile));
    for (turn, format) in FORMATS.into_iter().enumerate() {
        let pairing = if matches!(format, Format::Plain(_)) { 1 + turn % 2 } else { turn / 2 % 3 };
        let sized = |&(target, tile): &(_, Tile), pairing| {
            let sizes = [tile.m + 1, (tile.n / 8 + 1) * 8, 2 * tile.k + [8, 43][turn / 3 % 2]].map(u64::from);
            let problem = problem(dtype, sizes, format, pairing, None);
            let product = problem.gemm.product_with(problem.right).unwrap();
            product.accepts(target, &tile).then_some((target, tile, problem, product))
        };
        let candidates: Vec<_> = tiles.iter().filter_map(|tile| sized(tile, pairing)).collect();
        assert!(!candidates.is_empty(), "no tile takes {format:?}");
        let each = if software { 1 } else { 3 };
        let streamed = tiles.iter().filter(|(_, tile)| tile.family == Family::Streamed).cycle().skip(turn);
        let streamed = streamed.zip(0..3).filter_map(|(tile, pairing)| sized(tile, pairing));
        for (target, tile, problem, product) in
            candidates.iter().copied().cycle().skip(turn * each).take(each).chain(streamed)
        {
            for splits in [1, 2] {
                let launches = product.launches(target, Choice { tile, splits }, &epilogue(dtype), &Args::default());
                cases.push(case(rng, &problem, launches.unwrap(), None));
            }
        }
    }
    cases
}

pub fn few_rows(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let target = &targets[0];
    let hardware = with_profile(&targets[targets.len() - 1], Profile::NVIDIA);
    let mut cases = Vec::new();
    for (index, format) in FORMATS.into_iter().enumerate() {
        // A software device runs each format once, with one row in one type and more in the other.
        let first = index + usize::from(dtype == DType::F32);
        for turn in (first..).take(if compiles_slowly(target) { 1 } else { 6 }) {
            let types = [DType::F16, DType::F32];
            let norm = Norm { input: pick(rng, &types), gain: pick(rng, &types), epsilon: 0.25 };
            let is_any_width = turn % 3 == 0 && !matches!(format, Format::Plain(Order::Rows));
            let m = if turn % 2 == 0 { 1 } else { pick(rng, &[2, 3, 8]) };
            let sizes = [m, if is_any_width { 37 } else { 40 }, [8200, 328, 1024, 8, 2056][turn % 5]];
            let problem = problem(dtype, sizes, format, turn % 3, (turn % 4 < 2).then_some(norm));
            let target = if turn % 7 < 4 { &hardware } else { target };
            let tiles = problem.tiles(target);
            let tile = if rng.bool() { tiles[0] } else { pick(rng, &tiles) };
            let launches = problem.launches(target, tile, &epilogue(dtype), &Args::default());
            cases.push(case(rng, &problem, launches.unwrap(), Some(tile.form)));
        }
    }
    cases
}

pub fn in_fragments(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let own = &targets[targets.len() - 1];
    let shared = Target::new(&Capabilities { fragment_order: None, ..own.capabilities.clone() }, None);
    let mut cases = Vec::new();
    for (index, format) in [0, 2, 3, 7, 9].map(|index| FORMATS[index]).into_iter().enumerate() {
        for turn in (index..).take(if compiles_slowly(own) { 1 } else { 12 }) {
            let target = if turn % 12 < 8 { own } else { &shared };
            let m: u64 = [8, 19, 3, 33, 1, 12, 2][turn % 7];
            let norm = Norm { input: pick(rng, &[DType::F16, DType::F32]), gain: dtype, epsilon: 0.25 };
            let sizes = [m, [72, 136][turn % 2], [1032, 328, 2048, 8][turn % 4]];
            let problem = problem(dtype, sizes, format, turn % 3, (m <= 8 && turn % 5 < 3).then_some(norm));
            let tiles =
                problem.tiles(target).into_iter().filter(|tile| matches!(tile.form, GemvForm::Fragments { .. }));
            let Some(tile) = rng.choice(Vec::from_iter(tiles)) else {
                let has_none = own.fragment(dtype).is_none() || own.profile().gemv.fragments[0].is_empty();
                assert!(has_none, "no tile takes {problem:?}");
                continue;
            };
            let GemvForm::Fragments { depth, .. } = tile.form else { unreachable!("the others are left out") };
            let tile = GemvTile { form: GemvForm::Fragments { depth, splits: [1, 3][turn / 2 % 2] }, ..tile };
            let launches = problem.launches(target, tile, &epilogue(dtype), &Args::default());
            cases.push(case(rng, &problem, launches.unwrap(), Some(tile.form)));
        }
    }
    cases
}

fn epilogue(output: DType) -> Arc<Epilogue> {
    Arc::new(Epilogue { fields: String::new(), code: CODE.to_owned(), output, is_costly: true })
}

/// `pairing` is 0 for one matrix, 1 for two halves of one, and 2 for two apart.
fn problem(dtype: DType, [m, n, k]: [u64; 3], format: Format, pairing: usize, norm: Option<Norm>) -> Gemv {
    let (b, blocks) = match format {
        Format::Plain(order) => (order.matrix([1, 1, k, 2 * n]), None),
        Format::Quantized(bits, length, zero_points) => (
            Matrix { row_stride: 1, col_stride: k, ..Matrix::default() },
            Some(Blocks { bits, length, zero_points, exact_inputs: false }),
        ),
    };
    let next = 1 + Right { blocks, ..Right::default() }.operands() + usize::from(norm.is_some());
    let second = [None, Some(Second::NextColumns), Some(Second::Operands(next))][pairing];
    let gemm = Gemm { dtype, batch: [1, 1], m, n, k, a: Order::Rows.matrix([1, 1, m, k]), b };
    Gemv { gemm, right: Right { blocks, second, picks: None }, norm }
}

/// The operands of a matrix, and its values column after column.
fn matrix(rng: &mut Rng, Gemv { gemm, right, .. }: &Gemv, columns: u64) -> (Vec<Tensor>, Vec<f64>) {
    let Some(blocks) = right.blocks else {
        let b = Tensor::of_matrix(rng, gemm.dtype, &gemm.b, [1, 1, gemm.k, columns]);
        let values = indices([1, 1, columns, gemm.k]).map(|[.., col, k]| b.at(&gemm.b, [0, 0, k, col])).collect();
        return (vec![b], values);
    };
    let [bytes, _, zero_bytes] = right.column_bytes(gemm);
    let (bits, count) = (u64::from(blocks.bits), gemm.k.div_ceil(blocks.length.into()));
    let mut draw = |dtype, count: u64, value: fn(&mut Rng) -> f64| Tensor {
        dtype,
        values: (0..count * columns).map(|_| value(rng)).collect(),
    };
    // So few bits that f16 holds every weight exactly.
    let steps = draw(DType::U8, bytes, |rng| rng.u8(..).into());
    let scales = draw(gemm.dtype, count, |rng| f64::from(rng.i32(-3..=3)) / f64::from(32 << rng.u32(..3)));
    let zero_points = match blocks.zero_points {
        ZeroPoints::Middle | ZeroPoints::Minifloat => None,
        ZeroPoints::Packed => Some(draw(DType::U8, zero_bytes, |rng| rng.u8(..).into())),
        ZeroPoints::F16 => Some(draw(DType::F16, count, |rng| f64::from(rng.i32(-4..32)) / 2.0)),
        ZeroPoints::F32 => Some(draw(DType::F32, count, |rng| f64::from(rng.i32(-4..32)) / 2.0)),
    };
    let field = |packed: &Tensor, start: u64, index: u64| {
        ((packed.values[(start + index * bits / 8) as usize] as u64 >> (index * bits % 8)) % (1 << bits)) as f64
    };
    let value = |[.., col, k]: [u64; 4]| {
        let block = k / u64::from(blocks.length);
        let (step, scale) = (field(&steps, col * bytes, k), scales.values[(col * count + block) as usize]);
        let zero = match &zero_points {
            None if blocks.zero_points == ZeroPoints::Minifloat => {
                return [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][step as usize % 8]
                    * if step < 8.0 { scale } else { -scale };
            }
            None => f64::from(1 << (bits - 1)),
            Some(packed) if packed.dtype == DType::U8 => field(packed, col * zero_bytes, block),
            Some(floats) => floats.values[(col * count + block) as usize],
        };
        (step - zero) * scale
    };
    let values = indices([1, 1, columns, gemm.k]).map(value).collect();
    ([steps, scales].into_iter().chain(zero_points).collect(), values)
}

fn case(rng: &mut Rng, problem: &Gemv, launches: Launches, form: Option<GemvForm>) -> Case {
    let Gemv { gemm: Gemm { dtype, m, n, k, a: layout, .. }, right, norm } = *problem;
    let a = Tensor::of_matrix(rng, norm.map_or(dtype, |norm| norm.input), &layout, [1, 1, m, k]);
    let mut rows: Vec<f64> = indices([1, 1, m, k]).map(|index| a.at(&layout, index)).collect();
    let (first, mut weights) = matrix(rng, problem, if right.second == Some(Second::NextColumns) { 2 * n } else { n });
    let mut operands: Vec<Tensor> = [a].into_iter().chain(first).collect();
    if let Some(norm) = norm {
        let gain = Tensor::random(rng, norm.gain, 0, &[(k, 1)]);
        for row in rows.chunks_mut(k as usize) {
            let root = (row.iter().map(|x| x * x).sum::<f64>() / k as f64 + f64::from(norm.epsilon)).sqrt();
            row.iter_mut().zip(&gain.values).for_each(|(x, gain)| *x *= gain / root);
        }
        operands.push(gain);
    }
    if let Some(Second::Operands(_)) = right.second {
        let (second, values) = matrix(rng, problem, n);
        operands.extend(second);
        weights.extend(values);
    }
    let result = |[.., row, col]: [u64; 4]| {
        let terms = |col: u64, factor: f64| {
            let column = weights.iter().skip((col * k) as usize).take(k as usize);
            column.zip(&rows[(row * k) as usize..]).map(move |(weight, x)| factor * weight * x)
        };
        let sum = products::sum(terms(col, 1.0).chain(terms(n + col, -0.5)).chain([((row + col) % 3) as f64]));
        // For integer dot products, an input is rounded to at worst a 31,400th of the largest of at most 32 neighbours.
        let units = rows[(row * k) as usize..][..k as usize].chunks(32);
        let halves = units.flat_map(|unit| [unit.iter().fold(0.0, |most, x| x.abs().max(most)) / 62800.0; 32]);
        let size = |col: u64, at: u64| weights.get((col * k + at) as usize).map_or(0.0, |weight| weight.abs());
        let rounding = (0..k).zip(halves).map(|(at, half)| half * (size(col, at) + 0.5 * size(n + col, at)));
        let rounding = match form {
            Some(GemvForm::IntegerDot) => rounding.sum(),
            // The normalised inputs are rounded to f16. The errors are independent, and this is seven times their spread.
            Some(GemvForm::Fragments { .. }) if norm.is_some() => {
                terms(col, 1.0).chain(terms(n + col, 0.5)).map(|term| term * term).sum::<f64>().sqrt() / 700.0
            }
            _ => 0.0,
        };
        Expected { slack: sum.slack + rounding, ..sum }
    };
    let expected = indices([1, 1, m, n]).map(result).collect();
    Case { name: format!("{problem:?}"), launches, operands, output: dtype, expected }
}
