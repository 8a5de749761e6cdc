//! Sharing a Vulkan device, its queue and its buffers with vonnx, and running operators of your own.
//!
//! Handles are plain integers, so any Vulkan binding will do: with ash, `Handle::as_raw` and `Handle::from_raw`.
//!
//! | To | Use |
//! |---|---|
//! | Run on your device and queue | [`Device::from_handles`], [`SessionOptions::device`] |
//! | Work on vonnx's device | [`Device::open`], [`Device::handles`], [`Device::with_queue`] |
//! | Read a tensor in place | [`Tensor::vulkan_buffer`] |
//! | Use your buffer as an input or an output | [`Device::wrap_buffer`], [`Buffer::tensor`], [`Session::run_into`] |
//! | Copy between your memory and vonnx's | [`Buffer::write`], [`Session::copy`] |
//! | Share memory with D3D12, CUDA or another Vulkan device | [`Device::import_memory`], [`Device::export_memory`] |
//! | Order work without waiting on the host | [`Semaphore`], [`Device::import_semaphore`], [`Device::export_semaphore`] |
//! | Record your own commands for a node | [`CustomOperator`], [`SessionOptions::custom_operator`] |
//!
//! `examples/interop` shows those that need only one device.

mod buffer;
mod device;
mod node;
mod operator;
mod session;
mod sharing;

pub use buffer::{Buffer, BufferRange};
pub use device::{Device, DeviceHandles};
pub use node::{Attribute, Node};
pub use operator::{Call, CustomOperator, Operand, OperatorError};
pub use sharing::{HandleKind, Semaphore, SharedMemory};

#[cfg(doc)]
use crate::{Session, SessionOptions, Tensor};

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/interop.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/sharing.md")]
struct SharingManual;
