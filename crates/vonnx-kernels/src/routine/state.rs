//! The routines that update a language model's state.

use vonnx_ir::DType;
use vonnx_ir::primitive::LinearRule;

use super::{Phases, Problem, arguments};
use crate::matrix::{Access, element_bytes};
use crate::{Launch, OUTPUT, WORKSPACE, operand};

const THREADS: u32 = 128;
/// Of a column of the state. More would leave a large GPU with too few threads, and fewer would take more shuffles.
const ELEMENTS_PER_LANE: u32 = 16;
const FEWEST_LANES: u32 = 4;
const MOST_STAGED_TOKENS: u32 = 16;
/// A dispatch of more would hold the GPU for long, and lavapipe would end its loop.
const MOST_TOKENS: u64 = 2048;
const STATE: usize = 5;

impl Problem<'_> {
    pub(super) fn linear_attention(&self, rule: &LinearRule) -> Result<(Phases, u64), String> {
        let ([batch, _, tokens, size], [.., value_size], [_, heads, ..]) =
            (self.shape(0), self.shape::<4>(2), self.shape::<4>(STATE));
        let limits = &self.target.capabilities;
        let wanted = (size as u32).div_ceil(ELEMENTS_PER_LANE).next_power_of_two();
        let lanes = wanted.max(FEWEST_LANES).min(limits.subgroup_size);
        let (columns, own_quads) = (THREADS / lanes, (size as u32 / 4).div_ceil(lanes));
        let decays_apart = self.shape::<4>(3)[3] > 1;
        let token_bytes = 16 * (2 + u32::from(decays_apart)) * own_quads * lanes + 20 + 4 * columns;
        let block =
            if tokens == 1 { 1 } else { (limits.shared_bytes / token_bytes).min(MOST_STAGED_TOKENS).min(columns) };
        let is_aligned = |index: usize| {
            let [batch, heads, tokens, size] = self.shape(index);
            self.layouts[index].row_access(4, [batch, heads], tokens, size) == Access::Whole
        };
        let macros = [
            ("THREADS", THREADS),
            ("SUBGROUP_SIZE", limits.subgroup_size),
            ("KEY_SIZE", size as u32),
            ("LANES", lanes),
            ("LANE_SUMS", self.target.profile().decode.lane_sums as u32),
            ("BLOCK", block),
            ("ALIGNED", (is_aligned(0) && is_aligned(1)).into()),
            ("DECAYS", rule.decays.into()),
            ("DECAYS_APART", decays_apart.into()),
            ("CORRECTS", rule.corrects.into()),
            ("TRANSPOSED", rule.is_transposed.into()),
            ("NORMALIZES", rule.unit_epsilon.is_some().into()),
        ];
        let shader = self.shader_in_subgroups(
            "linear_attention",
            [self.dtype(0), self.dtype(STATE)],
            &macros,
            Some(limits.subgroup_size),
        );

        let workgroups = batch * heads * value_size.div_ceil(columns.into());
        let carries = tokens > MOST_TOKENS;
        let mut tensors = arguments(&[(OUTPUT, 0), (operand(STATE), 0)], &[]);
        tensors.pointer_if(carries, WORKSPACE, 0);
        for (index, is_used) in [true, true, true, rule.decays, rule.corrects].into_iter().enumerate() {
            let (shape, layout) = (self.shape::<4>(index), self.layouts[index]);
            let strides = [layout.batch_strides[0], layout.batch_strides[1], layout.row_stride, layout.col_stride];
            crate::matrix::check_span("an input", &Vec::from_iter(shape.into_iter().zip(strides)))?;
            tensors.pointer_if(is_used, operand(index), layout.offset * element_bytes(self.dtype(index)));
            tensors.extend(&arguments(&[], &[&strides[..], &[heads / shape[1], 0]].concat()));
        }
        let phase = |start: u64| {
            let mut args = tensors.clone();
            let end = tokens.min(start + MOST_TOKENS);
            args.extend(&arguments(&[], &[workgroups, heads, value_size, tokens, start, end]));
            args.u32(rule.scale).u32(rule.unit_epsilon.unwrap_or(0));
            Ok(vec![Launch { shader: shader.clone(), grid: self.target.fold_grid(workgroups)?, args }])
        };
        let phases = (0..tokens).step_by(MOST_TOKENS as usize).map(phase).collect::<Result<_, String>>()?;
        Ok((phases, if carries { workgroups * u64::from(THREADS * own_quads) * 16 } else { 0 }))
    }

    pub(super) fn write_rows(&self) -> Result<(Phases, u64), String> {
        let ([batch, heads, tokens, bytes], [_, _, capacity, _]) = (self.shape(0), self.shape(2));
        let (pointers, words) = ([OUTPUT, operand(0), operand(1), operand(2)].map(|slot| (slot, 0)), bytes / 4);
        let count = batch * heads * tokens * words;
        let args = arguments(&pointers, &[count, heads, tokens, words, capacity]);
        Ok((vec![self.phase(&self.shader("write_rows", DType::I32, &[]), count.max(1), args)?], 0))
    }
}
