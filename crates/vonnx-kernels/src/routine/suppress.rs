//! Non-maximum suppression.

use vonnx_ir::DType;

use super::{Phases, Problem, THREADS, arguments};
use crate::{OUTPUT, WORKSPACE, operand};

impl Problem<'_> {
    pub(super) fn suppress(&self) -> Result<(Phases, u64), String> {
        let [batch, classes, size] = self.shape(1);
        let (rows, tiles) = (batch * classes, size.div_ceil(THREADS));
        let shader = self.shader("suppress", DType::F32, &[]);
        let pointers: Vec<_> =
            [OUTPUT, WORKSPACE].into_iter().chain((0..5).map(operand)).map(|slot| (slot, 0)).collect();
        let round = |round: u64| {
            let args = arguments(&pointers, &[rows, classes, size, tiles, round]);
            self.phase(&shader, rows * (tiles - round) * THREADS, args)
        };
        Ok(((0..tiles).map(round).collect::<Result<_, _>>()?, rows * tiles * 4))
    }
}
