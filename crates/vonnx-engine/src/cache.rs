//! A small cache that drops what was used least recently.

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) struct Recent<T> {
    /// The most recently used first.
    entries: Mutex<Vec<Arc<T>>>,
    /// Held while an entry is made, so that threads which miss together make it once.
    making: Mutex<()>,
    capacity: usize,
}

impl<T> Recent<T> {
    pub fn new(capacity: usize) -> Recent<T> {
        Recent { entries: Mutex::default(), making: Mutex::default(), capacity }
    }

    /// The first entry that `accepts`, or else a new one. Hits never wait for `make`.
    pub fn get<E>(
        &self,
        mut accepts: impl FnMut(&T) -> Result<bool, E>,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        if let Some(found) = self.find(&mut accepts)? {
            return Ok(found);
        }
        let _making = self.making.lock();
        if let Some(found) = self.find(&mut accepts)? {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        let mut entries = self.entries.lock();
        entries.insert(0, made.clone());
        entries.truncate(self.capacity);
        Ok(made)
    }

    pub fn entries(&self) -> Vec<Arc<T>> {
        self.entries.lock().clone()
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    fn find<E>(&self, accepts: &mut impl FnMut(&T) -> Result<bool, E>) -> Result<Option<Arc<T>>, E> {
        // `accepts` may wait for the GPU, so it runs without the lock.
        for candidate in self.entries() {
            if accepts(&candidate)? {
                let mut entries = self.entries.lock();
                if let Some(position) = entries.iter().position(|entry| Arc::ptr_eq(entry, &candidate)) {
                    entries[..=position].rotate_right(1);
                }
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_used_least_recently_is_dropped() {
        let (cache, mut made) = (Recent::new(2), Vec::new());
        for key in [1, 2, 1, 3, 1, 2] {
            let make = || {
                made.push(key);
                Ok::<_, ()>(key)
            };
            assert_eq!(*cache.get(|&entry| Ok(entry == key), make).unwrap(), key);
        }
        assert_eq!(made, [1, 2, 3, 2]);
    }
}
