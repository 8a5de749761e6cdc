//! The sizes of `persistent.comp`, which holds B in its fragments and stages the rows of a matrix or of a signal.

use super::{Product, Tile};
use crate::Target;
use crate::matrix::{chunk_length, element_bytes};

/// The pixels that a `Sliding` tile can stage beyond its own.
pub(super) const MOST_REACH: u32 = 64;
/// With more registers of filters, sums, residuals and prefetched pixels, a thread of `Sliding` spills.
const MOST_SLIDING_REGISTERS: u64 = 216;

impl Product {
    pub(super) fn suits_persistent(&self, target: &Target, tile: &Tile) -> bool {
        let (threads, chunk) = (tile.threads(target), chunk_length(self.dtype) as u32);
        // The threads load this many rows and terms at once, and test only a row's last ones against K.
        let rows = tile.m.min(threads / 8);
        let terms = threads / rows * chunk;
        let shares_out = tile.m.is_multiple_of(rows) && tile.k.is_multiple_of(terms);
        // Where half a tile's depth would idle, `stationary` is faster.
        let fills = || ((tile.k - terms).max(tile.k / 2) as u64 + 1..=tile.k.into()).contains(&self.k);
        let is_plain = self.patches.is_none() && self.n.is_multiple_of(8);
        shares_out && fills() && is_plain && self.has_whole_runs() && self.suits_pads(target, tile)
    }

    pub(super) fn suits_sliding(&self, target: &Target, tile: &Tile) -> bool {
        let (Some(conv), Some([1, taps @ (2..)])) = (self.patches, self.unit_stride_kernel()) else { return false };
        let [m, k, rows, columns] = [tile.m, tile.k, tile.part[0], tile.part[1]].map(u64::from);
        let [threads, lanes] = [tile.threads(target), target.capabilities.subgroup_size].map(u64::from);
        let words = k * element_bytes(self.dtype) / 4;
        let prefetched = (m + u64::from(MOST_REACH)) * words / threads;
        let registers = (taps * words * columns + rows * columns * 3 / 2) / lanes + prefetched;
        let fits = self.k <= taps * k && (taps - 1) * conv.dilations[1] <= MOST_REACH.into();
        let is_plain = conv.planes.is_none() && conv.upsampled_size.is_none();
        fits && registers <= MOST_SLIDING_REGISTERS
            && is_plain
            && self.has_whole_runs()
            && self.suits_pads(target, tile)
    }

    /// Two stages of lines, and a pad for each subgroup, which the stages cover unless sums pass through it.
    pub(super) fn persistent_chunks(&self, target: &Target, tile: &Tile) -> u32 {
        let (Tile { m, n, k, part, .. }, from_places) = (*tile, self.has_known_places(target, tile));
        let lines = if self.patches.is_some() { m + MOST_REACH } else { m };
        let staged = lines * (2 * k / chunk_length(self.dtype) as u32 + 1);
        let (subgroups, for_b) = (m / part[0] * n / part[1], 5 * part[1]);
        let for_sums = target.fragment(self.dtype).map_or(0, |[rows, ..]| rows) * (part[1] / 4 + 2);
        if from_places { staged.max(subgroups * for_b) } else { staged + subgroups * for_b.max(for_sums) }
    }
}
