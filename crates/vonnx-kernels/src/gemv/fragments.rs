//! The tiles of the kernel that takes a few rows to the matrix units.

use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;

use super::{Gemv, GemvForm, GemvTile};
use crate::{Target, ZeroPoints};

/// The fragment whose elements have known places.
const KNOWN_FRAGMENT: [u32; 3] = [16, 8, 16];
/// With more, the tiled kernels are faster.
const MOST_ROWS: u64 = 64;
const MOST_TILE_ROWS: u32 = 32;

/// How a tile uses shared memory and the matrix units.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Staging {
    pub fragment: [u32; 3],
    pub known_places: bool,
    pub stages: u32,
    pub shared_chunks: u32,
}

impl Gemv {
    /// The first is expected to be fastest.
    pub(super) fn fragment_tiles(&self, target: &Target) -> impl Iterator<Item = GemvTile> {
        let least_rows = self.fragment(target).filter(|(_, is_known)| !is_known).map_or(1, |([_, rows, _], _)| rows);
        let rows = (self.gemm.m.min(MOST_TILE_ROWS.into()) as u32).next_power_of_two().max(least_rows);
        let shapes = target.profile().gemv.fragments.iter().filter(|_| self.gemm.m <= MOST_ROWS);
        let tiles = shapes.map(move |&[columns, slices, parts, depth]| {
            let whole = GemvTile { form: GemvForm::Fragments { depth, splits: 1 }, rows, columns, slices, parts };
            let turns = self.gemm.k.div_ceil((slices * depth * 4 * self.unit()).into());
            let wanted = u64::from(target.capabilities.compute_units) / self.tile_count(&whole);
            let splits = turns.div_ceil(turns.div_ceil(wanted.max(1))) as u32;
            GemvTile { form: GemvForm::Fragments { depth, splits }, ..whole }
        });
        tiles.filter(|tile| self.accepts(target, tile))
    }

    /// The shape of the fragments, and whether their elements have known places, if the weights can go into any.
    fn fragment(&self, target: &Target) -> Option<([u32; 3], bool)> {
        let blocks = self.right.blocks.filter(|_| self.gemm.dtype == DType::F16 && self.gemm.n.is_multiple_of(4))?;
        let unpacks = blocks.bits >= 4 && !matches!(blocks.zero_points, ZeroPoints::F16 | ZeroPoints::F32);
        // Weights are rounded to f16, as in the tiled kernels, and `floats` would not round them.
        let may_round = !blocks.exact_inputs || self.gemm.m > FEW_ROWS as u64;
        let shape =
            target.fragment(DType::F16).filter(|_| unpacks && may_round && target.capabilities.subgroup_shuffle)?;
        Some(if target.capabilities.known_fragment_places { (KNOWN_FRAGMENT, true) } else { (shape, false) })
    }

    /// `None` if the tile does not fit. Mirrors the layouts in the shaders.
    pub(super) fn staging(&self, target: &Target, tile: &GemvTile) -> Option<Staging> {
        let GemvTile { form: GemvForm::Fragments { depth, splits }, rows, columns, slices, parts } = *tile else {
            return None;
        };
        let ((fragment @ [m, n, k], known_places), limits) = (self.fragment(target)?, &target.capabilities);
        let (subgroups, lanes, results) = (slices * parts, limits.subgroup_size, self.results(tile));
        let fills_fragments = columns.is_multiple_of(m) && (known_places || rows.is_multiple_of(n)) && 32 % k == 0;
        let fills_lanes = results.is_multiple_of((lanes / 4).max(4)) && (self.norm.is_none() || rows <= lanes);
        let fits = u64::from(results) <= self.gemm.n && subgroups * lanes <= limits.max_workgroup_threads;
        let turns = self.gemm.k.div_ceil((splits * slices * depth * 4 * self.unit()).into());
        // A turn's loops count toward lavapipe's limit.
        let is_short = turns * u64::from(depth * columns * rows) <= target.max_iterations().saturating_mul(8);
        (fills_fragments && fills_lanes && fits && is_short).then_some(())?;

        let octet = match (known_places, rows) {
            (true, 1) => 10,
            (true, _) => 4 * rows + 2,
            (false, _) => 5 * rows + 2,
        };
        let weights = if known_places { 0 } else { subgroups * columns * 5 };
        let sums = slices * rows.next_multiple_of(n) * (parts * columns / 4 + 1);
        let norm_bytes = self.norm.map_or(0, |_| 4 * rows * (subgroups + 1)).next_multiple_of(16);
        let staged = |stages: u32| {
            let shared_chunks = sums.max(stages * slices * depth * self.unit() / 8 * octet + weights);
            Staging { fragment, known_places, stages, shared_chunks }
        };
        let mut stagings = (1..=turns.min(2) as u32).rev().map(staged);
        stagings.find(|staging| 16 * staging.shared_chunks + norm_bytes <= limits.shared_bytes)
    }
}
