//! The dispatches of a recurrent layer.

use std::sync::Arc;

use vonnx_gpu::Shader;
use vonnx_ir::DType;
use vonnx_ir::primitive::{Activation, Cell, Curve, Recurrence};

use super::recurrence_shape::{Shape, Span};
use super::{Phases, Problem, arguments};
use crate::{Launch, OUTPUT, WORKSPACE, operand};

/// The steps of one dispatch, which must stay short.
const MOST_STEPS: u64 = 512;
/// A rescue takes every part through every step. This many of those take it about a tenth of a second.
const MOST_RESCUED_PARTS: u64 = 16_384;
/// The words in which a relay passes its states.
const MOST_RELAYED: u64 = 1 << 20;
const CURVES: [&str; 6] = ["CURVE_F0", "CURVE_G0", "CURVE_H0", "CURVE_F1", "CURVE_G1", "CURVE_H1"];

/// The values of FORM in cells.glsl.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    Lstm,
    GruLinear,
    GruReset,
    GruUpdate,
}

impl Problem<'_> {
    /// The workspace holds two hidden states and two cells, which take turns, and then the words of a relay.
    pub(super) fn recur(&self, recurrence: &Recurrence) -> Result<(Phases, u64), String> {
        let [steps, batch, directions, _, size] = self.shape(0);
        let shape @ Shape { span, threads, team, rows } = self.recurrence_shape();
        let form = match recurrence.cell {
            Cell::Plain => Form::Plain,
            Cell::Lstm { .. } => Form::Lstm,
            Cell::Gru { resets_product: true } => Form::GruLinear,
            Cell::Gru { resets_product: false } => Form::GruUpdate,
        };
        let (groups, parts) = (directions * batch.div_ceil(rows), shape.parts(size));
        let spread = (groups * size * team).div_ceil(threads);
        let dispatches = match span {
            Span::OneStep if form == Form::GruUpdate => vec![(Form::GruReset, span, spread), (form, span, spread)],
            Span::OneStep => vec![(form, span, spread)],
            Span::Alone => vec![(form, span, groups)],
            Span::Relay | Span::Rescue => vec![(form, Span::Relay, groups * parts), (form, Span::Rescue, groups)],
        };
        let prepare = |(form, span, workgroups)| {
            Ok((self.recurrence_shader(recurrence, form, Shape { span, ..shape }), self.target.fold_grid(workgroups)?))
        };
        let dispatches: Vec<_> = dispatches.into_iter().map(prepare).collect::<Result<_, String>>()?;

        let words_each = (1 + u64::from(form == Form::GruUpdate)) * groups * rows * size;
        let fitting = self.target.max_iterations() / self.step_iterations(shape);
        let together = match span {
            Span::OneStep => 1,
            Span::Alone => fitting,
            Span::Relay | Span::Rescue => (fitting.min(MOST_RESCUED_PARTS) / parts).min(MOST_RELAYED / words_each),
        };
        let together = together.min(steps).clamp(1, MOST_STEPS);
        let words = if span == Span::Relay { rows * size + (together + 1) * words_each } else { 0 };

        let (state, has_cell) = (directions * batch * size * 4, form == Form::Lstm);
        let couples_gates = recurrence.cell == Cell::Lstm { couples_gates: true };
        let first_reversed = u64::from(!recurrence.starts_reversed);
        let (mut phases, relay) = (Phases::new(), (WORKSPACE, if words > 0 { 4 * state } else { 0 }));
        // Without a cell, one place serves for a GRU's reset state.
        let scratch_cell = |round: u64| (WORKSPACE, (2 + if has_cell { round % 2 } else { 0 }) * state);
        let (mut hidden, mut cell) = ((operand(4), 0), if has_cell { (operand(5), 0) } else { scratch_cell(0) });
        for round in 0..steps.div_ceil(together) {
            let (step, end) = (round * together, steps.min((round + 1) * together));
            let next_hidden = if end == steps { (OUTPUT, steps * state) } else { (WORKSPACE, round % 2 * state) };
            let next_cell = if end == steps && has_cell { (OUTPUT, (steps + 1) * state) } else { scratch_cell(round) };
            let fixed = [OUTPUT, operand(0), operand(1), operand(2), operand(3)].map(|slot| (slot, 0));
            let pointers = [&fixed[..], &[hidden, cell, next_hidden, next_cell, relay]].concat();
            let sizes = [step, end, steps, batch, directions, first_reversed, couples_gates.into()];
            let mut args = arguments(&pointers, &sizes);
            args.u32(recurrence.clip);
            for activation in recurrence.activations.as_flattened() {
                args.u32(activation.alpha).u32(activation.beta);
            }
            if words > 0 {
                let shader = self.shader("empty_relay", DType::I32, &[]);
                phases.push(self.phase(&shader, words, arguments(&[relay], &[words]))?);
            }
            for (shader, grid) in &dispatches {
                phases.push(vec![Launch { shader: shader.clone(), grid: *grid, args: args.clone() }]);
            }
            (hidden, cell) = (next_hidden, next_cell);
        }
        Ok((phases, 4 * state + 4 * words))
    }

    /// The neighbouring weights that a thread loads at once, and how often it does so for one gate.
    fn weight_runs(&self, shape: Shape) -> [u64; 2] {
        let [.., size] = self.shape::<5>(0);
        let width = if size % 4 == 0 { 4 } else { 1 };
        [width, (size / width).div_ceil(shape.team)]
    }

    /// The most times that a thread loops in one step of one part.
    fn step_iterations(&self, shape: Shape) -> u64 {
        let ([.., gates, _], [_, turns]) = (self.shape::<5>(0), self.weight_runs(shape));
        let summing = if self.target.capabilities.subgroup_shuffle { 0 } else { gates * shape.rows * (shape.team + 1) };
        2 * (8 + turns + summing)
    }

    fn recurrence_shader(&self, recurrence: &Recurrence, form: Form, shape: Shape) -> Arc<Shader> {
        let ([_, _, directions, gates, size], [width, turns]) = (self.shape(0), self.weight_runs(shape));
        let limits = &self.target.capabilities;
        let subgroup_size = limits.subgroup_shuffle.then_some(limits.subgroup_size);
        let activations = recurrence.activations[..directions as usize].as_flattened();
        let has_factors = |of: &Activation| match of.curve {
            Curve::Sigmoid | Curve::Relu => false,
            _ => [of.alpha, of.beta] != [1f32.to_bits(); 2],
        };
        let sizes = [
            ("CLIPS", f32::from_bits(recurrence.clip).is_finite().into()),
            ("HAS_FACTORS", activations.iter().any(has_factors).into()),
            ("FORM", form as u64),
            ("SPAN", shape.span as u64),
            ("THREADS", shape.threads),
            ("TEAM", shape.team),
            ("ROWS", shape.rows),
            ("SIZE", size),
            ("WIDTH", width),
            ("HELD_TURNS", (self.held_weights() / (gates * width)).clamp(1, turns)),
            ("HAS_LENGTHS", recurrence.has_lengths.into()),
            ("SUBGROUP_SIZE", subgroup_size.unwrap_or(0).into()),
        ];
        // A single direction takes its own curves for the second too, so that it chooses nothing as it runs.
        let curves = CURVES
            .into_iter()
            .zip(activations.iter().cycle())
            .map(|(name, activation)| (name, activation.curve as u32));
        let macros = Vec::from_iter(sizes.into_iter().map(|(name, value)| (name, value as u32)).chain(curves));
        self.shader_in_subgroups("recur", [self.dtype(1), DType::F32], &macros, subgroup_size)
    }
}
