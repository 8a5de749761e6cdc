//! How a recurrent layer's work is shared out.
//!
//! Where one compute unit gets through the weights quickly, a workgroup takes its sequences through many steps.
//! Otherwise the weights are spread over the GPU. If it holds all those workgroups at once, they too take many steps.

use super::{Problem, THREADS};
use crate::matrix::element_bytes;

/// The sequences that share one load of a weight.
const MOST_ROWS: u64 = 4;
/// A larger workgroup leaves a thread too few registers for its weights.
const MOST_THREADS: u64 = 512;
/// For each compute unit.
const FILLING_THREADS: u64 = 512;
/// Its loads of weights still fill a line of memory.
const SMALLEST_TEAM: u64 = 8;
/// The registers that a thread gives to weights.
const MOST_HELD: u64 = 64;
/// With a subgroup for each of a compute unit's schedulers, none waits for another.
const FEWEST_RELAYING_THREADS: u64 = 128;
/// Each part reads the whole state in each step, so more must be larger.
const MOST_SMALL_PARTS: u64 = 32;
/// Passing the state through memory, in dispatches.
const RELAY_COST: f32 = 0.4;

/// The values of SPAN in recur.comp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Span {
    OneStep,
    Alone,
    Relay,
    Rescue,
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub span: Span,
    pub threads: u64,
    /// The threads that share one unit's products.
    pub team: u64,
    pub rows: u64,
}

impl Shape {
    /// The workgroups that hold one group of sequences.
    pub fn parts(self, size: u64) -> u64 {
        (size * self.team).div_ceil(self.threads)
    }
}

impl Problem<'_> {
    pub(super) fn recurrence_shape(&self) -> Shape {
        let ([steps, batch, directions, gates, size], limits) = (self.shape(0), &self.target.capabilities);
        let (profile, units) = (self.target.profile().product, u64::from(limits.compute_units));
        let widest = if limits.subgroup_shuffle { u64::from(limits.subgroup_size).min(32) } else { 32 };
        let rows = if batch == 1 { 1 } else { MOST_ROWS.min(widest) };
        let groups = |rows: u64| directions * batch.div_ceil(rows);
        let most_threads = MOST_THREADS.min(limits.max_workgroup_threads.into());

        // A team adds up its sums however few products it has, so it shrinks once the device is full.
        let filling = (units * FILLING_THREADS / (groups(rows) * size)).next_power_of_two();
        let team = filling.max(SMALLEST_TEAM).min(widest);
        let stepping = Shape { span: Span::OneStep, threads: THREADS, team, rows };

        let most_team = (most_threads / size.next_power_of_two()).min(widest);
        let team = most_team.min(size.div_ceil(16).next_power_of_two()).max(1);
        let threads = (size * team).next_multiple_of(64.max(limits.subgroup_size.into()));
        let own_rows = if batch * directions > units { rows.min(team) } else { 1 };
        let alone = (most_team > 0).then_some(Shape { span: Span::Alone, threads, team, rows: own_rows });

        // A larger team only adds shuffles, once each thread holds all its weights.
        let holding = (gates * size).div_ceil(self.held_weights().max(1)).next_power_of_two().max(SMALLEST_TEAM);
        let teams = [32, 16, 8, 4].into_iter().filter(|&team| team <= widest.min(holding));
        let relays =
            teams.flat_map(|team| [FEWEST_RELAYING_THREADS, THREADS, most_threads].map(|threads| (team, threads)));
        let relays = relays.filter(|&(team, threads)| threads >= THREADS || size * team <= threads * MOST_SMALL_PARTS);
        let relay = relays.map(|(team, threads)| Shape { span: Span::Relay, threads, team, rows }).find(|&shape| {
            groups(shape.rows) * shape.parts(size) <= units && 3 * 4 * rows * size <= limits.shared_bytes.into()
        });

        // In cycles for each step.
        let cycles = |bytes: u64| bytes as f32 / profile.portable.loaded_bytes_per_cycle;
        let pass = cycles(gates * size * size * element_bytes(self.dtype(1)));
        let cost = |&shape: &Shape| {
            let own = pass / shape.parts(size) as f32;
            let looping = (own - cycles(4 * shape.threads * self.held_weights())).max(own / 4.0);
            match shape.span {
                Span::OneStep => profile.dispatch_latency + groups(shape.rows) as f32 * pass / units as f32,
                Span::Alone => groups(shape.rows).div_ceil(units) as f32 * looping,
                Span::Relay | Span::Rescue => looping + profile.dispatch_latency * (RELAY_COST + 3.0 / steps as f32),
            }
        };
        alone
            .into_iter()
            .chain(relay)
            .fold(stepping, |best, shape| if cost(&shape) <= cost(&best) { shape } else { best })
    }

    pub(super) fn held_weights(&self) -> u64 {
        let profile = self.target.profile();
        if profile.unrolls { MOST_HELD.min(u64::from(profile.product.most_registers) / 2) } else { 0 }
    }
}
