//! Barriers and waits, and the order that they guarantee.

use crate::clock::Clock;
use crate::lists::Lists;
use crate::order::Order;
use crate::{MAX_STREAMS, Scheduled};

pub struct Timeline {
    pub scheduled: Vec<Scheduled>,
    /// For each position, the steps that are sure to be done before it starts.
    pub done: Vec<Clock>,
}

/// For each position, the steps that its data needs to be done.
pub fn data_needs(predecessors: &Lists, order: &Order, streams: &[usize]) -> Vec<Clock> {
    let needs_of = |&step: &usize| {
        let mut needs = Clock::default();
        for position in predecessors[step].iter().map(|&earlier| order.positions[earlier]) {
            needs.include(streams[position], position);
        }
        needs
    };
    order.steps.iter().map(needs_of).collect()
}

impl Timeline {
    /// One stream, with a barrier between waves.
    pub fn of_waves(order: &Order) -> Self {
        let mut timeline = Self::with_capacity(order.steps.len());
        let mut done = Clock::default();
        for (position, &step) in order.steps.iter().enumerate() {
            let barrier_before = order.starts_later_wave(position);
            if barrier_before {
                done.include(0, position - 1);
            }
            timeline.scheduled.push(Scheduled { step, stream: 0, barrier_before, waits_for: Vec::new() });
            timeline.done.push(done);
        }
        timeline
    }

    /// Meets each position's needs, with a wait or a barrier only where those before it fall short.
    pub fn meeting(needs: &[Clock], order: &Order, streams: &[usize]) -> Self {
        let mut timeline = Self::with_capacity(needs.len());
        let mut known = [Clock::default(); MAX_STREAMS];
        for (position, (needs, &stream)) in needs.iter().zip(streams).enumerate() {
            let done = &mut known[stream];
            let unmet = |done: &Clock, on: usize| needs.latest(on).filter(|&needed| Some(needed) > done.latest(on));
            let mut waits_for = Vec::new();
            // The latest first, as it may imply the others.
            while let Some(awaited) = (0..MAX_STREAMS).filter(|&on| on != stream).filter_map(|on| unmet(done, on)).max()
            {
                done.unite(&timeline.done[awaited]);
                done.include(streams[awaited], awaited);
                waits_for.push(awaited);
            }
            let barrier_before = unmet(done, stream).is_some();
            if barrier_before {
                done.include(stream, position - 1);
            }
            timeline.scheduled.push(Scheduled { step: order.steps[position], stream, barrier_before, waits_for });
            timeline.done.push(*done);
        }
        timeline
    }

    /// Whether this is what [`Timeline::of_waves`] would give.
    pub fn follows_waves(&self, order: &Order) -> bool {
        let follows = |(position, at): (usize, &Scheduled)| {
            at.stream == 0 && at.barrier_before == order.starts_later_wave(position)
        };
        self.scheduled.iter().enumerate().all(follows)
    }

    fn with_capacity(steps: usize) -> Self {
        Self { scheduled: Vec::with_capacity(steps), done: Vec::with_capacity(steps) }
    }
}
