//! The sizes of `rolling.comp`, which holds a convolution's filters in its fragments and rolls down the image.

use super::{Conv, Family, Product, Tile};
use crate::Target;
use crate::matrix::{chunk_length, element_bytes};

/// With more registers of filters, a thread spills.
const MOST_HELD_REGISTERS: u64 = 168;

#[derive(Clone, Copy)]
pub(super) struct Rolling {
    tile: Tile,
    pub conv: Conv,
    fragment: [u32; 3],
}

impl Rolling {
    pub fn new(tile: Tile, product: &Product, target: &Target) -> Option<Rolling> {
        (tile.family == Family::Rolling).then_some(Rolling {
            tile,
            conv: product.patches?,
            fragment: target.fragment(product.dtype)?,
        })
    }

    pub fn suits(&self, product: &Product, target: &Target) -> bool {
        let Conv { kernel, strides, .. } = self.conv;
        let (channels, most) = (self.conv.in_channels / self.conv.groups, u64::from(self.tile.k));
        // Tiles of an odd number of chunks are for first layers.
        let takes_filter = match most.is_multiple_of(2 * chunk_length(product.dtype)) {
            true => matches!(product.unit_stride_kernel(), Some([3, 3] | [2, 2])) && channels <= most,
            false => {
                let is_small = (3..=7).contains(&kernel[0]) && kernel[1] <= 7 && strides[0] <= 2 && strides[1] == 1;
                is_small && channels == most && self.conv.upsampled_size.is_none() && product.dtype.is_float()
            }
        };
        let is_plain = self.conv.dilations == [1, 1] && self.conv.planes.is_none();
        if !(takes_filter && is_plain && product.has_whole_runs() && product.suits_pads(target, &self.tile)) {
            return false;
        }
        // Only where places are known can it clear the end of a fragment.
        let is_whole = self.held_row() == self.row_terms() || product.has_known_places(target, &self.tile);
        let held_bytes = kernel[0] * u64::from(self.held_row() * self.tile.part[1]) * element_bytes(product.dtype);
        is_whole && held_bytes <= 4 * MOST_HELD_REGISTERS * u64::from(target.capabilities.subgroup_size)
    }

    /// The height and width of the results that a turn finishes.
    pub fn block(&self) -> [u32; 2] {
        [self.tile.m / self.fragment[0], self.fragment[0]]
    }

    /// The rows that a strip starts early.
    pub fn lag(&self) -> u64 {
        (self.conv.kernel[0] - 1) / self.conv.strides[0]
    }

    fn slice_depth(&self) -> u32 {
        self.tile.k / self.tile.slices
    }

    /// The terms of a slice in one row of a filter.
    fn row_terms(&self) -> u32 {
        self.conv.kernel[1] as u32 * self.slice_depth() - u32::from(self.conv.ends_halfway) * self.slice_depth() / 2
    }

    /// The same, in whole fragments.
    fn held_row(&self) -> u32 {
        self.row_terms().next_multiple_of(self.fragment[2])
    }

    /// The terms that all slices multiply for each result.
    pub fn depth(&self) -> u32 {
        self.conv.kernel[0] as u32 * self.held_row() * self.tile.slices
    }

    /// Those that a turn stages.
    pub fn pixels(&self) -> u32 {
        let [down, across] = self.block();
        down * self.conv.strides[0] as u32 * (across + (self.held_row() - 1) / self.slice_depth())
    }
}
