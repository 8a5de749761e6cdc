//! The sizes of `halo.comp`, which stages a convolution's pixels once for all its taps.

use super::problem::Loads;
use super::{Conv, Product, Tile};
use crate::Target;
use crate::matrix::{Access, chunk_length};

/// With fewer, staging once saves little. With more, a step's filters would not fit beside its pixels.
const TAPS: std::ops::RangeInclusive<u64> = 3..=49;

/// How the kernel sees a convolution's filter.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Taps {
    pub down: u32,
    pub across: u32,
    /// The stride between rows.
    pub step_down: u32,
    /// The image is one row, which runs down each column of a tile in turn.
    pub is_folded: bool,
}

impl Taps {
    pub fn of(conv: &Conv) -> Taps {
        let taps = Taps::unfolded(conv);
        let is_folded = taps.down == 1 && conv.out_size[0] == 1;
        if is_folded { Taps { down: taps.across, across: 1, is_folded, ..taps } } else { taps }
    }

    pub fn unfolded(conv: &Conv) -> Taps {
        let [down, across] = conv.kernel.map(|size| size as u32);
        Taps { down, across, step_down: conv.strides[0] as u32, is_folded: false }
    }

    pub fn count(self) -> u32 {
        self.down * self.across
    }
}

/// A tile of pixels.
#[derive(Clone, Copy)]
pub(super) struct Halo {
    tile: Tile,
    pub taps: Taps,
    /// The pixels in one of its rows, which are the rows of a fragment.
    width: u32,
    /// The chunks of one pixel in a step.
    depth: u32,
}

impl Halo {
    pub fn new(tile: Tile, product: &Product, target: &Target) -> Halo {
        let width = target.fragment(product.dtype).map_or(tile.part[0], |fragment| fragment[0]);
        let taps = product.patches.as_ref().map(Taps::of).unwrap_or_default();
        Halo { tile, taps, width, depth: tile.k / chunk_length(product.dtype) as u32 }
    }

    pub fn suits(&self, product: &Product, target: &Target) -> bool {
        let shares_out = self.tile.threads(target).is_multiple_of(self.tile.n * self.depth);
        let takes_filter = product.unit_stride_kernel().is_some_and(|[down, across]| {
            let fits = || self.registers(target) <= target.profile().product.most_halo_registers;
            [down, across] == [3, 3] || (TAPS.contains(&(down * across)) && fits())
        });
        takes_filter && product.has_whole_runs() && shares_out && product.suits_pads(target, &self.tile)
    }

    fn rows(&self) -> u32 {
        self.tile.m / self.width
    }

    /// Its height and width in the image.
    pub fn block(&self) -> [u32; 2] {
        if self.taps.is_folded { [1, self.tile.m] } else { [self.rows(), self.width] }
    }

    /// The pixels that are staged.
    pub fn pixels(&self) -> u32 {
        let Taps { down, across, is_folded, .. } = self.taps;
        if is_folded { self.tile.m + down - 1 } else { (self.rows() + down - 1) * (self.width + across - 1) }
    }

    /// The share of fragments of pixels that a subgroup loads, against one that loads them for each tap.
    pub fn load_share(&self) -> f32 {
        let (rows, down) = ((self.tile.part[0] / self.width) as f32, self.taps.down as f32);
        (rows + down - 1.0) / (down * rows)
    }

    /// A thread's registers for sums, for the next step's operands, and for a step's fragments of pixels.
    fn registers(&self, target: &Target) -> u32 {
        let chunks = (self.pixels() + self.tile.n * self.taps.count()) * self.depth;
        let fragments = (self.tile.part[0] + (self.taps.down - 1) * self.width) * self.depth;
        let threads = self.tile.threads(target);
        self.tile.m * self.tile.n / threads
            + 4 * (chunks.div_ceil(threads) + fragments.div_ceil(target.capabilities.subgroup_size))
    }

    pub fn shared_chunks(&self) -> u32 {
        let Tile { m, n, part, .. } = self.tile;
        let slots = self.pixels() + if self.taps.is_folded { self.pixels() / self.rows() } else { 0 };
        let operands = slots * (self.depth | 1) + n * ((self.taps.count() * self.depth) | 1);
        operands.max(m / part[0] * (n / part[1]) * self.width * (part[1] / 4 + 2))
    }
}

impl Product {
    /// A 3 x 3 convolution of small groups, with as many as fill `tile` taken as one. See diagonal.glsl.
    pub(super) fn on_diagonal(&self, tile: &Tile) -> Option<Product> {
        let (conv, width) = (self.patches?, u64::from(tile.n));
        let is_square = conv.in_channels == conv.out_channels && conv.in_channels.is_multiple_of(width);
        let is_aligned = self.b_loads.along_k && matches!(self.b_loads.access, Access::Whole | Access::Ragged);
        (is_square && is_aligned && matches!(self.n, 4 | 8 | 16) && conv.kernel == [3, 3] && conv.planes.is_none())
            .then_some(())?;
        let Product { batch, n, k, a, b, patches, a_loads, .. } =
            Conv { groups: conv.in_channels / width, ..conv }.product().ok()?;
        let b_loads = Loads { along_k: true, access: Access::Whole };
        Some(Product { batch, n, k, a, b, patches, a_loads, b_loads, diagonal: self.n as u32, ..*self })
    }
}
