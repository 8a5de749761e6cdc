//! The tiles of the kernel that takes a few rows to the matrix units.

use std::cmp::Reverse;

use vonnx_gpu::FragmentOrder;
use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;
use vonnx_profiles::kernels::FragmentShape;

use super::{Gemv, GemvForm, GemvTile};
use crate::{Target, ZeroPoints};

/// The fragment whose elements have known places.
const KNOWN_FRAGMENT: [u32; 3] = [16, 8, 16];
/// With more, the tiled kernels are faster.
const MOST_ROWS: u64 = 64;
const MOST_TILE_ROWS: u64 = 32;
/// Up to this K, or with few rows, narrow workgroups read all the inputs in less time than a second dispatch takes.
const LONGEST_UNSPLIT: u64 = 4096;
/// What a compute unit needs to hide its loads.
const BUSY_SUBGROUPS: u64 = 8;

/// How a tile uses shared memory and the matrix units.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Staging {
    pub fragment: [u32; 3],
    /// Present if their elements have known places.
    pub order: Option<FragmentOrder>,
    pub stages: u32,
    pub shared_chunks: u32,
}

impl Gemv {
    /// The first is expected to be fastest.
    pub(super) fn fragment_tiles(&self, target: &Target) -> Vec<GemvTile> {
        let (m, units, profile) = (self.gemm.m, u64::from(target.capabilities.compute_units), target.profile().gemv);
        let Some(([_, fragment_rows, _], order)) = self.fragment(target).filter(|_| m <= MOST_ROWS) else {
            return Vec::new();
        };
        let least_rows = if order.is_some() { 1 } else { fragment_rows };
        let rows = (m.min(MOST_TILE_ROWS) as u32).next_power_of_two().max(least_rows);
        let is_few = m <= FEW_ROWS as u64;
        let may_split = !is_few && self.gemm.k > LONGEST_UNSPLIT;
        let tile = |&[columns, slices, parts, depth]: &FragmentShape| {
            let whole = GemvTile { form: GemvForm::Fragments { depth, splits: 1 }, rows, columns, slices, parts };
            let turns = self.gemm.k.div_ceil((slices * depth * 4 * self.unit()).into());
            let wanted = if may_split { (2 * units / self.tile_count(&whole)).max(1) } else { 1 };
            GemvTile {
                form: GemvForm::Fragments { depth, splits: turns.div_ceil(turns.div_ceil(wanted)) as u32 },
                ..whole
            }
        };
        let shapes = profile.fragments[usize::from(!is_few)].iter();
        let mut tiles = Vec::from_iter(shapes.map(tile).filter(|tile| self.accepts(target, tile)));
        // The first that keeps most of the device busy, or else the one that comes nearest.
        let subgroups = |tile: &GemvTile| {
            self.tile_count(tile) * u64::from(tile.splits()) * u64::from(tile.slices * tile.parts).min(BUSY_SUBGROUPS)
        };
        tiles.sort_by_key(|tile| Reverse(subgroups(tile).min(units * BUSY_SUBGROUPS * 7 / 10)));
        tiles
    }

    /// The shape of the fragments, and the order of their elements if that is known, if the weights can go into any.
    fn fragment(&self, target: &Target) -> Option<([u32; 3], Option<FragmentOrder>)> {
        let blocks = self.right.blocks.filter(|_| self.gemm.dtype == DType::F16 && self.gemm.n.is_multiple_of(4))?;
        let unpacks = blocks.bits >= 4 && !matches!(blocks.zero_points, ZeroPoints::F16 | ZeroPoints::F32);
        // Weights are rounded to f16, as in the tiled kernels, and `floats` would not round them.
        let may_round = !blocks.exact_inputs || self.gemm.m > FEW_ROWS as u64;
        let shape =
            target.fragment(DType::F16).filter(|_| unpacks && may_round && target.capabilities.subgroup_shuffle)?;
        let order = target.capabilities.fragment_order;
        Some((order.map_or(shape, |_| KNOWN_FRAGMENT), order))
    }

    /// `None` if the tile does not fit. Mirrors the layouts in the shaders.
    pub(super) fn staging(&self, target: &Target, tile: &GemvTile) -> Option<Staging> {
        let GemvTile { form: GemvForm::Fragments { depth, splits }, rows, columns, slices, parts } = *tile else {
            return None;
        };
        let ((fragment @ [m, n, k], order), limits) = (self.fragment(target)?, &target.capabilities);
        let known_places = order.is_some();
        let (subgroups, lanes, results) = (slices * parts, limits.subgroup_size, self.results(tile));
        let fills_fragments = columns.is_multiple_of(m) && (known_places || rows.is_multiple_of(n)) && 32 % k == 0;
        let fills_lanes =
            results.is_multiple_of((lanes / 4).max(4)) && rows <= subgroups * lanes && subgroups.is_power_of_two();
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
        let norm_bytes = self.norm.map_or(0, |_| 4 * (rows + rows.max(subgroups))).next_multiple_of(16);
        let staged = |stages: u32| {
            let shared_chunks = sums.max(stages * slices * depth * self.unit() / 8 * octet + weights);
            Staging { fragment, order, stages, shared_chunks }
        };
        let mut stagings = (1..=turns.min(2) as u32).rev().map(staged);
        stagings.find(|staging| 16 * staging.shared_chunks + norm_bytes <= limits.shared_bytes)
    }
}
