//! Tagged pointers: an allocation's id in the high bits and an offset in the low ones, so that ORT can add to them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Result;

const OFFSET_BITS: u32 = 38;
/// An allocation is smaller than this, so that even the pointer past its end keeps the id.
pub const SIZE_LIMIT: usize = 1 << OFFSET_BITS;
/// Pointers lie above every host address (57 bits) and are positive, since Python passes them as signed integers.
const IDS: Range<usize> = 1 << (57 - OFFSET_BITS)..1 << (63 - OFFSET_BITS);

/// The live allocations. Ids are given out in turn, so a freed pointer is known as such for 33 million more.
pub struct Table<T> {
    entries: BTreeMap<usize, (usize, T)>,
    next_id: usize,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Table { entries: BTreeMap::new(), next_id: IDS.start }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the pointer to the first of `len` bytes.
    pub fn insert(&mut self, len: usize, item: T) -> Option<usize> {
        let id = (self.next_id..IDS.end).chain(IDS.start..self.next_id).find(|id| !self.entries.contains_key(id))?;
        (len < SIZE_LIMIT).then(|| {
            self.entries.insert(id, (len, item));
            self.next_id = id + 1;
            id << OFFSET_BITS
        })
    }

    /// The allocation that holds `len` bytes at `pointer`, and their place in it.
    pub fn resolve(&self, pointer: usize, len: usize) -> Result<(&T, Range<usize>)> {
        let (id, offset) = (pointer >> OFFSET_BITS, pointer % SIZE_LIMIT);
        match self.entries.get(&id) {
            Some((size, item)) if len <= *size && offset <= size - len => Ok((item, offset..offset + len)),
            Some((size, _)) => {
                Err(error!("{len} bytes at offset {offset} are out of range of their GPU allocation of {size} bytes"))
            }
            None if pointer == 0 => {
                Err(error!("a GPU tensor of {len} bytes has no memory: it is too large to allocate"))
            }
            None if IDS.contains(&id) => Err(error!(
                "the GPU memory at {pointer:#x} has been freed; keep its OrtValue for as long as it is bound"
            )),
            None => Err(error!(
                "{pointer:#x} is a foreign pointer: a tensor on a Vulkan device must be allocated by this provider"
            )),
        }
    }

    /// `pointer` is what [`Table::insert`] returned.
    pub fn remove(&mut self, pointer: usize) -> Result<T> {
        let (_, place) = self.resolve(pointer, 0)?;
        let entry = if place.start == 0 { self.entries.remove(&(pointer >> OFFSET_BITS)) } else { None };
        entry.map(|(_, item)| item).ok_or_else(|| error!("{pointer:#x} is not the start of a GPU allocation"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
        result.unwrap_err().to_string()
    }

    #[test]
    fn arithmetic_keeps_the_allocation() {
        let mut table = Table::new();
        let (small, huge) = (table.insert(1000, 'a').unwrap(), table.insert(SIZE_LIMIT - 1, 'b').unwrap());
        assert_eq!(table.resolve(small + 256, 744).unwrap(), (&'a', 256..1000));
        assert_eq!(table.resolve(huge + (6 << 30), 4).unwrap(), (&'b', 6 << 30..(6 << 30) + 4));
        assert_eq!(table.insert(SIZE_LIMIT, 'c'), None);
    }

    #[test]
    fn bad_pointers_are_told_apart() {
        let mut table = Table::new();
        let (first, second) = (table.insert(1000, 'a').unwrap(), table.insert(1000, 'b').unwrap());
        for (pointer, len) in [(first + 256, 745), (first + 1001, 0), (first + 1, usize::MAX), (second - 4, 4)] {
            assert!(failure(table.resolve(pointer, len)).contains("out of range"));
        }
        assert!(failure(table.resolve(std::ptr::from_ref(&first).addr(), 4)).contains("foreign"));
        assert!(failure(table.remove(first + 256)).contains("not the start"));
        assert_eq!(table.remove(first).unwrap(), 'a');
        table.insert(1000, 'c').unwrap();
        assert!(failure(table.resolve(first, 4)).contains("freed"));
        assert!(failure(table.remove(first)).contains("freed"));
    }

    #[test]
    fn ids_wrap_around_the_live_ones() {
        let mut table = Table::new();
        let first = table.insert(8, 'a').unwrap();
        table.next_id = IDS.end - 1;
        let (last, wrapped) = (table.insert(8, 'b').unwrap(), table.insert(8, 'c').unwrap());
        assert!(i64::try_from(last + 8).is_ok());
        assert_eq!([first, last, wrapped].map(|pointer| *table.resolve(pointer, 8).unwrap().0), ['a', 'b', 'c']);
    }
}
