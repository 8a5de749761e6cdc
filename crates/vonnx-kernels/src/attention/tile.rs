//! The tiles that attention may be cut into, which of them fit, and what they cost.

use std::fmt;

use vonnx_ir::DType;
use vonnx_profiles::kernels::AttentionRates;

use super::Attention;
use crate::Target;
use crate::matrix::{Access, chunk_length};

/// An attention template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionFamily {
    Portable,
    /// On cooperative matrices, with the softmax in shared memory.
    Coopmat,
    /// The same with the softmax in registers, where the places of a fragment's elements are known.
    Places,
    /// The same for f32, in three pieces of bf16.
    Bf16x3,
}

use AttentionFamily::*;

impl AttentionFamily {
    pub const ALL: [AttentionFamily; 4] = [Portable, Coopmat, Places, Bf16x3];

    pub fn name(self) -> &'static str {
        match self {
            Portable => "portable",
            Coopmat => "coopmat",
            Places => "places",
            Bf16x3 => "bf16x3",
        }
    }

    /// The shape of its fragments, if it has them for inputs of `dtype`.
    pub(super) fn fragment(self, target: &Target, dtype: DType) -> Option<[u32; 3]> {
        match self {
            Portable => None,
            Coopmat | Places => target.fragment(dtype),
            Bf16x3 => target.fragment(DType::BF16).filter(|_| dtype == DType::F32),
        }
    }

    /// Whether several workgroups can share out the keys.
    fn splits(self) -> bool {
        matches!(self, Portable | Bf16x3)
    }

    /// The best that `target` has for inputs of `dtype`.
    fn best(target: &Target, dtype: DType) -> AttentionFamily {
        let knows_places = target.knows_places() && !target.profile().attention.places_tiles.is_empty();
        match target.fragment(dtype) {
            Some([16, 16, 16]) if knows_places => Places,
            Some(_) => Coopmat,
            None => Portable,
        }
    }
}

/// A workgroup takes `queries` queries of one head through all the keys, `keys` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionTile {
    pub family: AttentionFamily,
    pub queries: u32,
    pub keys: u32,
    pub threads: u32,
    /// The fragments of queries that a subgroup takes: 1, or 2 in the `places` family.
    pub bands: u32,
    /// The subgroups that share out the columns of a head, for one band.
    pub slices: u32,
    /// The workgroups that share out the keys, where the family allows. A second dispatch then merges their sums.
    pub splits: u32,
}

/// The widest head of which a subgroup has the registers for two bands.
const MAX_BANDED: u64 = 64;
/// The same for the pieces of f32 queries.
const MAX_IN_PIECES: u64 = 80;
/// What hiding the keys past the end adds to a last step, as a share of its softmax.
const HIDING_COST: f32 = 0.75;
const SPLITS: [u32; 9] = [2, 3, 4, 6, 8, 12, 16, 24, 32];
const MOST_WORKGROUPS_A_UNIT: u64 = 6;
/// With the widest values, their elements still have indices of 32 bits.
const MOST_PARTIAL_ROWS: u64 = 1 << 22;
const WIDEST_PANEL: u32 = 40;

/// The columns of a head that the portable kernel holds in shared memory at once, chosen to need little padding.
pub(super) fn panel(target: &Target, size: u64) -> u32 {
    let widest = if target.capabilities.shared_bytes >= 32 << 10 { WIDEST_PANEL } else { 32 };
    (size as u32).div_ceil((size as u32).div_ceil(widest)).next_multiple_of(8)
}

