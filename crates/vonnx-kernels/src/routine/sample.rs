//! Chooses a token from each row of logits.

use vonnx_ir::primitive::Candidates;

use super::{Phases, Problem, THREADS, arguments};
use crate::{OUTPUT, WORKSPACE, operand};

/// A workgroup takes this many tokens, and a histogram has this many bins.
const TILE: u64 = THREADS * 4;

impl Problem<'_> {
    /// Surveys the tiles, and then chooses. In the last pass a row has one workgroup.
    pub(super) fn sample(&self, candidates: Candidates) -> Result<(Phases, u64), String> {
        let ([rows, size], [_, mark_words]) = (self.shape(0), self.shape(1));
        let tiles = size.div_ceil(TILE);
        // `tokens.glsl` says what the arrays of a row's workspace hold.
        let (name, passes, arrays) = match candidates {
            Candidates::Best => ("best_token", 1..=1, 2),
            Candidates::Few => ("draw_among_few", 0..=0, 17),
            Candidates::Any => ("draw_token", 0..=4, 8),
        };
        let macros = [
            ("GREEDY", (candidates == Candidates::Best).into()),
            ("FEW", if candidates == Candidates::Few { Candidates::FEW } else { 0 }),
            ("ARRAYS", arrays),
        ];
        let phase = |name, pass: u64, workgroups: u64| {
            let pointers = [(OUTPUT, 0), (WORKSPACE, 0), (operand(0), 0), (operand(1), 0), (operand(2), 0)];
            let args = arguments(&pointers, &[rows, size, tiles, workgroups, mark_words, pass]);
            self.phase(&self.shader(name, self.dtype(0), &macros), rows * workgroups * THREADS, args)
        };
        let mut phases = vec![phase("best_token", 0, tiles)?];
        for pass in passes.clone() {
            phases.push(phase(name, pass, if pass == *passes.end() { 1 } else { tiles })?);
        }
        Ok((phases, rows * u64::from(arrays) * TILE * 4))
    }
}
