//! Packs tenants in the order in which they start, by best fit with coalescing: less tight, but never quadratic.

use std::collections::{BTreeMap, BTreeSet};

use super::Packing;
use crate::lifetimes::Tenant;

pub fn pack(tenants: &[Tenant], retirements: &[usize]) -> Packing {
    let mut by_retirement: Vec<usize> = (0..tenants.len()).collect();
    by_retirement.sort_by_key(|&tenant| retirements[tenant]);
    let mut retiring = by_retirement.into_iter().peekable();
    let mut holes = Holes::default();
    // One hole stands for all the memory above, and is the largest.
    holes.insert(0, u64::MAX);
    let mut packing = Packing { offsets: Vec::with_capacity(tenants.len()), bytes: 0 };
    for (index, tenant) in tenants.iter().enumerate() {
        while let Some(retired) = retiring.next_if(|&earlier| retirements[earlier] <= index) {
            holes.free(packing.offsets[retired], tenants[retired].bytes);
        }
        let offset = holes.take(tenant.bytes);
        packing.offsets.push(offset);
        packing.bytes = packing.bytes.max(offset + tenant.bytes);
    }
    packing
}

#[derive(Default)]
struct Holes {
    len_at: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
}

impl Holes {
    fn insert(&mut self, start: u64, len: u64) {
        if len > 0 {
            self.len_at.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    /// Returns the hole's length, or 0 if none starts there.
    fn remove(&mut self, start: u64) -> u64 {
        let len = self.len_at.remove(&start).unwrap_or(0);
        self.by_len.remove(&(len, start));
        len
    }

    fn take(&mut self, bytes: u64) -> u64 {
        let &(len, start) = self.by_len.range((bytes, 0)..).next().expect("the top hole exceeds all tenants together");
        self.remove(start);
        self.insert(start + bytes, len - bytes);
        start
    }

    fn free(&mut self, mut start: u64, mut len: u64) {
        len += self.remove(start + len);
        if let Some((&below, _)) = self.len_at.range(..start).next_back().filter(|&(below, len)| below + len == start) {
            len += self.remove(below);
            start = below;
        }
        self.insert(start, len);
    }
}
