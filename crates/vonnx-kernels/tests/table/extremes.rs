//! Products of f32 numbers from all over its range.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::Choice;

use crate::gemm::{changed_case, gemm};
use crate::products;
use crate::runner::{Case, Targets, compiles_slowly};
use crate::tensor::{Order, Tensor, indices, place};

/// What multiplies an element of A and one of B, by its line and its place along K.
type Factors = fn(i32, i32) -> [f64; 2];

fn two_to(exponent: i32) -> f64 {
    2f64.powi(exponent)
}

fn opposite(exponent: i32) -> [f64; 2] {
    [two_to(exponent), two_to(-exponent)]
}

const FACTORS: [Factors; 13] = [
    // Tiny numbers meet huge ones, throughout or by turns.
    |_, _| opposite(-112),
    |_, _| opposite(100),
    |_, _| opposite(35),
    |_, k| opposite(k % 70 - 35),
    |_, k| opposite(k - 100),
    |_, k| opposite(k % 3 * 12),
    // Each line has a size of its own.
    |line, _| [two_to(line % 45), two_to(line % 7 * 8)],
    // Neither end of K tells of its middle.
    |_, k| if (70..130).contains(&k) { [two_to(20), two_to(10)] } else { [1.0; 2] },
    |_, k| if (70..130).contains(&k) { opposite(30) } else { [0.0; 2] },
    // The large numbers meet zeros, in A and in a few columns of B.
    |_, k| if k % 16 == 3 { [two_to(36), 0.0] } else { [1.0; 2] },
    |line, k| if k % 16 == 3 { [0.0, two_to(if line % 9 == 0 { 36 } else { 0 })] } else { [1.0; 2] },
    // An infinity and a NaN spoil only their own lines.
    |line, k| [if (line, k) == (3, 5) { f64::INFINITY } else { two_to(35) }, two_to(-35)],
    |line, k| [(3, 90), (41, 199)].map(|at| if (line, k) == at { f64::NAN } else { 1.0 }),
];

const LAYOUTS: [(Order, Order); 3] =
    [(Order::Rows, Order::Rows), (Order::Rows, Order::Columns), (Order::Columns, Order::Rows)];

/// In the first tile of each family, and every tile that takes f32 in pieces. A GPU runs those in every layout.
pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut tiles = products::tiles(targets, dtype);
    tiles.dedup_by(|(_, tile), (_, first)| tile.family == first.family && !tile.family.takes_pieces());
    let mut cases = Vec::new();
    let turns = tiles.into_iter().enumerate().flat_map(|(index, (target, tile))| {
        let layouts = if tile.family.takes_pieces() && !compiles_slowly(target) { LAYOUTS.len() } else { 1 };
        (index..index + layouts).map(move |turn| (target, tile, LAYOUTS[turn % LAYOUTS.len()]))
    });
    for (target, tile, (a, b)) in turns {
        let gemm = gemm(dtype, [1, 1], [70, 72, 200], a, b);
        let most_splits = gemm.product().unwrap().max_splits(&tile);
        for factors in FACTORS {
            let scale = |a: &mut Tensor, b: &mut Tensor| {
                for at in indices([1, 1, gemm.m, gemm.k]) {
                    a.values[place(&gemm.a, at)] *= factors(at[2] as i32, at[3] as i32)[0];
                }
                for at in indices([1, 1, gemm.k, gemm.n]) {
                    b.values[place(&gemm.b, at)] *= factors(at[3] as i32, at[2] as i32)[1];
                }
                // Subnormals may count as zeros.
                a.values.iter_mut().chain(&mut b.values).filter(|x| x.abs() < 2e-38).for_each(|x| *x = 0.0);
            };
            for splits in 1..=most_splits.min(2) {
                cases.extend(changed_case(rng, target, &gemm, dtype, Some(Choice { tile, splits }), scale));
            }
        }
    }
    cases
}