impl AttentionTile {
    /// Every tile that `target` has for inputs of `dtype`.
    pub fn all(target: &Target, dtype: DType) -> impl Iterator<Item = AttentionTile> {
        let profile = target.profile().attention;
        let portable = profile.portable_tiles.iter().map(|&[queries, keys]| AttentionTile {
            family: Portable,
            queries,
            keys,
            threads: 128,
            bands: 1,
            slices: 1,
            splits: 1,
        });
        let on_matrix_units = target.fragment(dtype).into_iter().flat_map(move |[rows, _, _]| {
            let (family, subgroup_size) = (AttentionFamily::best(target, dtype), target.capabilities.subgroup_size);
            let tiles = if family == Places { profile.places_tiles } else { profile.coopmat_tiles };
            tiles.iter().map(move |&[queries, keys, bands, slices]| AttentionTile {
                family,
                queries: queries / 16 * rows,
                keys,
                threads: queries / 16 / bands * slices * subgroup_size,
                bands,
                slices,
                splits: 1,
            })
        });
        let has_pieces = Bf16x3.fragment(target, dtype) == Some([16; 3]) && target.knows_places();
        let in_pieces = profile.bf16x3_tiles.iter().filter(move |_| has_pieces).map(|&[queries, keys]| AttentionTile {
            family: Bf16x3,
            queries,
            keys,
            threads: 2 * queries,
            bands: 1,
            slices: 1,
            splits: 1,
        });
        portable.chain(on_matrix_units).chain(in_pieces)
    }

    /// The floats in a query's row of the shared memory where its scores, or only its sums, leave the matrix units.
    pub(super) fn pad_columns(&self) -> u32 {
        match (self.family, self.slices) {
            (Places, 1) => 32,
            (Places, _) => self.keys,
            _ => self.keys.max(32),
        }
    }

    pub(super) fn value_tiles(&self, target: &Target, value_size: u64) -> u64 {
        value_size.div_ceil(self.values(target, value_size).into())
    }

    /// The columns of the values that one workgroup takes, padded.
    pub(super) fn values(&self, target: &Target, value_size: u64) -> u32 {
        // A thread of the portable kernel has room for more columns where it has fewer queries.
        let times = if self.family == Portable { (64 / self.queries).max(1) } else { self.slices };
        let most = target.profile().attention.most_values * u64::from(times);
        let share = value_size.div_ceil(value_size.div_ceil(most));
        self.padded(target, share)
    }

    /// Rounds up to whole panels or fragments.
    pub(super) fn padded(&self, target: &Target, size: u64) -> u32 {
        (size as u32).next_multiple_of(if self.family == Portable { panel(target, size) } else { 16 * self.slices })
    }

    pub(super) fn value_panel(&self, target: &Target, value_size: u64) -> u32 {
        panel(target, self.values(target, value_size).into())
    }

    pub(super) fn workgroups(&self, attention: &Attention, target: &Target) -> u64 {
        let query_tiles = attention.q_len.div_ceil(self.queries.into());
        let tiles = attention.batch * attention.heads * query_tiles * self.value_tiles(target, attention.value_size);
        tiles * u64::from(self.splits)
    }

    /// The steps that one workgroup takes, at most.
    fn steps(&self, attention: &Attention) -> u64 {
        attention.kv_len.div_ceil(self.keys.into()).div_ceil(self.splits.into())
    }

    /// Itself, and with each number of splits that shortens its steps while the device has room for more workgroups.
    pub(super) fn with_splits(self, attention: &Attention, target: &Target) -> impl Iterator<Item = Self> + use<> {
        let room = MOST_WORKGROUPS_A_UNIT * u64::from(target.capabilities.compute_units);
        let most = (room / self.workgroups(attention, target).max(1)).min(self.steps(attention));
        let splits = SPLITS.into_iter().take_while(move |&splits| self.family.splits() && u64::from(splits) <= most);
        [1].into_iter().chain(splits).map(move |splits| AttentionTile { splits, ..self })
    }

