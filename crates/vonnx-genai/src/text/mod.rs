//! Generates tokens from a folder that onnxruntime-genai's builder made.

mod cache;
mod config;
mod decoder;
mod embedding;
mod generator;
mod model;
mod rewrite;
mod sampler;
mod search;

pub use config::Config;
pub use generator::Generator;
pub use model::Model;
pub use search::Search;

use vonnx_engine::Tensor;
use vonnx_ir::{DType, HostTensor};

fn host_tensor<T: bytemuck::NoUninit>(dtype: DType, shape: &[usize], elements: &[T]) -> Tensor {
    let data = bytes::Bytes::copy_from_slice(bytemuck::cast_slice(elements));
    Tensor::Host(HostTensor::new(dtype, shape.to_vec(), data).expect("the elements fill the shape"))
}
