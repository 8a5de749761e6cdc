//! Running sums and products.

use super::{Phases, Problem, THREADS, arguments};
use crate::matrix::element_bytes;
use crate::{OUTPUT, WORKSPACE, operand};

const PER_THREAD: u64 = 8;
const TILE: u64 = THREADS * PER_THREAD;

/// Lines are cut into parts until there are about this many workgroups.
const ENOUGH_WORKGROUPS: u64 = 1024;

impl Problem<'_> {
    pub(super) fn scan(&self, multiplies: bool) -> Result<(Phases, u64), String> {
        let ([outer, size, stride], dtype) = (self.shape(0), self.dtype(0));
        let (lines, tiles) = (outer * stride, size.div_ceil(TILE));
        // Neighbouring threads then read neighbouring elements, and there are enough of them.
        let is_serial = size <= 64 || (stride >= 32 && lines >= 4096 && size <= 4096);
        let macros =
            [("MULTIPLIES", multiplies.into()), ("SERIAL", is_serial.into()), ("PER_THREAD", PER_THREAD as u32)];
        let shader = self.shader("scan", dtype, &macros);
        // A workgroup reads the totals of a line's parts with one thread each.
        let wanted = if is_serial || tiles <= 2 { 1 } else { (ENOUGH_WORKGROUPS / lines).clamp(1, THREADS) };
        let part_size = tiles.div_ceil(wanted) * TILE;
        let parts = size.div_ceil(part_size);
        let pass = |only_totals: u64| {
            let pointers = [(OUTPUT, 0), (operand(0), 0), (WORKSPACE, 0)];
            let args = arguments(&pointers, &[lines, size, stride, parts, part_size, only_totals]);
            self.phase(&shader, if is_serial { lines } else { lines * parts * THREADS }, args)
        };
        Ok(match parts {
            1 => (vec![pass(0)?], 0),
            _ => (vec![pass(1)?, pass(0)?], lines * parts * element_bytes(dtype)),
        })
    }
}
