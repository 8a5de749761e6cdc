//! Decides which constants go to the GPU, and in what form.

use std::collections::HashMap;

use super::Loader;
use super::packing::{Packing, dims};
use super::repeats::without_repeats;
use super::script::{Action, Contents, Script};
use crate::builder::suits_byte_kernels;
use crate::ops::Arrangement;
use crate::primitive::{Element, Layout};
use crate::symbolic::Dim;
use crate::{DType, HostTensor};

/// Up to these sizes a constant may be a shape or a scale, and stays on the host.
const MOST_HOST_INTEGERS: usize = 64;
const MOST_HOST_FLOATS: usize = 16;

/// The most memory that a model's weights may gain by being unpacked at load rather than in each run.
pub(super) const MOST_GROWTH: usize = 96 << 20;

/// The operators that take masks, embeddings and indices as constants, and read a broadcast one as cheaply as any other.
const BROADCASTING: [&str; 8] = ["Add", "Sub", "Mul", "Div", "Where", "And", "Or", "GatherElements"];

#[derive(Debug)]
pub(super) enum Constant {
    Host(HostTensor),
    /// A 4-bit weight stays two to a byte, in row-major order.
    Weight {
        index: usize,
        dtype: DType,
        shape: Vec<Dim>,
        count: usize,
        /// It may have some axes of the shape split.
        layout: Layout,
        centred_on: Option<i64>,
        /// Of bytes that are multiplied as such: the index and the length of a weight with each packed line's total.
        line_totals: Option<(usize, usize)>,
    },
    /// A smaller constant, broadcast to this shape.
    Repeated(Box<Constant>, Vec<Dim>),
}

/// A constant that is to be on the GPU before the first run.
#[derive(Debug)]
pub struct Weight {
    tensor: HostTensor,
    /// `None` leaves its elements where they are.
    pub packing: Option<Packing>,
    /// If present, it has 8 bits, and is stored less this zero point in f16, as its product reads it.
    centred_on: Option<i64>,
}

/// How a weight is stored.
#[derive(Clone, Debug)]
pub struct WeightForm(Option<Packing>, Option<i64>);

impl Weight {
    /// Its elements as the model has them.
    pub fn source(&self) -> &HostTensor {
        &self.tensor
    }

    pub fn form(&self) -> WeightForm {
        WeightForm(self.packing.clone(), self.centred_on)
    }

    /// Its elements in the type that they are stored in, before packing.
    pub fn elements(&self) -> HostTensor {
        let (tensor, Some(zero)) = (&self.tensor, self.centred_on) else { return self.tensor.clone() };
        let centred: [[u8; 2]; 256] = std::array::from_fn(|byte| {
            let value = Element::from_i64(DType::F16, integer(tensor.dtype(), byte as u8) - zero);
            (value.to_bits(DType::F16, &[]) as u16).to_le_bytes()
        });
        let halves: Vec<[u8; 2]> = tensor.data().iter().map(|&byte| centred[usize::from(byte)]).collect();
        HostTensor::new(DType::F16, tensor.shape().to_vec(), halves.into_flattened().into()).expect("the count is kept")
    }
}

/// How a constant's readers want it.
#[derive(Clone, Default)]
struct Wishes {
    arrangement: Option<Arrangement>,
    centred_on: Option<i64>,
    /// It has 8 bits, and its product does not run in f16.
    stays_bytes: bool,
    /// It is a zero point with one value throughout, which lets a product bound its sums.
    stays_on_host: bool,
    /// A reader would have to write its repeats out again in each run.
    stays_whole: bool,
}

