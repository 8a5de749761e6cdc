//! Runs ONNX models on any GPU through Vulkan.
//!
//! A [`Session`] holds one model on one device. It takes [`Tensor`]s by name and returns the model's outputs in order.
//!
//! ```no_run
//! use vonnx::{Session, Tensor};
//!
//! let session = Session::new("Xenova/all-MiniLM-L6-v2")?;
//! let ids = Tensor::from_vec([1, 4], vec![101i64, 7592, 2088, 102])?;
//! let mask = Tensor::from_vec([1, 4], vec![1i64; 4])?;
//! let types = Tensor::from_vec([1, 4], vec![0i64; 4])?;
//!
//! let outputs = session.run([("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)])?;
//! assert_eq!(outputs[0].shape(), [1, 4, 384]);
//! let hidden: Vec<f32> = outputs[0].to_vec()?;
//! # Ok::<(), vonnx::Error>(())
//! ```
//!
//! Sessions and device tensors hold the device; it closes when the last of them is dropped.
//! Warnings and diagnostics go to [`tracing`](https://docs.rs/tracing).
//!
//! The `hub` feature, on by default, downloads models from Hugging Face.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod cancel;
mod device;
pub mod diffusion;
mod dtype;
mod error;
mod folders;
pub mod genai;
#[cfg(feature = "hub")]
mod hub;
#[allow(unsafe_code)]
pub mod interop;
mod locate;
mod options;
mod report;
mod session;
mod signature;
mod tensor;
#[doc(hidden)]
pub mod tuning;

pub use cancel::CancelToken;
pub use device::{DeviceInfo, DeviceKind, MemoryStats, Tier, devices, memory_stats, trim};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result, UnsupportedNode};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use locate::{find_model, locate};
pub use options::{AllocatorKind, Precision, SessionOptions};
pub use report::{NearMiss, Report, Segment, Step};
pub use session::Session;
pub use signature::{Dim, TensorInfo};
pub use tensor::Tensor;

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/images.md")]
#[doc = include_str!("../../../docs/rust.md")]
#[doc = include_str!("../../../docs/text.md")]
struct Manual;
