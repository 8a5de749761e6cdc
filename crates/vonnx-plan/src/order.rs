//! Reorders the steps into waves: runs of independent steps, with one barrier between each and the next.
//!
//! A wave starts with the earliest step that is left. Later steps join it while memory stays close to the peak of the
//! given order, both in the wave, where nothing can be reused, and at each of the steps that they overtake.

use crate::lists::Lists;
use crate::usage::Usage;

/// How many waiting steps a step may overtake.
const WINDOW: usize = 24;

/// Scratch this small is not worth a barrier or a wait to make smaller.
pub const NEGLIGIBLE_BYTES: u64 = 256 << 10;

pub struct Order {
    /// By position.
    pub steps: Vec<usize>,
    /// By step.
    pub positions: Vec<usize>,
    /// By step.
    waves: Vec<usize>,
    /// The most bytes live at once in the order that was given.
    pub serial_peak_bytes: u64,
}

impl Order {
    pub fn starts_later_wave(&self, position: usize) -> bool {
        position > 0 && self.waves[self.steps[position]] != self.waves[self.steps[position - 1]]
    }
}

const UNSCHEDULED: usize = usize::MAX;

struct Waiting {
    step: usize,
    /// The bytes that will be live at this step, given the steps that have overtaken it.
    live: u64,
}

struct Scheduler<'a> {
    usage: &'a Usage,
    order: Order,
    window: Vec<Waiting>,
    uses_left: Vec<usize>,
    wave: usize,
    live: u64,
    /// What the wave holds: all that was live at its start, and all that it has added.
    held: u64,
}

pub fn into_waves(predecessors: &Lists, usage: &Usage) -> Order {
    let profile = usage.serial_profile();
    let count = profile.len();
    let peak = profile.iter().copied().max().unwrap_or(0);
    let budget = (peak + peak / 32).max(NEGLIGIBLE_BYTES);
    let mut unseen = profile.into_iter().enumerate().map(|(step, live)| Waiting { step, live });
    let mut scheduler = Scheduler {
        usage,
        order: Order {
            steps: Vec::with_capacity(count),
            positions: vec![0; count],
            waves: vec![UNSCHEDULED; count],
            serial_peak_bytes: peak,
        },
        window: Vec::with_capacity(WINDOW),
        uses_left: usage.uses.iter().map(|uses| uses.count).collect(),
        wave: 0,
        live: 0,
        held: 0,
    };
    while scheduler.order.steps.len() < count {
        scheduler.fill_wave(predecessors, &mut unseen, budget);
    }
    scheduler.order
}

impl Scheduler<'_> {
    fn fill_wave(&mut self, predecessors: &Lists, unseen: &mut impl Iterator<Item = Waiting>, budget: u64) {
        self.held = self.live;
        let start = self.order.steps.len();
        let mut index = 0;
        while index < WINDOW {
            if index == self.window.len() {
                let Some(next) = unseen.next() else { break };
                self.window.push(next);
            }
            let step = self.window[index].step;
            let is_ready = predecessors[step].iter().all(|&earlier| self.order.waves[earlier] < self.wave);
            if is_ready && (self.order.steps.len() == start || self.fits(index, budget)) {
                self.window.remove(index);
                self.schedule(step);
            } else {
                index += 1;
            }
        }
        self.wave += 1;
    }

    /// The bytes that the step would add to the wave.
    fn growth(&self, step: usize) -> u64 {
        let uses = &self.usage.uses;
        let unborn = self.usage.touched[step].iter().filter(|&&buffer| self.uses_left[buffer] == uses[buffer].count);
        unborn.map(|&buffer| uses[buffer].bytes).sum()
    }

    fn fits(&self, index: usize, budget: u64) -> bool {
        let growth = self.growth(self.window[index].step);
        growth == 0
            || (self.held + growth <= budget
                && self.window[..index].iter().all(|waiting| waiting.live + growth <= budget))
    }

    fn schedule(&mut self, step: usize) {
        self.held += self.growth(step);
        self.order.positions[step] = self.order.steps.len();
        self.order.steps.push(step);
        self.order.waves[step] = self.wave;
        for &buffer in &self.usage.touched[step] {
            let uses = self.usage.uses[buffer];
            if self.uses_left[buffer] == uses.count {
                self.live += uses.bytes;
                let overtaken = self.window.iter_mut().take_while(|waiting| waiting.step < uses.first);
                overtaken.for_each(|waiting| waiting.live += uses.bytes);
            }
            self.uses_left[buffer] -= 1;
            if self.uses_left[buffer] == 0 {
                self.live -= uses.bytes;
                let overtaken = self.window.iter_mut().take_while(|waiting| waiting.step < uses.last);
                overtaken.for_each(|waiting| waiting.live -= uses.bytes);
            }
        }
    }
}
