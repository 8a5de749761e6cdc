//! Which tiles can run a product on a device.

use super::cut::{self, Cut};
use super::halo::Halo;
use super::rolling::Rolling;
use super::toeplitz::Toeplitz;
use super::{Conv, Family, Product, Tile};
use crate::matrix::{Access, MAX_COUNT, chunk_length};
use crate::{Packing, Right, Target, loader};

impl Product {
    /// Whether the kernel of `tile` can compute this product within the device's limits.
    pub fn accepts(&self, target: &Target, tile: &Tile) -> bool {
        let suits = match tile.family {
            family if !family.can_run(target, self.dtype) || !self.right_suits(tile) => false,
            family if (family == Family::Chained) != self.feeder.is_some() => false,
            // Missing bytes stand for their zero point, which only the loads of whole chunks allow for.
            _ if self.bytes.is_some() && !self.has_whole_runs() => false,
            Family::Direct => {
                return self.batches() * self.m * self.n <= MAX_COUNT && self.k <= target.max_iterations();
            }
            Family::Depthwise => {
                // With fewer taps down, the further registers cost what the shared loads save.
                let shares_rows = |conv: Conv| {
                    conv.strides[0] == conv.dilations[0] && conv.kernel[0] > 3 && conv.shared_taps()[0] > 1
                };
                self.is_depthwise()
                    && self.rectifier().is_none()
                    && self.k <= tile.k.into()
                    && (tile.strip()[0] == 1 || self.patches.is_some_and(shares_rows))
            }
            Family::Matvec => {
                let width = if self.b_loads.along_k { 4 } else { chunk_length(self.dtype) as u32 };
                self.patches.is_none() && tile.part[1] == width && self.m <= 4 * u64::from(tile.m)
            }
            Family::Portable | Family::Coopmat => self.shares_out_loads(target, tile),
            Family::F16x2 => self.shares_out_loads(target, tile) && !self.is_exact,
            Family::Precut => {
                let fits = Cut::new(self, *tile).bytes() <= cut::MOST_BYTES && tile.threads(target) >= tile.n;
                fits && self.seen_by(tile).shares_out_loads(target, tile) && !self.is_exact
            }
            Family::Streamed => {
                let has_units = self.right.blocks.is_none_or(|blocks| loader::unit(blocks, tile.k / 4) == tile.k / 4);
                // One plain row waits for memory, which the cost model does not see and `matvec` reads faster.
                let gains = self.m > 1 || self.patches.is_some() || self.right != Right::default();
                gains && self.has_whole_runs() && has_units && self.stores_from_places(target, tile)
            }
            Family::Stationary => self.suits_stationary(target, tile),
            Family::Persistent => self.suits_persistent(target, tile),
            Family::Rolling => Rolling::new(*tile, self, target).is_some_and(|rolling| rolling.suits(self, target)),
            Family::Sliding => self.suits_sliding(target, tile),
            Family::Toeplitz => Toeplitz::new(*tile, self).is_some(),
            Family::Chained => self.suits_chained(target, tile),
            Family::Unstaged => self.has_whole_runs() && tile.threads(target) >= tile.n / 4,
            Family::Packed => {
                let rounds = target.packing(self.dtype) == Some(Packing::HalfRuns);
                let runs_along_k = self.a_loads.along_k && self.b_loads.along_k;
                runs_along_k && !(rounds && self.is_exact) && self.shares_out_loads(target, tile)
            }
            Family::Winograd => self.unit_stride_kernel() == Some([3, 3]) && !self.is_exact,
            Family::Halo => Halo::new(*tile, self, target).suits(self, target),
            Family::Diagonal => self.on_diagonal(tile).is_some_and(|merged| {
                let fills_fragments = |[_, n, k]: [u32; 3]| n == k && self.n <= n.into();
                target.fragment(self.dtype).is_some_and(fills_fragments)
                    && Halo::new(*tile, &merged, target).suits(&merged, target)
            }),
            Family::Coopmat2 => {
                let loads =
                    if tile.stages == 0 { self.has_tensor_layouts() } else { self.shares_out_loads(target, tile) };
                let span = self.place.map_or(self.partial_sums(), |[_, pitch]| self.batches() * self.m * pitch);
                loads && span < 1 << 29 && !self.stores_integers && !self.is_scattered
            }
        };
        suits
            && self.cover(target, tile).rows <= MAX_COUNT
            && tile.registers(self, target) <= target.profile().product.most_registers
            && tile.threads(target) <= target.capabilities.max_workgroup_threads
            && tile.shared_bytes(self, target) <= target.capabilities.shared_bytes
    }

    /// Whether places.glsl stores the sums.
    pub(super) fn has_known_places(&self, target: &Target, tile: &Tile) -> bool {
        target.knows_places() && self.stores_from_places(target, tile)
    }

