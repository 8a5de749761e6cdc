//! The shared memory and the registers that a tile takes. These mirror the layouts in the shaders.

use super::halo::Halo;
use super::rolling::Rolling;
use super::tile::STATIONARY_SUBGROUPS;
use super::toeplitz::Toeplitz;
use super::{Family, Product, Tile};
use crate::matrix::{Access, chunk_length, element_bytes};
use crate::{Packing, Target};

impl Tile {
    /// The array that the kernel declares for operands and sums, in chunks of 16 bytes.
    pub(super) fn shared_chunks(&self, product: &Product, target: &Target) -> u32 {
        let Tile { m, n, k, slices, stages, .. } = *self;
        match self.family {
            Family::Portable | Family::Packed => {
                let transposed = u32::from(product.a_loads.along_k) + u32::from(product.b_loads.along_k);
                let gaps = transposed * (k / chunk_length(product.dtype) as u32).max(8);
                (stages * (self.words(product) * (m + n) / 4 + gaps)).max(slices * m / self.part[0] * n)
            }
            Family::Winograd => slices * (k * (m + n)).max(m / self.part[0] * n) / 4,
            Family::Coopmat | Family::F16x2 | Family::Precut => {
                self.fragment_chunks(product).max(self.slab_rows(product, target) * self.slab_row_chunks())
            }
            Family::Unstaged => self.slab_rows(product, target) * self.slab_row_chunks(),
            Family::Stationary => {
                let rows = self.family.fragment(target, product.dtype).map_or(0, |[rows, ..]| rows);
                let pad = (5 * self.part[0]).max(rows * (self.part[1] / 4 + 2));
                STATIONARY_SUBGROUPS * pad + n * (k / chunk_length(product.dtype) as u32 + 1)
            }
            Family::Persistent | Family::Sliding => product.persistent_chunks(target, self),
            Family::Rolling => {
                let pixels = Rolling::new(*self, product, target).map_or(0, |rolling| rolling.pixels());
                let stage = pixels * ((k / chunk_length(product.dtype) as u32) | 1);
                let rest = if product.has_known_places(target, self) { stage } else { m * self.slab_row_chunks() };
                (stage + rest).max(5 * n * slices)
            }
            Family::Chained => {
                let [pad, step] = product.chained_chunks(target, self);
                m / self.part[0] * pad + step
            }
            Family::Streamed => m * (stages * k / 8 + 1),
            Family::Coopmat2 if stages > 0 => self.fragment_chunks(product),
            Family::Halo | Family::Diagonal => Halo::new(*self, product, target).shared_chunks(),
            Family::Toeplitz => Toeplitz::shared_chunks(self),
            Family::Matvec => slices * m * n / 4,
            // In few sizes, as each is another shader.
            Family::Depthwise => (product.k.min(k.into()) as u32).next_power_of_two().max(32) * n / 4,
            Family::Coopmat2 | Family::Direct => 0,
        }
    }

    /// All of a workgroup's shared memory.
    pub(super) fn shared_bytes(&self, product: &Product, target: &Target) -> u32 {
        let others = match self.family {
            Family::Coopmat2 => target.capabilities.coopmat2_reserved_shared_bytes,
            Family::Diagonal => 16,
            Family::F16x2 | Family::Precut => 12 * (self.m + self.n) + 16,
            _ => product.bytes.and_then(|[_, b]| b.zero_points).map_or(0, |_| 4 * (self.m + self.n)),
        };
        let taps = match (self.family, product.patches, product.a_loads.access) {
            (Family::Stationary, Some(_), Access::Whole) => 2 * self.k / chunk_length(product.dtype) as u32,
            (Family::Stationary, Some(_), _) => self.k,
            _ => 0,
        };
        16 * (self.shared_chunks(product, target) + taps) + others
    }

    /// The words of shared memory that a step takes along K, in the kernels whose threads hold the sums.
    pub(super) fn words(&self, product: &Product) -> u32 {
        if self.family == Family::Packed { self.k * element_bytes(product.dtype) as u32 / 4 } else { self.k }
    }

    /// A thread's registers for sums, for the next step's operands, and for where its patches are.
    pub(super) fn registers(&self, product: &Product, target: &Target) -> u32 {
        let threads = self.threads(target);
        let sums = self.m * self.n * self.slices / threads;
        let chunks = |lines: u32| (lines * self.k / chunk_length(product.dtype) as u32).div_ceil(threads);
        let operands = if product.patches.is_some() { 4 + 3 } else { 4 } * chunks(self.m) + 4 * chunks(self.n);
        // A margin for bytes: zero points, and the totals of lines that those call for.
        let operands = operands + product.bytes.map_or(0, |_| 2 + chunks(self.n));
        match self.family {
            Family::Winograd => {
                let [blocks, filters] = [self.m, self.n].map(|lines| (lines * self.k).div_ceil(threads));
                sums + 20 * blocks + 9 * filters
            }
            Family::Packed if target.packing(product.dtype) == Some(Packing::HalfRuns) => 2 * sums + operands,
            // Fragments that do not run along K are gathered an element at a time.
            Family::Coopmat if !(product.a_loads.along_k && product.b_loads.along_k) => 8 + sums + operands,
            Family::Portable | Family::Packed | Family::Coopmat | Family::F16x2 | Family::Precut => sums + operands,
            Family::Streamed
            | Family::Unstaged
            | Family::Stationary
            | Family::Persistent
            | Family::Rolling
            | Family::Sliding
            | Family::Toeplitz
            | Family::Chained
            | Family::Coopmat2
            | Family::Halo
            | Family::Diagonal
            | Family::Matvec
            | Family::Depthwise
            | Family::Direct => 0,
        }
    }

    fn fragment_chunks(&self, product: &Product) -> u32 {
        let (pieces, chunk) = if self.family.takes_pieces() { (2, 8) } else { (1, chunk_length(product.dtype) as u32) };
        let depth = self.stages * pieces * self.k;
        let operand =
            |along_k, lines: u32| if along_k { lines * (depth / chunk + 1) } else { depth * (lines / chunk + 1) };
        let b = if self.family == Family::Precut { 0 } else { operand(product.b_loads.along_k, self.n) };
        operand(product.a_loads.along_k, self.m) + b
    }

    fn slab_row_chunks(&self) -> u32 {
        self.slices * (self.n / 4 + 2)
    }

    /// The rows of sums that pass through shared memory together: as many as fit where the operands were.
    pub(super) fn slab_rows(&self, product: &Product, target: &Target) -> u32 {
        if self.family == Family::Winograd {
            let (room, threads_down) = (self.k * (self.m + self.n) / self.n, self.m / self.part[0]);
            return threads_down << (room / threads_down).clamp(1, self.part[0]).ilog2();
        }
        let fragment_rows = self.family.fragment(target, product.dtype).map_or(self.part[0], |fragment| fragment[0]);
        let room = match self.family {
            Family::Unstaged => target.capabilities.shared_bytes / 16,
            // Its registers bound the workgroups of a compute unit long before this does.
            Family::Precut => target.capabilities.shared_bytes / 24,
            _ => self.fragment_chunks(product),
        };
        let fragments = self.part[0] / fragment_rows;
        let fit = |slabs: &u32| fragments.is_multiple_of(*slabs) && self.m / slabs * self.slab_row_chunks() <= room;
        self.m / (1..fragments).find(fit).unwrap_or(fragments)
    }
}
