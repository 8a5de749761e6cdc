//! How the kernels that hold B in their fragments share out the rows. Their workgroups stay for many turns, so there
//! are only as many as fill the device once, or a few times.

use vonnx_profiles::kernels::ProductRates;

use super::rolling::Rolling;
use super::{Product, Tile};
use crate::Target;
use crate::matrix::element_bytes;

/// This keeps a workgroup short enough for a submission to be cut, and within lavapipe's limit on loops.
const MOST_TURNS: u64 = 192;
/// More waves even out the workgroups' ends, but each loads B again.
const MOST_MORE_WAVES: u64 = 3;
/// What a workgroup's start costs.
const STARTING_TURNS: u64 = 3;
/// Such a kernel may take all the registers that a thread can have.
const THREAD_REGISTERS: f32 = 256.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Turns {
    /// The workgroups that share out the rows for one tile of columns.
    pub workgroups: u64,
    /// The most turns that one takes.
    pub turns: u64,
    pub waves: u64,
    /// In `persistent`, the rows from one of its turns to the next. In `rolling`, the lines that it takes.
    pub rows: u64,
    /// The rows of all turns or, in `rolling`, of all strips.
    pub lines: u64,
}

impl Turns {
    pub fn of(product: &Product, target: &Target, tile: &Tile) -> Turns {
        let units = (u64::from(target.capabilities.compute_units) / u64::from(product.together)).max(1);
        let slots = units * Turns::resident(target, tile);
        let columns = product.batches() * product.n.div_ceil(tile.n.into());
        let steps = product.cover(target, tile).rows.div_ceil(tile.m.into());
        let least = (steps.div_ceil(MOST_TURNS) * columns).div_ceil(slots);
        let rolling = Rolling::new(*tile, product, target);
        let ways = (least..=least + MOST_MORE_WAVES).flat_map(|waves| {
            let workgroups = waves * slots / columns;
            match &rolling {
                Some(rolling) => Turns::down_strips(rolling, workgroups),
                None => [Turns::side_by_side(tile, steps, workgroups); 2],
            }
        });
        let ways = ways.map(|way| Turns { waves: (way.workgroups * columns).div_ceil(slots), ..way });
        ways.min_by_key(|way| way.waves * (way.turns + STARTING_TURNS)).unwrap_or_default()
    }

    /// The estimate for the whole kernel. Its loads are ahead of their use, so the work of a unit's workgroups only adds up.
    pub fn cycles(product: &Product, target: &Target, tile: &Tile, rates: &ProductRates) -> f32 {
        let (turns, resident) = (Turns::of(product, target, tile), Turns::resident(target, tile) as f32);
        let (staged, depth) = match (Rolling::new(*tile, product, target), product.patches) {
            (Some(rolling), _) => (rolling.pixels(), rolling.depth()),
            (_, Some(conv)) => {
                (tile.m + ((conv.kernel[1] - 1) * conv.dilations[1]) as u32, conv.kernel[1] as u32 * tile.k)
            }
            _ => (tile.m, tile.k),
        };
        let bytes = element_bytes(product.dtype) as u32;
        let [m, n, staged, held] =
            [tile.m, tile.n, staged * tile.k * bytes, tile.n * depth * bytes].map(|size| size as f32);
        let work = m * held / 2.0 / rates.products_per_cycle
            + staged / rates.loaded_bytes_per_cycle
            + m * n * tile.slices as f32 / rates.results_per_cycle;
        let start = rates.tile_latency + resident * held * rates.operand_cost / rates.loaded_bytes_per_cycle;
        turns.waves as f32 * (start + turns.turns as f32 * (resident * work + rates.step_latency))
    }

    /// The workgroups that a compute unit holds.
    fn resident(target: &Target, tile: &Tile) -> u64 {
        ((target.profile().product.unit_registers / THREAD_REGISTERS) as u32 / tile.threads(target)).max(1).into()
    }

    fn side_by_side(tile: &Tile, steps: u64, most: u64) -> Turns {
        let turns = steps.div_ceil(most);
        let workgroups = steps.div_ceil(turns);
        Turns { workgroups, turns, waves: 0, rows: workgroups * u64::from(tile.m), lines: steps * u64::from(tile.m) }
    }

    /// Even shares, and those that end where strips do.
    fn down_strips(rolling: &Rolling, most: u64) -> [Turns; 2] {
        let (conv, lag) = (rolling.conv, rolling.lag());
        let (height, [down, across]) = (conv.out_size[0], rolling.block().map(u64::from));
        let lines = conv.images() * conv.out_size[1].div_ceil(across) * height;
        let even = lines.div_ceil(most);
        let aligned = match height / even {
            0 => even.next_multiple_of(height),
            parts => {
                (1..=parts.min(64)).rfind(|&parts| height.is_multiple_of(parts)).map_or(even, |parts| height / parts)
            }
        };
        [even, if aligned <= 2 * even { aligned } else { even }].map(|rows| {
            let is_aligned = rows.is_multiple_of(height) || height.is_multiple_of(rows);
            let turns = match is_aligned {
                true => rows.div_ceil(height) * (rows.min(height) + lag).div_ceil(down),
                false => (rows + (rows.div_ceil(height) + 1) * (down + lag - 1)).div_ceil(down),
            };
            Turns { workgroups: lines.div_ceil(rows), turns, rows, lines, waves: 0 }
        })
    }
}
