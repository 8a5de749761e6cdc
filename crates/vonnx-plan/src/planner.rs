//! Puts the phases of planning together.

use crate::lifetimes::Lifetimes;
use crate::order::{self, NEGLIGIBLE_BYTES};
use crate::pack::{self, Effort, Packing};
use crate::timeline::{self, Timeline};
use crate::usage::Usage;
use crate::{Buffer, Home, MAX_STREAMS, Plan, PlanError, Step, hazards, reuse, streams};

/// Plans `steps`, which must be right when run one by one as given, on up to `stream_count` streams.
pub fn plan(buffers: &[Buffer], steps: &[Step], stream_count: usize) -> Result<Plan, PlanError> {
    if stream_count == 0 {
        return Err(PlanError::NoStreams);
    }
    if steps.len() >= u32::MAX as usize {
        return Err(PlanError::TooLarge);
    }
    let predecessors = hazards::predecessors(buffers, steps)?;
    let usage = Usage::of(buffers, steps)?;
    let order = order::into_waves(&predecessors, &usage);
    let streams = match stream_count {
        1 => vec![0; steps.len()],
        _ => streams::assign(steps, &predecessors, &order, stream_count.min(MAX_STREAMS)),
    };

    // First let the data alone order the steps, and reuse what memory that order allows.
    let mut needs = timeline::data_needs(&predecessors, &order, &streams);
    let timeline = Timeline::meeting(&needs, &order, &streams);
    let lifetimes = Lifetimes::on(&timeline, &usage);
    // Where steps overlap more than the waves do, trying harder rarely helps, and there is a second way below.
    let is_last_try = timeline.follows_waves(&order);
    let packing = pack::pack(&lifetimes, if is_last_try { Effort::Full } else { Effort::Quick });
    let tolerated = pack::good_enough(order.serial_peak_bytes).max(NEGLIGIBLE_BYTES);
    if packing.bytes <= tolerated || is_last_try {
        return Ok(assemble(buffers, timeline, &lifetimes, &packing));
    }

    // Too much can be live at once. Pack as if the waves ran in turn, and order what then shares memory.
    let tight_lifetimes = Lifetimes::on(&Timeline::of_waves(&order), &usage);
    let tight = pack::pack(&tight_lifetimes, Effort::Full);
    if packing.bytes <= tight.bytes {
        return Ok(assemble(buffers, timeline, &lifetimes, &packing));
    }
    reuse::add_needs(&mut needs, &order, &streams, &usage, &tight_lifetimes, &tight);
    Ok(assemble(buffers, Timeline::meeting(&needs, &order, &streams), &tight_lifetimes, &tight))
}

fn assemble(buffers: &[Buffer], timeline: Timeline, lifetimes: &Lifetimes, packing: &Packing) -> Plan {
    let offset = |(buffer, tenant): (&Buffer, &Option<usize>)| match *tenant {
        Some(tenant) => Some(packing.offsets[tenant]),
        // No bytes need no room, but a step may still want an address for them.
        None => (buffer.size == 0 && buffer.home == Home::Scratch).then_some(0),
    };
    Plan {
        order: timeline.scheduled,
        offsets: buffers.iter().zip(&lifetimes.tenant_of).map(offset).collect(),
        scratch_bytes: packing.bytes,
        live_peak_bytes: lifetimes.live_peak_bytes,
    }
}
