//! The tiles that a product may be cut into, and which of them fit a product and a device.

use std::fmt;

use vonnx_gpu::Tier;
use vonnx_ir::DType;
use vonnx_profiles::kernels::ProductTile;

use super::Product;
use super::halo::Halo;
use crate::matrix::{Access, MAX_COUNT, chunk_length};
use crate::{Right, Target};

/// A kernel template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// Sums in each thread's registers.
    Portable,
    /// Sums in each subgroup's cooperative matrices.
    Coopmat,
    /// Sums in one cooperative matrix of the workgroup, whose loads the driver stages.
    Coopmat2,
    /// As `Coopmat`, for a 3 x 3 convolution whose pixels are staged once for all taps.
    Halo,
    /// Few rows; B goes straight to registers.
    Matvec,
    /// A convolution whose groups have one channel, or a few.
    Depthwise,
    /// A thread for each element of the result.
    Direct,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Family::Portable => "portable",
            Family::Coopmat => "coopmat",
            Family::Coopmat2 => "coopmat2",
            Family::Halo => "halo",
            Family::Matvec => "matvec",
            Family::Depthwise => "depthwise",
            Family::Direct => "direct",
        }
    }
}

/// The work of one workgroup, and how it is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub family: Family,
    pub m: u32,
    pub n: u32,
    /// The step along K.
    pub k: u32,
    /// The rows and columns of one thread or, on matrix units, one subgroup.
    pub part: [u32; 2],
    /// How many sets of parts share out each step.
    pub slices: u32,
    /// Steps held in shared memory: 1 or 2, or 0 where the kernel stages nothing itself.
    pub stages: u32,
    /// Steps that are unrolled so that their loads overlap, where the kernel stages nothing.
    pub ahead: u32,
}

const fn tile(family: Family, [m, n, k]: [u32; 3], part: [u32; 2], slices: u32, stages: u32, ahead: u32) -> Tile {
    Tile { family, m, n, k, part, slices, stages, ahead }
}

/// The threads of the kernels that give each thread its own results.
pub(super) const FLAT_THREADS: u32 = 128;

impl Tile {
    pub const DIRECT: Tile = tile(Family::Direct, [1, 1, 1], [1, 1], 1, 0, 1);

    /// Every tile that `target` has for inputs of `dtype`.
    pub fn all(target: &Target, dtype: DType) -> impl Iterator<Item = Tile> {
        let (fragment, profile) = (target.fragment(dtype), target.profile().product);
        let (family, own) = match fragment {
            None => (Family::Portable, profile.portable_tiles),
            Some(_) => (Family::Coopmat, profile.coopmat_tiles),
        };
        let has_wide = fragment.is_some() && target.tier == Tier::Coopmat2 && dtype == DType::F16;
        let wide = if has_wide { profile.coopmat2_tiles } else { &[] };
        let chunk = chunk_length(dtype) as u32;
        // A thread takes four columns that run along K, or else a chunk of columns; in f32 those are the same.
        let widths = (4..=chunk).step_by(4);
        let matvec = widths.flat_map(move |width| {
            [(1, chunk / 2), (profile.matvec_rows, 2)].map(|(m, ahead)| {
                let ahead = if target.profile().unrolls { ahead * 4 / width } else { 1 };
                tile(Family::Matvec, [m, 4 * width, 32 * chunk], [m, width], 32, 0, ahead)
            })
        });
        let depthwise = tile(Family::Depthwise, [16 * chunk, 32, 96], [4, chunk], 1, 0, 1);
        let own = own.iter().map(move |listed| Tile::listed(family, listed).scaled(fragment.unwrap_or([16; 3])));
        let wide = wide.iter().map(|listed| Tile::listed(Family::Coopmat2, listed));
        let halo = fragment.into_iter().flat_map(|shape| {
            profile.halo_tiles.iter().map(move |listed| Tile::listed(Family::Halo, listed).scaled(shape))
        });
        own.chain(wide).chain(halo).chain(matvec).chain([depthwise, Tile::DIRECT])
    }

    fn listed(family: Family, &ProductTile { size, part, slices, stages }: &ProductTile) -> Tile {
        tile(family, size, part, slices, stages, if stages == 0 { 2 } else { 1 })
    }

    /// A tile made for fragments of 16 x 16 x 16, for these instead.
    pub fn scaled(self, [m, n, k]: [u32; 3]) -> Tile {
        let part = [self.part[0] * m / 16, self.part[1] * n / 16];
        Tile { m: self.m * m / 16, n: self.n * n / 16, k: self.k * k / 16, part, ..self }
    }

    pub(super) fn uses_matrix_units(&self) -> bool {
        matches!(self.family, Family::Coopmat | Family::Coopmat2 | Family::Halo)
    }

    pub(super) fn threads(&self, target: &Target) -> u32 {
        let parts = self.m * self.n / (self.part[0] * self.part[1]) * self.slices;
        match self.family {
            Family::Coopmat | Family::Coopmat2 | Family::Halo => parts * target.capabilities.subgroup_size,
            Family::Direct => FLAT_THREADS,
            _ => parts,
        }
    }

