//! Cases of two products in one kernel.

use std::sync::Arc;

use fastrand::Rng;
use half::f16;
use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_kernels::{Choice, Epilogue, Family, Target, Tile};

use crate::gemm::gemm;
use crate::products;
use crate::runner::{self, Case, Expected, Targets};
use crate::tensor::{Order, Tensor, awkward_sizes, indices};

/// Both epilogues depend on where they are, and go wrong if they are applied to a partial sum.
const CODE: &str = "
float feeder_epilogue(uint row, uint col, float acc) { return abs(acc) - 0.25 * ((row + 2 * col) % 5); }
float epilogue(uint row, uint col, float acc) { return abs(acc + float((row + col) % 3)); }
vec4 epilogue4(uint row, uint col, vec4 acc) { return abs(acc + vec4((row + col + uvec4(0, 1, 2, 3)) % 3)); }
";

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let chained = |target: &Target| Tile::all(target, dtype).filter(|tile| tile.family == Family::Chained).collect();
    let mut cases = Vec::new();
    for (target, tile) in runner::tiles(targets, chained) {
        let (first, [n, k]) = (cases.len(), [tile.n, tile.k].map(u64::from));
        for (index, m) in awkward_sizes(tile.m, 1).into_iter().enumerate() {
            let (sizes, orders) = match index % 3 {
                0 => ([n, 5 * k, n], [Order::Rows, Order::Columns]),
                1 => ([n - 8, k, n - 24], [Order::Rows, Order::Columns]),
                _ => ([9, 3 * k, 8], [Order::Columns, Order::Rows]),
            };
            let splits = if index >= 3 && sizes[1] > k { 2 } else { 1 };
            cases.extend(case(rng, target, Choice { tile, splits }, m, sizes, orders));
        }
        products::assert_reached(&cases[first..], target, &tile);
    }
    cases
}

fn case(
    rng: &mut Rng,
    target: &Target,
    choice: Choice,
    m: u64,
    [depth, width, n]: [u64; 3],
    [rows, weights]: [Order; 2],
) -> Option<Case> {
    let dtype = DType::F16;
    let first = gemm(dtype, [1, 1], [m, width, depth], rows, weights);
    let second = gemm(dtype, [1, 1], [m, n, width], Order::Rows, weights);
    let product = Some(second.fed_by(&first).unwrap()).filter(|product| product.accepts(target, &choice.tile))?;
    let epilogue = Epilogue { code: CODE.to_owned(), ..Epilogue::identity(dtype) };
    let launches = product.backward(rng.bool()).launches(target, choice, &Arc::new(epilogue), &Args::default());

    let shapes = [(first.a, [m, depth]), (second.b, [width, n]), (first.b, [depth, width])];
    let operands = shapes.map(|(matrix, [rows, cols])| Tensor::of_matrix(rng, dtype, &matrix, [1, 1, rows, cols]));
    let at = |index: usize, row, col| operands[index].at(&shapes[index].0, [0, 0, row, col]);
    let fed = |[_, _, row, col]: [u64; 4]| {
        let sum: f64 = (0..depth).map(|k| at(0, row, k) * at(2, k, col)).sum();
        f16::from_f64(sum.abs() - 0.25 * ((row + 2 * col) % 5) as f64).to_f64()
    };
    let between = Vec::from_iter(indices([1, 1, m, width]).map(fed));
    let element = |[_, _, row, col]: [u64; 4]| {
        let terms = || (0..width).map(|k| between[(row * width + k) as usize] * at(1, k, col));
        // A few numbers between the products may round the other way.
        let slack = products::sum(terms()).slack + 2f64.powi(-9) * terms().fold(0.0, |most, term| term.abs().max(most));
        Expected { value: (terms().sum::<f64>() + ((row + col) % 3) as f64).abs(), slack }
    };
    let expected = indices([1, 1, m, n]).map(element).collect();
    let name = format!("{first:?} into {second:?}");
    Some(Case { name, launches: launches.unwrap(), operands: operands.into(), output: dtype, expected })
}
