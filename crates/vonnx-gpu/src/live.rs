//! The memory of every open device, for statistics and trimming. It keeps no device alive.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::MemoryStats;
use crate::fork::InUse;
use crate::memory::Memory;
use crate::queue_loan::ensure_queues_are_usable;

/// A device's memory, until the device closes.
type Entry = RwLock<Option<Arc<Memory>>>;

/// The shared devices and those that callers made.
static LIVE: Mutex<Vec<Weak<Entry>>> = Mutex::new(Vec::new());

/// The sum over all open devices.
pub fn memory_stats() -> MemoryStats {
    visit_memories(Memory::stats).into_iter().sum()
}

/// Returns the unused memory of every open device to the driver.
pub fn trim() {
    // Releasing tiles needs a queue.
    if ensure_queues_are_usable().is_ok() {
        visit_memories(Memory::trim);
    }
}

/// Lists a device's memory until it is dropped.
pub(crate) struct Membership(Arc<Entry>);

impl Membership {
    pub fn new(memory: &Arc<Memory>) -> Membership {
        let entry = Arc::new(RwLock::new(Some(memory.clone())));
        let mut live = LIVE.lock();
        live.retain(|entry| entry.strong_count() > 0);
        live.push(Arc::downgrade(&entry));
        Membership(entry)
    }
}

impl Drop for Membership {
    /// Waits for visitors, since a caller may destroy its own `VkDevice` as soon as it has let go of ours.
    fn drop(&mut self) {
        self.0.write().take();
    }
}

fn visit_memories<T>(visit: impl Fn(&Memory) -> T) -> Vec<T> {
    let Ok(_in_use) = InUse::new() else { return Vec::new() };
    let entries: Vec<_> = LIVE.lock().iter().filter_map(Weak::upgrade).collect();
    entries.iter().filter_map(|entry| entry.read().as_deref().map(&visit)).collect()
}
