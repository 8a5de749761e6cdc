//! When each piece of scratch memory is in use, in terms of happens-before.

use crate::clock::Clock;
use crate::timeline::Timeline;
use crate::usage::Usage;

/// A scratch buffer that some step uses.
pub struct Tenant {
    pub bytes: u64,
    /// The steps that are done before any use starts.
    pub before: Clock,
    /// The steps that use it.
    pub uses: Clock,
}

pub struct Lifetimes {
    /// In the order of their first uses.
    pub tenants: Vec<Tenant>,
    /// By buffer.
    pub tenant_of: Vec<Option<usize>>,
    pub live_peak_bytes: u64,
}

impl Lifetimes {
    pub fn on(timeline: &Timeline, usage: &Usage) -> Self {
        let mut tenants: Vec<Tenant> = Vec::with_capacity(timeline.done.len());
        let mut tenant_of: Vec<Option<usize>> = vec![None; usage.uses.len()];
        let mut uses_left: Vec<usize> = usage.uses.iter().map(|uses| uses.count).collect();
        let (mut live, mut live_peak_bytes) = (0, 0);
        for (position, (scheduled, done)) in timeline.scheduled.iter().zip(&timeline.done).enumerate() {
            let mut freed = 0;
            for &buffer in &usage.touched[scheduled.step] {
                let bytes = usage.uses[buffer].bytes;
                let tenant = *tenant_of[buffer].get_or_insert_with(|| {
                    live += bytes;
                    tenants.push(Tenant { bytes, before: Clock::EVERYTHING, uses: Clock::default() });
                    tenants.len() - 1
                });
                tenants[tenant].before.intersect(done);
                tenants[tenant].uses.include(scheduled.stream, position);
                uses_left[buffer] -= 1;
                if uses_left[buffer] == 0 {
                    freed += bytes;
                }
            }
            live_peak_bytes = live_peak_bytes.max(live);
            live -= freed;
        }
        Self { tenants, tenant_of, live_peak_bytes }
    }
}
