//! Cases of normalisation over groups of channels.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{GroupBlocks, GroupNorm, Target};

use crate::epilogue;
use crate::runner::{Case, Expected, Targets, compiles_slowly};
use crate::tensor::{Order, Tensor, indices};

/// Images, pixels, groups and the channels of one. Loads straddle groups, and last slabs are short.
const SHAPES: [[u64; 4]; 9] = [
    [2, 64, 32, 10],
    [1, 1, 3, 4],
    [3, 129, 6, 6],
    [1, 1031, 4, 1],
    [2, 9, 132, 1],
    [1, 77, 5, 3],
    [1, 6, 4, 255],
    [2, 33, 1, 256],
    [1, 3001, 2, 20],
];

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let (target, mut cases) = (&targets[0], Vec::new());
    for [batch, pixels, groups, each] in SHAPES {
        for order in [Order::Rows, Order::OddRows] {
            // A software device is slow to compile.
            if compiles_slowly(target) && dtype == DType::F16 && (order == Order::OddRows || groups * each % 4 != 0) {
                continue;
            }
            let x = order.matrix([1, batch, pixels, groups * each]);
            let norm = GroupNorm { dtype, batch, pixels, groups, each, epsilon: 1e-3, x };
            let chosen = norm.choose(target).unwrap();
            for (parts, merges) in [(chosen.parts, chosen.merges), (3, false), (3, true), (70, true)] {
                cases.push(case(rng, target, &norm, GroupBlocks { parts, merges, ..chosen }));
            }
        }
    }
    cases
}

fn case(rng: &mut Rng, target: &Target, norm: &GroupNorm, blocks: GroupBlocks) -> Case {
    let GroupNorm { dtype, batch, pixels, groups, each, .. } = *norm;
    let x = Tensor::of_matrix(rng, dtype, &norm.x, [1, batch, pixels, groups * each]);
    let moments = |[_, _, image, group]: [u64; 4]| {
        let at = |[_, _, pixel, channel]: [u64; 4]| x.at(&norm.x, [0, image, pixel, group * each + channel]);
        let average = |term: &dyn Fn(f64) -> f64| {
            indices([1, 1, pixels, each]).map(at).map(term).sum::<f64>() / (pixels * each) as f64
        };
        let mean = average(&|value| value);
        (mean, average(&|value| (value - mean).powi(2)))
    };
    let moments: Vec<_> = indices([1, 1, batch, groups]).map(moments).collect();
    let element = |index @ [_, image, _, channel]: [u64; 4]| {
        let (mean, variance) = moments[(image * groups + channel / each) as usize];
        let scale = (variance + f64::from(norm.epsilon)).sqrt().recip();
        Expected { value: (x.at(&norm.x, index) - mean) * scale, slack: 1e-6 * scale }
    };
    let mut expected: Vec<_> = indices([1, batch, pixels, groups * each]).map(element).collect();
    let (epilogue, args) = epilogue::residual(dtype, groups * each);
    let launches = norm.launches_with(target, blocks, &epilogue, &args).unwrap();
    // The epilogue's operand is a product's third.
    let operands = vec![x, Tensor::random(rng, dtype, 0, &[]), epilogue::apply(rng, &mut expected)];
    Case { name: format!("{norm:?} in {blocks:?}"), launches, operands, output: dtype, expected }
}
