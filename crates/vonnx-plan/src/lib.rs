//! Stream, barrier and memory planning for vonnx.
//!
//! [`plan`] takes steps in a valid serial order and decides their order, streams, barriers, waits and scratch
//! offsets. [`verify`] checks a plan by separate means, and [`svg`] draws it.
//!
//! # What orders two steps
//!
//! Steps overlap freely, on one stream too, unless a chain of these parts them:
//! - a barrier orders everything earlier on its stream before everything later on it;
//! - a wait orders the awaited step and all earlier steps of its stream before the waiting step and all later steps of
//!   that step's stream.
//!
//! Two buffers share memory only if every use of one happens before every use of the other.

mod clock;
mod draw;
mod error;
mod hazards;
mod lifetimes;
mod lists;
mod order;
mod pack;
mod planner;
mod reuse;
mod split;
mod streams;
mod timeline;
mod usage;
mod verifier;

pub use draw::svg;
pub use error::PlanError;
pub use planner::plan;
pub use split::{Blocks, split};
pub use verifier::{Violation, verify};

/// Every scratch buffer starts at a multiple of this.
pub const ALIGNMENT: u64 = 256;

/// A plan uses no more streams than this, however many it is offered.
pub const MAX_STREAMS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// In bytes. Steps that share only empty buffers are independent.
    pub size: u64,
    pub home: Home,
}

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Read-only.
    Weight,
    /// Read-only.
    Input,
    /// The caller's memory, which holds nothing until a step writes it.
    Output,
    /// Placed by the plan, and alive from its first write to its last use.
    Scratch,
    /// Kept between runs, and written in place.
    State,
}

/// Work that touches only the buffers that it lists, by their indices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub reads: Vec<usize>,
    /// A step may write only part of each. Steps that write the same buffer stay in their order.
    pub writes: Vec<usize>,
    /// Roughly, in nanoseconds.
    pub cost: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each step once, in the order in which to submit them.
    pub order: Vec<Scheduled>,
    /// Where in the scratch arena each scratch buffer starts.
    /// `None` for other homes, and for scratch that no step uses.
    pub offsets: Vec<Option<u64>>,
    pub scratch_bytes: u64,
    /// The most scratch, each buffer padded to [`ALIGNMENT`], that is live at any one step of `order`.
    pub live_peak_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scheduled {
    pub step: usize,
    pub stream: usize,
    pub barrier_before: bool,
    /// Earlier positions in [`Plan::order`], on other streams.
    pub waits_for: Vec<usize>,
}
