//! Cuts a long run into slices, each of which is one submission.

use std::ops::Range;

use super::Step;
use crate::Work;
use crate::pace::scale;

/// However little they do, dispatches take up to about 20 microseconds each.
pub const MAX_STEPS: usize = 4096;

/// A run of a step's workgroups: the same share of each of its dispatches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub step: usize,
    parts: Range<u64>,
    all_parts: u64,
}

impl Piece {
    pub fn whole(step: usize) -> Piece {
        Piece { step, parts: 0..1, all_parts: 1 }
    }

    pub fn starts_step(&self) -> bool {
        self.parts.start == 0
    }

    pub fn ends_step(&self) -> bool {
        self.parts.end == self.all_parts
    }

    /// The base and the size of its share of a grid.
    ///
    /// Shaders see the share's size as `gl_NumWorkGroups`, so a grid of several rows can only be cut between rows.
    /// Its sides are swapped first, which keeps the set of workgroup numbers and makes the rows short.
    pub fn of_grid(&self, grid: [u32; 3], most_rows: u32) -> ([u32; 3], [u32; 3]) {
        if self.starts_step() && self.ends_step() {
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
    part: u64,
}

impl Cursor {
    pub fn is_at_end(&self, steps: &[Step]) -> bool {
        self.step == steps.len()
    }

    /// The next slice and its work. A step is cut only if it exceeds the budget by itself, and then into pieces
    /// of at least `fewest` workgroups.
    pub fn advance(&mut self, steps: &[Step], budget: u64, fewest: u32) -> (Vec<Piece>, Work) {
        let (mut pieces, mut work) = (Vec::new(), Work::default());
        while let Some(step) = steps.get(self.step).filter(|_| pieces.len() < MAX_STEPS) {
            let workgroups = step.dispatches.iter().map(|dispatch| dispatch.grid.map(u64::from).iter().product());
            let all_parts = workgroups.fold(0, u64::saturating_add).max(1);
            let left = all_parts - self.part;
            let parts = if work.plus(step.work.share(left, all_parts)).most <= budget {
                left
            } else if pieces.is_empty() {
                scale(all_parts, budget, step.work.most).max(fewest.into()).clamp(1, left)
            } else {
                break;
            };
            pieces.push(Piece { step: self.step, parts: self.part..self.part + parts, all_parts });
            work = work.plus(step.work.share(parts, all_parts));
            if parts < left {
                self.part += parts;
                break;
            }
            *self = Cursor { step: self.step + 1, part: 0 };
        }
        (pieces, work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_grid_hold_each_workgroup_number_once() {
        for (grid, most_rows) in [([10, 1, 1], 10), ([9, 3, 1], 10), ([9, 3, 1], 5), ([2, 7, 1], 10)] {
            let (all_parts, mut numbers) = (u64::from(grid[0] * grid[1]), Vec::new());
            for start in (0..all_parts).step_by(4) {
                let piece = Piece { step: 0, parts: start..all_parts.min(start + 4), all_parts };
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
    fn a_slice_ends_at_its_budget_or_its_count_of_steps() {
        let lengths = |works: &[u64]| {
            let steps = Vec::from_iter(works.iter().map(|&work| Step { work: Work::exactly(work), ..Step::default() }));
            let mut cursor = Cursor::default();
            let next = || Some(cursor.advance(&steps, 10, 1).0.len()).filter(|&len| len > 0);
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        assert_eq!(lengths(&[4, 6, 1, 30, 5, 5, 0]), [2, 1, 1, 3]);
        assert_eq!(lengths(&[0; MAX_STEPS + 3]), [MAX_STEPS, 3]);
    }
}
