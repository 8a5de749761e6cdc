//! Packs the largest tenants first, each as low as it fits, and tries again with those that stuck out going earlier.

use std::cmp::Reverse;

use super::Packing;
use crate::lifetimes::Tenant;
use crate::lists::Lists;

const UNPLACED: u64 = u64::MAX;

pub fn pack(tenants: &[Tenant], conflicts: &Lists, live_peak_bytes: u64, max_rounds: usize) -> Packing {
    let good_enough = super::good_enough(live_peak_bytes);
    let mut priority: Vec<u64> = tenants.iter().map(|tenant| tenant.bytes).collect();
    let mut order: Vec<usize> = (0..tenants.len()).collect();
    let mut best = Packing { offsets: Vec::new(), bytes: u64::MAX };
    for _ in 0..max_rounds {
        order.sort_by_key(|&tenant| Reverse(priority[tenant]));
        let packing = first_fit(tenants, conflicts, &order);
        for (tenant, offset) in packing.offsets.iter().enumerate() {
            if offset + tenants[tenant].bytes > good_enough {
                priority[tenant] = priority[tenant].saturating_mul(2).saturating_add(1);
            }
        }
        if packing.bytes < best.bytes {
            best = packing;
        }
        if best.bytes <= good_enough {
            break;
        }
    }
    best
}

fn first_fit(tenants: &[Tenant], conflicts: &Lists, order: &[usize]) -> Packing {
    let mut packing = Packing { offsets: vec![UNPLACED; tenants.len()], bytes: 0 };
    let mut taken = Vec::new();
    for &tenant in order {
        let placed = conflicts[tenant].iter().filter(|&&other| packing.offsets[other] != UNPLACED);
        taken.clear();
        taken.extend(placed.map(|&other| (packing.offsets[other], tenants[other].bytes)));
        taken.sort_unstable_by_key(|&(start, _)| start);
        let bytes = tenants[tenant].bytes;
        let mut offset = 0;
        for &(start, len) in &taken {
            if offset + bytes <= start {
                break;
            }
            offset = offset.max(start + len);
        }
        packing.offsets[tenant] = offset;
        packing.bytes = packing.bytes.max(offset + bytes);
    }
    packing
}
