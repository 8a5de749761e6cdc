//! Cuts a long run into slices, each of which is one submission.

use std::ops::Range;

use super::{Dispatch, Step};
use crate::Work;
use crate::pace::scale;

/// However little they do, dispatches take up to about 20 microseconds each. lavapipe also maps memory for each, and
/// crashes at the system's limit on mappings.
pub const MAX_DISPATCHES: usize = 4096;
/// Estimates of work take weights to be on the GPU. This many bytes cross a slow bus in about 100 ms.
pub const MAX_SPILLED_READS: u64 = 256 << 20;

/// Some of a step's dispatches, and the same share of the workgroups of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub step: usize,
    pub dispatches: Range<usize>,
    all_dispatches: usize,
    parts: Range<u64>,
    all_parts: u64,
}

impl Piece {
    pub fn whole(index: usize, step: &Step) -> Piece {
        let all_dispatches = step.dispatches.len();
        Piece { step: index, dispatches: 0..all_dispatches, all_dispatches, parts: 0..1, all_parts: 1 }
    }

    pub fn starts_step(&self) -> bool {
        self.dispatches.start == 0 && self.parts.start == 0
    }

    pub fn ends_step(&self) -> bool {
        self.dispatches.end == self.all_dispatches && self.parts.end == self.all_parts
    }

    /// The base and the size of its share of a grid.
    ///
    /// Shaders see the share's size as `gl_NumWorkGroups`, so a grid of several rows can only be cut between rows.
    /// Its sides are swapped first, which keeps the set of workgroup numbers and makes the rows short.
    pub fn of_grid(&self, grid: [u32; 3], most_rows: u32) -> ([u32; 3], [u32; 3]) {
        if self.parts == (0..self.all_parts) {
            return ([0; 3], grid);
        }
        let cut = |side: u32| {
            let [start, end] = [self.parts.start, self.parts.end].map(|at| scale(side.into(), at, self.all_parts));
            (start as u32, (end - start) as u32)
        };
        let [x, y, z] = grid;
        if y == 1 {
            let (first, count) = cut(x);
            return ([first, 0, 0], [count, 1, z]);
        }
        let (width, rows) = if y < x && x <= most_rows { (y, x) } else { (x, y) };
        let (first, count) = cut(rows);
        ([0, first, 0], [width, count, z])
    }
}

/// How far a run has got.
#[derive(Default)]
pub struct Cursor {
    step: usize,
    dispatch: usize,
    part: u64,
}

impl Cursor {
    pub fn is_at_end(&self, steps: &[Step]) -> bool {
        self.step == steps.len()
    }

    /// The next slice and its work. A step is cut only if it exceeds a limit by itself, and its grids into pieces
    /// of at least `fewest` workgroups. `spilled_reads` is by step, or empty.
    pub fn advance(&mut self, steps: &[Step], spilled_reads: &[u64], budget: u64, fewest: u32) -> (Vec<Piece>, Work) {
        let (mut pieces, mut work, mut room) = (Vec::new(), Work::default(), MAX_DISPATCHES);
        let mut spilled = 0;
        while let Some(step) = steps.get(self.step) {
            spilled += spilled_reads.get(self.step).unwrap_or(&0);
            if spilled > MAX_SPILLED_READS && !pieces.is_empty() {
                break;
            }
            let all_dispatches = step.dispatches.len();
            let dispatches = self.dispatch..all_dispatches.min(self.dispatch + MAX_DISPATCHES);
            let Some(rest) = room.checked_sub(dispatches.len().max(1)) else { break };
            let all_parts = workgroups(&step.dispatches[dispatches.clone()]);
            let (own, left) = (step.work.share(all_parts, workgroups(&step.dispatches)), all_parts - self.part);
            let parts = if work.plus(own.share(left, all_parts)).most <= budget {
                left
            } else if pieces.is_empty() {
                scale(all_parts, budget, own.most).max(fewest.into()).clamp(1, left)
            } else {
                break;
            };
            let piece =
                Piece { step: self.step, dispatches, all_dispatches, parts: self.part..self.part + parts, all_parts };
            (work, room) = (work.plus(own.share(parts, all_parts)), rest);
            *self = match parts < left {
                true => Cursor { part: piece.parts.end, ..*self },
                false if piece.ends_step() => Cursor { step: self.step + 1, ..Cursor::default() },
                false => Cursor { step: self.step, dispatch: piece.dispatches.end, part: 0 },
            };
            pieces.push(piece);
            if parts < left {
                break;
            }
        }
        (pieces, work)
    }
}

/// At least 1, so that a step with none still makes a piece.
fn workgroups(dispatches: &[Dispatch]) -> u64 {
    let each = dispatches.iter().map(|dispatch| dispatch.grid.map(u64::from).iter().product());
    each.fold(0, u64::saturating_add).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_grid_hold_each_workgroup_number_once() {
        for (grid, most_rows) in [([10, 1, 1], 10), ([9, 3, 1], 10), ([9, 3, 1], 5), ([2, 7, 1], 10)] {
            let (all_parts, mut numbers) = (u64::from(grid[0] * grid[1]), Vec::new());
            for start in (0..all_parts).step_by(4) {
                let piece =
                    Piece { parts: start..all_parts.min(start + 4), all_parts, ..Piece::whole(0, &Step::default()) };
                let ([first_x, first_y, _], [width, rows, _]) = piece.of_grid(grid, most_rows);
                assert!(first_y + rows <= most_rows);
                for y in first_y..first_y + rows {
                    numbers.extend((first_x..first_x + width).map(|x| u64::from(x + y * width)));
                }
            }
            assert_eq!(numbers, Vec::from_iter(0..all_parts), "{grid:?}");
        }
    }

    #[test]
    fn a_slice_reads_only_so_much_across_the_bus() {
        let (steps, mut cursor) = (vec![Step::default(); 6], Cursor::default());
        let reads = [100, 0, 100, 100, 900, 1].map(|mebibytes| mebibytes << 20);
        assert_eq!([(); 4].map(|()| cursor.advance(&steps, &reads, 10, 1).0.len()), [3, 1, 1, 1]);
    }

    #[test]
    fn a_slice_ends_at_its_budget_or_its_count_of_steps() {
        let lengths = |works: &[u64]| {
            let steps = Vec::from_iter(works.iter().map(|&work| Step { work: Work::exactly(work), ..Step::default() }));
            let mut cursor = Cursor::default();
            let next = || Some(cursor.advance(&steps, &[], 10, 1).0.len()).filter(|&len| len > 0);
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        assert_eq!(lengths(&[4, 6, 1, 30, 5, 5, 0]), [2, 1, 1, 3]);
        assert_eq!(lengths(&[0; MAX_DISPATCHES + 3]), [MAX_DISPATCHES, 3]);
    }
}
