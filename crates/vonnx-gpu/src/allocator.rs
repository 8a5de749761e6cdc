//! A session's view of its device's pools.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::account::{Account, Charge};
use crate::memory::{Capped, Fit, Lease, Memory, Source};
use crate::queue_loan::ensure_queues_are_usable;
use crate::residency::{ReturnClock, Room};
use crate::vulkan::Placement;
use crate::{Buffer, Device, Error, Result};

/// The budget is not asked about a smaller weight, since asking is slow with some drivers.
const SMALL_WEIGHT: u64 = 1 << 20;
/// Weights leave a 32nd of the budget, up to this, for staging, pipelines and command buffers.
const MOST_HEADROOM: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllocatorKind {
    /// Best fit within a few large buffers.
    #[default]
    Pooled,
    /// One whole `VkBuffer` for each allocation.
    Bucketized,
}

impl fmt::Display for AllocatorKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            AllocatorKind::Pooled => "pooled",
            AllocatorKind::Bucketized => "bucketized",
        })
    }
}

impl FromStr for AllocatorKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<AllocatorKind> {
        let found = [AllocatorKind::Pooled, AllocatorKind::Bucketized].into_iter().find(|k| k.to_string() == text);
        found.ok_or_else(|| Error::Invalid(format!("unknown allocator {text:?}: expected pooled or bucketized")))
    }
}

/// The allocators of a device draw on the same pools, unless they have a limit. Clones share one limit.
#[derive(Clone)]
pub struct Allocator {
    device: Arc<Device>,
    kind: AllocatorKind,
    account: Arc<Account>,
    capped: Option<Arc<Capped>>,
    returns: Arc<ReturnClock>,
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Allocator({:?}, {}, {:?})", self.device, self.kind, self.account)
    }
}

impl Allocator {
    /// `limit` caps the GPU's memory that this allocator takes from the driver, used or not.
    pub fn new(device: &Arc<Device>, kind: AllocatorKind, limit: Option<u64>) -> Allocator {
        let (in_use, spilled) = Default::default();
        let account = Arc::new(Account { limit: limit.unwrap_or(u64::MAX), in_use, spilled });
        let capped = limit.and_then(|limit| device.memory.cap(limit));
        Allocator { device: device.clone(), kind, account, capped, returns: Arc::default() }
    }

    /// An allocator of another kind under the same limit.
    pub fn with_kind(&self, kind: AllocatorKind) -> Allocator {
        Allocator { kind, ..self.clone() }
    }

    /// A buffer on the GPU whose contents are undefined, aligned and padded to 256 bytes. Weights make way for it.
    pub fn alloc(&self, bytes: u64) -> Result<Buffer> {
        ensure_queues_are_usable()?;
        loop {
            let refusal = match self.alloc_on_gpu(bytes, Fit::Roomy) {
                Err(refusal @ Error::OutOfMemory { .. }) => refusal,
                outcome => return outcome,
            };
            match self.device.residency.make_room(self, self.padded(bytes)) {
                Ok(true) => self.returns.restart(),
                Err(error) if !error.is_lack_of_room() => return Err(error),
                _ => return Err(refusal),
            }
        }
    }

