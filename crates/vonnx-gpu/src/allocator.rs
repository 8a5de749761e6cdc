//! A session's view of its device's pools.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::account::{Account, Charge};
use crate::memory::{Memory, Source};
use crate::queue_loan::ensure_queues_are_usable;
use crate::vulkan::Placement;
use crate::{Buffer, Device, Error, Result};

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

/// All allocators of a device draw on the same pools. Clones also share one limit.
#[derive(Clone, Debug)]
pub struct Allocator {
    device: Arc<Device>,
    kind: AllocatorKind,
    account: Arc<Account>,
}

impl Allocator {
    /// `limit` caps the bytes that this allocator's buffers hold at once.
    pub fn new(device: &Arc<Device>, kind: AllocatorKind, limit: Option<u64>) -> Allocator {
        let account = Arc::new(Account { limit: limit.unwrap_or(u64::MAX), in_use: AtomicU64::new(0) });
        Allocator { device: device.clone(), kind, account }
    }

    /// An allocator of another kind under the same limit.
    pub fn with_kind(&self, kind: AllocatorKind) -> Allocator {
        Allocator { kind, ..self.clone() }
    }

    /// A buffer whose contents are undefined, aligned and padded to 256 bytes.
    pub fn alloc(&self, bytes: u64) -> Result<Buffer> {
        ensure_queues_are_usable()?;
        let source = match self.kind {
            AllocatorKind::Pooled => Source::Pool(Placement::Device),
            AllocatorKind::Bucketized => Source::Buckets,
        };
        let charge = self.charge(bytes, Memory::padded(source, bytes))?;
        let lease = self.device.memory.lease(source, bytes);
        self.device.driver.validated(lease.map(|lease| Buffer::leased(&self.device, lease, bytes, charge)))
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    pub fn kind(&self) -> AllocatorKind {
        self.kind
    }

    /// The bytes that count against the limit.
    pub fn in_use(&self) -> u64 {
        self.account.in_use.load(Ordering::Relaxed)
    }

    /// Whether `buffer` came from this allocator or a clone of it.
    pub fn owns(&self, buffer: &Buffer) -> bool {
        buffer.charge().is_some_and(|charge| Arc::ptr_eq(&charge.account, &self.account))
    }

    fn charge(&self, asked: u64, bytes: u64) -> Result<Charge> {
        let Account { limit, in_use } = &*self.account;
        let add = |held: u64| held.checked_add(bytes).filter(|total| total <= limit);
        match in_use.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Charge { account: self.account.clone(), bytes }),
            Err(in_use) => Err(Error::OutOfMemory { asked, in_use, limit: *limit, bound: "gpu_mem_limit" }),
        }
    }
}
