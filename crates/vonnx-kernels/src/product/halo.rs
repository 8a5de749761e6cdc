//! The sizes of `halo.comp`, which stages a convolution's pixels once for all nine taps.

use super::{Product, Tile};
use crate::Target;
use crate::matrix::chunk_length;

pub(super) const TAPS: u32 = 9;

/// A tile of pixels.
#[derive(Clone, Copy)]
pub(super) struct Halo {
    tile: Tile,
    /// The pixels in one of its rows, which are the rows of a fragment.
    width: u32,
    /// The chunks of one pixel in a step.
    depth: u32,
}

impl Halo {
    pub fn new(tile: Tile, product: &Product, target: &Target) -> Halo {
        let width = target.fragment(product.dtype).map_or(tile.part[0], |fragment| fragment[0]);
        Halo { tile, width, depth: tile.k / chunk_length(product.dtype) as u32 }
    }

    pub fn suits(&self, product: &Product, target: &Target) -> bool {
        let (Tile { n, part, .. }, lanes) = (self.tile, target.capabilities.subgroup_size);
        let shares_out = self.tile.threads(target).is_multiple_of(n * self.depth)
            && lanes.is_multiple_of(part[1] / 4)
            && self.width.is_multiple_of(lanes / (part[1] / 4));
        // Taking out the filters' zero points needs each patch's sum.
        let has_centred_filters = product.bytes.is_none_or(|[_, b]| b.zero_points.is_none());
        product.is_three_by_three() && product.has_whole_runs() && shares_out && has_centred_filters
    }

    /// Its height and width.
    pub fn block(&self) -> [u32; 2] {
        [self.tile.m / self.width, self.width]
    }

    /// The pixels that are staged.
    pub fn pixels(&self) -> u32 {
        (self.tile.m / self.width + 2) * (self.width + 2)
    }

    /// The share of fragments of pixels that a subgroup loads, against one that loads them for each tap.
    pub fn load_share(&self) -> f32 {
        let rows = (self.tile.part[0] / self.width) as f32;
        (rows + 2.0) / (3.0 * rows)
    }

    pub fn shared_chunks(&self) -> u32 {
        let Tile { m, n, part, .. } = self.tile;
        let operands = self.pixels() * (self.depth | 1) + n * ((TAPS * self.depth) | 1);
        operands.max(m / part[0] * (n / part[1]) * self.width * (part[1] / 4 + 2))
    }
}