impl Script {
    pub(super) fn take_constants(&mut self, contents: Contents, loader: &dyn Loader) -> Vec<Weight> {
        let wishes = self.wishes(&contents, loader.features().multiplies_bytes);
        let centred = contents.iter().zip(&wishes).filter(|(_, wishes)| wishes.centred_on.is_some());
        let may_centre = centred.flat_map(|(tensor, _)| tensor).map(HostTensor::count).sum::<usize>() <= MOST_GROWTH;
        let (mut weights, mut known) = (Vec::new(), HashMap::new());
        let mut store = |tensor: HostTensor, wishes: Wishes| {
            if wishes.stays_on_host || !is_weight(&tensor) {
                return Constant::Host(tensor.detached());
            }
            let (dtype, shape) = (tensor.dtype(), dims(tensor.shape()));
            let is_innermost =
                wishes.stays_bytes || loader.sums_innermost(if dtype.bits() == 8 { DType::F16 } else { dtype });
            let packing = wishes.arrangement.map(|arrangement| Packing::new(arrangement, is_innermost));
            let wished = WeightForm(packing, wishes.centred_on.filter(|_| may_centre));
            let WeightForm(packing, centred_on) = loader.stored_form(&tensor).unwrap_or(wished);
            let (count, layout) = match &packing {
                Some(packing) => (packing.lines * packing.pitch, packing.layout()),
                None => (tensor.count(), Layout::row_major(&shape)),
            };
            let totals =
                packing.as_ref().filter(|_| wishes.stays_bytes).and_then(|packing| packing.line_totals(&tensor));
            let line_totals = totals.map(|tensor| {
                let lines = tensor.count();
                (add_weight(&mut weights, &mut known, Weight { tensor, packing: None, centred_on: None }), lines)
            });
            let index = add_weight(&mut weights, &mut known, Weight { tensor, packing, centred_on });
            Constant::Weight { index, dtype, shape, count, layout, centred_on, line_totals }
        };
        for ((tensor, wishes), &lifetime) in contents.into_iter().zip(wishes).zip(&self.lifetimes) {
            self.constants.push(tensor.filter(|_| lifetime > 0).map(|tensor| {
                match (!wishes.stays_whole).then(|| without_repeats(&tensor)).flatten() {
                    Some(smaller) => Constant::Repeated(Box::new(store(smaller, wishes)), dims(tensor.shape())),
                    None => store(tensor, wishes),
                }
            }));
        }
        weights
    }

    /// The first product to read a weight chooses its form. Any other reader follows the strides, and converts back.
    fn wishes(&self, contents: &Contents, multiplies_bytes: bool) -> Vec<Wishes> {
        let mut wishes = vec![Wishes::default(); contents.len()];
        for instruction in self.instructions.iter().rev() {
            let node = &instruction.node;
            if !matches!(instruction.action, Action::Lower(operator) if BROADCASTING.contains(&operator.name)) {
                node.inputs.iter().flatten().for_each(|id| wishes[id.0].stays_whole = true);
            }
            let Action::Lower(operator) = &instruction.action else { continue };
            let input = |index: usize| node.inputs.get(index).copied().flatten();
            let Some(id) = operator.matrix.and_then(|(index, _)| input(index)) else { continue };
            let Some(tensor) = contents[id.0].as_ref().filter(|tensor| tensor.dtype().bits() >= 8) else { continue };
            wishes[id.0].arrangement = operator.arrangement(node, tensor.shape());
            wishes[id.0].centred_on = match operator.zero_point.map(input) {
                Some(Some(zero)) => contents[zero.0].as_ref().and_then(uniform_byte).inspect(|_| {
                    wishes[zero.0].stays_on_host = true;
                }),
                Some(None) => Some(0),
                None => None,
            };
            // A volume's filters have four summed axes, and run in f16.
            let runs_fit = |Arrangement { shape, axes, .. }: &Arrangement| {
                axes.summed.len() < 4 && axes.summed.last().is_some_and(|&axis| suits_byte_kernels(shape[axis]))
            };
            let wish = &mut wishes[id.0];
            wish.stays_bytes =
                multiplies_bytes && operator.zero_point.is_some() && wish.arrangement.as_ref().is_some_and(runs_fit);
            wish.centred_on.take_if(|_| wish.stays_bytes);
        }
        wishes
    }
}

/// Its index, which is an earlier weight's if both are the same quantised bytes. ONNX Runtime folds the Reshape that
/// ties a table of embeddings to the head, and so hands over two copies. `known` goes by length and first bytes.
fn add_weight(weights: &mut Vec<Weight>, known: &mut HashMap<(usize, Vec<u8>), usize>, weight: Weight) -> usize {
    let is_as_given = weight.packing.is_none() && weight.centred_on.is_none() && !weight.tensor.is_deferred();
    if weight.tensor.dtype() == DType::U8 && is_as_given {
        let bytes = weight.tensor.data();
        let first = *known.entry((bytes.len(), bytes[..MOST_HOST_INTEGERS].to_vec())).or_insert(weights.len());
        if weights.get(first).is_some_and(|earlier| earlier.tensor.data() == bytes) {
            return first;
        }
    }
    weights.push(weight);
    weights.len() - 1
}

pub(super) fn is_weight(tensor: &HostTensor) -> bool {
    tensor.count() > if tensor.dtype().is_float() { MOST_HOST_FLOATS } else { MOST_HOST_INTEGERS }
}

fn uniform_byte(tensor: &HostTensor) -> Option<i64> {
    let (first, rest) = tensor.data().split_first()?;
    rest.iter().all(|byte| byte == first).then(|| integer(tensor.dtype(), *first))
}

fn integer(dtype: DType, byte: u8) -> i64 {
    if dtype == DType::I8 { i64::from(byte as i8) } else { i64::from(byte) }
}
