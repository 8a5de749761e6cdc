//! Sorting and searching.

use super::{Phases, Problem, THREADS, arguments};
use crate::{OUTPUT, WORKSPACE, operand};

/// With 64-bit keys, this many fill 12 KiB of the 16 that every device shares in a workgroup.
const TILE: u64 = 1024;

impl Problem<'_> {
    /// Sorts tiles, and then merges them in pairs from one half of the workspace to the other.
    pub(super) fn sort(&self) -> Result<(Phases, u64), String> {
        let [rows, size] = self.shape(0);
        let (keep, half) = (self.result_count / rows, rows * size * 4);
        let first_width = size.next_power_of_two().min(TILE);
        let merges = u64::from(size.div_ceil(first_width).next_power_of_two().ilog2());
        let pass = |pass: u64| {
            let width = first_width << pass.saturating_sub(1);
            let runs = size.div_ceil(width);
            let (sorted, pitch) =
                if pass == merges { ((OUTPUT, 0), keep) } else { ((WORKSPACE, pass % 2 * half), size) };
            let earlier = (WORKSPACE, if pass > 0 { (pass - 1) % 2 * half } else { 0 });
            let args = arguments(&[sorted, earlier, (operand(0), 0)], &[rows, size, keep, width, runs, pitch]);
            let threads = rows * runs * if pass == 0 { width } else { width.min(keep) };
            let shader = self.shader("sort", self.dtype(0), &[("MERGES", (pass > 0).into()), ("TILE", TILE as u32)]);
            self.phase(&shader, if pass == 0 { threads.div_ceil(TILE) * THREADS } else { threads }, args)
        };
        Ok(((0..=merges).map(pass).collect::<Result<_, _>>()?, merges.min(2) * half))
    }

    pub(super) fn greatest(&self) -> Result<(Phases, u64), String> {
        let [rows, size] = self.shape(0);
        let args = arguments(&[(OUTPUT, 0), (operand(0), 0)], &[rows, self.result_count / rows]);
        let shader = self.shader("greatest", self.dtype(0), &[("SIZE", size as u32)]);
        Ok((vec![self.phase(&shader, rows * THREADS, args)?], 0))
    }

    pub(super) fn search(&self) -> Result<(Phases, u64), String> {
        let ([_, keys], [_, queries]) = (self.shape(0), self.shape(1));
        let args = arguments(&[(OUTPUT, 0), (operand(0), 0), (operand(1), 0)], &[self.result_count, keys, queries]);
        Ok((vec![self.phase(&self.shader("search", self.dtype(0), &[]), self.result_count, args)?], 0))
    }
}
