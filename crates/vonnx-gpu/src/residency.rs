//! Decides which weights are in the GPU's memory. The others are *spilled*: kernels read them in the host's.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::{Allocator, Result, Stream, StreamOptions, WeakWeight, Weight};

/// A weight takes the place of another only if its priority is this much higher, so that near equals do not swap for nothing.
const PRIORITY_MARGIN: u32 = 2;
/// After weights have made way, they try to return once in this many runs, and the first time after 4, 8, 16 and 32.
const RETURN_PERIOD: u64 = 64;

/// The movable weights of one device.
#[derive(Default)]
pub(crate) struct Residency {
    /// In the order of loading.
    weights: Mutex<Vec<WeakWeight>>,
    /// Runs share it, and a move needs it alone.
    places: RwLock<()>,
}

/// What an allocator may still take, under its own limit and under the driver's budget.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub limit: u64,
    pub budget: u64,
}

/// Says when a session's spilled weights should look for room again.
#[derive(Debug, Default)]
pub(crate) struct ReturnClock {
    runs: AtomicU64,
    /// Weights have been offered their places since they last made way.
    was_due: AtomicBool,
    /// They then had to make way again. Going and coming back costs more than a few runs gain from it.
    is_patient: AtomicBool,
    /// The most that a run has taken for its copies of spilled weights.
    pub streaming_room: AtomicU64,
}

struct Candidate {
    weight: Weight,
    bytes: u64,
    priority: u32,
    is_own: bool,
}

impl Room {
    pub fn holds(&self, bytes: u64) -> bool {
        bytes <= self.limit.min(self.budget)
    }

    /// Takes from `resident` the weights that must go before `bytes` fit. If all would not do, it changes nothing.
    fn clear(&mut self, bytes: u64, resident: &mut Vec<Candidate>, highest: u32) -> Option<Vec<Candidate>> {
        let (mut room, mut chosen) = (*self, Vec::new());
        for (index, candidate) in resident.iter().enumerate().rev() {
            if room.holds(bytes) || candidate.priority > highest {
                break;
            }
            if candidate.is_own || room.budget < bytes {
                room.limit = room.limit.saturating_add(if candidate.is_own { candidate.bytes } else { 0 });
                room.budget = room.budget.saturating_add(candidate.bytes);
                chosen.push(index);
            }
        }
        *self = Some(room).filter(|room| room.holds(bytes))?;
        Some(chosen.into_iter().map(|index| resident.remove(index)).collect())
    }
}

impl ReturnClock {
    /// Counts a run. Weights that returned at once would make way again for the next large one.
    pub fn is_due(&self) -> bool {
        let runs = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
        let is_early_try = runs >= 4 && runs.is_power_of_two() && !self.is_patient.load(Ordering::Relaxed);
        let is_due = is_early_try || runs.is_multiple_of(RETURN_PERIOD);
        self.was_due.fetch_or(is_due, Ordering::Relaxed);
        is_due
    }

    pub fn restart(&self) {
        self.runs.store(0, Ordering::Relaxed);
        self.is_patient.fetch_or(self.was_due.swap(false, Ordering::Relaxed), Ordering::Relaxed);
    }
}

impl Residency {
    pub fn list(&self, weight: &Weight) {
        let mut weights = self.weights.lock();
        if weights.len() == weights.capacity() {
            weights.retain(WeakWeight::is_alive);
            let alive = weights.len();
            weights.reserve(alive);
        }
        weights.push(weight.downgrade());
    }

