//! A device's pools, its deferred frees, and what happens when memory runs out.

mod bfc;
mod buckets;
mod capped;
mod lease;
mod pool;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::vulkan::{Driver, Placement, Point};
use crate::{Error, Result};
pub(crate) use capped::{Capped, Fit};
use lease::Pools;
pub(crate) use lease::{Lease, Source};

/// Every allocation starts at a multiple of this, and is padded to one.
pub const ALIGNMENT: u64 = 256;

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Tensors, weights and the scratch of runs in flight, with their padding.
    pub in_use: u64,
    /// The most that `in_use` has been.
    pub peak: u64,
    /// Weights that are in the host's memory for lack of room. No other figure includes them.
    pub spilled: u64,
    /// All that the driver has handed out.
    pub reserved: u64,
    /// The part of `reserved` that serves transfers and kernels' arguments.
    pub staging: u64,
    /// How often the driver has been asked for memory.
    pub driver_allocations: u64,
    /// How many devices these figures cover.
    pub devices: u64,
}

impl std::iter::Sum for MemoryStats {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(MemoryStats::default(), |a, b| MemoryStats {
            in_use: a.in_use + b.in_use,
            peak: a.peak + b.peak,
            spilled: a.spilled + b.spilled,
            reserved: a.reserved + b.reserved,
            staging: a.staging + b.staging,
            driver_allocations: a.driver_allocations + b.driver_allocations,
            devices: a.devices + b.devices,
        })
    }
}

/// Something that the device may use until all of `after` have passed.
struct Retired {
    after: Vec<Point>,
    _resource: Box<dyn Send>,
}

pub(crate) struct Memory {
    driver: Arc<Driver>,
    pools: Arc<Pools>,
    retired: Mutex<Vec<Retired>>,
    in_use: AtomicU64,
    peak: AtomicU64,
    spilled: AtomicU64,
}

impl Memory {
    pub fn new(driver: &Arc<Driver>) -> Memory {
        let (in_use, peak, spilled) = Default::default();
        Memory { driver: driver.clone(), pools: Pools::new(driver), retired: Mutex::default(), in_use, peak, spilled }
    }

    /// How much a request for `len` bytes takes. Even an empty one gets an address that is safe to read.
    pub fn padded(source: Source, len: u64) -> u64 {
        // No device comes near this, and sums of such sizes cannot overflow.
        let len = len.clamp(1, 1 << 60);
        if source == Source::Buckets { buckets::size_class(len) } else { len.next_multiple_of(ALIGNMENT) }
    }

    pub fn lease(&self, source: Source, len: u64) -> Result<Lease> {
        let padded = Memory::padded(Source::Pool(Placement::Device), len);
        let placement = if let Source::Pool(placement) = source { placement } else { Placement::Device };
        self.lease_by(placement, len, || self.pools.take(&self.driver, source, padded))
    }

    /// Memory of its own for a session with a limit, unless the heap is the tighter bound.
    pub fn cap(&self, limit: u64) -> Option<Arc<Capped>> {
        let binds = limit < self.driver.adapter.heaps.capacity(Placement::Device);
        binds.then(|| Arc::new(Capped::new(&self.driver, limit))).inspect(|capped| self.pools.add_capped(capped))
    }

    /// `padded` fits a block.
    pub fn lease_capped(&self, capped: &Arc<Capped>, padded: u64, fit: Fit) -> Result<Lease> {
        let take = || self.pools.take_capped(capped, padded, fit);
        self.lease_by(Placement::Device, padded, || match take() {
            Err(Error::OutOfMemory { .. }) => {
                self.wait_for_frees();
                take()
            }
            outcome => outcome,
        })
    }

