//! The two halves of scattering: replacing, and combining.

use vonnx_ir::DType;
use vonnx_ir::primitive::Reduction;

use super::{Phases, Problem, arguments};
use crate::matrix::element_bytes;
use crate::{OUTPUT, WORKSPACE, operand};

/// A shorter run is combined strictly in order, so it rounds as a serial loop does.
const LEAST_BLOCK: u64 = 1024;

impl Problem<'_> {
    pub(super) fn last_writer(&self) -> Result<(Phases, u64), String> {
        let ([count], places) = (self.shape(0), self.result_count);
        let shader = self.shader("last_writer", DType::I32, &[]);
        let args = |clears: u64| arguments(&[(OUTPUT, 0), (operand(0), 0)], &[places, count, clears]);
        let mut phases = vec![self.phase(&shader, places, args(1))?];
        if count > 0 {
            phases.push(self.phase(&shader, count, args(0))?);
        }
        Ok((phases, 0))
    }

    pub(super) fn reduce_runs(&self, reduction: Reduction) -> Result<(Phases, u64), String> {
        let ([updates, width], dtype) = (self.shape(2), self.dtype(0));
        let block = (updates.isqrt() / 2).next_power_of_two().max(LEAST_BLOCK);
        if 2 * block + updates / block > self.target.max_iterations() {
            return Err(format!("{updates} updates need longer loops than this driver runs"));
        }
        let totals = updates / block * width;
        let code = match reduction {
            Reduction::Sum => 0,
            Reduction::Product => 1,
            Reduction::Max => 2,
            Reduction::Min => 3,
        };
        let shader = self.shader("reduce_runs", dtype, &[("REDUCTION", code)]);
        let pointers = [OUTPUT, operand(0), operand(1), operand(2), WORKSPACE].map(|slot| (slot, 0));
        let pass = |(count, only_totals): (u64, u64)| {
            self.phase(&shader, count, arguments(&pointers, &[count, width, updates, block, only_totals]))
        };
        let passes = [(totals, 1), (self.result_count, 0)].into_iter().filter(|(count, _)| *count > 0);
        Ok((passes.map(pass).collect::<Result<_, _>>()?, totals * element_bytes(dtype)))
    }
}
