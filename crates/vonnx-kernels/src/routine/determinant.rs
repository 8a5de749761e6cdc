//! Determinants and Schur complements, by Gaussian elimination.

use super::{Phases, Problem, arguments};
use crate::matrix::element_bytes;
use crate::{OUTPUT, WORKSPACE, operand};

impl Problem<'_> {
    /// Eliminates all but the last `kept` rows and columns, which are the result. With none, it is the determinant.
    ///
    /// The workspace holds two sets of matrices, which take turns, then the determinants if they are not the result,
    /// and then the pivots.
    pub(super) fn eliminate(&self, kept: u64) -> Result<(Phases, u64), String> {
        let ([batch, order, _], dtype) = (self.shape(0), self.dtype(0));
        let half = batch * (order - 1).pow(2) * element_bytes(dtype);
        let [pivot, eliminate] = [0, 1].map(|phase| self.shader("determinant", dtype, &[("ELIMINATES", phase)]));
        let (mut phases, mut matrices) = (Phases::new(), (operand(0), 0));
        let determinants = if kept == 0 { (OUTPUT, 0) } else { (WORKSPACE, 2 * half) };
        let pivots = 2 * half + batch * element_bytes(dtype);
        for size in (kept + 1..=order).rev() {
            let remainders = if kept > 0 && size == kept + 1 { (OUTPUT, 0) } else { (WORKSPACE, size % 2 * half) };
            let pointers = [determinants, matrices, remainders, (WORKSPACE, pivots)];
            for (shader, count) in [(&pivot, batch), (&eliminate, batch * (size - 1).pow(2))] {
                if count > 0 {
                    phases.push(self.phase(
                        shader,
                        count,
                        arguments(&pointers, &[count, size, (size == order).into(), kept]),
                    )?);
                }
            }
            matrices = remainders;
        }
        Ok((phases, pivots + batch * 4))
    }
}