    /// A buffer for a [`Weight`](crate::Weight): on the GPU if there is room, or else in the host's memory.
    pub fn alloc_for_weight(&self, bytes: u64) -> Result<Buffer> {
        ensure_queues_are_usable()?;
        // The host's memory comes only in plain blocks.
        if bytes > self.device.driver.largest_block() {
            return self.alloc(bytes);
        }
        let may_fit = bytes < SMALL_WEIGHT || self.room_for_weights().holds(bytes);
        match may_fit.then(|| self.alloc_on_gpu(bytes, Fit::Tight)) {
            None | Some(Err(Error::OutOfMemory { .. })) => self.alloc_spilled(bytes),
            Some(outcome) => outcome,
        }
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    pub fn kind(&self) -> AllocatorKind {
        self.kind
    }

    /// The most bytes that one buffer should span.
    pub fn largest(&self) -> u64 {
        if self.is_capped() { self.device.driver.largest_block() } else { self.device.memory.largest(self.source()) }
    }

    /// What its limit loses between buffers.
    pub(crate) fn gaps(&self) -> u64 {
        self.capped.as_ref().map_or(0, |capped| capped.gaps())
    }

    pub(crate) fn is_capped(&self) -> bool {
        self.capped.is_some()
    }

    /// The most that it could ever hold on the GPU.
    pub fn capacity(&self) -> u64 {
        self.account.limit.min(self.device.driver.adapter.heaps.capacity(Placement::Device))
    }

    pub fn has_limit(&self) -> bool {
        self.account.limit != u64::MAX
    }

    /// The bytes that count against the limit.
    pub fn in_use(&self) -> u64 {
        self.account.in_use.load(Ordering::Relaxed)
    }

    /// The bytes of its weights that are in the host's memory.
    pub fn spilled(&self) -> u64 {
        self.account.spilled.load(Ordering::Relaxed)
    }

    /// Whether `buffer` is on the GPU, and came from this allocator or a clone of it.
    pub fn owns(&self, buffer: &Buffer) -> bool {
        buffer.charge().is_some_and(|charge| Arc::ptr_eq(&charge.account, &self.account) && !charge.is_spilled)
    }

    pub(crate) fn shares_limit_with(&self, other: &Allocator) -> bool {
        Arc::ptr_eq(&self.account, &other.account)
    }

    pub(crate) fn is_return_due(&self) -> bool {
        self.returns.is_due()
    }

    pub(crate) fn streaming_room(&self) -> &AtomicU64 {
        &self.returns.streaming_room
    }

    pub(crate) fn padded(&self, bytes: u64) -> u64 {
        Memory::padded(self.source(), bytes)
    }

    pub(crate) fn room(&self) -> Room {
        self.room_leaving(|_| 0)
    }

    pub(crate) fn room_for_weights(&self) -> Room {
        self.room_leaving(|budget| MOST_HEADROOM.min(budget / 32))
    }

    pub(crate) fn alloc_on_gpu(&self, asked: u64, fit: Fit) -> Result<Buffer> {
        let (Account { limit, in_use, .. }, bytes) = (&*self.account, self.padded(asked));
        let add = |held: u64| held.checked_add(bytes).filter(|total| total <= limit);
        let refusal = |in_use| Error::OutOfMemory { asked, in_use, limit: *limit, bound: "gpu_mem_limit" };
        in_use.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(refusal)?;
        let charge = Charge { account: self.account.clone(), bytes, is_spilled: false };
        // Only a sparse buffer can span more than a block.
        let lease = match self.capped.as_ref().filter(|_| bytes <= self.device.driver.largest_block()) {
            Some(capped) if self.kind == AllocatorKind::Pooled => self.device.memory.lease_capped(capped, bytes, fit),
            Some(capped) => self.device.memory.lease_capped(capped, bytes, Fit::Whole),
            None => self.device.memory.lease(self.source(), asked),
        };
        self.wrap(lease, asked, charge)
    }

    pub(crate) fn alloc_spilled(&self, asked: u64) -> Result<Buffer> {
        let source = Source::Pool(Placement::Spill);
        let bytes = Memory::padded(source, asked);
        self.account.spilled.fetch_add(bytes, Ordering::Relaxed);
        let charge = Charge { account: self.account.clone(), bytes, is_spilled: true };
        self.wrap(self.device.memory.lease(source, asked), asked, charge)
    }

    fn wrap(&self, lease: Result<Lease>, bytes: u64, charge: Charge) -> Result<Buffer> {
        self.device.driver.validated(lease.map(|lease| Buffer::leased(&self.device, lease, bytes, charge)))
    }

    fn source(&self) -> Source {
        match self.kind {
            AllocatorKind::Pooled => Source::Pool(Placement::Device),
            AllocatorKind::Bucketized => Source::Buckets,
        }
    }

    /// Where both memories are one heap, spilling frees none of the budget, so the budget plays no part.
    fn room_leaving(&self, headroom: fn(u64) -> u64) -> Room {
        let memory = &self.device.memory;
        let budget = memory.can_spill().then(|| memory.budget(Placement::Device));
        let left = |budget: u64| (budget - headroom(budget)).saturating_sub(memory.stats().in_use);
        let taken = self.in_use() + self.gaps();
        Room { limit: self.account.limit.saturating_sub(taken), budget: budget.map_or(u64::MAX, left) }
    }
}
