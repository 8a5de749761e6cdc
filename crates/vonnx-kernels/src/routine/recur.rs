//! Recurrent layers. Each step is a dispatch, which spreads the weights over the whole GPU.

use vonnx_ir::primitive::{Cell, Recurrence};

use super::{Phases, Problem, arguments};
use crate::{OUTPUT, WORKSPACE, operand};

/// The threads that share one unit's products.
const TEAM: u64 = 32;
/// The sequences that share one load of a weight. The sums of four gates must fit in shared memory.
const MOST_ROWS: u64 = 3;

impl Problem<'_> {
    /// The workspace holds two hidden states, which take turns, and the cell.
    pub(super) fn recur(&self, recurrence: &Recurrence) -> Result<(Phases, u64), String> {
        let [steps, batch, directions, _, size] = self.shape(0);
        let rows = if batch == 1 { 1 } else { MOST_ROWS };
        let (state, threads) = (directions * batch * size * 4, directions * batch.div_ceil(rows) * size * TEAM);
        let forms: &[u32] = match recurrence.cell {
            Cell::Plain => &[0],
            Cell::Lstm { .. } => &[1],
            Cell::Gru { resets_product: true } => &[2],
            Cell::Gru { resets_product: false } => &[3, 4],
        };
        let macros = |form: u32| [("FORM", form), ("TEAM", TEAM as u32), ("ROWS", rows as u32)];
        let shaders: Vec<_> = forms.iter().map(|&form| self.shader("recur", self.dtype(1), &macros(form))).collect();
        let has_cell = matches!(recurrence.cell, Cell::Lstm { .. });
        let couples_gates = recurrence.cell == Cell::Lstm { couples_gates: true };
        let first_reversed = u64::from(!recurrence.starts_reversed);

        let (mut phases, scratch_cell) = (Phases::new(), (WORKSPACE, 2 * state));
        let (mut hidden, mut cell) = ((operand(4), 0), if has_cell { (operand(5), 0) } else { scratch_cell });
        for step in 0..steps {
            let is_last = step + 1 == steps;
            let next_hidden = if is_last { (OUTPUT, steps * state) } else { (WORKSPACE, step % 2 * state) };
            let next_cell = if is_last && has_cell { (OUTPUT, (steps + 1) * state) } else { scratch_cell };
            let fixed = [OUTPUT, operand(0), operand(1), operand(2), operand(3)].map(|slot| (slot, 0));
            let pointers = [&fixed[..], &[hidden, cell, next_hidden, next_cell]].concat();
            let sizes = [step, steps, batch, size, directions, first_reversed, couples_gates.into()];
            let mut args = arguments(&pointers, &sizes);
            args.u32(recurrence.clip);
            for activation in recurrence.activations.as_flattened() {
                args.u32(activation.curve as u32).u32(activation.alpha).u32(activation.beta);
            }
            for shader in &shaders {
                phases.push(self.phase(shader, threads, args.clone())?);
            }
            (hidden, cell) = (next_hidden, next_cell);
        }
        Ok((phases, 3 * state))
    }
}
