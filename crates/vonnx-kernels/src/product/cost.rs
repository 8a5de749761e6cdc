//! Estimates the clock cycles that a choice takes, beyond those of any dispatch.
//!
//! A compute unit takes its share of the workgroups in waves of as many as its registers and shared memory
//! hold. The work of a wave's workgroups adds up, and partly hides the time that each would take alone.

use vonnx_profiles::kernels::ProductRates;

use super::cut::Cut;
use super::halo::Halo;
use super::tile::STATIONARY_SUBGROUPS;
use super::toeplitz::Toeplitz;
use super::turns::Turns;
use super::{Choice, Family, Product, Tile};
use crate::matrix::element_bytes;
use crate::{Packing, Target};

const SPLITS: [u32; 11] = [2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32];
/// Splitting stops when each compute unit has this many workgroups.
const ENOUGH_WORKGROUPS: f32 = 6.0;
/// Memory is worth something too: a split must be 1% faster for each of these bytes that its partial sums take.
const WORKSPACE_BYTES_PER_PERCENT: f32 = 4e6;
/// A thread's registers that hold neither sums nor prefetched operands.
const OTHER_REGISTERS: f32 = 56.0;
const THREAD_REGISTERS: f32 = 256.0;
/// The rest of the last wave's time follows the average unit rather than the fullest, which has the memory to itself.
const FULLEST_UNITS_WEIGHT: f32 = 0.9;

