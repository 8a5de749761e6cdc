//! How the keys and values of the tokens so far grow.

use std::collections::{BTreeMap, BTreeSet};

use vonnx_engine::{Context, DeviceTensor, Executable, Place, Result, Tensor};
use vonnx_ir::{DType, DeclaredDim, Graph};

use super::{Kind, Layout, allocate};
use crate::tensors::host_tensor;

/// A capacity is a multiple of this many tokens, and of a sixteenth of the power of two below it.
const LEAST_STEP: usize = 256;
const STEPS_PER_DOUBLING: usize = 16;

/// The capacity for `tokens` and at least one more. Few sizes ever occur, so generators share their recordings.
pub(super) fn capacity_for(tokens: usize) -> usize {
    let wanted = tokens + 1;
    wanted.next_multiple_of(((1 << wanted.ilog2()) / STEPS_PER_DOUBLING).max(LEAST_STEP))
}

pub(super) fn rows(tensor: &DeviceTensor) -> usize {
    tensor.shape()[tensor.shape().len() - 2]
}

/// Copies a tensor of a cache to one of another capacity.
pub struct Resizer {
    pads: BTreeMap<DType, Executable>,
    context: Context,
}

impl Resizer {
    pub fn new(layouts: &[Layout], context: &Context) -> Result<Resizer> {
        let mut pads = BTreeMap::new();
        let caches = layouts.iter().filter(|layout| layout.kind != Kind::Recurrent);
        for dtype in caches.map(|layout| layout.dtype).collect::<BTreeSet<_>>() {
            let mut graph = Graph::default();
            let cache = graph.add_input("cache", dtype, vec![DeclaredDim::Unknown; 3]);
            let amounts = graph.add_input("amounts", DType::I64, vec![DeclaredDim::Fixed(6)]);
            let (node, [padded]) = graph.new_node("Pad", &[cache, amounts]);
            graph.nodes.push(node);
            graph.outputs.push(padded);
            pads.insert(dtype, Executable::new(graph, context)?);
        }
        Ok(Resizer { pads, context: context.clone() })
    }

    /// Keeps the first `kept` tokens.
    pub(super) fn resize(&self, tensor: &mut DeviceTensor, capacity: usize, kept: usize) -> Result<()> {
        self.shift(tensor, 0, capacity, kept)
    }

    /// Keeps the `kept` tokens that follow the first `dropped`.
    pub(super) fn shift(&self, tensor: &mut DeviceTensor, dropped: usize, capacity: usize, kept: usize) -> Result<()> {
        if dropped == 0 && rows(tensor) == capacity {
            return Ok(());
        }
        let (dtype, mut shape) = (tensor.dtype(), tensor.shape().to_vec());
        let axis = shape.len() - 2;
        let by_head = vec![shape[..axis].iter().product(), shape[axis], shape[axis + 1]];
        shape[axis] = capacity;
        let resized = allocate(dtype, shape, &self.context)?;
        if kept > 0 {
            let added = (dropped + capacity) as i64 - rows(tensor) as i64;
            let amounts = host_tensor(DType::I64, &[6], &[0, -(dropped as i64), 0, 0, added, 0]);
            let source = Tensor::Device(DeviceTensor::new(dtype, by_head, tensor.buffer().clone())?);
            self.pads[&dtype].run(vec![source, amounts], &mut |_, _, _| Ok(Place::Into(resized.buffer().clone())))?;
        }
        *tensor = resized;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_waste_little_and_are_few() {
        let mut capacities: Vec<usize> = (0..1 << 17).map(capacity_for).collect();
        for (tokens, &capacity) in capacities.iter().enumerate() {
            assert!(tokens < capacity && capacity <= tokens + LEAST_STEP.max(tokens / STEPS_PER_DOUBLING + 1));
        }
        capacities.dedup();
        assert_eq!(capacities.len(), 96);
    }
}
