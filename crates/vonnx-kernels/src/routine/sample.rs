//! Chooses a token from each row of logits.

use super::{Problem, Stages, THREADS, arguments};
use crate::{OUTPUT, WORKSPACE, operand};

/// A workgroup takes this many tokens, and a histogram has this many bins.
const TILE: u64 = THREADS * 4;

/// What a row's workspace holds, in arrays of `TILE` words: see `tokens.glsl`.
const ARRAYS: u64 = 8;

/// The passes of `draw_token.comp`.
const DRAWING_PASSES: u64 = 5;

impl Problem<'_> {
    /// Surveys the tiles, and then takes the best of them or draws.
    pub(super) fn sample(&self, is_greedy: bool) -> Result<(Stages, u64), String> {
        let ([rows, size], [_, mark_words]) = (self.shape(0), self.shape(1));
        let tiles = size.div_ceil(TILE);
        let stage = |name, pass: u64, is_last: bool| {
            let pointers = [(OUTPUT, 0), (WORKSPACE, 0), (operand(0), 0), (operand(1), 0), (operand(2), 0)];
            let workgroups = if is_last { 1 } else { tiles };
            let args = arguments(&pointers, &[rows, size, tiles, workgroups, mark_words, pass]);
            let shader = self.shader(name, self.dtype(0), &[("GREEDY", is_greedy.into()), ("ARRAYS", ARRAYS as u32)]);
            self.stage(&shader, rows * workgroups * THREADS, args)
        };
        let mut stages = vec![stage("best_token", 0, false)?];
        if is_greedy {
            stages.push(stage("best_token", 1, true)?);
        } else {
            for pass in 0..DRAWING_PASSES {
                stages.push(stage("draw_token", pass, pass + 1 == DRAWING_PASSES)?);
            }
        }
        Ok((stages, rows * ARRAYS * TILE * 4))
    }
}
