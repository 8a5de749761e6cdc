//! The tensors that the host makes and reads.

use bytes::Bytes;
use half::{bf16, f16};
use vonnx_engine::Tensor;
use vonnx_ir::{DType, HostTensor};

/// `elements` have the bytes of `dtype`.
pub fn host_tensor<T: bytemuck::NoUninit>(dtype: DType, shape: &[usize], elements: &[T]) -> Tensor {
    let data = Bytes::copy_from_slice(bytemuck::cast_slice(elements));
    Tensor::Host(HostTensor::new(dtype, shape.to_vec(), data).expect("the elements fill the shape"))
}

/// A tensor of any float type, or of an integer type of 8 bits or more, which takes the nearest whole numbers.
pub fn numbers(dtype: DType, shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> HostTensor {
    let bits = |value: f64| match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        _ => value.round() as i64 as u64,
    };
    let bytes = values.into_iter().flat_map(|value| bits(value).to_le_bytes().into_iter().take(dtype.bits() / 8));
    HostTensor::new(dtype, shape, bytes.collect()).expect("the values fill the shape")
}

pub fn zeros(dtype: DType, shape: Vec<usize>) -> HostTensor {
    let bytes = vec![0; dtype.bytes_for(&shape).expect("a picture's sides are bounded")];
    HostTensor::new(dtype, shape, bytes.into()).expect("the bytes fill the shape")
}

/// The elements of a tensor of f16, bf16 or f32.
pub fn to_floats(tensor: &HostTensor) -> Vec<f32> {
    let halves = || tensor.data().as_chunks().0.iter();
    match tensor.dtype() {
        DType::F16 => halves().map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
        DType::BF16 => halves().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
        _ => bytemuck::pod_collect_to_vec(tensor.data()),
    }
}
