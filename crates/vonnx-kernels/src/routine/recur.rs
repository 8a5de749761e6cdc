//! Recurrent layers.
//!
//! Where one compute unit gets through the weights quickly, a workgroup takes its sequences through many steps.
//! Otherwise each step is a dispatch that spreads the weights over the whole GPU, as no workgroup may wait for another.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Cell, Recurrence};

use super::{Phases, Problem, THREADS, arguments};
use crate::matrix::element_bytes;
use crate::{Launch, OUTPUT, WORKSPACE, operand};

/// The sequences that share one load of a weight.
const MOST_ROWS: u64 = 4;
/// A larger workgroup leaves a thread too few registers for its weights.
const MOST_THREADS: u64 = 512;
/// For each compute unit.
const FILLING_THREADS: u64 = 512;
/// Its loads of weights still fill a line of memory.
const SMALLEST_TEAM: u64 = 8;
/// The steps of one dispatch, which must stay short.
const MOST_STEPS: u64 = 512;
/// The registers that a thread gives to weights.
const MOST_HELD: u64 = 64;
const CURVES: [&str; 6] = ["CURVE_F0", "CURVE_G0", "CURVE_H0", "CURVE_F1", "CURVE_G1", "CURVE_H1"];

/// How the work is shared out.
#[derive(Clone, Copy)]
struct Shape {
    loops: bool,
    threads: u64,
    /// The threads that share one unit's products.
    team: u64,
    rows: u64,
}

impl Problem<'_> {
    fn recurrence_shape(&self) -> Shape {
        let ([_, batch, directions, gates, size], limits) = (self.shape(0), &self.target.capabilities);
        let (profile, units) = (self.target.profile().product, u64::from(limits.compute_units));
        let widest = if limits.subgroup_shuffle { u64::from(limits.subgroup_size).min(32) } else { 32 };
        let rows = if batch == 1 { 1 } else { MOST_ROWS.min(widest) };
        // A team adds up its sums however few products it has, so it shrinks once the device is full.
        let filling = (units * FILLING_THREADS / (directions * batch.div_ceil(rows) * size)).next_power_of_two();
        let stepping = Shape { loops: false, threads: THREADS, team: filling.max(SMALLEST_TEAM).min(widest), rows };

        let most_team = (MOST_THREADS.min(limits.max_workgroup_threads.into()) / size.next_power_of_two()).min(widest);
        let team = most_team.min(size.div_ceil(16).next_power_of_two()).max(1);
        let threads = (size * team).next_multiple_of(64.max(limits.subgroup_size.into()));
        let looping =
            Shape { loops: true, threads, team, rows: if batch * directions > units { rows.min(team) } else { 1 } };
        // In cycles for each step.
        let pass =
            (gates * size * size * element_bytes(self.dtype(1))) as f32 / profile.portable.loaded_bytes_per_cycle;
        let groups = |shape: Shape| directions * batch.div_ceil(shape.rows);
        let held = (4 * threads * self.held_weights()) as f32 / profile.portable.loaded_bytes_per_cycle;
        let in_loop = groups(looping).div_ceil(units) as f32 * (pass - held).max(pass / 4.0);
        let in_steps = profile.dispatch_latency + groups(stepping) as f32 * pass / units as f32;
        if most_team > 0 && in_loop <= in_steps { looping } else { stepping }
    }

    fn held_weights(&self) -> u64 {
        let profile = self.target.profile();
        if profile.unrolls { MOST_HELD.min(u64::from(profile.product.most_registers) / 2) } else { 0 }
    }

    /// The workspace holds two hidden states, which take turns, and the cell.
    pub(super) fn recur(&self, recurrence: &Recurrence) -> Result<(Phases, u64), String> {
        let ([steps, batch, directions, gates, size], limits) = (self.shape(0), &self.target.capabilities);
        let Shape { loops, threads, team, rows } = self.recurrence_shape();
        let forms: &[u64] = match recurrence.cell {
            Cell::Plain => &[0],
            Cell::Lstm { .. } => &[1],
            Cell::Gru { resets_product: true } => &[2],
            Cell::Gru { resets_product: false } if loops => &[4],
            Cell::Gru { resets_product: false } => &[3, 4],
        };
        let width = if size % 4 == 0 { 4 } else { 1 };
        let turns = (size / width).div_ceil(team);
        let subgroup_size = limits.subgroup_shuffle.then_some(limits.subgroup_size);
        let activations = recurrence.activations.as_flattened();
        let shader = |&form: &u64| {
            let sizes = [
                ("FORM", form),
                ("LOOPS", loops.into()),
                ("THREADS", threads),
                ("TEAM", team),
                ("ROWS", rows),
                ("SIZE", size),
                ("WIDTH", width),
                ("HELD_TURNS", (self.held_weights() / (gates * width)).clamp(1, turns)),
                ("HAS_LENGTHS", recurrence.has_lengths.into()),
                ("SUBGROUP_SIZE", subgroup_size.unwrap_or(0).into()),
            ];
            // A single direction takes its own curves for the second too, so that it chooses nothing as it runs.
            let curves = CURVES.into_iter().zip(activations[..3 * directions as usize].iter().cycle());
            let curves = curves.map(|(name, activation)| (name, activation.curve as u32));
            let macros = Vec::from_iter(sizes.into_iter().map(|(name, value)| (name, value as u32)).chain(curves));
            self.shader_in_subgroups("recur", [self.dtype(1), DType::F32], &macros, subgroup_size)
        };
        let shaders: Vec<_> = forms.iter().map(shader).collect();
        let groups = directions * batch.div_ceil(rows);
        let grid = self.target.fold_grid(if loops { groups } else { (groups * size * team).div_ceil(threads) })?;
        let iterations = 2 * (1 + turns + if subgroup_size.is_some() { 0 } else { gates * rows * (team + 1) });
        let together = if loops { (self.target.max_iterations() / iterations).clamp(1, MOST_STEPS) } else { 1 };

        let (state, has_cell) = (directions * batch * size * 4, matches!(recurrence.cell, Cell::Lstm { .. }));
        let couples_gates = recurrence.cell == Cell::Lstm { couples_gates: true };
        let first_reversed = u64::from(!recurrence.starts_reversed);
        let (mut phases, scratch_cell) = (Phases::new(), (WORKSPACE, 2 * state));
        let (mut hidden, mut cell) = ((operand(4), 0), if has_cell { (operand(5), 0) } else { scratch_cell });
        for round in 0..steps.div_ceil(together) {
            let (step, end) = (round * together, steps.min((round + 1) * together));
            let next_hidden = if end == steps { (OUTPUT, steps * state) } else { (WORKSPACE, round % 2 * state) };
            let next_cell = if end == steps && has_cell { (OUTPUT, (steps + 1) * state) } else { scratch_cell };
            let fixed = [OUTPUT, operand(0), operand(1), operand(2), operand(3)].map(|slot| (slot, 0));
            let pointers = [&fixed[..], &[hidden, cell, next_hidden, next_cell]].concat();
            let sizes = [step, end, steps, batch, directions, first_reversed, couples_gates.into()];
            let mut args = arguments(&pointers, &sizes);
            args.u32(recurrence.clip);
            for activation in activations {
                args.u32(activation.alpha).u32(activation.beta);
            }
            phases
                .extend(shaders.iter().map(|shader| vec![Launch { shader: shader.clone(), grid, args: args.clone() }]));
            (hidden, cell) = (next_hidden, next_cell);
        }
        Ok((phases, 3 * state))
    }
}
