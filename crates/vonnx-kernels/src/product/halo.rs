//! The sizes of `halo.comp`, which stages a convolution's pixels once for all nine taps.

use super::{Conv, Product, Tile};
use crate::Target;
use crate::matrix::Access;

pub(super) const TAPS: u32 = 9;

/// A tile of pixels.
#[derive(Clone, Copy)]
pub(super) struct Halo {
    tile: Tile,
    /// The pixels in one of its rows, which are the rows of a fragment.
    width: u32,
}

impl Halo {
    pub fn new(tile: Tile, product: &Product, target: &Target) -> Halo {
        Halo { tile, width: target.fragment(product.dtype).map_or(tile.part[0], |fragment| fragment[0]) }
    }

    pub fn suits(&self, product: &Product, target: &Target) -> bool {
        let (Some(conv), Tile { n, k, part, .. }) = (product.patches, self.tile) else { return false };
        let is_plain = (conv.kernel, conv.strides, conv.dilations, conv.groups) == ([3, 3], [1, 1], [1, 1], 1);
        let has_whole_pixels = (0..2).all(|axis| conv.subdivision(axis)[0] == 1);
        let loads_chunks =
            [product.a_loads, product.b_loads].iter().all(|loads| loads.along_k && loads.access == Access::Whole);
        let lanes = target.capabilities.subgroup_size;
        let shares_out = self.tile.threads(target).is_multiple_of(n * k / 8)
            && lanes.is_multiple_of(part[1] / 4)
            && self.width.is_multiple_of(lanes / (part[1] / 4));
        let is_short = product.k <= target.max_iterations();
        is_plain
            && has_whole_pixels
            && loads_chunks
            && conv.in_channels.is_multiple_of(k.into())
            && shares_out
            && is_short
    }

    /// How many tiles cover the images: across one, and down all.
    pub fn counts(&self, conv: &Conv) -> [u64; 2] {
        let [height, width] = conv.out_size;
        [width.div_ceil(self.width.into()), conv.batch * height.div_ceil((self.tile.m / self.width).into())]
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
        let Tile { m, n, k, part, .. } = self.tile;
        let operands = self.pixels() * ((k / 8) | 1) + n * ((TAPS * k / 8) | 1);
        operands.max(m / part[0] * (n / part[1]) * self.width * (part[1] / 4 + 2))
    }
}
