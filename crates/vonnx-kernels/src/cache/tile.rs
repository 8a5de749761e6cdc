//! How decoding is shared out among workgroups.

use std::fmt;

use vonnx_ir::DType;

use super::Append;
use crate::Target;
use crate::matrix::chunk_length;

const FEWEST_THREADS: u32 = 64;
/// Fewer steps take less time than merging their splits would.
const FEWEST_SPLIT_STEPS: u64 = 4;
/// The most query heads that share a fragment, and the keys that a subgroup then takes in a step.
const FRAGMENT_ROWS: u32 = 8;
const FRAGMENT_KEYS: u32 = 16;

/// A workgroup takes `rows` query heads of one key head through one of `splits` parts of the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DecodeTile {
    pub rows: u32,
    pub threads: u32,
    /// How many keys and values a lane loads before it uses any.
    pub keys: u32,
    /// The most parts. The kernel uses fewer if there is not a step of work for each.
    pub splits: u32,
    /// The matrix units do its arithmetic, and `keys` is 1.
    pub in_fragments: bool,
}

impl DecodeTile {
    pub fn choose(append: &Append, target: &Target) -> DecodeTile {
        let scores = append.batch * append.heads * append.visible_keys();
        let gains = scores >= target.profile().decode.fragments_from * u64::from(target.capabilities.compute_units);
        let in_fragments = gains.then(|| DecodeTile::in_fragments(append, target));
        in_fragments
            .filter(|tile| tile.rows > 2 && tile.fits(append, target))
            .unwrap_or_else(|| DecodeTile::plain(append, target))
    }

    /// It [fits](DecodeTile::fits) only some heads and devices.
    pub fn in_fragments(append: &Append, target: &Target) -> DecodeTile {
        let rows = append.group().div_ceil(append.group().div_ceil(FRAGMENT_ROWS.into())) as u32;
        let (profile, units) = (target.profile().decode, u64::from(target.capabilities.compute_units));
        let tile = DecodeTile { rows, threads: profile.threads, keys: 1, splits: 1, in_fragments: true };
        // One such workgroup has all of a compute unit's registers.
        let threads = if tile.tiles(append) > units { tile.threads / 2 } else { tile.threads };
        DecodeTile { threads, ..tile }.filling(append, target, units)
    }

    fn plain(append: &Append, target: &Target) -> DecodeTile {
        let (limits, profile) = (&target.capabilities, target.profile().decode);
        // While the GPU has room, more workgroups finish sooner, although they read the same keys.
        let room = profile.resident_workgroups * u64::from(limits.compute_units);
        let most_rows = if append.batch * append.heads <= 2 * room { 2 } else { 4 };
        let own_chunks = append.chunks().div_ceil(lanes(append, target).into());
        let most_rows = (profile.lane_sums / (own_chunks * chunk_length(append.dtype))).clamp(1, most_rows);
        let rows = append.group().div_ceil(append.group().div_ceil(most_rows)) as u32;
        let chunks = if rows <= 2 && append.chunks() > 8 { profile.wide_chunks_ahead } else { profile.chunks_ahead };
        let threads = profile.threads.min(profile.most_subgroups * limits.subgroup_size);
        let keys = (chunks / own_chunks).max(1) as u32;
        let mut tile = DecodeTile { rows, threads, keys, splits: 1, in_fragments: false };
        while tile.shared_bytes(append, target) > limits.shared_bytes.into() && tile.threads > limits.subgroup_size {
            tile.threads /= 2;
        }
        // Many sequences take smaller workgroups, so that all start at once and each has less to merge.
        let fewest = FEWEST_THREADS.max(limits.subgroup_size).max(append.head_size as u32);
        while tile.tiles(append) * u64::from(tile.threads) > room * u64::from(threads) && tile.threads >= 2 * fewest {
            tile.threads /= 2;
        }
        tile.filling(append, target, room)
    }

    /// The same, with the splits that make so many workgroups.
    fn filling(self, append: &Append, target: &Target, room: u64) -> DecodeTile {
        let profile = target.profile().decode;
        let (filling, blocks) = ((room / self.tiles(append)).min(profile.most_splits), self.blocks(append, target));
        let filling = if blocks < FEWEST_SPLIT_STEPS { 1 } else { filling };
        DecodeTile { splits: filling.min(blocks).max(blocks.div_ceil(target.max_iterations())) as u32, ..self }
    }

    /// How many steps of a workgroup the keys take at most.
    pub fn blocks(&self, append: &Append, target: &Target) -> u64 {
        let block = match self.in_fragments {
            true => self.threads.div_ceil(target.capabilities.subgroup_size) * FRAGMENT_KEYS,
            false => self.threads / lanes(append, target) * self.keys,
        };
        append.visible_keys().div_ceil(block.into())
    }

    pub fn fits(&self, append: &Append, target: &Target) -> bool {
        let limits = &target.capabilities;
        limits.subgroup_shuffle
            && (!self.in_fragments || self.suits_fragments(append, target))
            && matches!(append.dtype, DType::F16 | DType::F32)
            && append.tokens == 1
            && append.head_size.is_multiple_of(chunk_length(append.dtype))
            && [self.rows, self.keys, self.splits].iter().all(|&size| size > 0)
            && (self.rows + 2..=limits.max_workgroup_threads).contains(&self.threads)
            && self.threads.is_multiple_of(limits.subgroup_size)
            && self.shared_bytes(append, target) <= limits.shared_bytes.into()
    }

    /// Wider heads would overfill the registers.
    fn suits_fragments(&self, append: &Append, target: &Target) -> bool {
        let has_places = target.fragment(append.dtype).and(target.capabilities.fragment_order).is_some();
        let is_whole = append.codes.is_none() && matches!(append.head_size, 64 | 128);
        has_places && is_whole && self.rows <= FRAGMENT_ROWS && self.keys == 1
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
        let DecodeTile { rows, threads, keys, splits, in_fragments } = self;
        let keys = if *in_fragments { "fragments".to_owned() } else { format!("{keys} keys") };
        write!(f, "{rows} rows, {threads} threads, {keys}, {splits} splits")
    }
}
