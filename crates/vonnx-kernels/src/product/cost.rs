//! Estimates the clock cycles that a choice takes, beyond those of any dispatch.
//!
//! A compute unit takes its share of the workgroups in waves of as many as its registers hold. The work of a wave's
//! workgroups adds up, and partly hides the time that each would take alone.
//! The rates are fitted to the `sweep` example's timings on an NVIDIA H200.

use super::{Choice, Family, Product, Tile};
use crate::Target;
use crate::matrix::{Access, element_bytes};

const SPLITS: [u32; 11] = [2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32];
/// Splitting stops when each compute unit has this many workgroups.
const ENOUGH_WORKGROUPS: f32 = 6.0;
const MERGE_LATENCY: f32 = 4700.0;
const MERGED_SUMS_PER_CYCLE: f32 = 3.7;
/// Memory is worth something too: a split must be 1% faster for each of these bytes that its partial sums take.
const WORKSPACE_BYTES_PER_PERCENT: f32 = 4e6;
const UNIT_REGISTERS: f32 = 65536.0;
/// A thread's registers that hold neither sums nor prefetched operands.
const OTHER_REGISTERS: f32 = 56.0;
/// A unit with fewer threads than this cannot work at its full rate.
const BUSY_THREADS: f32 = 128.0;
/// The rest of the last wave's time follows the average unit rather than the fullest, which has the memory to itself.
const FULLEST_UNITS_WEIGHT: f32 = 0.9;

/// What one compute unit does with one family of kernels.
struct Rates {
    products_per_cycle: f32,
    /// The cost of bringing an operand to a thread's or a subgroup's registers, in products.
    operand_cost: f32,
    loaded_bytes_per_cycle: f32,
    /// What loading costs in addition, in plain loads: for patches, element by element, and for dequantising.
    surcharges: [f32; 3],
    results_per_cycle: f32,
    step_latency: f32,
    tile_latency: f32,
    /// How much of its own work a workgroup waits for, besides its latencies.
    exposed: f32,
}

fn rates(family: Family) -> Rates {
    let ([products_per_cycle, operand_cost, loaded_bytes_per_cycle, results_per_cycle], surcharges, waits) =
        match family {
            Family::Coopmat => ([2700.0, 30.0, 64.0, 7.1], [0.05, 8.4, 1.36], [480.0, 2600.0, 0.76]),
            Family::Coopmat2 => ([2700.0, 30.0, 64.0, 1.5], [0.05, 8.4, 0.0], [1300.0, 2600.0, 0.76]),
            Family::Matvec => ([1000.0, 27.5, 69.0, 40.0], [0.0, 8.5, 0.0], [700.0, 2400.0, 0.5]),
            Family::Portable | Family::Depthwise | Family::Direct => {
                ([133.0, 0.18, 48.0, 8.4], [0.04, 1.8, 0.3], [250.0, 2260.0, 0.92])
            }
        };
    let [step_latency, tile_latency, exposed] = waits;
    Rates {
        products_per_cycle,
        operand_cost,
        loaded_bytes_per_cycle,
        surcharges,
        results_per_cycle,
        step_latency,
        tile_latency,
        exposed,
    }
}

pub(super) fn estimates(product: &Product, target: &Target, tile: Tile) -> impl Iterator<Item = (Choice, f32)> + use<> {
    // Products that run together share the units.
    let units = target.capabilities.compute_units.max(1) as f32 / product.together as f32;
    let (results, length) = ((product.batches() * product.m) as f32 * product.n as f32, product.k as f32);

    let rates = rates(tile.family);
    let step_work = step_work(product, &tile, &rates);
    let (sums, threads) = ((tile.m * tile.n * tile.slices) as f32, tile.threads(target) as f32);
    let prefetched = (u64::from((tile.m + tile.n) * tile.k) * element_bytes(product.dtype) / 4) as f32;
    let resident = (UNIT_REGISTERS / (sums + prefetched + OTHER_REGISTERS * threads)).floor().max(1.0);

    let tiles = product.batches() as f32
        * ((product.m as u32).div_ceil(tile.m) as f32)
        * ((product.n as u32).div_ceil(tile.n) as f32);
    let all_steps = (product.k as u32).div_ceil(tile.k);
    let cost = move |splits: u32| {
        if matches!(tile.family, Family::Direct | Family::Depthwise) {
            // Each thread goes through K alone, a load at a time.
            let products_per_cycle = if tile.family == Family::Direct { 3.0 } else { 13.0 };
            return length * (results / units / products_per_cycle + 300.0);
        }
        let (steps, share) = (all_steps.div_ceil(splits) as f32, tiles * splits as f32 / units);
        let work = steps * step_work + sums / rates.results_per_cycle;
        let alone = steps * rates.step_latency + rates.tile_latency + rates.exposed * work * BUSY_THREADS / threads;
        let wave = |workgroups: f32| ((workgroups * work).powi(2) + alone.powi(2)).sqrt();
        let full_waves = (share / resident).ceil() - 1.0;
        let rest = share - full_waves * resident;
        let cycles = full_waves * wave(resident) + wave(rest + FULLEST_UNITS_WEIGHT * (rest.ceil() - rest));
        if splits == 1 {
            return cycles;
        }
        let partial_sums = splits as f32 * results;
        let merging = MERGE_LATENCY + partial_sums / units / MERGED_SUMS_PER_CYCLE;
        (cycles + merging) * (1.0 + 0.01 * 4.0 * partial_sums / WORKSPACE_BYTES_PER_PERCENT)
    };
    let most = ((ENOUGH_WORKGROUPS * units / tiles) as u32).min(all_steps / 2);
    let most = if most < 2 { 1 } else { most.min(product.max_splits(&tile)) };
    // A thread loops about once for each element of its split.
    let least = product.k.div_ceil(target.max_iterations()) as u32;
    // Splits are whole steps, so fewer may result than were asked for, and as many as for the number before.
    let mut last = least;
    let more = SPLITS.into_iter().take_while(move |&splits| splits <= most);
    let more = more.map(move |splits| all_steps.div_ceil(all_steps.div_ceil(splits)));
    let more = more.filter(move |&splits| splits > least && splits != std::mem::replace(&mut last, splits));
    [least].into_iter().chain(more).map(move |splits| (Choice { tile, splits }, cost(splits)))
}

/// The cycles of a compute unit that one step along K takes up.
fn step_work(product: &Product, tile: &Tile, rates: &Rates) -> f32 {
    let [m, n, k, part_m, part_n] = [tile.m, tile.n, tile.k, tile.part[0], tile.part[1]].map(|size| size as f32);
    let [patches, gathering, dequantising] = rates.surcharges;
    let only_if = |applies: bool, surcharge: f32| if applies { surcharge } else { 0.0 };
    let [a, b] =
        [product.a_loads, product.b_loads].map(|loads| 1.0 + only_if(loads.access == Access::Gather, gathering));
    let lines = m * (a + only_if(product.patches.is_some(), patches))
        + n * (b + only_if(product.right.blocks.is_some(), dequantising));
    m * n * k / rates.products_per_cycle * (1.0 + rates.operand_cost * (1.0 / part_m + 1.0 / part_n))
        + lines * k * element_bytes(product.dtype) as f32 / rates.loaded_bytes_per_cycle
}
