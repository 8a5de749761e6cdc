//! How a GEMV is shared out among threads.

use std::fmt;

use vonnx_ir::DType;

use super::Gemv;
use crate::Target;
use crate::matrix::chunk_length;

/// The threads that add up one sum's slices in `floats.comp`.
const ADDENDS: u32 = 8;

/// The work of one workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemvTile {
    /// Inputs become 16-bit integers, for dot products of bytes. Otherwise they stay floats.
    pub integer_dot: bool,
    pub rows: u32,
    /// The columns of one thread, those of both matrices of a pair together.
    pub columns: u32,
    /// The threads that share out K.
    pub slices: u32,
    /// The sets of slices, each with columns of its own.
    pub parts: u32,
}

impl fmt::Display for GemvTile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let GemvTile { integer_dot, rows, columns, slices, parts } = *self;
        write!(f, "{} {rows}x{columns} by {slices}x{parts}", if integer_dot { "integer_dot" } else { "floats" })
    }
}

impl Gemv {
    /// The tiles that fit the device and are worth trying. The first is expected to be fastest.
    pub fn tiles(&self, target: &Target) -> Vec<GemvTile> {
        let best = self.expected_best(target);
        let narrower = (0..6).map(|halvings| GemvTile { slices: (best.slices >> halvings).max(1), ..best });
        let mut wishes: Vec<GemvTile> =
            narrower.filter(|wish| self.accepts(target, &self.fitted(target, *wish))).collect();
        wishes.truncate(2);
        if target.profile().gemv.only_shape.is_none() {
            let near = |size: u32| [size, size / 2, size * 2];
            let others =
                near(best.columns).map(|columns| near(best.parts).map(|parts| GemvTile { columns, parts, ..best }));
            wishes.extend(others.as_flattened().iter().filter(|wish| wish.parts > 0));
        }
        // Every device has room for this.
        wishes.push(GemvTile { integer_dot: false, rows: 1, columns: 4, slices: 64, parts: 1 });
        let mut tiles = Vec::new();
        for tile in wishes.into_iter().map(|wish| self.fitted(target, wish)) {
            if self.accepts(target, &tile) && !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        tiles
    }

    fn expected_best(&self, target: &Target) -> GemvTile {
        let (integer_dot, profile) = (self.suits_integer_dot(target), target.profile().gemv);
        if let Some([columns, slices, parts]) = profile.only_shape {
            return GemvTile { integer_dot, rows: if self.gemm.m > 1 { 4 } else { 1 }, columns, slices, parts };
        }
        let is_narrow = self.gemm.n * u64::from(self.matrices()) <= profile.narrow_columns;
        let (shapes, is_narrow) = match self.right.blocks {
            None if self.along_k() => (profile.along_k, is_narrow),
            None => (profile.across_k, is_narrow && self.matrices() == 1),
            Some(_) if integer_dot => (profile.integer_dot, is_narrow),
            Some(_) => (profile.quantized, is_narrow),
        };
        let tile = |rows: u32| {
            let [columns, slices, parts] = shapes[rows.ilog2() as usize][usize::from(!is_narrow)];
            GemvTile { integer_dot, rows, columns, slices, parts }
        };
        let has_room = |tile: &GemvTile| tile.rows * self.fitted(target, *tile).columns <= profile.most_sums;
        let most_rows = (self.gemm.m as u32).next_power_of_two();
        [4, 2].into_iter().filter(|rows| *rows <= most_rows).map(tile).find(has_room).unwrap_or(tile(1))
    }

    /// The nearest tile whose slices go along K in even steps. Across K, a thread's columns are a chunk of each matrix.
    fn fitted(&self, target: &Target, wish: GemvTile) -> GemvTile {
        let columns =
            if self.along_k() { wish.columns } else { chunk_length(self.gemm.dtype) as u32 * self.matrices() };
        let units = (self.gemm.k as u32).div_ceil(self.unit());
        let multiple = if wish.integer_dot { target.capabilities.subgroup_size } else { ADDENDS };
        GemvTile { columns, slices: units.div_ceil(units.div_ceil(wish.slices)).next_multiple_of(multiple), ..wish }
    }

    pub(super) fn accepts(&self, target: &Target, tile: &GemvTile) -> bool {
        let (GemvTile { integer_dot, rows, columns, slices, parts }, limits) = (*tile, &target.capabilities);
        let squares = u32::from(self.norm.is_some());
        let checks = if integer_dot { columns + 1 } else { 0 };
        let sums = parts * rows * (columns + checks + squares);
        // Mirrors the layouts in the shaders.
        let shared_words = if integer_dot {
            sums * slices / limits.subgroup_size + rows * (self.unit() / 2 * (slices + 4) + (2 + squares) * slices)
        } else {
            sums * if slices.is_multiple_of(2 * ADDENDS) { slices + ADDENDS } else { slices }
        };
        (!integer_dot || (self.suits_integer_dot(target) && columns <= limits.subgroup_size))
            && (1..=self.gemm.n).contains(&self.results(tile).into())
            && slices * parts <= limits.max_workgroup_threads
            && 4 * shared_words <= limits.shared_bytes
    }

    /// The integers keep a result as precise as f16 is, which would not do for an f32 product.
    fn suits_integer_dot(&self, target: &Target) -> bool {
        let able = &target.capabilities;
        let suits_weights = self.gemm.dtype == DType::F16
            && self.right.blocks.is_some_and(|blocks| blocks.bits >= 4 && !blocks.exact_inputs);
        suits_weights && able.byte_dot_products && able.subgroup_shuffle && able.subgroup_size >= 8
    }
}