    /// The shared memory that the kernel declares, in chunks of 16 bytes. Mirrors the layouts in the shaders.
    pub(super) fn shared_chunks(&self, product: &Product, target: &Target) -> u32 {
        let Tile { m, n, k, slices, stages, .. } = *self;
        match self.family {
            Family::Portable => {
                let transposed = u32::from(product.a_loads.along_k) + u32::from(product.b_loads.along_k);
                let gaps = transposed * (k / chunk_length(product.dtype) as u32).max(8);
                (stages * (k * (m + n) / 4 + gaps)).max(slices * m / self.part[0] * n)
            }
            Family::Coopmat => {
                self.fragment_chunks(product).max(self.slab_rows(product, target) * self.slab_row_chunks())
            }
            Family::Coopmat2 if stages > 0 => self.fragment_chunks(product),
            Family::Halo => Halo::new(*self, product, target).shared_chunks(),
            Family::Matvec => slices * m * n / 4,
            Family::Depthwise => k * n / 4,
            Family::Coopmat2 | Family::Direct => 0,
        }
    }

    /// A thread's registers for sums, for the next step's operands, and for where its patches are.
    fn registers(&self, product: &Product, target: &Target) -> u32 {
        let threads = self.threads(target);
        let chunks = |lines: u32| (lines * self.k / chunk_length(product.dtype) as u32).div_ceil(threads);
        let for_a = if product.patches.is_some() { 4 + 3 } else { 4 };
        // Fragments that do not run along K are gathered an element at a time.
        let is_across = self.family == Family::Coopmat && !(product.a_loads.along_k && product.b_loads.along_k);
        8 * u32::from(is_across) + self.m * self.n * self.slices / threads + for_a * chunks(self.m) + 4 * chunks(self.n)
    }

    fn fragment_chunks(&self, product: &Product) -> u32 {
        let depth = self.stages * self.k;
        let operand = |along_k, lines: u32| if along_k { lines * (depth / 8 + 1) } else { depth * (lines / 8 + 1) };
        operand(product.a_loads.along_k, self.m) + operand(product.b_loads.along_k, self.n)
    }

    fn slab_row_chunks(&self) -> u32 {
        self.slices * (self.n / 4 + 2)
    }

    /// The rows of sums that leave the matrix units together: as many as fit where the operands were.
    pub(super) fn slab_rows(&self, product: &Product, target: &Target) -> u32 {
        let fragment_rows = target.fragment(product.dtype).map_or(self.part[0], |fragment| fragment[0]);
        let (room, fragments) = (self.fragment_chunks(product), self.part[0] / fragment_rows);
        let fit = |slabs: &u32| fragments.is_multiple_of(*slabs) && self.m / slabs * self.slab_row_chunks() <= room;
        self.m / (1..fragments).find(fit).unwrap_or(fragments)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.family {
            Family::Direct => f.write_str(self.family.name()),
            family => write!(f, "{} {}x{}x{}", family.name(), self.m, self.n, self.k),
        }
    }
}

impl Product {
    /// Whether the kernel of `tile` can compute this product within the device's limits.
    pub fn accepts(&self, target: &Target, tile: &Tile) -> bool {
        let chunk = chunk_length(self.dtype) as u32;
        let on_matrix_units = target.fragment(self.dtype).is_some();
        let suits = match tile.family {
            _ if !self.right_suits(tile) => false,
            Family::Direct => {
                return self.batches() * self.m * self.n <= MAX_COUNT && self.k <= target.max_iterations();
            }
            Family::Depthwise => self.is_depthwise() && self.k <= tile.k.into(),
            Family::Matvec => {
                let width = if self.b_loads.along_k { 4 } else { chunk };
                self.patches.is_none() && tile.part[1] == width && self.m <= 4 * u64::from(tile.m)
            }
            Family::Portable => self.shares_out_loads(target, tile),
            Family::Coopmat => on_matrix_units && self.shares_out_loads(target, tile),
            Family::Halo => on_matrix_units && Halo::new(*tile, self, target).suits(self, target),
            Family::Coopmat2 => {
                let loads =
                    if tile.stages == 0 { self.has_tensor_layouts() } else { self.shares_out_loads(target, tile) };
                let span = self.place.map_or(self.partial_sums(), |[_, pitch]| self.batches() * self.m * pitch);
                on_matrix_units && target.tier == Tier::Coopmat2 && loads && span < 1 << 29
            }
        };
        let limits = &target.capabilities;
        let reserved = if tile.family == Family::Coopmat2 { limits.coopmat2_reserved_shared_bytes } else { 0 };
        let spills = matches!(tile.family, Family::Portable | Family::Coopmat)
            && tile.registers(self, target) > target.profile().product.most_registers;
        suits
            && !spills
            && tile.threads(target) <= limits.max_workgroup_threads
            && 16 * tile.shared_chunks(self, target) + reserved <= limits.shared_bytes
    }

    /// Dequantising needs a kernel that stages B, and a pair one whose sums pass through shared memory.
    fn right_suits(&self, tile: &Tile) -> bool {
        let is_whole = tile.n.is_multiple_of(16) && tile.k.is_power_of_two() && tile.k >= 16;
        match tile.family {
            _ if self.right == Right::default() => true,
            Family::Portable | Family::Coopmat => is_whole,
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
