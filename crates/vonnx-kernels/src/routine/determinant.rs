//! Determinants.

use super::{Phases, Problem, arguments};
use crate::matrix::element_bytes;
use crate::{OUTPUT, WORKSPACE, operand};

impl Problem<'_> {
    /// The workspace holds two sets of matrices, which take turns, and then the pivots.
    pub(super) fn determinant(&self) -> Result<(Phases, u64), String> {
        let ([batch, order, _], dtype) = (self.shape(0), self.dtype(0));
        let half = batch * (order - 1).pow(2) * element_bytes(dtype);
        let [pivot, eliminate] = [0, 1].map(|phase| self.shader("determinant", dtype, &[("ELIMINATES", phase)]));
        let (mut phases, mut matrices) = (Phases::new(), (operand(0), 0));
        for size in (1..=order).rev() {
            let remainders = (WORKSPACE, size % 2 * half);
            let pointers = [(OUTPUT, 0), matrices, remainders, (WORKSPACE, 2 * half)];
            for (shader, count) in [(&pivot, batch), (&eliminate, batch * (size - 1).pow(2))] {
                if count > 0 {
                    phases.push(self.phase(
                        shader,
                        count,
                        arguments(&pointers, &[count, size, (size == order).into()]),
                    )?);
                }
            }
            matrices = remainders;
        }
        Ok((phases, 2 * half + batch * 4))
    }
}
