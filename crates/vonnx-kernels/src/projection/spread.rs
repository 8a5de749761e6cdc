//! How a projection is shared out among threads.

use std::fmt;

use vonnx_ir::DType;

use super::Projection;
use crate::Target;
use crate::matrix::chunk_length;

/// The threads that add up one sum's slices.
const ADDERS: u32 = 8;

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
    /// Zero points come off each block's sum rather than off each weight, which is faster and less exact.
    pub folds: bool,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{} by {}x{}", self.rows, self.columns, self.slices, self.parts)
    }
}

impl Projection {
    /// The spread that is expected to be fastest.
    pub fn choose(&self, target: &Target) -> Result<Spread, String> {
        let software = target.capabilities.software;
        let rows = if software && self.gemm.m > 1 { 4 } else { (self.gemm.m as u32).next_power_of_two().min(4) };
        let columns = match (software, rows) {
            (true, _) => 2,
            (false, 4) => 4,
            (false, _) => 8,
        };
        let threads: &[u32] = if software { &[8] } else { &[256, 128, 64, 32] };
        let mut spreads = threads.iter().map(|&threads| self.spread(rows, columns, threads));
        spreads.find(|spread| self.accepts(target, spread)).ok_or("no kernel fits this product on this device".into())
    }

    /// The spread with about so many threads, whose slices go along K in even steps.
    pub fn spread(&self, rows: u32, columns: u32, threads: u32) -> Spread {
        let (columns, least_parts) = match self.along_k() {
            true => (columns, 1),
            // Two chunks fill a sector of memory.
            false => (chunk_length(self.gemm.dtype) as u32 * self.matrices(), 2),
        };
        let units = (self.gemm.k as u32).div_ceil(self.unit());
        let slices = units.div_ceil(units.div_ceil(threads / least_parts)).next_multiple_of(ADDERS);
        let parts = (threads.min(128) / slices).max(least_parts);
        let folds = self.right.blocks.is_some() && rows == 1 && self.gemm.dtype == DType::F16;
        Spread { rows, columns, slices, parts, folds }
    }

    pub fn accepts(&self, target: &Target, spread: &Spread) -> bool {
        let Spread { rows, columns, slices, parts, .. } = *spread;
        let pitch = if slices.is_multiple_of(2 * ADDERS) { slices + ADDERS } else { slices };
        let sums = parts * rows * (columns + u32::from(self.norm.is_some()));
        (1..=self.gemm.n).contains(&self.results(spread).into())
            && slices * parts <= target.capabilities.max_workgroup_threads
            && 4 * sums * pitch <= target.capabilities.shared_bytes
    }
}
