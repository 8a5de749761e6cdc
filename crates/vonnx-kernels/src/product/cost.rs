//! Estimates the clock cycles that a choice takes, beyond those of any dispatch.
//!
//! A compute unit takes its share of the workgroups in waves of as many as its registers and shared memory
//! hold. The work of a wave's workgroups adds up, and partly hides the time that each would take alone.

use vonnx_profiles::kernels::ProductRates;

use super::halo::{Halo, TAPS};
use super::{Choice, Family, Product, Tile};
use crate::Target;
use crate::matrix::{Access, element_bytes};

const SPLITS: [u32; 11] = [2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32];
/// Splitting stops when each compute unit has this many workgroups.
const ENOUGH_WORKGROUPS: f32 = 6.0;
/// Memory is worth something too: a split must be 1% faster for each of these bytes that its partial sums take.
const WORKSPACE_BYTES_PER_PERCENT: f32 = 4e6;
/// A thread's registers that hold neither sums nor prefetched operands.
const OTHER_REGISTERS: f32 = 56.0;
/// The rest of the last wave's time follows the average unit rather than the fullest, which has the memory to itself.
const FULLEST_UNITS_WEIGHT: f32 = 0.9;

pub(super) fn estimates(product: &Product, target: &Target, tile: Tile) -> impl Iterator<Item = (Choice, f32)> + use<> {
    // Products that run together share the units.
    let units = target.capabilities.compute_units.max(1) as f32 / product.together as f32;
    let (results, length) = ((product.batches() * product.m) as f32 * product.n as f32, product.k as f32);

    let profile = target.profile().product;
    let rates = match tile.family {
        Family::Coopmat | Family::Halo => profile.coopmat,
        Family::Coopmat2 => profile.coopmat2,
        Family::Matvec => profile.matvec,
        Family::Portable | Family::Depthwise | Family::Direct => profile.portable,
    };
    let halo =
        product.patches.filter(|_| tile.family == Family::Halo).map(|conv| (Halo::new(tile, product, target), conv));
    // The lines that a step stages, the part of K that it covers, and the tiles down the result.
    let (lines, step, row_tiles) = match halo {
        Some((halo, conv)) => (halo.pixels() + TAPS * tile.n, TAPS * tile.k, halo.counts(&conv).iter().product()),
        None => (tile.m + tile.n, tile.k, product.m.div_ceil(tile.m.into())),
    };
    let step_work = step_work(product, &tile, halo.map(|(halo, _)| halo), &rates);
    let (sums, threads) = ((tile.m * tile.n * tile.slices) as f32, tile.threads(target) as f32);
    let prefetched = (u64::from(lines * tile.k) * element_bytes(product.dtype) / 4) as f32;
    let by_registers = profile.unit_registers / (sums + prefetched + OTHER_REGISTERS * threads);
    let by_shared_memory = profile.unit_shared_bytes / (16 * tile.shared_chunks(product, target)) as f32;
    let resident = by_registers.min(by_shared_memory).floor().max(1.0);

    let tiles = product.batches() as f32 * row_tiles as f32 * ((product.n as u32).div_ceil(tile.n) as f32);
    let all_steps = (product.k as u32).div_ceil(step);
    let columns = product.n as f32;
    let cost = move |splits: u32| {
        if matches!(tile.family, Family::Direct | Family::Depthwise) {
            // Each thread goes through K alone, a load at a time. In the depthwise kernel a load serves a whole group.
            let (group, products_per_cycle) = match tile.family {
                Family::Direct => (1.0, profile.direct_per_cycle),
                _ => (columns, profile.depthwise_per_cycle),
            };
            let cycles_per_load = 1.0 / products_per_cycle + (group - 1.0) / rates.products_per_cycle;
            return length / group * (results / units * cycles_per_load + profile.load_latency);
        }
        let (steps, share) = (all_steps.div_ceil(splits) as f32, tiles * splits as f32 / units);
        let work = steps * step_work + sums / rates.results_per_cycle;
        let alone =
            steps * rates.step_latency + rates.tile_latency + rates.exposed * work * profile.busy_threads / threads;
        let wave = |workgroups: f32| ((workgroups * work).powi(2) + alone.powi(2)).sqrt();
        let full_waves = (share / resident).ceil() - 1.0;
        let rest = share - full_waves * resident;
        let cycles = full_waves * wave(resident) + wave(rest + FULLEST_UNITS_WEIGHT * (rest.ceil() - rest));
        if splits == 1 {
            return cycles;
        }
        let partial_sums = splits as f32 * results;
        let merging = profile.dispatch_latency + partial_sums / units / profile.merged_sums_per_cycle;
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
fn step_work(product: &Product, tile: &Tile, halo: Option<Halo>, rates: &ProductRates) -> f32 {
    let [m, n, k, part_m, part_n] = [tile.m, tile.n, tile.k, tile.part[0], tile.part[1]].map(|size| size as f32);
    let [patches, gathering, dequantising] = rates.surcharges;
    let only_if = |applies: bool, surcharge: f32| if applies { surcharge } else { 0.0 };
    let [a, b] =
        [product.a_loads, product.b_loads].map(|loads| 1.0 + only_if(loads.access == Access::Gather, gathering));
    let (taps, rows, load_share) =
        halo.map_or((1.0, m, 1.0), |halo| (TAPS as f32, halo.pixels() as f32, halo.load_share()));
    let lines = rows * (a + only_if(product.patches.is_some(), patches))
        + taps * n * (b + only_if(product.right.blocks.is_some(), dequantising));
    taps * m * n * k / rates.products_per_cycle * (1.0 + rates.operand_cost * (1.0 / part_m + load_share / part_n))
        + lines * k * element_bytes(product.dtype) as f32 / rates.loaded_bytes_per_cycle
}