    /// Whether places.glsl can store the sums, if their order is known.
    fn stores_from_places(&self, target: &Target, tile: &Tile) -> bool {
        let has_known_shape = matches!(target.fragment(self.dtype), Some([16, 16, _]));
        let is_own_family = matches!(
            tile.family,
            Family::Halo | Family::Diagonal | Family::Coopmat | Family::Streamed | Family::Stationary | Family::Chained
        ) || tile.family.holds_b();
        let width = if tile.family.holds_b() || tile.family == Family::Halo { 16 } else { 32 };
        let suits = is_own_family && tile.slices == 1 && self.b_loads.along_k;
        suits && has_known_shape && tile.part[1].is_multiple_of(width) && self.n.is_multiple_of(8)
    }

    fn suits_stationary(&self, target: &Target, tile: &Tile) -> bool {
        let (run, threads) = (4 * chunk_length(self.dtype) as u32, tile.threads(target));
        let shares_out = tile.k.is_multiple_of(run) && (4 * tile.n).is_multiple_of(threads);
        let runs_along_k = self.a_loads.along_k && self.b_loads.along_k;
        // It gains by its results, so they must be many and in whole chunks. Where `halo` can run, that loads far less.
        let gains = self.n >= tile.part[1].into()
            && self.n.is_multiple_of(8)
            && !(self.unit_stride_kernel().is_some() && self.has_whole_runs());
        self.k <= tile.k.into() && runs_along_k && shares_out && gains && self.suits_pads(target, tile)
    }

    /// Whether pads.glsl can store the sums. It has no totals of rows, which B's zero points would need.
    pub(super) fn suits_pads(&self, target: &Target, tile: &Tile) -> bool {
        let (lanes, quads) = (target.capabilities.subgroup_size, tile.part[1] / 4);
        let shares_out = |[rows, ..]: [u32; 3]| lanes.is_multiple_of(quads) && rows.is_multiple_of(lanes / quads);
        target.fragment(self.dtype).is_some_and(shares_out) && self.bytes.is_none_or(|[_, b]| b.zero_points.is_none())
    }

    /// Whether the steps are those of whole_steps.glsl, which was measured only where the places of sums are known.
    pub(super) fn takes_whole_steps(&self, target: &Target, tile: &Tile) -> bool {
        let gains = matches!(tile.family, Family::Coopmat | Family::Streamed | Family::Precut) && tile.slices == 1;
        gains && target.knows_places() && self.has_whole_runs() && self.has_narrow_offsets() && self.k >= tile.k.into()
    }

    /// Whether those steps load their patches as whole_taps.glsl does.
    pub(super) fn takes_whole_taps(&self, target: &Target, tile: &Tile) -> bool {
        self.takes_whole_steps(target, tile) && self.patches.is_some_and(|conv| conv.has_whole_taps(tile.k.into()))
    }

    /// Whether both operands are loaded in whole chunks along K.
    pub(super) fn has_whole_runs(&self) -> bool {
        [self.a_loads, self.b_loads].iter().all(|loads| loads.along_k && loads.access == Access::Whole)
    }

    /// The size of its kernel, if it is a convolution of stride 1 whose pixels are whole ones.
    pub(super) fn unit_stride_kernel(&self) -> Option<[u64; 2]> {
        let conv = self.patches.filter(|conv| conv.strides == [1, 1] && !conv.ends_halfway)?;
        let is_dilated_and_upsampled = conv.dilations != [1, 1] && conv.upsampled_size.is_some();
        let has_whole_pixels = (0..2).all(|axis| conv.subdivision(axis)[0] == 1);
        (has_whole_pixels && !is_dilated_and_upsampled).then_some(conv.kernel)
    }

    /// Dequantising needs a kernel that stages B, and a pair one whose sums pass through shared memory.
    fn right_suits(&self, tile: &Tile) -> bool {
        let is_whole = tile.n.is_multiple_of(16) && tile.k.is_power_of_two() && tile.k >= 16;
        match tile.family {
            _ if self.right == Right::default() => true,
            Family::Portable | Family::Packed | Family::Coopmat | Family::Streamed => is_whole,
            Family::Matvec => is_whole && self.right.blocks.is_none(),
            _ => false,
        }
    }

    /// The threads must cover whole runs of each operand's tile, and a row of the result's.
    fn shares_out_loads(&self, target: &Target, tile: &Tile) -> bool {
        let run = |along_k, lines| if along_k { tile.k } else { lines };
        let (runs, threads) =
            ([run(self.a_loads.along_k, tile.m), run(self.b_loads.along_k, tile.n)], tile.threads(target));
        runs.iter().all(|run| threads.is_multiple_of(run / chunk_length(self.dtype) as u32)) && threads >= tile.n / 4
    }

    fn has_tensor_layouts(&self) -> bool {
        let b_suits = match self.b_loads.along_k {
            true => self.b.transposed().has_tensor_layout(self.n, self.k),
            false => self.b.has_tensor_layout(self.k, self.n),
        };
        let whole = self.a_loads.access == Access::Whole && self.b_loads.access == Access::Whole;
        self.patches.is_none() && whole && self.a_loads.along_k && self.a.has_tensor_layout(self.m, self.k) && b_suits
    }
}
