//! ONNX graphs, operator definitions and fusion for vonnx. Nothing here touches a GPU.
//!
//! When a [`Graph`] is loaded, [`passes`] rewrite it and it becomes a [`trace::Script`]. At the first run, [`trace`]
//! lowers each node by its definition in [`ops`] to [`primitive`]s with [`symbolic`] sizes, patterns merge some of
//! those, and [`schedule`] groups them into kernels.

#[macro_use]
pub mod builder;
pub mod container;
mod dtype;
mod features;
pub mod format;
mod graph;
mod host_tensor;
pub mod import;
mod miss;
pub mod ops;
pub mod partition;
pub mod passes;
mod patterns;
pub mod primitive;
pub mod print;
pub mod schedule;
pub mod symbolic;
pub mod trace;

pub use dtype::DType;
pub use features::Features;
pub use graph::{Attribute, Custom, CustomTypes, DeclaredDim, Graph, Node, Value, ValueId};
pub use host_tensor::HostTensor;
pub use miss::Miss;
