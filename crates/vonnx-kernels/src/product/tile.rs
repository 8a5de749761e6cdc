//! The tiles that a product may be cut into.

use std::fmt;

use vonnx_gpu::Tier;
use vonnx_ir::DType;
use vonnx_profiles::kernels::ProductTile;

use super::Family;
use crate::Target;
use crate::matrix::{chunk_length, element_bytes};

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
/// The subgroups that take turns at the rows of a `Stationary` tile.
pub(super) const STATIONARY_SUBGROUPS: u32 = 4;

impl Tile {
    pub const DIRECT: Tile = tile(Family::Direct, [1, 1, 1], [1, 1], 1, 0, 1);

    /// Every tile that `target` has for inputs of `dtype`.
    pub fn all(target: &Target, dtype: DType) -> impl Iterator<Item = Tile> {
        Family::ALL.into_iter().flat_map(move |family| Tile::of(family, target, dtype))
    }

    fn of(family: Family, target: &Target, dtype: DType) -> impl Iterator<Item = Tile> {
        let profile = target.profile().product;
        let listed = match family {
            _ if !family.serves(target, dtype) => &[],
            Family::Portable => profile.portable_tiles,
            Family::Packed => profile.packed_tiles,
            Family::Winograd => profile.winograd_tiles,
            Family::Coopmat => profile.coopmat_tiles,
            Family::Streamed => profile.streamed_tiles,
            Family::Unstaged => profile.unstaged_tiles,
            Family::Stationary => profile.stationary_tiles,
            Family::Persistent => profile.persistent_tiles,
            Family::Rolling => profile.rolling_tiles,
            Family::Sliding => profile.sliding_tiles,
            Family::Toeplitz => profile.toeplitz_tiles,
            Family::Chained => profile.chained_tiles,
            Family::F16x2 => profile.f16x2_tiles,
            Family::Precut => profile.precut_tiles,
            Family::Coopmat2 => profile.coopmat2_tiles,
            Family::Halo => profile.halo_tiles,
            Family::Diagonal => profile.diagonal_tiles,
            Family::Depthwise => profile.depthwise_tiles,
            Family::Matvec | Family::Direct => &[],
        };
        let listed = listed.iter().map(move |&ProductTile { size, part, slices, stages }| {
            tile(family, size, part, slices, stages, if stages == 0 { 2 } else { 1 }).scaled(target, dtype)
        });
        let chunk = chunk_length(dtype) as u32;
        // A thread takes four columns that run along K, or else a chunk of columns; in f32 those are the same.
        let matvec = (4..=chunk).step_by(4).flat_map(move |width| {
            [(1, chunk / 2), (profile.matvec_rows, 2)].map(|(m, ahead)| {
                let ahead = if target.profile().unrolls { ahead * 4 / width } else { 1 };
                tile(Family::Matvec, [m, 4 * width, 32 * chunk], [m, width], 32, 0, ahead)
            })
        });
        let unlisted = matches!(family, Family::Matvec | Family::Direct) && family.serves(target, dtype);
        let unlisted = unlisted.then(|| matvec.chain([Tile::DIRECT])).into_iter().flatten();
        listed.chain(unlisted.filter(move |tile| tile.family == family))
    }

    /// A tile as profiles list it, for fragments of 16 x 16 x 16 or with K in words, as `target` needs it.
    pub fn scaled(self, target: &Target, dtype: DType) -> Tile {
        match (self.family, self.family.fragment(target, dtype)) {
            (Family::Packed, _) => Tile { k: self.k * 4 / element_bytes(dtype) as u32, ..self },
            (Family::Coopmat2, _) | (_, None) => self,
            (_, Some([m, n, k])) => {
                let (part, k) = ([self.part[0] * m / 16, self.part[1] * n / 16], k.max(chunk_length(dtype) as u32));
                // A K that is no multiple of 16 is the very channels of a first layer.
                let k = if self.k.is_multiple_of(16) { self.k * k / 16 } else { self.k };
                Tile { m: self.m * m / 16, n: self.n * n / 16, k, part, ..self }
            }
        }
    }

    /// The height and width of a thread's pixels in the depthwise kernel. More than 8 lie in two rows.
    pub(super) fn strip(&self) -> [u32; 2] {
        let rows = self.part[0].div_ceil(8);
        [rows, self.part[0] / rows]
    }

    pub(super) fn threads(&self, target: &Target) -> u32 {
        let parts = self.m * self.n / (self.part[0] * self.part[1]) * self.slices;
        match self.family {
            Family::Stationary => STATIONARY_SUBGROUPS * target.capabilities.subgroup_size,
            family if family.uses_matrix_units() => parts * target.capabilities.subgroup_size,
            Family::Direct => FLAT_THREADS,
            _ => parts,
        }
    }
}

impl Family {
    /// The shape of its fragments, if it has them for inputs of `dtype`.
    pub(super) fn fragment(self, target: &Target, dtype: DType) -> Option<[u32; 3]> {
        target.fragment(if self.takes_pieces() { DType::F16 } else { dtype }).filter(|_| self.uses_matrix_units())
    }

    /// Whether it is worth trying on `target` for inputs of `dtype`.
    pub(super) fn serves(self, target: &Target, dtype: DType) -> bool {
        self.can_run(target, dtype) && (self != Family::Portable || target.fragment(dtype).is_none())
    }

    pub(super) fn can_run(self, target: &Target, dtype: DType) -> bool {
        let has_fragments = self.fragment(target, dtype).is_some();
        match self {
            Family::Packed => target.packing(dtype).is_some(),
            Family::Coopmat
            | Family::Stationary
            | Family::Halo
            | Family::Persistent
            | Family::Rolling
            | Family::Sliding => has_fragments,
            Family::Streamed | Family::Unstaged => {
                target.knows_places() && self.fragment(target, dtype) == Some([16; 3]) && dtype.is_float()
            }
            Family::Diagonal => has_fragments && dtype.is_float(),
            Family::Toeplitz => {
                let has_places =
                    target.capabilities.fragment_order.is_some() && target.capabilities.subgroup_size == 32;
                has_places && self.fragment(target, dtype) == Some([16; 3]) && dtype == DType::F16
            }
            Family::Chained => has_fragments && dtype == DType::F16,
            Family::Coopmat2 => has_fragments && target.tier == Tier::Coopmat2 && dtype == DType::F16,
            Family::F16x2 | Family::Precut => {
                has_fragments && target.capabilities.subgroup_arithmetic && dtype == DType::F32
            }
            Family::Winograd => dtype.is_float() && target.fragment(dtype).is_none(),
            Family::Portable | Family::Matvec | Family::Depthwise | Family::Direct => dtype.is_float(),
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.family {
            Family::Direct => f.write_str(self.family.name()),
            Family::Depthwise => write!(f, "depthwise {}x{} by {}", self.m, self.n, self.part[0]),
            Family::Toeplitz => write!(f, "toeplitz {}x{}", self.m, self.n),
            family => write!(f, "{} {}x{}x{}", family.name(), self.m, self.n, self.k),
        }
    }
}
