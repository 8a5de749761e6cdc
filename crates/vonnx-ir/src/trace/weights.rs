//! Decides which constants go to the GPU, and in what layout.

use std::collections::HashMap;

use super::script::{Action, Script};
use crate::ops::MatrixAxes;
use crate::primitive::Layout;
use crate::symbolic::Dim;
use crate::{DType, HostTensor};

/// Up to these sizes a constant may be a shape or a scale, and stays on the host.
const MOST_HOST_INTEGERS: usize = 64;
const MOST_HOST_FLOATS: usize = 16;

/// Lines of a packed matrix start at multiples of this many elements, so that kernels can load 16 bytes at once.
const PITCH_ALIGNMENT: usize = 8;

#[derive(Debug)]
pub(super) enum Constant {
    Host(HostTensor),
    /// A 4-bit weight stays two to a byte, in row-major order.
    Weight {
        index: usize,
        dtype: DType,
        count: usize,
        layout: Layout,
    },
}

/// A constant that is to be on the GPU before the first run.
#[derive(Debug)]
pub struct Weight {
    pub tensor: HostTensor,
    /// `None` leaves its bytes as they are.
    pub packing: Option<Packing>,
}

/// A layout as lines of a matrix, each padded with zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The axes that number the lines, and those that run along one, each outermost first.
    pub across: Vec<usize>,
    pub along: Vec<usize>,
    pub lines: usize,
    /// Elements from one line to the next.
    pub pitch: usize,
}

impl Script {
    pub(super) fn take_constants(
        &mut self,
        contents: Vec<Option<HostTensor>>,
        sums_innermost: &dyn Fn(DType) -> bool,
    ) -> Vec<Weight> {
        // The first product to read a weight chooses its layout. Any other reader follows the strides.
        let mut matrices: Vec<Option<MatrixAxes>> = vec![None; contents.len()];
        for instruction in self.instructions.iter().rev() {
            if let Action::Lower(operator) = instruction.action
                && let Some((input, rule)) = operator.matrix
                && let Some(Some(id)) = instruction.node.inputs.get(input)
                && let Some(tensor) = &contents[id.0]
            {
                matrices[id.0] = rule(&instruction.node, tensor.shape().len());
            }
        }
        let (mut weights, mut known) = (Vec::new(), HashMap::new());
        for ((tensor, matrix), &lifetime) in contents.into_iter().zip(matrices).zip(&self.lifetimes) {
            self.constants.push(tensor.filter(|_| lifetime > 0).map(|tensor| {
                let dtype = tensor.dtype();
                if tensor.count() <= if dtype.is_float() { MOST_HOST_FLOATS } else { MOST_HOST_INTEGERS } {
                    return Constant::Host(tensor.detached());
                }
                let matrix = matrix.filter(|_| dtype.bits() >= 8);
                // Products of 8-bit integers run in f16.
                let is_innermost = sums_innermost(if dtype.bits() == 8 { DType::F16 } else { dtype });
                let packing = matrix.map(|axes| Packing::new(tensor.shape(), axes, is_innermost));
                let shape: Vec<Dim> = tensor.shape().iter().map(|&size| Dim::from(size as i64)).collect();
                let (count, layout) = match &packing {
                    Some(packing) => (packing.lines * packing.pitch, packing.layout(&shape)),
                    None => (tensor.count(), Layout::row_major(&shape)),
                };
                let index = add_weight(&mut weights, &mut known, Weight { tensor, packing });
                Constant::Weight { index, dtype, count, layout }
            }));
        }
        weights
    }
}

/// Its index, which is an earlier weight's if both are the same quantised bytes. ONNX Runtime folds the Reshape that
/// ties a table of embeddings to the head, and so hands over two copies. `known` goes by length and first bytes.
fn add_weight(weights: &mut Vec<Weight>, known: &mut HashMap<(usize, Vec<u8>), usize>, weight: Weight) -> usize {
    if weight.tensor.dtype() == DType::U8 && weight.packing.is_none() {
        let bytes = weight.tensor.data();
        let first = *known.entry((bytes.len(), bytes[..MOST_HOST_INTEGERS].to_vec())).or_insert(weights.len());
        if weights.get(first).is_some_and(|earlier| earlier.tensor.data() == bytes) {
            return first;
        }
    }
    weights.push(weight);
    weights.len() - 1
}

impl Packing {
    fn new(shape: &[usize], MatrixAxes { summed, kept }: MatrixAxes, sums_innermost: bool) -> Packing {
        let (across, along) = if sums_innermost { (kept, summed) } else { (summed, kept) };
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        Packing { lines: count(&across), pitch: count(&along).next_multiple_of(PITCH_ALIGNMENT), across, along }
    }

    fn layout(&self, shape: &[Dim]) -> Layout {
        let (lines, within) = (Layout::ordered(shape, &self.across), Layout::ordered(shape, &self.along));
        let strides = lines.strides.iter().zip(within.strides).map(|(line, step)| line * self.pitch as i64 + step);
        Layout::new(shape.to_vec(), strides.collect(), Dim::ZERO)
    }
}
