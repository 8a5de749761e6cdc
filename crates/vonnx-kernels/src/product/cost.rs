//! Estimates the clock cycles that a choice takes, beyond those of any dispatch.
//!
//! A compute unit takes its share of the workgroups in turn. Their work adds up, but those that are resident together
//! wait out their loads together. The rates are fitted to the `sweep` example's timings on an NVIDIA H200.

use super::{Choice, Family, Product, Tile};
use crate::Target;
use crate::matrix::{Access, element_bytes};

const SPLITS: [u32; 7] = [2, 3, 4, 6, 8, 12, 16];
/// Splitting stops when each compute unit has this many workgroups.
const ENOUGH_WORKGROUPS: f32 = 6.0;
const MERGE_LATENCY: f32 = 6600.0;
const MERGED_SUMS_PER_CYCLE: f32 = 4.5;
/// Loads overlap with arithmetic, so they seem faster than they are.
const LOADED_BYTES_PER_CYCLE: f32 = 210.0;
const GATHER_SLOWDOWN: f32 = 20.0;
const UNIT_REGISTERS: f32 = 65536.0;
/// A thread's registers that hold neither sums nor prefetched operands.
const OTHER_REGISTERS: f32 = 56.0;

/// What one compute unit does with one family of kernels.
struct Rates {
    products_per_cycle: f32,
    /// The cost of bringing an operand to a thread's or a subgroup's registers, in products.
    operand_cost: f32,
    results_per_cycle: f32,
    step_latency: f32,
    tile_latency: f32,
}

fn rates(family: Family) -> Rates {
    let [products_per_cycle, operand_cost, results_per_cycle, step_latency, tile_latency] = match family {
        Family::Coopmat => [945.0, 8.3, 5.6, 740.0, 1300.0],
        Family::Coopmat2 => [1500.0, 9.1, 1.2, 1680.0, 1000.0],
        Family::Matvec => [1000.0, 27.5, 40.0, 800.0, 2400.0],
        Family::Portable | Family::Depthwise | Family::Direct => [101.0, 0.13, 5.9, 660.0, 940.0],
    };
    Rates { products_per_cycle, operand_cost, results_per_cycle, step_latency, tile_latency }
}

pub(super) fn estimates(product: &Product, target: &Target, tile: Tile) -> impl Iterator<Item = (Choice, f32)> {
    let units = target.capabilities.compute_units.max(1) as f32;
    let results = (product.batches() * product.m) as f32 * product.n as f32;
    let rates = rates(tile.family);
    let [m, n, k, part_m, part_n] = [tile.m, tile.n, tile.k, tile.part[0], tile.part[1]].map(|size| size as f32);
    let (bytes, sums) = (element_bytes(product.dtype) as f32, m * n * tile.slices as f32);
    let slowdown = |access| if access == Access::Gather { GATHER_SLOWDOWN } else { 1.0 };
    let loaded_lines = m.min(product.m as f32) * slowdown(product.a_loads.access)
        + n.min(product.n as f32) * slowdown(product.b_loads.access);
    let step_work = m * n * k / rates.products_per_cycle * (1.0 + rates.operand_cost * (1.0 / part_m + 1.0 / part_n))
        + loaded_lines * k * bytes / LOADED_BYTES_PER_CYCLE;
    let registers = sums + (m + n) * k * bytes / 4.0 + OTHER_REGISTERS * tile.threads(target) as f32;
    let resident = ((UNIT_REGISTERS / registers) as u32).max(1);

    let tiles = product.batches() as f32
        * ((product.m as u32).div_ceil(tile.m) as f32)
        * ((product.n as u32).div_ceil(tile.n) as f32);
    let all_steps = (product.k as u32).div_ceil(tile.k);
    let length = product.k as f32;
    let cost = move |splits: u32| {
        if matches!(tile.family, Family::Direct | Family::Depthwise) {
            // Each thread goes through K alone, a load at a time.
            let products_per_cycle = if tile.family == Family::Direct { 3.0 } else { 13.0 };
            return length * (results / units / products_per_cycle + 300.0);
        }
        let (steps, share) = (all_steps.div_ceil(splits) as f32, tiles * splits as f32 / units);
        let turns = share.ceil();
        // A unit with more than its share is slow, but less so than its count says: the others leave it the memory.
        let work = (turns + share.max(1.0)) / 2.0 * (steps * step_work + sums / rates.results_per_cycle);
        let waiting = (turns as u32).div_ceil(resident) as f32 * (steps * rates.step_latency + rates.tile_latency);
        let merging = MERGE_LATENCY + splits as f32 * results / units / MERGED_SUMS_PER_CYCLE;
        work + waiting + if splits > 1 { merging } else { 0.0 }
    };
    let most = ((ENOUGH_WORKGROUPS * units / tiles) as u32).min(all_steps / 2);
    let most = if most < 2 { 1 } else { most.min(product.max_splits(&tile)) };
    // A thread loops about once for each element of its split.
    let least = product.k.div_ceil(target.max_iterations()) as u32;
    let more = SPLITS.into_iter().filter(move |splits| least < *splits && *splits <= most);
    [least].into_iter().chain(more).map(move |splits| (Choice { tile, splits }, cost(splits)))
}