    /// The shared memory that the kernel declares, in chunks of 16 bytes. Mirrors the layouts in the shaders.
    fn shared_chunks(&self, target: &Target, [head_size, value_size]: [u64; 2], of_mask: u32) -> u32 {
        let AttentionTile { queries, keys, .. } = *self;
        let scores = queries / self.bands * self.slices * (self.pad_columns() / 4 + 1);
        let [key_pitch, value_pitch] =
            [self.padded(target, head_size), self.values(target, value_size)].map(|size| (size / 8) | 1);
        match self.family {
            Portable => {
                let (pitch, value_panel) = (panel(target, head_size) / 4 + 1, self.value_panel(target, value_size));
                queries * (pitch + 2) + scores + (keys * pitch).max(value_panel * (keys / 4 + 1))
            }
            Bf16x3 => keys * (3 * (self.padded(target, head_size) + self.values(target, value_size)) / 8 + 2),
            Places if self.slices == 1 => {
                (self.bands * keys * (key_pitch + value_pitch) + of_mask).max(scores).max(queries * key_pitch)
            }
            _ => (keys * (key_pitch + value_pitch) + scores).max(queries * key_pitch),
        }
    }

    /// The most loop iterations that a thread takes, with or without the loops that are unrolled only for speed.
    pub(super) fn iterations(&self, attention: &Attention, target: &Target, unrolled: bool) -> u64 {
        let (head_size, value_size) = (attention.head_size, attention.value_size);
        let panels = self.padded(target, head_size).div_ceil(panel(target, head_size))
            + self.values(target, value_size).div_ceil(self.value_panel(target, value_size));
        let per_step = 1 + panels * if unrolled { 1 } else { 1 + (self.keys / 4).max(WIDEST_PANEL / 4) };
        self.steps(attention) * u64::from(per_step)
    }

    pub(super) fn fits(&self, target: &Target, head_size: u64, value_size: u64) -> bool {
        let limits = &target.capabilities;
        self.threads <= limits.max_workgroup_threads
            && 16 * self.shared_chunks(target, [head_size, value_size], 0) <= limits.shared_bytes
    }

    /// On matrix units, those of a thread for the next step's operands, the queries, the sums and the scores.
    fn registers(&self, attention: &Attention, target: &Target) -> f32 {
        let (keys, values) = (self.keys as f32, self.values(target, attention.value_size) as f32);
        let width = self.padded(target, attention.head_size) as f32 + values;
        keys * width / 2.0 / self.threads as f32 + (width + values) / 4.0 / self.slices as f32 + keys / 2.0
    }

    /// An estimate in clock cycles.
    pub(super) fn cost(&self, attention: &Attention, target: &Target) -> f32 {
        let profile = target.profile().attention;
        let AttentionRates {
            products_per_cycle: products,
            scores_per_cycle: scores,
            loaded_per_cycle: loaded,
            results_per_cycle: results,
            column_latency: latency,
        } = match self.family {
            Portable => profile.portable,
            Coopmat => profile.coopmat,
            Places => profile.places,
            Bf16x3 => profile.bf16x3,
        };
        let turns = self.workgroups(attention, target).div_ceil(target.capabilities.compute_units.max(1).into()) as f32;
        let (mut steps, slices) = (self.steps(attention) as f32, self.slices as f32);
        // Each slice adds up the products of all.
        let mut scores = scores / (0.45 * slices * slices).max(1.0);
        if self.bands == 2 {
            // Steps that keep their peaks are quicker, but the first and the last take the bands one after the other.
            (scores, steps) = (1.5 * scores, steps + 2.0);
        }
        let (queries, keys, values) =
            (self.queries as f32, self.keys as f32, self.values(target, attention.value_size) as f32);
        let width = self.padded(target, attention.head_size) as f32 + values;
        let step_work = keys * (queries * (width / products + 1.0 / scores) + width / loaded);
        // Workgroups that are resident together wait together.
        let waits = steps * (1.0 + (turns - 1.0) * self.threads as f32 / profile.resident_threads);
        let spills = self.family == Places && self.registers(attention, target) > profile.spills_from;
        let slowdown = if spills { 2.0 } else { 1.0 };
        let hides_keys = self.family == Places && !attention.kv_len.is_multiple_of(self.keys.into());
        let hiding = if hides_keys { HIDING_COST * keys * queries / scores } else { 0.0 };
        let work = turns * (steps * step_work + hiding + queries * values / results);
        let product = target.profile().product;
        let merging = product.dispatch_latency + turns * queries * values / product.merged_sums_per_cycle;
        let panels = panel(target, attention.head_size) + self.value_panel(target, attention.value_size);
        let unrolled = match self.family {
            Portable => (self.queries * self.keys / self.threads * panels) as f32,
            Bf16x3 => keys * width / 4.0,
            Coopmat | Places => 0.0,
        };
        let fetching = unrolled * profile.fetch_latency;
        slowdown * (work + waits * width / slices * latency) + fetching + if self.splits > 1 { merging } else { 0.0 }
    }
}

