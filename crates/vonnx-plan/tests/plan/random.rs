//! Random valid programs, with state, buffers that are written again, and empty and unused buffers.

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

    fn reads(&mut self) -> Vec<usize> {
        let read = |this: &mut Self| {
            let from = if this.rng.u8(..6) == 0 { 0 } else { this.readable.len().saturating_sub(this.reach) };
            this.readable[this.rng.usize(from..this.readable.len())]
        };
        (0..[1, 1, 1, 2, 2, 3][self.rng.usize(..6)]).map(|_| read(self)).collect()
    }

    fn extend(&mut self) {
        let reads = self.reads();
        let results = match self.rng.u8(..12) {
            0..=2 => vec![self.program.elementwise(&reads)],
            3 | 4 => {
                let target = self.writable[self.rng.usize(..self.writable.len())];
                self.program.step(&reads, &[target]);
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
                self.program.step(&reads, &results);
                results
            }
        };
        self.readable.extend(&results);
        self.writable.extend(&results);
    }
}
