//! Spreads independent branches over streams, by list scheduling on the steps' costs.

use crate::Step;
use crate::lists::Lists;
use crate::order::Order;

/// A wait between streams costs about one submission.
const WAIT_NANOS: u64 = 15_000;

/// The stream of each position.
pub fn assign(steps: &[Step], predecessors: &Lists, order: &Order, streams: usize) -> Vec<usize> {
    let cost = |step: usize| steps[step].cost.max(1);
    // Whoever asks for streams gets them, even where every step is cheaper than a wait.
    let mean_cost = (0..steps.len()).map(cost).fold(0, u64::saturating_add) / steps.len().max(1) as u64;
    let wait = WAIT_NANOS.min(mean_cost / 4);

    // The work that would follow each step to its stream, before that joins another branch.
    let mut branch: Vec<u64> = (0..steps.len()).map(cost).collect();
    for step in (0..steps.len()).rev() {
        if let [only] = predecessors[step] {
            branch[only] = branch[only].max(cost(only).saturating_add(branch[step]));
        }
    }

    let mut assigned: Vec<usize> = Vec::with_capacity(steps.len());
    let mut finish: Vec<u64> = Vec::with_capacity(steps.len());
    let mut free_at = vec![0; streams];
    for &step in &order.steps {
        let sources = || predecessors[step].iter().map(|&earlier| order.positions[earlier]);
        let start_on = |stream: usize| {
            let arrival =
                |source: usize| finish[source].saturating_add(if assigned[source] == stream { 0 } else { wait });
            sources().map(arrival).fold(free_at[stream], u64::max)
        };
        let home = sources().max_by_key(|&source| finish[source]).map_or(0, |source| assigned[source]);
        let mut choice = (start_on(home), home);
        // A branch that leaves pays one wait to start and one to come back.
        if branch[step] > 2 * wait {
            let earliest = (0..streams).map(|stream| (start_on(stream), stream)).min();
            choice = earliest.filter(|&(start, _)| start.saturating_add(wait) < choice.0).unwrap_or(choice);
        }
        let (start, stream) = choice;
        free_at[stream] = start.saturating_add(cost(step));
        finish.push(free_at[stream]);
        assigned.push(stream);
    }
    assigned
}
