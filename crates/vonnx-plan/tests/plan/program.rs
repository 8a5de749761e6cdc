//! Builds the planner's input.

use vonnx_plan::{Buffer, Home, Plan, Step, plan, verify};

pub const MIB: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
}

impl Program {
    pub fn buffer(&mut self, size: u64, home: Home) -> usize {
        self.buffers.push(Buffer { size, home });
        self.buffers.len() - 1
    }

    pub fn size(&self, buffer: usize) -> u64 {
        self.buffers[buffer].size
    }

    /// Adds a step that moves a kilobyte each nanosecond.
    pub fn step(&mut self, reads: &[usize], writes: &[usize]) {
        let cost = 2_000 + reads.iter().chain(writes).map(|&buffer| self.size(buffer) >> 10).sum::<u64>();
        self.steps.push(Step { reads: reads.into(), writes: writes.into(), cost });
    }

    /// Adds a step, and returns the new scratch buffer that it writes.
    pub fn compute(&mut self, reads: &[usize], size: u64) -> usize {
        let result = self.buffer(size, Home::Scratch);
        self.step(reads, &[result]);
        result
    }

    /// Like `compute`, with a result as large as the first buffer read.
    pub fn elementwise(&mut self, reads: &[usize]) -> usize {
        self.compute(reads, self.size(reads[0]))
    }

    pub fn output(&mut self, reads: &[usize], size: u64) {
        let result = self.buffer(size, Home::Output);
        self.step(reads, &[result]);
    }

    #[track_caller]
    pub fn verified_plan(&self, streams: usize) -> Plan {
        let plan = plan(&self.buffers, &self.steps, streams).unwrap();
        assert_eq!(verify(&self.buffers, &self.steps, &plan), Ok(()));
        plan
    }

    /// For each scratch buffer, the first and last place in `order` of a step that uses it.
    pub fn lives(&self, order: impl Iterator<Item = usize>) -> Vec<Option<(usize, usize)>> {
        let mut lives = vec![None; self.buffers.len()];
        for (position, step) in order.enumerate() {
            for &buffer in self.steps[step].reads.iter().chain(&self.steps[step].writes) {
                if self.buffers[buffer].home == Home::Scratch && self.size(buffer) > 0 {
                    lives[buffer].get_or_insert((position, position)).1 = position;
                }
            }
        }
        lives
    }
}

pub fn barriers(plan: &Plan) -> usize {
    plan.order.iter().filter(|scheduled| scheduled.barrier_before).count()
}

pub fn waits(plan: &Plan) -> usize {
    plan.order.iter().map(|scheduled| scheduled.waits_for.len()).sum()
}

pub fn streams_used(plan: &Plan) -> usize {
    plan.order.iter().map(|scheduled| scheduled.stream + 1).max().unwrap_or(0)
}
