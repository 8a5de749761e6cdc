//! Cuts steps into submissions. Semaphores are awaited only where one starts, and signalled only where one ends.

use foldhash::{HashMap, HashMapExt};

use super::Step;
use crate::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    pub lane: usize,
    pub steps: Vec<usize>,
    /// Earlier batches, so submitting in order never puts a wait before its signal.
    pub waits_for: Vec<usize>,
    pub starts_lane: bool,
    pub ends_lane: bool,
}

/// There is always at least one batch, and with one lane exactly one.
pub fn split(steps: &[Step]) -> Result<Vec<Batch>> {
    let mut is_awaited = vec![false; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &other in &step.waits_for {
            if other >= index {
                return Err(Error::Invalid(format!("step {index} waits for step {other}, which is not earlier")));
            }
            is_awaited[other] = true;
        }
    }

    let mut batches: Vec<Batch> = Vec::new();
    let mut batch_of = Vec::with_capacity(steps.len());
    let mut latest_of_lane = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        let latest = latest_of_lane.get(&step.lane).copied();
        let is_open = |&batch: &usize| batches[batch].steps.last().is_some_and(|&last| !is_awaited[last]);
        let batch = latest.filter(|batch| step.waits_for.is_empty() && is_open(batch)).unwrap_or_else(|| {
            latest_of_lane.insert(step.lane, batches.len());
            batches.len()
        });
        if batch == batches.len() {
            let waits_for = step.waits_for.iter().map(|&other| batch_of[other]).collect();
            let starts_lane = latest.is_none();
            batches.push(Batch { lane: step.lane, steps: Vec::new(), waits_for, starts_lane, ends_lane: false });
        }
        batches[batch].steps.push(index);
        batch_of.push(batch);
    }
    latest_of_lane.into_values().for_each(|batch| batches[batch].ends_lane = true);
    if batches.is_empty() {
        batches.push(Batch { lane: 0, steps: Vec::new(), waits_for: Vec::new(), starts_lane: true, ends_lane: true });
    }
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(lane: usize, waits_for: &[usize]) -> Step {
        Step { lane, waits_for: waits_for.to_vec(), ..Step::default() }
    }

    #[test]
    fn batches_end_at_awaited_steps_and_start_at_waiting_ones() {
        let steps = [step(0, &[]), step(0, &[]), step(1, &[1]), step(0, &[]), step(1, &[]), step(0, &[4])];
        let batches = split(&steps).unwrap();
        let summary: Vec<_> = batches.iter().map(|b| (b.lane, &b.steps[..], &b.waits_for[..], b.ends_lane)).collect();
        let expected: [(_, &[_], &[_], _); 4] =
            [(0, &[0, 1], &[], false), (1, &[2, 4], &[0], true), (0, &[3], &[], false), (0, &[5], &[1], true)];
        assert_eq!(summary, expected);
    }

    #[test]
    fn a_wait_for_a_later_step_is_refused() {
        assert!(split(&[step(0, &[1]), step(1, &[])]).is_err());
    }
}
