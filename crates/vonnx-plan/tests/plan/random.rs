//! Random valid programs, with views of views, in-place steps, state, and empty and unused buffers.

use fastrand::Rng;
use vonnx_plan::Home;

use crate::program::Program;

/// A program, and the number of bytes that all its sizes and offsets are multiples of.
pub fn program(seed: u64) -> (Program, u64) {
    let mut rng = Rng::with_seed(seed);
    // Small buffers test the padding. Large ones make the planner trade overlap for memory.
    let cell = [64, 64 << 10, 64 << 10][rng.usize(..3)];
    let (steps, reach) = (rng.usize(1..=40), rng.usize(2..12));
    let mut generator = Generator { rng, cell, reach, program: Program::default(), readable: vec![], writable: vec![] };
    for home in [Home::Input, Home::Weight, Home::State] {
        let buffer = generator.fresh(home);
        generator.readable.push(buffer);
        generator.writable.extend((home == Home::State).then_some(buffer));
    }
    while generator.program.steps.len() < steps {
        generator.extend();
    }
    for step in &mut generator.program.steps {
        step.cost = [0, 1_000, 50_000, 1_000_000][generator.rng.usize(..4)];
    }
    (generator.program, cell)
}

struct Generator {
    rng: Rng,
    cell: u64,
    /// Most steps read among this many of the latest results.
    reach: usize,
    program: Program,
    readable: Vec<usize>,
    writable: Vec<usize>,
}

impl Generator {
    fn size(&mut self) -> u64 {
        self.cell * if self.rng.u8(..30) == 0 { 0 } else { self.rng.u64(1..=8) }
    }

    fn fresh(&mut self, home: Home) -> usize {
        let size = self.size();
        self.program.buffer(size, home)
    }

    fn sometimes_part_of(&mut self, mut buffer: usize) -> usize {
        while self.rng.u8(..5) == 0 {
            let cells = self.program.size(buffer) / self.cell;
            let start = self.rng.u64(..=cells) * self.rng.u64(..2);
            let len = if self.rng.bool() { cells - start } else { self.rng.u64(..=cells - start) };
            buffer = self.program.view(buffer, start * self.cell, len * self.cell);
        }
        buffer
    }

    fn reads(&mut self) -> Vec<usize> {
        let read = |this: &mut Self| {
            let from = if this.rng.u8(..6) == 0 { 0 } else { this.readable.len().saturating_sub(this.reach) };
            let buffer = this.readable[this.rng.usize(from..this.readable.len())];
            this.sometimes_part_of(buffer)
        };
        (0..[1, 1, 1, 2, 2, 3][self.rng.usize(..6)]).map(|_| read(self)).collect()
    }

    fn extend(&mut self) {
        let reads = self.reads();
        let results = match self.rng.u8(..12) {
            0..=2 => vec![self.program.elementwise(&reads)],
            3 => vec![self.concat()],
            4 => {
                let target = self.writable[self.rng.usize(..self.writable.len())];
                let target = self.sometimes_part_of(target);
                self.program.step(&reads, &[target]).in_place = Some((reads[0], target));
                vec![]
            }
            5 => {
                self.fresh(Home::Scratch);
                vec![]
            }
            kind => {
                let homes: &[Home] = match kind {
                    6 => &[Home::Output],
                    7 => &[Home::Scratch, Home::Scratch],
                    _ => &[Home::Scratch],
                };
                let results: Vec<usize> = homes.iter().map(|&home| self.fresh(home)).collect();
                self.program.step(&reads, &results).in_place = self.rng.bool().then_some((reads[0], results[0]));
                results
            }
        };
        self.readable.extend(&results);
        self.writable.extend(&results);
    }

    /// A buffer that separate steps fill through views.
    fn concat(&mut self) -> usize {
        let sizes = [self.size(), self.size()];
        let home = if self.rng.u8(..4) == 0 { Home::Output } else { Home::Scratch };
        let whole = self.program.buffer(sizes[0] + sizes[1], home);
        for (offset, size) in [(0, sizes[0]), (sizes[0], sizes[1])] {
            let (reads, part) = (self.reads(), self.program.view(whole, offset, size));
            self.program.step(&reads, &[part]);
        }
        whole
    }
}
