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
//! | Record your own commands for a node | [`CustomOperator`], [`SessionOptions::custom_operator`] |
//!
//! `examples/interop` shows them all.

mod buffer;
mod device;
mod node;
mod operator;
mod session;

pub use buffer::{Buffer, BufferRange};
pub use device::{Device, DeviceHandles};
pub use node::{Attribute, Node};
pub use operator::{Call, CustomOperator, Operand, OperatorError};

#[cfg(doc)]
use crate::{Session, SessionOptions, Tensor};

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/interop.md")]
struct Manual;
