//! What the cases of GEMM and convolution share.

use vonnx_gpu::Capabilities;
use vonnx_ir::DType;
use vonnx_kernels::{Family, Target, Tile};

use crate::runner::{self, Case, Expected, Targets};

/// Those for one product alone.
pub fn tiles(targets: &Targets, dtype: DType) -> Vec<(&Target, Tile)> {
    runner::tiles(targets, |target| Tile::all(target, dtype).filter(|tile| tile.family != Family::Chained).collect())
}

/// With one compute unit, the workgroups of a tile that holds B take many turns even in a small product.
pub fn narrowed(target: &Target) -> Target {
    Target::new(&Capabilities { compute_units: 1, ..target.capabilities.clone() }, Some(target.tier))
}

/// Whether it is of the device's own profile.
pub fn is_own(target: &Target, tile: &Tile) -> bool {
    [DType::F16, DType::F32, DType::I8].into_iter().flat_map(|dtype| Tile::all(target, dtype)).any(|own| own == *tile)
}

/// The slack is that of f32 sums of exact products. Inputs rounded to TF32 would miss it by far.
pub fn sum(products: impl Iterator<Item = f64>) -> Expected {
    let (value, magnitude) = products.fold((0.0, 0.0), |(sum, magnitude), x| (sum + x, magnitude + x.abs()));
    Expected { value, slack: 1e-6 * magnitude }
}

/// Fails unless a case ran `tile`, with and without a split where it can. Another profile's tile may not fit at all.
pub fn assert_reached(cases: &[Case], target: &Target, tile: &Tile) {
    if cases.is_empty() && !(is_own(target, tile) && runner::holds_every_tile(target)) {
        return;
    }
    let reached =
        |phases| cases.iter().any(|case| case.launches.phases.len() - case.launches.prepares.iter().len() == phases);
    assert!(reached(1) && (reached(2) || !tile.family.splits()), "the cases miss a variant of {tile:?}");
}
