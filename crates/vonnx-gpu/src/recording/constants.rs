//! The weights that a recording reads, and where they were when it last looked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLockReadGuard};

use super::Step;
use super::table::Table;
use crate::buffer::Access;
use crate::vulkan::{Point, Span};
use crate::{Allocator, Buffer, Device, Result, Weight};

/// Where the constants are, until one moves.
#[derive(Default)]
pub struct Places {
    pub spans: Vec<Span>,
    /// For each step, the bytes of the spilled weights that it reads.
    pub spilled_reads: Vec<u64>,
    pub all_spilled_reads: u64,
}

pub struct Constants {
    pub weights: Vec<Weight>,
    /// The device's count of writes to constants when ours were last known to be whole, and their places then.
    settled: Mutex<(u64, Arc<Places>)>,
    /// These steps raised a weight's priority, and no run has acted on that yet.
    raised_priority: AtomicBool,
}

impl Constants {
    pub fn new(weights: Vec<Weight>, steps: &[Step]) -> Constants {
        let mut raised_priority = false;
        for step in steps {
            for read in &step.reads {
                let weight = weights.get(read.slot as usize);
                // A prompt uses every expert many times, but what counts is that a token reads few of them.
                let work = if step.picks_weights { step.work.most.min(read.len) } else { step.work_on(read.slot) };
                raised_priority |= weight.is_some_and(|weight| weight.note_reader(work, read.len));
            }
        }
        Constants { weights, settled: Mutex::new((u64::MAX, Arc::default())), raised_priority: raised_priority.into() }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Lets spilled weights return if it is time to, and then keeps all in place. The run has its own memory by now.
    pub fn pin<'a>(
        &self,
        device: &'a Device,
        allocator: &Allocator,
        held_for_copies: u64,
    ) -> Result<Option<RwLockReadGuard<'a, ()>>> {
        if self.weights.is_empty() {
            return Ok(None);
        }
        if allocator.spilled() > 0 && self.raised_priority.swap(false, Ordering::Relaxed) | allocator.is_return_due() {
            device.residency.rebalance(allocator, held_for_copies)?;
        }
        Ok(Some(device.residency.pin()))
    }

    /// For a run that outlasts its pin: a weight that moves keeps its old memory until `end`.
    pub fn note_read(&self, end: &Point) {
        self.weights.iter().for_each(|weight| weight.buffer().note_use(Access::Read, end));
    }

    /// Waits for their writers, points `table` at them, and returns their places: the same `Arc` until one moves.
    ///
    /// A model has hundreds, so they are looked at only if one of the device's has been written or moved.
    pub fn settle(&self, device: &Device, steps: &[Step], table: &Table, moved: impl FnOnce()) -> Result<Arc<Places>> {
        let (writes, mut settled) = (device.constant_writes.load(Ordering::SeqCst), self.settled.lock());
        if settled.0 != writes {
            let buffers: Vec<_> = self.weights.iter().map(Weight::buffer).collect();
            buffers.iter().try_for_each(|buffer| buffer.wait_for(Access::Read))?;
            if !buffers.iter().map(|buffer| &buffer.span).eq(&settled.1.spans) {
                settled.1 = Arc::new(Places::new(&buffers, steps));
                table.point_at(&settled.1.spans);
                moved();
            }
            settled.0 = writes;
        }
        Ok(settled.1.clone())
    }
}

impl Places {
    fn new(buffers: &[Buffer], steps: &[Step]) -> Places {
        let is_spilled = |slot: u32| buffers.get(slot as usize).is_some_and(Buffer::is_spilled);
        let of_step = |step: &Step| step.reads.iter().filter(|read| is_spilled(read.slot)).map(|read| read.len).sum();
        let spilled_reads: Vec<u64> = steps.iter().map(of_step).collect();
        let spans = buffers.iter().map(|buffer| buffer.span).collect();
        Places { spans, all_spilled_reads: spilled_reads.iter().sum(), spilled_reads }
    }
}