    /// Keeps every weight where it is. The holder may not allocate through an [`Allocator`].
    pub fn pin(&self) -> RwLockReadGuard<'_, ()> {
        self.places.read()
    }

    /// Spills the weights of least priority, so that `bytes` fit where they have just failed to. Returns whether any moved.
    pub fn make_room(&self, allocator: &Allocator, bytes: u64) -> Result<bool> {
        let mut resident = self.candidates(allocator, false);
        let mut room = allocator.room();
        // The figures leave out the gaps between buffers.
        let victims = match room.holds(bytes) && allocator.device().memory.can_spill() {
            true => Room { budget: 0, ..room }.clear(bytes.min(total(&resident)), &mut resident, u32::MAX),
            false => room.clear(bytes, &mut resident, u32::MAX),
        };
        // The gaps between small weights close only when all of those have left.
        let victims = victims.or_else(|| {
            resident.retain(|candidate| candidate.is_own);
            let is_enough = allocator.in_use().saturating_sub(total(&resident)) + bytes <= allocator.capacity();
            (is_enough && room.budget.saturating_add(total(&resident)) >= bytes).then_some(resident)
        });
        let Some(victims) = victims.filter(|victims| !victims.is_empty()) else { return Ok(false) };
        self.relocate(allocator, victims, false)?;
        Ok(true)
    }

    /// Brings the allocator's spilled weights to the GPU by priority, into free room or in place of much lesser ones.
    ///
    /// The run that asks has taken `held_for_copies` bytes for its own copies of them.
    pub fn rebalance(&self, allocator: &Allocator, held_for_copies: u64) -> Result<()> {
        let (mut resident, mut room) = (self.candidates(allocator, false), allocator.room_for_weights());
        // While any stay spilled, the next run that copies them ahead would push as much out again.
        if !room.holds(allocator.spilled()) {
            let kept = allocator.streaming_room().load(Ordering::Relaxed).saturating_sub(held_for_copies);
            room = Room { limit: room.limit.saturating_sub(kept), budget: room.budget.saturating_sub(kept) };
        }
        let (mut leaving, mut arriving) = (Vec::new(), Vec::new());
        for spilled in self.candidates(allocator, true).into_iter().filter(|spilled| spilled.is_own) {
            let victims = match spilled.priority.checked_sub(PRIORITY_MARGIN) {
                Some(highest) => room.clear(spilled.bytes, &mut resident, highest),
                None => room.holds(spilled.bytes).then(Vec::new),
            };
            let Some(victims) = victims else { continue };
            room = Room { limit: room.limit - spilled.bytes, budget: room.budget - spilled.bytes };
            leaving.extend(victims);
            arriving.push(spilled);
        }
        match self.relocate(allocator, leaving, false).and_then(|()| self.relocate(allocator, arriving, true)) {
            // Each weight is whole, wherever it is.
            Err(error) if error.is_lack_of_room() => Ok(()),
            outcome => outcome,
        }
    }

    /// The weights in one of the two memories, by falling priority. Among equals the later ones come last, so that
    /// neighbours leave together and free whole blocks.
    fn candidates(&self, allocator: &Allocator, spilled: bool) -> Vec<Candidate> {
        let weights: Vec<_> = self.weights.lock().iter().filter_map(WeakWeight::upgrade).collect();
        let largest = allocator.device().driver.largest_block();
        let describe = |weight: Weight| {
            let (buffer, priority, is_own) = (weight.buffer(), weight.priority(), weight.belongs_to(allocator));
            let bytes = allocator.padded(buffer.len());
            (buffer.is_spilled() == spilled && buffer.len() <= largest).then_some(Candidate {
                weight,
                bytes,
                priority,
                is_own,
            })
        };
        let mut candidates: Vec<_> = weights.into_iter().filter_map(describe).collect();
        candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.priority));
        candidates
    }

    /// Moves those that another thread has not moved meanwhile.
    fn relocate(&self, allocator: &Allocator, weights: Vec<Candidate>, are_spilled: bool) -> Result<()> {
        if weights.is_empty() {
            return Ok(());
        }
        let stream = Stream::new(allocator.device(), StreamOptions::default())?;
        let _alone = self.places.write();
        let mut waiting = weights.iter().map(|each| &each.weight).filter(|it| it.buffer().is_spilled() == are_spilled);
        let moved = waiting.try_for_each(|weight| weight.relocate(&stream));
        allocator.device().trim();
        moved
    }
}

fn total(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|candidate| candidate.bytes).sum()
}
