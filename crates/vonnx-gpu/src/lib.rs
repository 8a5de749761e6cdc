//! Safe Vulkan for vonnx: adapters, memory, streams, transfers and pipelines.

mod args;
mod capabilities;
mod error;
mod shader;

pub use args::{Args, ERROR_SLOT, Region};
pub use capabilities::{AdapterInfo, AdapterKind, Capabilities, Tier};
pub use error::{Error, Result};
pub use shader::Shader;