pub(super) fn estimates(product: &Product, target: &Target, tile: Tile) -> impl Iterator<Item = (Choice, f32)> + use<> {
    // Products that run together share the units.
    let units = target.capabilities.compute_units.max(1) as f32 / product.together as f32;
    let (results, length) = ((product.batches() * product.m) as f32 * product.n as f32, product.k as f32);

    let profile = target.profile().product;
    let rates = match tile.family {
        Family::Coopmat | Family::Chained => profile.coopmat,
        Family::Streamed => profile.streamed,
        Family::Unstaged => profile.unstaged,
        Family::Stationary => profile.stationary,
        Family::Persistent => profile.persistent,
        Family::Rolling | Family::Sliding => profile.rolling,
        Family::Toeplitz => profile.toeplitz,
        Family::Halo => profile.halo,
        Family::Diagonal => profile.diagonal,
        Family::F16x2 => profile.f16x2,
        Family::Precut => profile.precut,
        Family::Coopmat2 => profile.coopmat2,
        Family::Matvec => profile.matvec,
        Family::Winograd => profile.winograd,
        Family::Packed => profile.packed,
        Family::Portable | Family::Depthwise | Family::Direct => profile.portable,
    };
    let (cover, step) = (product.cover(target, &tile), Step::of(product, target, &tile));
    let all_steps = (cover.depth as u32).div_ceil(tile.k);
    // Its steps are long, and a slice with nothing to load does nothing.
    let filled = if tile.family == Family::Unstaged { length / (all_steps * tile.k) as f32 } else { 1.0 };
    let step_work = filled * step.cycles(product, &tile, &rates);
    let (sums, threads) = (step.sums, tile.threads(target) as f32);
    let has_runs = tile.family == Family::Packed && target.packing(product.dtype) == Some(Packing::HalfRuns);
    // It keeps partial sums beside the whole ones.
    let partial = if has_runs { sums } else { 0.0 };
    let prefetched = (step.lines[0] + step.lines[1]) * step.line_bytes / 4.0;
    let held = match tile.family {
        Family::Stationary => {
            (STATIONARY_SUBGROUPS * tile.part[0]) as f32 * (tile.part[1] as f32 + step.line_bytes / 2.0)
        }
        // With their scales and pieces, or the rows that they hold, even their smallest tiles take nearly all that a thread may.
        Family::F16x2 | Family::Precut | Family::Chained => (THREAD_REGISTERS - OTHER_REGISTERS) * threads,
        _ => sums + partial + prefetched,
    };
    let by_registers = profile.unit_registers / (held + OTHER_REGISTERS * threads);
    let by_shared_memory = profile.unit_shared_bytes / tile.shared_bytes(product, target) as f32;
    let resident = by_registers.min(by_shared_memory).floor().max(1.0);

    let seen = product.seen_by(&tile);
    let tiles = (seen.batches() * cover.rows.div_ceil(tile.m.into())) as f32 * seen.n.div_ceil(tile.n.into()) as f32;
    let unsplit = match (tile.family, &product.patches) {
        // Each thread goes through K alone, a load at a time.
        (Family::Direct, _) => Some(length * (results / units / profile.direct_per_cycle + profile.load_latency)),
        (Family::Depthwise, Some(conv)) => {
            let ([across, apart], strip) = (conv.shared_taps().map(|count| count as f32), tile.strip());
            let ([height, width], down) = (strip.map(|size| size as f32), conv.kernel[0] as f32);
            let turns = length / across / (conv.in_channels / conv.groups).min(4) as f32 * (down + height - 1.0) / down;
            let loads = turns * ((width - 1.0) * apart + across) / (height * width);
            let slowdown = if conv.in_channels > conv.groups { profile.grouped_slowdown } else { 1.0 };
            let each = slowdown * length / rates.products_per_cycle + loads / profile.depthwise_per_cycle;
            Some(tiles * sums / units * each + turns * profile.load_latency)
        }
        (Family::Toeplitz, _) => Toeplitz::new(tile, product).map(|toeplitz| toeplitz.parts(target).1),
        (family, _) if family.holds_b() => Some(Turns::cycles(product, target, &tile, &rates)),
        _ => None,
    };
    let cut = (tile.family == Family::Precut).then(|| Cut::new(product, tile));
    let cut_bytes = cut.filter(|cut| !cut.is_kept(product, target)).map_or(0.0, |cut| cut.bytes() as f32);
    let cutting = cut_bytes.min(profile.dispatch_latency / 2.0) + cut_bytes / units / profile.cut_bytes_per_cycle;
    let cost = move |splits: u32| {
        if let Some(cycles) = unsplit {
            return cycles;
        }
        let (steps, share) = (all_steps.div_ceil(splits) as f32, tiles * splits as f32 / units);
        let work = steps * step_work + sums / rates.results_per_cycle;
        let alone =
            steps * rates.step_latency + rates.tile_latency + rates.exposed * work * profile.busy_threads / threads;
        let wave = |workgroups: f32| ((workgroups * work).powi(2) + alone.powi(2)).sqrt();
        let full_waves = (share / resident).ceil() - 1.0;
        let rest = share - full_waves * resident;
        let cycles = full_waves * wave(resident) + wave(rest + FULLEST_UNITS_WEIGHT * (rest.ceil() - rest));
        let (mut cycles, mut workspace_bytes) = (cutting + cycles, cut_bytes);
        if splits > 1 {
            let partial_sums = splits as f32 * results;
            cycles += profile.dispatch_latency + partial_sums / units / profile.merged_sums_per_cycle;
            workspace_bytes += 4.0 * partial_sums;
        }
        cycles * (1.0 + 0.01 * workspace_bytes / WORKSPACE_BYTES_PER_PERCENT)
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

/// What a workgroup does in one step along K.
struct Step {
    /// The lines of A and of B that it loads.
    lines: [f32; 2],
    line_bytes: f32,
    sums: f32,
    /// In instructions' worth: a word of packed inputs counts as one, as do two bytes on matrix units.
    products: f32,
    /// The share of A's fragments that a subgroup loads, against one that loads them for each tap.
    load_share: f32,
}

impl Step {
    fn of(product: &Product, target: &Target, tile: &Tile) -> Step {
        let [m, n, k, bytes] = [tile.m, tile.n, tile.k, element_bytes(product.dtype) as u32].map(|size| size as f32);
        // It leaves out the parts that lie past the last column.
        let used = || product.n.next_multiple_of(tile.part[1].into()) as f32 / product.n.div_ceil(tile.n.into()) as f32;
        let (staged, n) = (n, if tile.family == Family::Stationary { used() } else { n });
        let depth = match tile.family {
            Family::Coopmat | Family::Streamed | Family::Stationary | Family::Halo => k * bytes / 2.0,
            _ => tile.words(product) as f32,
        };
        let sums = m * n * tile.slices as f32;
        let plain = Step { lines: [m, staged], line_bytes: k * bytes, sums, products: m * n * depth, load_share: 1.0 };
        match tile.family {
            Family::Halo | Family::Diagonal => {
                let halo = Halo::new(*tile, product, target);
                let taps = halo.taps.count() as f32;
                let lines = [halo.pixels() as f32, taps * n];
                Step { lines, products: taps * plain.products, load_share: halo.load_share(), ..plain }
            }
            Family::Chained => {
                let width = n + product.feeder.map_or(0, |feeder| feeder.held_depth()) as f32;
                Step { lines: [0.0, width], products: m * width * depth, ..plain }
            }
            // B's pieces go straight to their fragments, which costs far less than cutting and staging a line.
            Family::Precut => Step { lines: [m, n / 4.0], ..plain },
            // Each element is a load and a register of its own.
            Family::Winograd => {
                Step { lines: [16.0 * m, 9.0 * n], line_bytes: 4.0 * k, products: 16.0 * plain.products, ..plain }
            }
            _ => plain,
        }
    }

    /// Those of a compute unit that it takes up.
    fn cycles(&self, product: &Product, tile: &Tile, rates: &ProductRates) -> f32 {
        let [patches, gathering, dequantising] = rates.surcharges;
        let only_if = |applies: bool, surcharge: f32| if applies { surcharge } else { 0.0 };
        let [a, b] = [product.a_loads, product.b_loads].map(|loads| 1.0 + loads.access.scattering() * gathering);
        let lines = self.lines[0] * (a + only_if(product.patches.is_some(), patches))
            + self.lines[1] * (b + only_if(product.right.blocks.is_some(), dequantising));
        let operands = 1.0 / tile.part[0] as f32 + self.load_share / tile.part[1] as f32;
        self.products / rates.products_per_cycle * (1.0 + rates.operand_cost * operands)
            + lines * self.line_bytes / rates.loaded_bytes_per_cycle
    }
}
