//! GPU kernels of vonnx and the choice between them.

mod epilogue;
mod launch;
mod target;

pub use epilogue::Epilogue;
pub use launch::{Launch, Launches, OUTPUT, ShaderCache, WORKSPACE, operand};
pub use target::{Target, WeightOrder, weight_order};
