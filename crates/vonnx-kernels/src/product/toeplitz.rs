//! The sizes of `toeplitz.comp`, which takes a depthwise convolution to the matrix units.

use vonnx_profiles::kernels::ProductRates;

use super::{Conv, Family, Product, Tile};
use crate::Target;
use crate::matrix::Access;

/// The results across that a workgroup takes, and those in one run.
const WIDTH: u64 = 64;
const RUN: u64 = 4;
/// With fewer, most of a product is zeros. With more, a run would reach past three runs of pixels.
const TAPS: std::ops::RangeInclusive<u64> = 3..=9;
/// Into how many parts an image's rows may be cut.
const PARTS: [u64; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// This keeps a workgroup short enough for a submission to be cut.
const MOST_ROWS: u64 = 512;
/// A thread's registers that hold neither sums nor filters.
const OTHER_REGISTERS: u64 = 76;

#[derive(Clone, Copy)]
pub(super) struct Toeplitz {
    tile: Tile,
    conv: Conv,
}

impl Toeplitz {
    pub fn new(tile: Tile, product: &Product) -> Option<Toeplitz> {
        let conv = product.patches.filter(|_| tile.family == Family::Toeplitz)?;
        let is_plain = (conv.strides, conv.dilations) == ([1, 1], [1, 1])
            && (conv.upsampled_size.is_none() && conv.rectifier.is_none() && conv.planes.is_none())
            && [conv.in_channels, conv.out_channels] == [conv.groups; 2];
        let takes_filter = (0..2).all(|axis| TAPS.contains(&conv.kernel[axis]) && conv.pads[axis] < conv.kernel[axis]);
        let has_chunks = conv.pixel_access(8, conv.in_channels) == Access::Whole;
        (is_plain && takes_filter && has_chunks).then_some(Toeplitz { tile, conv })
    }

    /// Each row of an image is so many runs, of pixels and of results alike.
    pub fn runs_across(&self) -> u64 {
        self.conv.in_size[1].max(self.conv.out_size[1]).div_ceil(RUN)
    }

    /// The runs of all images lie side by side in so many strips.
    pub fn strips(&self) -> u64 {
        (self.conv.batch * self.runs_across() * RUN).div_ceil(WIDTH)
    }

    /// The workgroups that share out the rows of a strip, and the cycles that are expected then.
    pub fn parts(&self, target: &Target) -> (u64, f32) {
        let height = self.conv.out_size[0];
        let counts =
            PARTS.into_iter().map(|parts| height.div_ceil(height.div_ceil(parts * height.div_ceil(MOST_ROWS))));
        let ways = counts.map(|parts| (parts, self.cycles(target, parts, &target.profile().product.toeplitz)));
        ways.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are several")
    }

    /// The products that a subgroup takes for each row and pair of channels.
    fn fragments(&self) -> u64 {
        let [down, across] = self.conv.kernel;
        down + if across > RUN + 1 { down.div_ceil(2) } else { 0 }
    }

    fn cycles(&self, target: &Target, parts: u64, rates: &ProductRates) -> f32 {
        let (Conv { kernel, pads, out_size, in_channels, .. }, channels) = (self.conv, u64::from(self.tile.n));
        let rows = out_size[0].div_ceil(parts) + kernel[0] - 1 - if parts == 1 { pads[0] } else { 0 };
        let turns = (rows * WIDTH).div_ceil(self.tile.m.into()) as f32;
        let workgroups = parts * self.strips() * in_channels.div_ceil(channels);
        let each = workgroups.div_ceil(target.capabilities.compute_units.max(1).into()) as f32;
        let registers = u64::from(self.tile.threads(target)) * (OTHER_REGISTERS + 8 * kernel[0] + 4 * self.fragments());
        let waves = (each / (target.profile().product.unit_registers / registers as f32).floor().max(1.0)).ceil();
        let results = (u64::from(self.tile.m) * channels) as f32;
        let work =
            results * (16.0 * self.fragments() as f32 / rates.products_per_cycle + 1.0 / rates.results_per_cycle);
        each * turns * work + waves * (rates.tile_latency + turns * rates.step_latency)
    }

    pub fn shared_chunks(tile: &Tile) -> u32 {
        let plane = 72 + 64 / tile.n;
        tile.m / WIDTH as u32 * (tile.n / 8 * plane + WIDTH as u32 * (tile.n / 4 + 1))
    }
}
