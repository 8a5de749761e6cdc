//! The order that a given packing needs: each tenant after those whose memory it takes.

use std::collections::BTreeMap;

use crate::clock::Clock;
use crate::lifetimes::Lifetimes;
use crate::order::Order;
use crate::pack::Packing;
use crate::usage::Usage;

/// Adds to each position's needs. Tenants that overlap must be used one after the other along `order`.
pub fn add_needs(
    needs: &mut [Clock],
    order: &Order,
    streams: &[usize],
    usage: &Usage,
    lifetimes: &Lifetimes,
    packing: &Packing,
) {
    let mut arena = Arena::default();
    let mut uses = vec![Clock::default(); lifetimes.tenants.len()];
    let mut evicted_uses: Vec<Clock> = Vec::with_capacity(lifetimes.tenants.len());
    for (position, &step) in order.steps.iter().enumerate() {
        for tenant in usage.touched[step].iter().filter_map(|&buffer| lifetimes.tenant_of[buffer]) {
            if tenant == evicted_uses.len() {
                let (start, mut evicted) = (packing.offsets[tenant], Clock::default());
                arena.settle(tenant, start, start + lifetimes.tenants[tenant].bytes, |old| evicted.unite(&uses[old]));
                evicted_uses.push(evicted);
            }
            needs[position].unite(&evicted_uses[tenant]);
            uses[tenant].include(streams[position], position);
        }
    }
}

/// The latest tenant of each range: from its start to its end and tenant.
#[derive(Default)]
struct Arena(BTreeMap<u64, (u64, usize)>);

impl Arena {
    fn settle(&mut self, tenant: usize, start: u64, end: u64, mut evict: impl FnMut(usize)) {
        while let Some((&old_start, &(old_end, old))) = self.0.range(..end).next_back()
            && old_end > start
        {
            evict(old);
            if old_start < start {
                self.0.insert(old_start, (start, old));
            } else {
                self.0.remove(&old_start);
            }
            if old_end > end {
                self.0.insert(end, (old_end, old));
            }
        }
        self.0.insert(start, (end, tenant));
    }
}
