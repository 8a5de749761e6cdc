//! How a projection is shared out among threads.

use std::fmt;

use vonnx_ir::DType;

use super::Projection;
use crate::Target;
use crate::matrix::chunk_length;

/// The threads that add up one sum's slices in `floats.comp`.
const ADDENDS: u32 = 8;

/// The work of one workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub rows: u32,
    /// The columns of one thread, those of both matrices of a pair together.
    pub columns: u32,
    /// The threads that share out K.
    pub slices: u32,
    /// The sets of slices, each with columns of its own.
    pub parts: u32,
    /// Inputs are cut into so many bytes for integer dot products. With none, they stay floats.
    pub digits: u32,
    pub warms: u32,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}x{} by {}x{} d{}{}",
            self.rows,
            self.columns,
            self.slices,
            self.parts,
            self.digits,
            if self.warms > 0 { format!("w{}", self.warms) } else { String::new() }
        )
    }
}

impl Projection {
    /// The spread that is expected to be fastest.
    pub(super) fn usual_spread(&self, target: &Target) -> Result<Spread, String> {
        let digits = if self.suits_digits(target) { 2 } else { 0 };
        let rows = (self.gemm.m as u32).next_power_of_two().min(4);
        let all_columns = self.gemm.n * u64::from(self.matrices());
        let (columns, slices, parts) = match (self.right.blocks, self.along_k()) {
            _ if target.capabilities.software => (2, 8, 2),
            (None, true) => (2 * rows, 256, 1),
            (None, false) if rows > 1 => (0, 32, 8),
            (None, false) => (0, if all_columns <= 4096 && self.matrices() == 1 { 128 } else { 64 }, 8),
            (Some(_), _) if digits > 0 => {
                (if all_columns <= 4096 { 4 } else { 8 }, 256 / rows, if rows == 1 { 2 } else { 4 })
            }
            (Some(_), _) if rows == 4 => (8, 64, 1),
            (Some(_), _) => (
                if all_columns <= 4096 {
                    4
                } else if all_columns < 16384 {
                    8
                } else {
                    16 / rows
                },
                256,
                1,
            ),
        };
        let halvings = (0..8).map(|halvings| self.spread(target, [rows, columns, slices >> halvings, parts], digits));
        let mut spreads = halvings.filter(|spread| self.accepts(target, spread));
        spreads.next().ok_or("no kernel fits this product on this device".into())
    }

    /// The spread with at most about so many slices, which go along K in even steps.
    pub fn spread(&self, target: &Target, [rows, columns, slices, parts]: [u32; 4], digits: u32) -> Spread {
        let columns = if self.along_k() { columns } else { chunk_length(self.gemm.dtype) as u32 * self.matrices() };
        let units = (self.gemm.k as u32).div_ceil(self.unit());
        let multiple = if digits > 0 { target.capabilities.subgroup_size } else { ADDENDS };
        let slices = units.div_ceil(units.div_ceil(slices.max(1))).next_multiple_of(multiple);
        Spread { rows, columns, slices, parts, digits, warms: if digits > 0 { 3 } else { 0 } }
    }

    pub fn accepts(&self, target: &Target, spread: &Spread) -> bool {
        let (Spread { rows, columns, slices, parts, digits, .. }, limits) = (*spread, &target.capabilities);
        let squares = u32::from(self.norm.is_some());
        let sums = parts * rows * (columns + squares);
        // Mirrors the layouts in the shaders.
        let shared_words = if digits > 0 {
            let inputs = digits * self.unit() / 4 * (slices + 4) + (2 + squares) * slices;
            sums * slices / limits.subgroup_size + rows * inputs
        } else {
            sums * if slices.is_multiple_of(2 * ADDENDS) { slices + ADDENDS } else { slices }
        };
        (digits == 0 || (self.suits_digits(target) && columns <= limits.subgroup_size))
            && (1..=self.gemm.n).contains(&self.results(spread).into())
            && slices * parts <= limits.max_workgroup_threads
            && 4 * shared_words <= limits.shared_bytes
    }

    fn suits_digits(&self, target: &Target) -> bool {
        let able = &target.capabilities;
        let suits_weights = self.gemm.dtype == DType::F16 && self.right.blocks.is_some_and(|blocks| blocks.bits >= 4);
        suits_weights && able.byte_dot_products && able.subgroup_shuffle && able.subgroup_size >= 8
    }
}
