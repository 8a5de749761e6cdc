//! ONNX graphs, operator definitions and fusion for vonnx. Nothing here touches a GPU.

mod dtype;
mod graph;
mod host_tensor;
pub mod import;
pub mod partition;

pub use dtype::DType;
pub use graph::{Attribute, DeclaredDim, Graph, Node, Value, ValueId};
pub use host_tensor::HostTensor;
