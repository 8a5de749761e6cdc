//! How a run's host data reaches the device, and comes back.

use super::{Recording, SlotUse};
use crate::vulkan::Placement;
use crate::{Allocator, Stream};

/// Larger host data moves in chunks outside the run's submission, which bounds staging and overlaps the two copies.
const MAX_STAGED_IN: u64 = 8 << 20;
const MAX_STAGED_OUT: u64 = 2 << 20;
/// The most that is placed where both the host and kernels reach it.
const MAX_DIRECT: u64 = 64 << 20;
/// Without a resizable BAR, the host can map only about 256 MiB of a discrete GPU's memory.
const MAX_DIRECT_IN_SMALL_WINDOW: u64 = 256 << 10;
/// Kernels write across the bus in small pieces, so for more than this a copy is quicker.
const MAX_DIRECT_OUT_OVER_BUS: u64 = 16 << 10;

pub(super) enum Route {
    /// Kernels use memory that the host maps.
    Direct,
    /// A copy within the run's submission.
    Staged,
    /// Copies of its own, before or after the run.
    Chunked,
}

impl Recording {
    pub(super) fn route_in(&self, stream: &Stream, allocator: &Allocator, len: u64) -> Route {
        let heaps = &self.device.driver.adapter.heaps;
        let window = heaps.choose(Placement::Window, u32::MAX).filter(|kind| kind.mapped);
        // A discrete GPU's window is its own memory, of which a limit leaves none to spare.
        let is_large = |heap| heaps.size(heap) >= 16 * MAX_DIRECT && (heaps.unified || !allocator.is_capped());
        let most = window.map(|kind| if is_large(kind.heap) { MAX_DIRECT } else { MAX_DIRECT_IN_SMALL_WINDOW });
        self.route(stream, len, most, MAX_STAGED_IN)
    }

    pub(super) fn route_out(&self, stream: &Stream, len: u64, usage: SlotUse) -> Route {
        let over_bus = (!usage.read).then_some(MAX_DIRECT_OUT_OVER_BUS);
        let most = if self.device.capabilities().unified_memory { Some(MAX_DIRECT) } else { over_bus };
        self.route(stream, len, most, MAX_STAGED_OUT)
    }

    fn route(&self, stream: &Stream, len: u64, max_direct: Option<u64>, max_staged: u64) -> Route {
        // Custom steps are promised buffers from the allocator.
        let may_be_direct = !stream.options().force_staging && !self.has_custom_steps;
        if may_be_direct && max_direct.is_some_and(|most| len <= most) {
            Route::Direct
        } else if len <= max_staged {
            Route::Staged
        } else {
            Route::Chunked
        }
    }
}
