//! The hazard auditor: a happens-before check of what was really submitted.
//!
//! Vulkan's own synchronisation validation cannot see through device addresses, and a software device hides a missing
//! wait. The auditor hears only of commands, semaphores and host accesses. It knows nothing of allocations, so the
//! history of freed memory is held against its next tenant. Timelines count as unordered even when they share a queue,
//! so a device with one queue finds the faults that one with several would have.

mod clock;
mod shadow;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ash::vk::PipelineStageFlags as PipelineStages;

use crate::Region;
use crate::findings::Findings;
use clock::Clock;
use shadow::{Shadow, Stamp};

/// Work in different stages is unordered, so each stage of each timeline is an agent with a counter of its own.
const STAGES: [PipelineStages; 2] = [PipelineStages::COMPUTE_SHADER, PipelineStages::TRANSFER];

pub enum Op {
    Barrier { from: PipelineStages, to: PipelineStages },
    Work { stage: PipelineStages, name: Arc<str>, touches: Vec<Touch> },
}

pub struct Touch {
    /// With a slot, `bytes` counts from its address.
    slot: Option<u32>,
    bytes: Range<u64>,
    writes: bool,
}

impl Touch {
    pub fn at(addresses: Range<u64>, writes: bool) -> Touch {
        Touch { slot: None, bytes: addresses, writes }
    }

    pub fn of(region: &Region, writes: bool) -> Touch {
        Touch { slot: Some(region.slot), bytes: region.offset..region.offset + region.len, writes }
    }
}

/// What is known to be over at some moment.
#[derive(Clone, Default)]
struct Knowledge {
    done: Clock,
    /// The work whose writes a barrier has made available to the host.
    flushed: Clock,
}

#[derive(Default)]
struct Lane {
    /// How much work each stage has been given.
    issued: [u64; 2],
    /// What happens before the next work of each stage.
    before: [Clock; 2],
    flushed: Clock,
    /// The signals that the host has not yet seen.
    signals: VecDeque<(u64, Knowledge)>,
}

impl Lane {
    /// All work of the given stages so far, and all that happens before it.
    fn scope(&self, lane: usize, stages: PipelineStages) -> Clock {
        let mut clock = Clock::default();
        for stage in indices(stages) {
            clock.join(&self.before[stage]);
            clock.raise(agent(lane, stage), self.issued[stage]);
        }
        clock
    }
}

#[derive(Default)]
pub struct Auditor {
    lanes: Vec<Lane>,
    host: Knowledge,
    shadow: Shadow,
    pub findings: Findings,
}

impl Auditor {
    /// One submission, which signals `value` on its timeline.
    pub fn submit<'a>(
        &mut self,
        timeline: usize,
        value: u64,
        waits: impl IntoIterator<Item = (usize, u64)>,
        ops: impl IntoIterator<Item = &'a Op>,
        slots: &[u64],
    ) {
        let mut start = self.host.done.clone();
        for (other, awaited) in waits {
            if let Some(signal) = self.signal(other, awaited) {
                start.join(&signal.done);
            }
        }
        if self.lanes.len() <= timeline {
            self.lanes.resize_with(timeline + 1, Lane::default);
        }
        self.lanes[timeline].before.iter_mut().for_each(|clock| clock.join(&start));
        for op in ops {
            match op {
                Op::Barrier { from, to } => self.barrier(timeline, *from, *to),
                Op::Work { stage, name, touches } => self.work(timeline, *stage, name, touches, slots),
            }
        }
        let lane = &mut self.lanes[timeline];
        let signal =
            Knowledge { done: lane.scope(timeline, PipelineStages::ALL_COMMANDS), flushed: lane.flushed.clone() };
        lane.signals.push_back((value, signal));
    }

    /// The host has seen a timeline reach `value`.
    pub fn host_saw(&mut self, timeline: usize, value: u64) {
        let Some(lane) = self.lanes.get_mut(timeline) else { return };
        let seen = lane.signals.partition_point(|&(signalled, _)| signalled <= value);
        for (_, signal) in lane.signals.drain(..seen) {
            self.host.done.join(&signal.done);
            self.host.flushed.join(&signal.flushed);
        }
    }

    pub fn host_read(&mut self, addresses: Range<u64>) {
        let conflict = self.shadow.conflict(&addresses, false, |stamp| stamp.is_in(&self.host.flushed));
        self.report("a read by the host", &addresses, conflict);
    }

    /// Every later submission comes after a host write, so it leaves no history.
    pub fn host_write(&mut self, addresses: Range<u64>) {
        self.overwrite("a write by the host", addresses);
    }

    /// Memory goes back to the driver.
    pub fn release(&mut self, addresses: Range<u64>) {
        self.overwrite("the release of memory", addresses);
    }

    fn overwrite(&mut self, name: &str, addresses: Range<u64>) {
        let conflict = self.shadow.conflict(&addresses, true, |stamp| stamp.is_in(&self.host.done));
        self.report(name, &addresses, conflict);
        self.shadow.forget(&addresses);
    }

    /// `None` for a signal that the host has seen, which every later submission follows anyway.
    fn signal(&self, timeline: usize, value: u64) -> Option<&Knowledge> {
        let signals = &self.lanes.get(timeline)?.signals;
        signals.iter().find(|&&(signalled, _)| signalled == value).map(|(_, signal)| signal)
    }

    fn barrier(&mut self, timeline: usize, from: PipelineStages, to: PipelineStages) {
        let lane = &mut self.lanes[timeline];
        let earlier = lane.scope(timeline, from);
        indices(to).for_each(|stage| lane.before[stage].join(&earlier));
        if to.contains(PipelineStages::HOST) {
            lane.flushed.join(&earlier);
        }
    }

    fn work(&mut self, timeline: usize, stage: PipelineStages, name: &Arc<str>, touches: &[Touch], slots: &[u64]) {
        let stage = usize::from(stage == STAGES[1]);
        let place = |touch: &Touch| {
            let base = touch.slot.map_or(Some(0), |slot| slots.get(slot as usize).copied())?;
            Some((base + touch.bytes.start..base + touch.bytes.end, touch.writes))
        };
        // The error flag has no address here: any number of steps may raise it at once.
        let placed: Vec<_> = touches.iter().filter_map(place).collect();
        let before = &self.lanes[timeline].before[stage];
        for (addresses, writes) in &placed {
            self.report(name, addresses, self.shadow.conflict(addresses, *writes, |stamp| stamp.is_in(before)));
        }
        let issued = &mut self.lanes[timeline].issued[stage];
        *issued += 1;
        let stamp = Stamp { agent: agent(timeline, stage), time: *issued, name: name.clone() };
        for (addresses, writes) in &placed {
            self.shadow.record(addresses, *writes, &stamp);
        }
    }

    fn report(&self, name: &str, addresses: &Range<u64>, conflict: Option<(&Stamp, &str)>) {
        if let Some((earlier, access)) = conflict {
            self.findings.add(format!(
                "hazard: {name}, at {addresses:#x?}, is not ordered after the {access} by {} on timeline {}",
                earlier.name,
                earlier.agent / STAGES.len(),
            ));
        }
    }
}

fn agent(timeline: usize, stage: usize) -> usize {
    timeline * STAGES.len() + stage
}

fn indices(stages: PipelineStages) -> impl Iterator<Item = usize> {
    (0..STAGES.len()).filter(move |&stage| stages.intersects(STAGES[stage] | PipelineStages::ALL_COMMANDS))
}
