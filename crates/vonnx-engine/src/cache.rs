//! Small caches that drop what was used least recently, and the budget that they share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

pub(crate) trait Footprint {
    /// Roughly how much of the host's memory it holds, the driver's share included.
    fn bytes(&self) -> usize;
}

/// When an entry was last used, by its budget's clock, and its bytes.
pub(crate) type Usage = (u64, usize);

pub(crate) struct Budget {
    bytes: usize,
    clock: AtomicU64,
    /// Since the last sweep.
    added: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Budget {
        Budget { bytes, clock: AtomicU64::new(0), added: AtomicUsize::new(0) }
    }

    /// If a sweep is due, the time of the newest use that it must drop. A sweep leaves a quarter of the budget free, and
    /// is due when that has been filled, so that the entries are seldom listed.
    pub fn cutoff(&self, list: impl FnOnce() -> Vec<Usage>) -> Option<u64> {
        let slack = self.bytes / 4;
        self.added.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |added| (added > slack).then_some(0)).ok()?;
        let (mut usages, mut kept) = (list(), 0);
        usages.sort_unstable();
        usages.into_iter().rev().find_map(|(used, bytes)| {
            kept += bytes;
            (kept > self.bytes - slack).then_some(used)
        })
    }

    fn now(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed)
    }
}

pub(crate) struct Recent<T> {
    /// The most recently used first, each with the time of that use.
    entries: Mutex<Vec<(Arc<T>, u64)>>,
    /// Held while an entry is made, so that threads which miss together make it once.
    making: Mutex<()>,
    capacity: usize,
}

impl<T: Footprint> Recent<T> {
    pub fn new(capacity: usize) -> Recent<T> {
        Recent { entries: Mutex::default(), making: Mutex::default(), capacity }
    }

    /// The first entry that `accepts`, or else a new one. Hits never wait for `make`.
    pub fn get<E>(
        &self,
        budget: &Budget,
        mut accepts: impl FnMut(&T) -> Result<bool, E>,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        if let Some(found) = self.find(budget, &mut accepts)? {
            return Ok(found);
        }
        let _making = self.making.lock();
        if let Some(found) = self.find(budget, &mut accepts)? {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        budget.added.fetch_add(made.bytes(), Ordering::Relaxed);
        let mut entries = self.entries.lock();
        entries.insert(0, (made.clone(), budget.now()));
        entries.truncate(self.capacity);
        Ok(made)
    }

    pub fn entries(&self) -> Vec<(Arc<T>, u64)> {
        self.entries.lock().clone()
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    /// Drops what has not been used since `cutoff`, but never the most recent entry.
    pub fn sweep(&self, cutoff: u64) {
        let mut entries = self.entries.lock();
        let kept = entries.partition_point(|(_, used)| *used > cutoff);
        entries.truncate(kept.max(1));
    }

    fn find<E>(&self, budget: &Budget, accepts: &mut impl FnMut(&T) -> Result<bool, E>) -> Result<Option<Arc<T>>, E> {
        // `accepts` may wait for the GPU, so it runs without the lock.
        for (found, _) in self.entries() {
            if accepts(&found)? {
                let mut entries = self.entries.lock();
                if let Some(position) = entries.iter().position(|(entry, _)| Arc::ptr_eq(entry, &found)) {
                    entries[position].1 = budget.now();
                    entries[..=position].rotate_right(1);
                }
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Footprint for u32 {
        fn bytes(&self) -> usize {
            10
        }
    }

    /// Whether the key had to be made.
    fn misses(cache: &Recent<u32>, budget: &Budget, key: u32) -> bool {
        let mut is_made = false;
        let make = || {
            is_made = true;
            Ok::<_, ()>(key)
        };
        assert_eq!(*cache.get(budget, |&entry| Ok(entry == key), make).unwrap(), key);
        is_made
    }

    #[test]
    fn the_entry_used_least_recently_is_dropped() {
        let (cache, budget) = (Recent::new(2), Budget::new(1000));
        assert_eq!([1, 2, 1, 3, 1, 2].map(|key| misses(&cache, &budget, key)), [true, true, false, true, false, true]);
    }

    #[test]
    fn caches_stay_within_their_budget_together_and_keep_what_is_in_use() {
        let (caches, budget) = ([(); 4].map(|()| Recent::new(1000)), Budget::new(200));
        let older = || caches.iter().flat_map(|cache| cache.entries().into_iter().skip(1));
        misses(&caches[3], &budget, 0);
        for key in 0..300 {
            assert_eq!(misses(&caches[0], &budget, 1000), key == 0);
            misses(&caches[key as usize % 3], &budget, key);
            if let Some(cutoff) = budget.cutoff(|| older().map(|(entry, used)| (used, entry.bytes())).collect()) {
                caches.iter().for_each(|cache| cache.sweep(cutoff));
            }
            assert!(older().count() <= 20);
        }
        assert!(older().count() >= 14 && !misses(&caches[3], &budget, 0));
    }
}
