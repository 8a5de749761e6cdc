//! Safe Vulkan for vonnx: adapters, memory, streams, transfers and pipelines.
//!
//! A [`Device`] compiles [`Shader`]s into [`Pipeline`]s. A [`Recording`] holds dispatches over numbered slots, and runs
//! on a [`Stream`] with [`Buffer`]s from an [`Allocator`]. Each buffer knows its last writer and its readers, so work
//! is ordered by the data that it uses.
//!
//! Shaders are trusted: nothing stops one from reaching outside the regions that its step declares.

mod account;
mod allocator;
mod args;
mod audit;
mod buffer;
mod cancel;
mod capabilities;
mod choice;
mod copier;
mod device;
mod disk;
mod download;
mod error;
mod external;
mod findings;
mod fork;
mod host;
#[cfg(target_os = "linux")]
mod huge_pages;
mod live;
mod memory;
mod pace;
mod parallel;
mod pipeline;
mod queue_loan;
mod recording;
mod registry;
mod residency;
mod shader;
mod sharing;
mod stream;
mod switches;
#[doc(hidden)]
pub mod testing;
mod transfer;
mod vulkan;
mod weight;
mod window;

pub use allocator::{Allocator, AllocatorKind};
pub use args::{Args, ERROR_SLOT, Region};
pub use ash;
pub use buffer::Buffer;
pub use cancel::{CancelToken, ensure_not_cancelled};
pub use capabilities::{AdapterInfo, AdapterKind, Capabilities, FragmentOrder, Tier};
pub use choice::{DeviceFilter, Preference, default_adapter};
pub use device::Device;
pub use disk::{CacheKind, DiskCache};
pub use error::{Error, Result};
pub use external::{RawBuffer, RawDevice};
pub use fork::{LeakOnFork, ensure_not_forked, is_forked};
pub use host::Readback;
pub use live::{memory_stats, trim};
pub use memory::{ALIGNMENT, MemoryStats};
pub use pace::Work;
pub use parallel::{in_parallel, side_by_side};
pub use pipeline::{Inspection, Pipeline};
pub use recording::{Binding, CustomCommands, CustomContext, Dispatch, Recording, RunReport, Spares, Step};
pub use registry::adapters;
pub use shader::Shader;
pub use sharing::{HandleKind, Semaphore, SharedMemory, Support};
pub use stream::{Stream, StreamOptions};
pub use vonnx_profiles::Profile;
pub use weight::{WeakWeight, Weight};
