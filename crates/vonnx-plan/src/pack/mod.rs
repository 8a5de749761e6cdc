//! Gives tenants offsets, so that two overlap only if one is done before the other starts.

mod greedy;
mod sweep;

use crate::clock::Clock;
use crate::lifetimes::{Lifetimes, Tenant};
use crate::lists::Lists;

/// Packing by size looks at every pair that is live together. Beyond this many for each tenant, time comes first.
const MAX_PAIRS_PER_TENANT: usize = 128;

pub struct Packing {
    /// By tenant.
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

/// The size below which a smaller arena is not worth looking for.
pub fn good_enough(live_peak_bytes: u64) -> u64 {
    live_peak_bytes + live_peak_bytes / 16
}

/// How many orders of packing to try at most.
#[derive(Clone, Copy)]
pub enum Effort {
    Quick = 1,
    Full = 8,
}

pub fn pack(lifetimes: &Lifetimes, effort: Effort) -> Packing {
    let tenants = &lifetimes.tenants;
    let retirements = retirements(tenants);
    let pairs: usize = retirements.iter().enumerate().map(|(tenant, retirement)| retirement - tenant - 1).sum();
    if pairs > MAX_PAIRS_PER_TENANT * tenants.len() {
        return sweep::pack(tenants, &retirements);
    }
    let mut conflicts = Vec::with_capacity(pairs);
    for (earlier, &retirement) in retirements.iter().enumerate() {
        let overlaps = |&later: &usize| !tenants[earlier].uses.is_within(&tenants[later].before);
        conflicts.extend((earlier + 1..retirement).filter(overlaps).map(|later| (earlier, later)));
    }
    greedy::pack(tenants, &Lists::undirected(tenants.len(), &conflicts), lifetimes.live_peak_bytes, effort as usize)
}

/// For each tenant, the first from which on all start after it is done.
fn retirements(tenants: &[Tenant]) -> Vec<usize> {
    let mut before_all_from = vec![Clock::EVERYTHING; tenants.len() + 1];
    for (index, tenant) in tenants.iter().enumerate().rev() {
        before_all_from[index] = before_all_from[index + 1];
        before_all_from[index].intersect(&tenant.before);
    }
    let retirement = |(index, tenant): (usize, &Tenant)| {
        let is_early = |before: &Clock| !tenant.uses.is_within(before);
        // Most tenants retire soon, so look near first.
        let later = &before_all_from[index + 1..];
        let near = later.get(..4).filter(|near| !is_early(&near[3])).unwrap_or(later);
        index + 1 + near.partition_point(is_early)
    };
    tenants.iter().enumerate().map(retirement).collect()
}
