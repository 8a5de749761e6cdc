//! The weights that a recording reads, and where they were when it last looked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLockReadGuard};

use super::Step;
use super::table::Table;
use crate::buffer::Access;
use crate::vulkan::Span;
use crate::{Allocator, Device, Result, Weight};

pub struct Constants {
    weights: Vec<Weight>,
    /// The device's count of writes to constants when ours were last known to be whole, and their places then.
    settled: Mutex<(u64, Arc<[Span]>)>,
    /// These steps made a weight hotter, and no run has acted on that yet.
    have_warmed: AtomicBool,
}

impl Constants {
    pub fn new(weights: Vec<Weight>, steps: &[Step]) -> Constants {
        let mut have_warmed = false;
        for step in steps {
            for read in &step.reads {
                let weight = weights.get(read.slot as usize);
                have_warmed |= weight.is_some_and(|weight| weight.note_reader(step.work.most, read.len));
            }
        }
        Constants { weights, settled: Mutex::new((u64::MAX, Arc::default())), have_warmed: have_warmed.into() }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Lets spilled weights return if it is time to, and then keeps all in place. The run has its own memory by now.
    pub fn pin<'a>(&self, device: &'a Device, allocator: &Allocator) -> Result<Option<RwLockReadGuard<'a, ()>>> {
        if self.weights.is_empty() {
            return Ok(None);
        }
        if allocator.spilled() > 0 && self.have_warmed.swap(false, Ordering::Relaxed) | allocator.is_return_due() {
            device.residency.rebalance(allocator)?;
        }
        Ok(Some(device.residency.pin()))
    }

    /// Waits for their writers, points `table` at them, and returns their places: the same `Arc` until one moves.
    ///
    /// A model has hundreds, so they are looked at only if one of the device's has been written or moved.
    pub fn settle(&self, device: &Device, table: &Table) -> Result<Arc<[Span]>> {
        let (writes, mut settled) = (device.constant_writes.load(Ordering::SeqCst), self.settled.lock());
        if settled.0 != writes {
            let place = |weight: &Weight| {
                let buffer = weight.buffer();
                buffer.wait_for(Access::Read).map(|()| buffer.span)
            };
            let spans: Arc<[Span]> = self.weights.iter().map(place).collect::<Result<_>>()?;
            if spans != settled.1 {
                table.point_at(&spans);
                settled.1 = spans;
            }
            settled.0 = writes;
        }
        Ok(settled.1.clone())
    }
}
