//! Undoes the broadcasts that exporters and ONNX Runtime fold into constants, such as a mask for a whole batch.

use crate::HostTensor;

/// A smaller constant stays in the GPU's cache anyway, and layers whose biases differ in form could not share shaders.
const FEWEST_ELEMENTS: usize = 16 << 10;

/// The tensor with a size of 1 along each axis on which it repeats, if it is large and has such an axis.
pub(super) fn without_repeats(tensor: &HostTensor) -> Option<HostTensor> {
    if tensor.count() < FEWEST_ELEMENTS || tensor.dtype().bits() < 8 {
        return None;
    }
    let (mut shape, mut data) = (tensor.shape().to_vec(), tensor.data().clone());
    let mut block = data.len();
    for size in &mut shape {
        let step = block / *size;
        if *size > 1 && data.chunks(block).all(|block| block[step..] == block[..block.len() - step]) {
            data = data.chunks(block).map(|block| &block[..step]).collect::<Vec<_>>().concat().into();
            *size = 1;
        }
        block = step;
    }
    (shape != tensor.shape()).then(|| HostTensor::new(tensor.dtype(), shape, data).expect("whole steps are kept"))
}
