//! The part of a download that is under way, which a buffer may keep for its next reader.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::memory::Lease;
use crate::vulkan::{Point, Span};

/// A download fills this much staging at a time, in slices that the host drains as they arrive.
pub(crate) const WINDOW: u64 = 16 << 20;

/// Up to a [`WINDOW`] of a buffer, on its way into staging memory.
pub(crate) struct Window {
    pub from: Span,
    pub to: Span,
    pub staging: Arc<Lease>,
    pub submitted: u64,
    /// The end and the length of each slice that the host has yet to take.
    pub in_flight: VecDeque<(Point, u64)>,
}
