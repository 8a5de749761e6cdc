//! How decoding is shared out among workgroups.

use std::fmt;

use vonnx_ir::DType;

use super::Append;
use crate::Target;
use crate::matrix::chunk_length;

const FEWEST_THREADS: u32 = 64;

/// A workgroup takes `rows` query heads of one key head through one of `splits` parts of the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DecodeTile {
    pub rows: u32,
    pub threads: u32,
    /// How many keys and values a lane loads before it uses any.
    pub keys: u32,
    /// The most parts. The kernel uses fewer if there is not a step of work for each.
    pub splits: u32,
}

impl DecodeTile {
    pub fn choose(append: &Append, target: &Target) -> DecodeTile {
        let (limits, profile) = (&target.capabilities, target.profile().decode);
        // While the GPU has room, more workgroups finish sooner, although they read the same keys.
        let room = profile.resident_workgroups * u64::from(limits.compute_units);
        let most_rows = if append.batch * append.heads <= 2 * room { 2 } else { 4 };
        let own_chunks = append.chunks().div_ceil(lanes(append, target).into());
        let most_rows = (profile.lane_sums / (own_chunks * chunk_length(append.dtype))).clamp(1, most_rows);
        let rows = append.group().div_ceil(append.group().div_ceil(most_rows)) as u32;
        let chunks = if rows <= 2 && append.chunks() > 8 { profile.wide_chunks_ahead } else { profile.chunks_ahead };
        let threads = profile.threads.min(profile.most_subgroups * limits.subgroup_size);
        let mut tile = DecodeTile { rows, threads, keys: (chunks / own_chunks).max(1) as u32, splits: 1 };
        while tile.shared_bytes(append, target) > limits.shared_bytes.into() && tile.threads > limits.subgroup_size {
            tile.threads /= 2;
        }
        // Many sequences take smaller workgroups, so that all start at once and each has less to merge.
        let fewest = FEWEST_THREADS.max(limits.subgroup_size).max(append.head_size as u32);
        while tile.tiles(append) * u64::from(tile.threads) > room * u64::from(threads) && tile.threads >= 2 * fewest {
            tile.threads /= 2;
        }
        let filling = (room / tile.tiles(append)).min(profile.most_splits);
        let blocks = tile.blocks(append, target);
        tile.splits = filling.min(blocks).max(blocks.div_ceil(target.max_iterations())) as u32;
        tile
    }

    /// How many steps of a workgroup the keys take at most.
    pub fn blocks(&self, append: &Append, target: &Target) -> u64 {
        append.visible_keys().div_ceil((self.threads / lanes(append, target) * self.keys).into())
    }

    pub fn fits(&self, append: &Append, target: &Target) -> bool {
        let limits = &target.capabilities;
        limits.subgroup_shuffle
            && matches!(append.dtype, DType::F16 | DType::F32)
            && append.tokens == 1
            && append.head_size.is_multiple_of(chunk_length(append.dtype))
            && [self.rows, self.keys, self.splits].iter().all(|&size| size > 0)
            && (self.rows + 2..=limits.max_workgroup_threads).contains(&self.threads)
            && self.threads.is_multiple_of(limits.subgroup_size)
            && self.shared_bytes(append, target) <= limits.shared_bytes.into()
    }

    pub(super) fn row_tiles(&self, append: &Append) -> u64 {
        append.group().div_ceil(self.rows.into())
    }

    pub(super) fn tiles(&self, append: &Append) -> u64 {
        append.batch * append.kv_heads * self.row_tiles(append)
    }

    /// Of what a subgroup or a split has found.
    pub(super) fn partial_bytes(&self, append: &Append) -> u64 {
        u64::from(self.rows) * (4 * append.head_size + 16)
    }

    /// Mirrors the declarations in the shader.
    fn shared_bytes(&self, append: &Append, target: &Target) -> u64 {
        let subgroups = u64::from(self.threads / target.capabilities.subgroup_size);
        let fresh = u64::from(self.rows + 2) * 4 * append.head_size;
        fresh + subgroups * self.partial_bytes(append) + 4 * u64::from(self.threads) + 16
    }
}

/// How many lanes share a key.
pub(super) fn lanes(append: &Append, target: &Target) -> u32 {
    (append.chunks() as u32).next_power_of_two().min(target.capabilities.subgroup_size)
}

impl fmt::Display for DecodeTile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let DecodeTile { rows, threads, keys, splits } = self;
        write!(f, "{rows} rows, {threads} threads, {keys} keys, {splits} splits")
    }
}
