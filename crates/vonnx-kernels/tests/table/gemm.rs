//! Cases of GEMM.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{Choice, Family, Gemm, Matrix, Target, Tile};

use crate::runner::{Case, Targets, compiles_slowly};
use crate::tensor::{Order, Tensor, awkward_sizes, indices, pick};
use crate::{epilogue, products};

/// The orders of A and B, and what M, N and K are multiples of. Between them they load each operand in every way.
const LAYOUTS: [(Order, Order, [u64; 3]); 9] = [
    (Order::Rows, Order::Columns, [1, 8, 8]),
    (Order::Rows, Order::Rows, [1, 8, 8]),
    (Order::Rows, Order::Columns, [1, 1, 8]),
    (Order::Rows, Order::Columns, [1, 1, 1]),
    (Order::Columns, Order::Rows, [8, 8, 1]),
    (Order::Columns, Order::Rows, [1, 1, 1]),
    (Order::Scattered, Order::OddRows, [1, 1, 1]),
    (Order::RowsBy(4), Order::Columns, [1, 4, 4]),
    (Order::RowsBy(2), Order::RowsBy(2), [1, 2, 2]),
];

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (index, (target, tile)) in products::tiles(targets, dtype).into_iter().enumerate() {
        if matches!(
            tile.family,
            Family::Depthwise
                | Family::Toeplitz
                | Family::Halo
                | Family::Diagonal
                | Family::Rolling
                | Family::Sliding
                | Family::Winograd
        ) {
            continue;
        }
        let first = cases.len();
        // A software device is slow to compile, so there each tile gets the layouts of its weights and one other.
        let is_own = products::is_own(target, &tile);
        let weights = match tile.family {
            Family::Coopmat if !is_own => [0, 0],
            Family::Portable if !is_own => [1, 1],
            _ => [0, 1],
        };
        for (number, layout) in LAYOUTS.into_iter().enumerate() {
            if !compiles_slowly(target) || weights.contains(&number) || number == 2 + index % 7 {
                cases.extend(tile_cases(rng, target, dtype, tile, layout));
            }
        }
        if tile.family == Family::Persistent {
            let [m, n, k] = [tile.m, tile.n, tile.k].map(u64::from);
            for (batch, sizes) in [
                ([1, 1], [9 * m + 3, n, k]),
                ([1, 2], [5 * m, n + 8, k - 8]),
                ([1, 1], [7 * m - 1, 40, k - (k / 2 - 8).min(56)]),
            ]
            .repeat(2)
            {
                let gemm = gemm(dtype, batch, sizes, Order::Rows, Order::Columns);
                cases.extend(case(rng, &products::narrowed(target), &gemm, dtype, Some(Choice { tile, splits: 1 })));
            }
        }
        products::assert_reached(&cases[first..], target, &tile);
    }
    for target in targets {
        cases.extend(chosen(rng, dtype).iter().filter_map(|gemm| case(rng, target, gemm, dtype, None)));
    }
    cases
}

/// The tiles that sum short runs in f16. Each of a run's 17 roundings is at most 2^-11 of its terms, and few are alike.
pub fn in_runs(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut target = targets[0].clone();
    (target.rounds_runs, target.capabilities.half_dot_products) = (true, false);
    let tiles = Tile::all(&target, dtype).filter(|tile| tile.family == Family::Packed);
    let mut cases: Vec<_> = tiles.flat_map(|tile| tile_cases(rng, &target, dtype, tile, LAYOUTS[0])).collect();
    assert_eq!(cases.is_empty(), !target.capabilities.f16_arithmetic);
    cases.iter_mut().flat_map(|case| &mut case.expected).for_each(|expected| expected.slack *= 2000.0);
    cases
}

