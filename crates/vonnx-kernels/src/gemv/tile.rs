//! How a GEMV is shared out among threads.

use std::fmt;

use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;

use super::Gemv;
use crate::Target;
use crate::matrix::chunk_length;

/// The threads that add up one sum's slices in `floats.comp`.
const ADDENDS: u32 = 8;

/// How a kernel multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GemvForm {
    Floats,
    /// Inputs become 16-bit integers, for dot products of bytes.
    IntegerDot,
    /// On the matrix units. A slice is then a subgroup, which loads `depth` units of each of its columns at a time, and
    /// `splits` workgroups share out K.
    Fragments {
        depth: u32,
        splits: u32,
    },
}

/// The work of one workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemvTile {
    pub form: GemvForm,
    pub rows: u32,
    /// The columns of one part, those of both matrices of a pair together.
    pub columns: u32,
    /// The threads that share out K.
    pub slices: u32,
    /// The sets of slices, each with columns of its own.
    pub parts: u32,
}

impl fmt::Display for GemvTile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let GemvTile { form, rows, columns, slices, parts } = *self;
        write!(f, "{} {rows}x{columns} by {slices}x{parts}", form.name())?;
        match form {
            GemvForm::Fragments { depth, splits: 1 } => write!(f, "x{depth}"),
            GemvForm::Fragments { depth, splits } => write!(f, "x{depth} split {splits}"),
            GemvForm::Floats | GemvForm::IntegerDot => Ok(()),
        }
    }
}

impl GemvForm {
    /// That of its template.
    pub(super) fn name(self) -> &'static str {
        match self {
            GemvForm::Floats => "floats",
            GemvForm::IntegerDot => "integer_dot",
            GemvForm::Fragments { .. } => "fragments",
        }
    }
}

impl GemvTile {
    pub(super) fn splits(&self) -> u32 {
        if let GemvForm::Fragments { splits, .. } = self.form { splits } else { 1 }
    }
}

impl Gemv {
    /// The tiles that fit the device and are worth trying. The first is expected to be fastest.
    pub fn tiles(&self, target: &Target) -> Vec<GemvTile> {
        let mut tiles = self.fragment_tiles(target);
        if self.gemm.m <= FEW_ROWS as u64 {
            let place = if self.gemm.m < target.profile().gemv.fragments_from { 0 } else { tiles.len() };
            tiles.splice(place..place, self.thread_tiles(target));
        }
        tiles
    }

    /// Those of the forms in which each thread has sums of its own.
    fn thread_tiles(&self, target: &Target) -> Vec<GemvTile> {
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
        wishes.push(GemvTile { form: GemvForm::Floats, rows: 1, columns: 4, slices: 64, parts: 1 });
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
        let form = if integer_dot { GemvForm::IntegerDot } else { GemvForm::Floats };
        if let Some([columns, slices, parts]) = profile.only_shape {
            return GemvTile { form, rows: if self.gemm.m > 1 { 4 } else { 1 }, columns, slices, parts };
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
            GemvTile { form, rows, columns, slices, parts }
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
        let multiple = if wish.form == GemvForm::IntegerDot { target.capabilities.subgroup_size } else { ADDENDS };
        GemvTile { columns, slices: units.div_ceil(units.div_ceil(wish.slices)).next_multiple_of(multiple), ..wish }
    }

    pub(super) fn accepts(&self, target: &Target, tile: &GemvTile) -> bool {
        let (GemvTile { form, rows, columns, slices, parts }, limits) = (*tile, &target.capabilities);
        // A tile's rows share their matrix.
        if self.right.picks.is_some() && !self.gemm.m.is_multiple_of(rows.into()) {
            return false;
        }
        if matches!(form, GemvForm::Fragments { .. }) {
            return self.staging(target, tile).is_some();
        }
        let integer_dot = form == GemvForm::IntegerDot;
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