impl fmt::Display for AttentionTile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}x{}", self.family.name(), self.queries, self.keys)?;
        match (self.bands, self.slices) {
            (1, 1) if self.splits > 1 => write!(f, " split {}", self.splits),
            (1, 1) => Ok(()),
            (1, slices) => write!(f, " in {slices} slices"),
            (bands, _) => write!(f, " in {bands} bands"),
        }
    }
}

impl Attention {
    /// Whether the kernel of `tile` can compute this attention within the device's limits.
    pub fn accepts(&self, target: &Target, tile: &AttentionTile) -> bool {
        let (limits, profile) = (&target.capabilities, target.profile().attention);
        let widest = self.head_size.max(self.value_size);
        let has_places = target.knows_places();
        let suits = match (tile.family, tile.family.fragment(target, self.dtype)) {
            (Portable, _) => true,
            // Whole lanes share a query, and each takes whole chunks of its scores.
            (Coopmat, Some([rows, cols, depth])) => {
                let lanes = limits.subgroup_size / rows;
                limits.subgroup_shuffle && cols.max(depth) <= 16 && lanes > 0 && tile.keys.is_multiple_of(8 * lanes)
            }
            (Places, Some(fragment)) => has_places && fragment == [16; 3],
            (Bf16x3, Some([16, 16, 16])) => has_places && widest <= MAX_IN_PIECES && self.access() == Access::Whole,
            _ => false,
        };
        let is_shared_out = match (tile.bands, tile.slices) {
            (1, 1) => true,
            (1, _) => tile.family != Portable && widest > profile.most_values,
            (2, 1) => {
                let is_plain =
                    self.mask.is_none() && self.window.is_none() && self.softcap.is_none() && !self.has_sinks;
                let loads_plainly = self.access() == Access::Whole && self.has_narrow_offsets();
                tile.family == Places
                    && widest <= MAX_BANDED
                    && is_plain
                    && loads_plainly
                    && (1e-18..1e18).contains(&self.scale)
            }
            _ => false,
        };
        let spills = tile.family == Coopmat && tile.registers(self, target) > profile.most_coopmat_registers;
        let fits = tile.threads <= limits.max_workgroup_threads
            && 16 * self.shared_chunks(target, tile) <= limits.shared_bytes;
        let may_split = tile.family.splits() && u64::from(tile.splits).saturating_mul(self.rows()) < MOST_PARTIAL_ROWS;
        suits && is_shared_out && !spills && fits && (tile.splits == 1 || (tile.splits > 1 && may_split))
    }

    /// The rows of a step's mask that pass through shared memory, from where they load as whole fragments.
    pub(super) fn staged_mask_rows(&self, tile: &AttentionTile) -> u32 {
        let Some((dtype, mask)) = self.mask.filter(|_| tile.family == Places && tile.slices == 1) else {
            return 0;
        };
        match self.mask_access(chunk_length(dtype)) {
            Access::Whole if mask.row_stride == 0 => 1,
            Access::Whole => tile.queries,
            _ => 0,
        }
    }

    pub(super) fn shared_chunks(&self, target: &Target, tile: &AttentionTile) -> u32 {
        let mask_pitch = self.mask.map_or(0, |(dtype, _)| (tile.keys / chunk_length(dtype) as u32) | 1);
        tile.shared_chunks(target, [self.head_size, self.value_size], self.staged_mask_rows(tile) * mask_pitch)
    }
}
