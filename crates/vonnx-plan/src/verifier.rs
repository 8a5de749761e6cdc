//! Checks a plan against its steps, pair by pair.
//!
//! This uses nothing of the planner but its input and output types, so that one mistake cannot hide in both.
//! It favours being obviously right over being quick.

use std::collections::HashMap;

use crate::{ALIGNMENT, Buffer, Home, Plan, Step};

/// What is wrong with a plan. Buffers and steps are named by their indices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the plan does not run each step exactly once")]
    NotEachStepOnce,
    #[error("step {step} waits for position {position}, which is not an earlier one on another stream")]
    InvalidWait { step: usize, position: usize },
    #[error("buffer {buffer} has no home")]
    Homeless { buffer: usize },
    #[error("buffer {buffer} is misaligned, outside the arena, or not where its home says")]
    Misplaced { buffer: usize },
    #[error("step {step} reads buffer {buffer}, which no earlier step writes")]
    ReadOfUnwritten { step: usize, buffer: usize },
    #[error("step {step} writes buffer {buffer}, which is a weight or an input")]
    WriteToReadOnly { step: usize, buffer: usize },
    #[error("nothing orders step {first} before step {second}, though they conflict on buffer {buffer}")]
    Race { first: usize, second: usize, buffer: usize },
    #[error("buffers {first} and {second} share memory, but neither is done before the other is used")]
    UnsafeReuse { first: usize, second: usize },
}

/// One step's use of a buffer.
struct Access {
    step: usize,
    writes: bool,
}

/// Checks that every execution that `plan` allows computes what the steps do one by one.
pub fn verify(buffers: &[Buffer], steps: &[Step], plan: &Plan) -> Result<(), Violation> {
    let order = HappensBefore::of(plan, steps.len())?;
    let mut accesses: Vec<Vec<Access>> = buffers.iter().map(|_| Vec::new()).collect();
    for (step, work) in steps.iter().enumerate() {
        let uses = work.reads.iter().map(|&read| (read, false)).chain(work.writes.iter().map(|&write| (write, true)));
        for (buffer, writes) in uses {
            check_offset(buffers, plan, buffer)?;
            if buffers[buffer].size > 0 {
                accesses[buffer].push(Access { step, writes });
            }
        }
    }
    for (buffer, accesses) in accesses.iter().enumerate() {
        check_contents(buffer, buffers[buffer].home, accesses)?;
        check_races(buffer, accesses, &order)?;
    }

    let mut placed: Vec<(u64, usize)> = (0..buffers.len())
        .filter(|&buffer| !accesses[buffer].is_empty())
        .filter_map(|buffer| Some((plan.offsets[buffer]?, buffer)))
        .collect();
    placed.sort_unstable();
    for (index, &(start, first)) in placed.iter().enumerate() {
        for &(_, second) in placed[index + 1..].iter().take_while(|(other, _)| *other < start + buffers[first].size) {
            let is_done_before = |old: usize, new: usize| {
                let mut pairs = accesses[old].iter().flat_map(|a| accesses[new].iter().map(move |b| (a, b)));
                pairs.all(|(a, b)| order.holds(a.step, b.step))
            };
            if !is_done_before(first, second) && !is_done_before(second, first) {
                return Err(Violation::UnsafeReuse { first, second });
            }
        }
    }
    Ok(())
}

fn check_offset(buffers: &[Buffer], plan: &Plan, buffer: usize) -> Result<(), Violation> {
    let (Some(&Buffer { size, home }), Some(&offset)) = (buffers.get(buffer), plan.offsets.get(buffer)) else {
        return Err(Violation::Homeless { buffer });
    };
    let is_right = match (home, offset) {
        (Home::Scratch, Some(offset)) => {
            offset % ALIGNMENT == 0 && offset.checked_add(size).is_some_and(|end| end <= plan.scratch_bytes)
        }
        (Home::Scratch, None) => return Err(Violation::Homeless { buffer }),
        _ => offset.is_none(),
    };
    if is_right { Ok(()) } else { Err(Violation::Misplaced { buffer }) }
}

fn check_contents(buffer: usize, home: Home, accesses: &[Access]) -> Result<(), Violation> {
    match (home, accesses.first(), accesses.iter().find(|access| access.writes)) {
        (Home::Weight | Home::Input, _, Some(&Access { step, .. })) => Err(Violation::WriteToReadOnly { step, buffer }),
        (Home::Scratch | Home::Output, Some(&Access { step, writes: false }), _) => {
            Err(Violation::ReadOfUnwritten { step, buffer })
        }
        _ => Ok(()),
    }
}

fn check_races(buffer: usize, accesses: &[Access], order: &HappensBefore) -> Result<(), Violation> {
    for write in accesses.iter().filter(|access| access.writes) {
        for other in accesses.iter().filter(|other| other.step != write.step) {
            let (first, second) = (write.step.min(other.step), write.step.max(other.step));
            if !order.holds(first, second) {
                return Err(Violation::Race { first, second, buffer });
            }
        }
    }
    Ok(())
}

/// For each step, a bit for each step that is done before it starts.
struct HappensBefore(Vec<Vec<u64>>);

impl HappensBefore {
    fn of(plan: &Plan, step_count: usize) -> Result<Self, Violation> {
        let mut planned: Vec<usize> = plan.order.iter().map(|scheduled| scheduled.step).collect();
        planned.sort_unstable();
        if !planned.into_iter().eq(0..step_count) {
            return Err(Violation::NotEachStepOnce);
        }
        let nothing = vec![0u64; step_count.div_ceil(64)];
        let add = |set: &mut [u64], more: &[u64]| set.iter_mut().zip(more).for_each(|(word, more)| *word |= more);
        let mut before = vec![Vec::new(); step_count];
        // By position: what is done once that step and all earlier ones of its stream are.
        let mut finished: Vec<Vec<u64>> = Vec::with_capacity(step_count);
        let mut latest_on_stream: HashMap<usize, usize> = HashMap::new();
        for (index, scheduled) in plan.order.iter().enumerate() {
            let previous = latest_on_stream.insert(scheduled.stream, index);
            let mut done = match previous {
                Some(previous) if scheduled.barrier_before => finished[previous].clone(),
                Some(previous) => before[plan.order[previous].step].clone(),
                None => nothing.clone(),
            };
            for &position in &scheduled.waits_for {
                if position >= index || plan.order[position].stream == scheduled.stream {
                    return Err(Violation::InvalidWait { step: scheduled.step, position });
                }
                add(&mut done, &finished[position]);
            }
            let mut after = previous.map_or(&nothing, |previous| &finished[previous]).clone();
            add(&mut after, &done);
            after[scheduled.step / 64] |= 1 << (scheduled.step % 64);
            finished.push(after);
            before[scheduled.step] = done;
        }
        Ok(Self(before))
    }

    fn holds(&self, first: usize, second: usize) -> bool {
        self.0[second][first / 64] >> (first % 64) & 1 == 1
    }
}