fn tile_cases(rng: &mut Rng, target: &Target, dtype: DType, tile: Tile, layout: (Order, Order, [u64; 3])) -> Vec<Case> {
    let (a, b, units) = layout;
    let [ms, ns, ks] =
        [(tile.m, units[0]), (tile.n, units[1]), (tile.k, units[2])].map(|(t, unit)| awkward_sizes(t, unit));
    // Long enough to go round the main loop, with its loads ahead, more than once.
    let long_k = (u64::from(tile.k * (2 * tile.ahead + 1)) + 1).next_multiple_of(units[2]);
    let mut sizes = vec![([1, 1], [ms[0], ns[0], long_k], 1), ([2, 1], [ms[0], ns[1], long_k], 3)];
    sizes.extend((0..7).map(|i| (pick(rng, &[[1, 1], [2, 3]]), [ms[i], ns[(i + 2) % 7], pick(rng, &ks)], 1)));
    // Some layouts store the other type.
    let output = if a == Order::Columns { [DType::F16, DType::F32][usize::from(dtype == DType::F16)] } else { dtype };
    let cases = sizes.into_iter().filter_map(|(batch, sizes, splits)| {
        let gemm = gemm(dtype, batch, sizes, a, b);
        let splits = gemm.product().unwrap().max_splits(&tile).min(splits);
        case(rng, target, &gemm, output, Some(Choice { tile, splits }))
    });
    cases.collect()
}

/// Products for which the cost model chooses, with the broadcasts that fold batches into rows and those that do not.
fn chosen(rng: &mut Rng, dtype: DType) -> Vec<Gemm> {
    let mut gemms = vec![
        gemm(dtype, [1, 1], [1, 136, 2056], Order::Rows, Order::Columns),
        gemm(dtype, [1, 1], [33, 40, 4104], Order::Rows, Order::Columns),
        // More steps than lavapipe lets a thread's loops take, in enough tiles that speed asks for no split.
        {
            let long = gemm(dtype, [1, 16], [17, 8, 70_000], Order::OddRows, Order::Rows);
            let repeated = |matrix| Matrix { batch_strides: [0, 0], ..matrix };
            Gemm { a: repeated(long.a), b: repeated(long.b), ..long }
        },
        gemm(dtype, [129, 6], [3, 3, 3], Order::OddRows, Order::OddRows),
        gemm(dtype, [1, 1], [129, 129, 1], Order::OddRows, Order::OddRows),
    ];
    for shared in [[true, true], [false, true], [true, false]] {
        for m in [1, 9] {
            let mut gemm = gemm(dtype, [3, 6], [m, 40, 8 * rng.u64(1..9)], Order::Rows, Order::Rows);
            for axis in (0..2).filter(|axis| shared[*axis]) {
                gemm.b.batch_strides[axis] = 0;
            }
            gemms.push(gemm);
            gemm.a.batch_strides[0] = 0;
            gemms.push(gemm);
        }
    }
    gemms
}

pub fn gemm(dtype: DType, batch: [u64; 2], [m, n, k]: [u64; 3], a: Order, b: Order) -> Gemm {
    let (a, b) = (a.matrix([batch[0], batch[1], m, k]), b.matrix([batch[0], batch[1], k, n]));
    Gemm { dtype, batch, m, n, k, a, b }
}

/// None if the product does not accept the tile.
fn case(rng: &mut Rng, target: &Target, gemm: &Gemm, output: DType, choice: Option<Choice>) -> Option<Case> {
    changed_case(rng, target, gemm, output, choice, |_, _| ())
}

pub fn changed_case(
    rng: &mut Rng,
    target: &Target,
    gemm: &Gemm,
    output: DType,
    choice: Option<Choice>,
    change: impl Fn(&mut Tensor, &mut Tensor),
) -> Option<Case> {
    let Gemm { dtype, batch: [outer, inner], m, n, k, .. } = *gemm;
    let (product, (epilogue, args)) = (gemm.product().unwrap(), epilogue::residual(output, n));
    let choice = match choice {
        Some(choice) if !product.accepts(target, &choice.tile) => return None,
        given => given.unwrap_or_else(|| product.choose(target).unwrap()),
    };
    let launches = product.backward(rng.bool()).launches(target, choice, &epilogue, &args);
    let mut a = Tensor::of_matrix(rng, dtype, &gemm.a, [outer, inner, m, k]);
    let mut b = Tensor::of_matrix(rng, dtype, &gemm.b, [outer, inner, k, n]);
    change(&mut a, &mut b);
    let element = |[outer, inner, row, col]: [u64; 4]| {
        products::sum((0..k).map(|k| a.at(&gemm.a, [outer, inner, row, k]) * b.at(&gemm.b, [outer, inner, k, col])))
    };
    let mut expected: Vec<_> = indices([outer, inner, m, n]).map(element).collect();
    let operands = vec![a, b, epilogue::apply(rng, &mut expected)];
    Some(Case { name: format!("{gemm:?}"), launches: launches.unwrap(), operands, output, expected })
}
