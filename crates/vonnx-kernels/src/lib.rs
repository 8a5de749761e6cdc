//! GPU kernels of vonnx and the choice between them.

mod attention;
mod cache;
mod epilogue;
mod excitation;
mod gemv;
pub mod generated;
mod group_norm;
mod launch;
mod loader;
mod matrix;
mod product;
mod right;
mod routine;
mod slabs;
mod source;
mod target;
pub mod tuning;

pub use attention::{Attention, AttentionFamily, AttentionTile};
pub use cache::{Append, Decode, DecodeTile, Norms, Rotation};
pub use epilogue::Epilogue;
pub use gemv::{Gemv, GemvForm, GemvTile, Norm};
pub use group_norm::{GroupBlocks, GroupNorm};
pub use launch::{Launch, Launches, OUTPUT, Preparation, Prepares, ShaderCache, WORKSPACE, operand};
pub use matrix::Matrix;
pub use product::{Bytes, Choice, Conv, Family, Gemm, Planes, Product, Tile, chain_limits};
pub use right::{Picks, Right, Second};
pub use target::{Packing, Target, WeightOrder, weight_order};
pub use vonnx_ir::format::{Blocks, ZeroPoints};
pub use vonnx_ir::primitive::{Masking, Rectifier};
