//! How tiles cover a product. Some kernels take a convolution's pixels in blocks, and its K by channels.

use super::halo::Halo;
use super::rolling::Rolling;
use super::toeplitz::Toeplitz;
use super::{Conv, Family, Product, Tile};
use crate::Target;

/// A product's M and K as a kernel counts them.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    /// With those of blocks that reach past an image's edge.
    pub rows: u64,
    pub depth: u64,
    /// The blocks down and across an image.
    pub blocks: [u64; 2],
}

impl Product {
    pub(super) fn cover(&self, target: &Target, tile: &Tile) -> Cover {
        let plain = Cover { rows: self.m, depth: self.k, blocks: [1, 1] };
        let Some(conv) = &self.patches else { return plain };
        if let Some(toeplitz) = Toeplitz::new(*tile, self) {
            let (parts, _) = toeplitz.parts(target);
            let rows = toeplitz.strips() * parts * u64::from(tile.m);
            return Cover { rows, blocks: [parts, toeplitz.runs_across()], ..plain };
        }
        let (size, spacing, rows_each) = match tile.family {
            Family::Halo | Family::Diagonal => (Halo::new(*tile, self, target).block(), conv.dilations, tile.m),
            Family::Rolling => {
                (Rolling::new(*tile, self, target).map_or([1, 1], |rolling| rolling.block()), [1, 1], tile.m)
            }
            Family::Sliding => ([1, tile.m], [1, 1], tile.m),
            Family::Winograd => ([2, 2], conv.dilations, 1),
            Family::Depthwise => (tile.strip(), [1, 1], tile.part[0]),
            _ => return plain,
        };
        // Blocks of spaced pixels interleave, as `block_corner` in operands.glsl describes.
        let blocks = [0, 1].map(|axis| {
            let (pixels, period) = (conv.out_size[axis], u64::from(size[axis]) * spacing[axis]);
            pixels / period * spacing[axis] + (pixels % period).min(spacing[axis])
        });
        Cover { rows: conv.images() * blocks[0] * blocks[1] * u64::from(rows_each), depth: self.depth(tile), blocks }
    }

    /// The length that steps and splits share out.
    pub(super) fn depth(&self, tile: &Tile) -> u64 {
        let taps = self.patches.filter(|_| tile.family.steps_by_channels()).map(|conv| conv.kernel[0] * conv.kernel[1]);
        self.k / taps.unwrap_or(1)
    }
}

impl Conv {
    /// For depthwise.comp: how many neighbouring taps share their loads, and how many loads apart two results start.
    pub(super) fn shared_taps(&self) -> [u32; 2] {
        let [taps, stride, dilation] = [self.kernel[1], self.strides[1], self.dilations[1]];
        let shares = (2..=7).contains(&taps) && (stride == dilation || stride == 2 * dilation);
        if shares { [taps as u32, (stride / dilation) as u32] } else { [1, 1] }
    }
}
