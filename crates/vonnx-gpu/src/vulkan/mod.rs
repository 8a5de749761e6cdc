//! Vulkan's objects, each wrapped once. Every driver allocation and submission passes through [`Driver`].

mod adapter;
mod block;
mod commands;
mod driver;
mod extras;
mod features;
mod float_controls;
mod heaps;
mod imitation;
mod instance;
mod loader;
mod queues;
mod sparse;
mod timeline;
mod timestamps;
mod wait;

pub(crate) use adapter::Adapter;
pub(crate) use block::{Block, RawBuffer, RawMemory, Span, USAGE};
pub(crate) use commands::{CommandBuffer, Commands, Encoder, Transfer};
pub(crate) use driver::Driver;
pub(crate) use features::Features;
pub(crate) use float_controls::{FloatControls, OfferedControls};
pub(crate) use heaps::{MemoryType, Placement};
pub use imitation::Imitation;
pub(crate) use instance::Instance;
pub(crate) use queues::QueuePlan;
pub(crate) use sparse::SparseBuffer;
pub(crate) use timeline::{Outside, Point, Timeline};
pub(crate) use timestamps::Timestamps;
