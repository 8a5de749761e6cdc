//! Runs a plan on simulated memory, in the nastiest orders that its barriers and waits allow.
//!
//! A step hashes what it reads and scribbles on what it writes when it starts. When it ends, it reads again and writes
//! its results. Each must see what it sees when the steps run one by one, with memory of its own for every buffer.

use std::ops::Range;

use fastrand::Rng;
use vonnx_plan::{Home, Plan};

use crate::program::Program;

#[derive(Debug, PartialEq)]
pub enum Corruption {
    WrongRead { step: usize },
    WrongResult { buffer: usize },
}

/// A bit for each position of the plan.
type Positions = u128;

#[derive(Clone, Copy)]
enum Adversary {
    Random,
    /// Ends no step while another can start.
    Crowd,
    /// Does not start the step at this position while anything else can happen.
    Delay(usize),
    /// Starts the step at this position as soon as it can, and ends it as late.
    Stall(usize),
}

/// Every size and offset in `program` must be a multiple of `cell`.
pub fn check(program: &Program, cell: u64, plan: &Plan, seed: u64) -> Result<(), Corruption> {
    let mut expected = Machine::new(program, cell, None);
    for step in 0..program.steps.len() {
        expected.start(step);
        expected.end(step).expect("steps that run alone cannot disturb each other");
    }
    let (fresh, gates) = (Machine::new(program, cell, Some(plan)), gates(plan));
    let mut rng = Rng::with_seed(seed);
    let targeted = (0..plan.order.len()).flat_map(|position| [Adversary::Delay(position), Adversary::Stall(position)]);
    for adversary in [Adversary::Random, Adversary::Crowd].into_iter().chain(targeted) {
        let mut machine = fresh.clone();
        let (mut started, mut ended): (Positions, Positions) = (0, 0);
        for _ in 0..2 * gates.len() {
            let open = gates.iter().rev().fold(0, |open, gate| open << 1 | Positions::from(gate & !ended == 0));
            let position = adversary.choose(open & !started, started & !ended, &mut rng);
            let step = plan.order[position].step;
            if started >> position & 1 == 1 {
                ended |= 1 << position;
                machine.end(step)?;
            } else {
                started |= 1 << position;
                machine.start(step);
                if machine.seen[step] != expected.seen[step] {
                    return Err(Corruption::WrongRead { step });
                }
            }
        }
        let mut kept =
            (0..program.buffers.len()).filter(|&at| matches!(program.buffers[at].home, Home::Output | Home::State));
        if let Some(buffer) = kept.find(|&buffer| machine.contents(buffer) != expected.contents(buffer)) {
            return Err(Corruption::WrongResult { buffer });
        }
    }
    Ok(())
}

/// For each position, those that must have ended for it to start.
fn gates(plan: &Plan) -> Vec<Positions> {
    assert!(plan.order.len() <= Positions::BITS as usize);
    let on_stream_before = |stream: usize, end: usize| -> Positions {
        (0..end).filter(|&position| plan.order[position].stream == stream).map(|position| 1 << position).sum()
    };
    let mut gate_of_stream = [0; vonnx_plan::MAX_STREAMS];
    let mut gates = Vec::new();
    for (position, scheduled) in plan.order.iter().enumerate() {
        let gate = &mut gate_of_stream[scheduled.stream];
        if scheduled.barrier_before {
            *gate |= on_stream_before(scheduled.stream, position);
        }
        for &awaited in &scheduled.waits_for {
            *gate |= on_stream_before(plan.order[awaited].stream, awaited + 1);
        }
        gates.push(*gate);
    }
    gates
}

impl Adversary {
    /// The position to start or to end next.
    fn choose(self, startable: Positions, running: Positions, rng: &mut Rng) -> usize {
        let any = startable | running;
        let preferred = match self {
            Self::Random => any,
            Self::Crowd => startable,
            Self::Stall(victim) if startable >> victim & 1 == 1 => 1 << victim,
            Self::Delay(victim) | Self::Stall(victim) => any & !(1 << victim),
        };
        let mut choices = if preferred == 0 { any } else { preferred };
        assert_ne!(choices, 0, "the plan deadlocks");
        for _ in 0..rng.u32(..choices.count_ones()) {
            choices &= choices - 1;
        }
        choices.trailing_zeros() as usize
    }
}

#[derive(Clone)]
struct Machine<'a> {
    program: &'a Program,
    memory: Vec<u64>,
    /// The cells of each buffer in `memory`.
    places: Vec<Range<usize>>,
    /// For each step, a hash of what it read when it started.
    seen: Vec<u64>,
    /// The same, without what it may overwrite.
    steady: Vec<u64>,
}

fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<'a> Machine<'a> {
    /// Scratch goes where `plan` says or, without one, apart.
    fn new(program: &'a Program, cell: u64, plan: Option<&Plan>) -> Self {
        let cells = |bytes: u64| {
            assert_eq!(bytes % cell, 0);
            (bytes / cell) as usize
        };
        let (mut bases, mut arena) = (Vec::new(), 0);
        for buffer in &program.buffers {
            bases.push(arena);
            arena += cells(buffer.size);
        }
        let place = |buffer: usize| {
            let start = match plan.and_then(|plan| plan.offsets[buffer]) {
                Some(offset) => arena + cells(offset),
                None => bases[buffer],
            };
            start..start + cells(program.size(buffer))
        };
        let len = arena + plan.map_or(0, |plan| cells(plan.scratch_bytes));
        let hashes = vec![0; program.steps.len()];
        let places = (0..program.buffers.len()).map(place).collect();
        Self { program, memory: (0..len as u64).collect(), places, seen: hashes.clone(), steady: hashes }
    }

    fn contents(&self, buffer: usize) -> &[u64] {
        &self.memory[self.places[buffer].clone()]
    }

    fn hash(&self, buffers: impl Iterator<Item = usize>) -> u64 {
        buffers.flat_map(|buffer| self.contents(buffer)).fold(0, |hash, &value| mix(hash, value))
    }

    /// Leaves out the reads that the step itself overwrites.
    fn steady_hash(&self, step: usize) -> u64 {
        let step = &self.program.steps[step];
        self.hash(step.reads.iter().copied().filter(|read| !step.writes.contains(read)))
    }

    fn write(&mut self, step: usize, salt: u64) {
        let mut value = mix(mix(self.seen[step], step as u64), salt);
        for cell in self.program.steps[step].writes.iter().flat_map(|&buffer| self.places[buffer].clone()) {
            value = mix(value, 0);
            self.memory[cell] = value;
        }
    }

    fn start(&mut self, step: usize) {
        self.seen[step] = self.hash(self.program.steps[step].reads.iter().copied());
        self.steady[step] = self.steady_hash(step);
        self.write(step, 0);
    }

    fn end(&mut self, step: usize) -> Result<(), Corruption> {
        if self.steady_hash(step) != self.steady[step] {
            return Err(Corruption::WrongRead { step });
        }
        self.write(step, 1);
        Ok(())
    }
}
