//! vonnx as a plugin execution provider for ONNX Runtime (ORT), and the native half of the Python package.
//!
//! ORT loads this library, gets a [`factory`], and has it make one [`provider`] for each session. The provider claims
//! nodes ([`capability`]) and turns each claimed group into a [`partition`] that the engine runs. Tensors that ORT
//! keeps on the GPU live in [`memory`]. The library also exports the C API of `vonnx-c`, which needs no ORT.

/// An error with a formatted message.
macro_rules! error {
    ($($message:tt)*) => { $crate::Error::Other(format!($($message)*)) };
}

#[macro_use]
mod ort;

mod boundary;
mod capability;
mod compiling;
mod convert;
mod counters;
mod devices;
mod dxgi;
mod exchange;
mod factory;
mod groups;
mod importer;
mod loan;
mod logging;
mod memcpy;
mod memory;
mod name;
mod partition;
mod profiler;
mod provider;
mod python;
mod settings;
mod split;
mod testing;
mod weights;

use vonnx_engine::Error;

type Result<T, E = Error> = std::result::Result<T, E>;