    fn lease_by(&self, placement: Placement, len: u64, take: impl Fn() -> Result<Lease>) -> Result<Lease> {
        self.driver.ensure_alive()?;
        let remedies: [fn(&Memory); 3] = [Memory::reclaim, Memory::wait_for_frees, Memory::trim];
        for remedy in remedies {
            remedy(self);
            match take() {
                Err(error) if error.is_exhaustion() => {}
                Err(Error::TooLarge { largest, reason, .. }) => {
                    return Err(Error::TooLarge { asked: len, largest, reason });
                }
                outcome => return outcome,
            }
        }
        let (in_use, bound) = match placement {
            Placement::Device => (&self.in_use, "the driver's budget"),
            Placement::Spill => (&self.spilled, "the driver's budget for weights in the host's memory"),
            Placement::Window | Placement::Host => (&self.in_use, "the budget for staging memory"),
        };
        Err(Error::OutOfMemory {
            asked: len,
            in_use: in_use.load(Ordering::Relaxed),
            limit: self.budget(placement),
            bound,
        })
    }

    /// The most that one lease can be relied on to hold, if there is room.
    pub fn largest(&self, source: Source) -> u64 {
        let (adapter, block) = (&self.driver.adapter, self.driver.largest_block());
        // Other sparse buffers take some of the address space, and each is a whole number of tiles.
        let sparse = adapter.extras.max_buffer.min(adapter.properties.limits.sparse_address_space_size / 2) >> 28 << 28;
        if source == Source::Pool(Placement::Device) && self.pools.prefers_sparse() { block.max(sparse) } else { block }
    }

    pub fn budget(&self, placement: Placement) -> u64 {
        self.driver.budget(self.heap(placement))
    }

    /// Whether spilled weights have another heap than tensors.
    pub fn can_spill(&self) -> bool {
        self.heap(Placement::Spill) != self.heap(Placement::Device)
    }

    fn heap(&self, placement: Placement) -> usize {
        self.driver.adapter.heaps.choose(placement, u32::MAX).map_or(0, |kind| kind.heap)
    }

    /// Drops `resource` once every point of `after` has passed.
    pub fn retire(&self, mut after: Vec<Point>, resource: impl Send + 'static) {
        after.retain(|point| !self.driver.is_done(point));
        if !after.is_empty() {
            self.retired.lock().push(Retired { after, _resource: Box::new(resource) });
        }
    }

    pub fn reclaim(&self) {
        let is_over = |retired: &mut Retired| retired.after.iter().all(|point| self.driver.is_done(point));
        // Dropped outside the lock, because a drop takes a pool's.
        let over: Vec<_> = self.retired.lock().extract_if(.., is_over).collect();
        drop(over);
    }

    fn wait_for_frees(&self) {
        let pending: Vec<_> = self.retired.lock().iter().flat_map(|retired| retired.after.clone()).collect();
        // A lost device is reported by the next call to the driver.
        let _ = self.driver.wait_all(&pending);
        self.reclaim();
    }

    pub fn trim(&self) {
        self.wait_for_frees();
        self.pools.trim();
        self.driver.drop_spare_kits();
    }

    pub fn count_use(&self, len: u64, is_spilled: bool) {
        match is_spilled {
            true => self.spilled.fetch_add(len, Ordering::Relaxed),
            false => self.peak.fetch_max(self.in_use.fetch_add(len, Ordering::Relaxed) + len, Ordering::Relaxed),
        };
    }

    pub fn count_free(&self, len: u64, is_spilled: bool) {
        if is_spilled { &self.spilled } else { &self.in_use }.fetch_sub(len, Ordering::Relaxed);
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.in_use.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    pub fn stats(&self) -> MemoryStats {
        let (counters, get) = (&self.driver.counters, |counter: &AtomicU64| counter.load(Ordering::Relaxed));
        MemoryStats {
            in_use: get(&self.in_use),
            peak: get(&self.peak),
            spilled: get(&self.spilled),
            reserved: counters.reserved.iter().map(get).sum::<u64>().saturating_sub(get(&counters.spill)),
            staging: get(&counters.staging),
            driver_allocations: get(&counters.allocations),
            devices: 1,
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.driver.wait_idle();
    }
}
