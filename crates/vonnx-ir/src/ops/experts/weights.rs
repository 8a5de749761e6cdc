//! One layer of all experts: its matrices in their format, and its bias.

use super::QUANTIZED;
use crate::builder::{Columns, Routes};
use crate::format::{Blocks, Format, ZeroPoints};
use crate::ops::heads::{shape_of, shaped};
use crate::ops::prelude::*;
use crate::primitive::Factor;

/// A block's length is a multiple of this.
const LEAST_BLOCK: i64 = 16;
const LONGEST_COLUMN: i64 = 1 << 24;
/// The index of an input that the operator does not have.
const ABSENT: usize = usize::MAX;

/// Where a layer's tensors are among the node's inputs.
#[derive(Clone, Copy)]
pub(crate) struct Inputs {
    name: &'static str,
    pub weights: usize,
    pub scales: usize,
    pub(super) bias: usize,
    pub(super) zero_points: usize,
    pub(super) global_scale: usize,
}

impl Inputs {
    /// Those of fc1, fc2 and fc3.
    pub fn of(node: &Node) -> [Inputs; 3] {
        [(0, "fc1", 15), (1, "fc2", 16), (2, "fc3", ABSENT)].map(|(layer, name, global_scale)| {
            if node.op_type == QUANTIZED {
                let weights = 2 + 3 * layer;
                Inputs { name, weights, scales: weights + 1, bias: weights + 2, zero_points: 11 + layer, global_scale }
            } else {
                let weights = 2 + 2 * layer;
                Inputs { name, weights, scales: ABSENT, bias: weights + 1, zero_points: ABSENT, global_scale: ABSENT }
            }
        })
    }
}

pub(crate) struct Quantization {
    pub bits: i64,
    /// Without one, a column has one scale.
    block: Option<i64>,
    /// Steps are codes of float4e2m1.
    pub is_minifloat: bool,
}

impl Quantization {
    pub fn parse(node: &Node, inputs: &Inputs) -> Result<Quantization> {
        let bits = node.int(&format!("{}_expert_weight_bits", inputs.name), node.int("expert_weight_bits", 4)?)?;
        let kind = node.choice("quant_type", &["int", "fp4", "nvfp4"])?;
        let is_minifloat = kind != "int";
        ensure!(bits == 4 || (matches!(bits, 2 | 8) && !is_minifloat), "vonnx has no {kind} weights of {bits} bits");
        ensure!(!is_minifloat || node.input_id(inputs.zero_points).is_none(), "its {kind} weights have zero points");
        let block = match kind {
            "fp4" => 32,
            "nvfp4" => 16,
            _ => node.int("block_size", 0)?,
        };
        let is_valid = block <= 0 || ((LEAST_BLOCK..=LONGEST_COLUMN).contains(&block) && block.count_ones() == 1);
        ensure!(is_valid, "its block_size is {block}, but must be a power of two from 16 to {LONGEST_COLUMN}");
        Ok(Quantization { bits, block: (block > 0).then_some(block), is_minifloat })
    }
}

/// The type of the products for inputs of `dtype`.
pub(crate) fn multiplied_as(node: &Node, dtype: DType) -> DType {
    if node.op_type == QUANTIZED && dtype == DType::BF16 { DType::F32 } else { dtype }
}

pub(super) struct Layer {
    matrices: Factor,
    /// Of one expert.
    pub columns: i64,
    /// `[experts, 1]`.
    global_scale: Option<View>,
    /// `[experts, columns]`.
    bias: Option<View>,
}

impl Layer {
    pub fn new(
        b: &Builder,
        call: &Call,
        inputs: &Inputs,
        dtype: DType,
        [experts, depth]: [i64; 2],
        columns: Option<i64>,
    ) -> Result<Layer> {
        let (name, given) = (inputs.name, call.input(inputs.weights));
        let what = format!("{name}_experts_weights");
        let shape = shape_of::<3>(b, given, &what)?.each_ref().map(|size| b.specialize(size));
        let format = (call.op_type == QUANTIZED).then(|| Quantization::parse(call, inputs)).transpose()?;
        let per_element = format.as_ref().map_or(1, |format| 8 / format.bits);
        ensure!((1..=LONGEST_COLUMN).contains(&depth), "its {what} have a depth of {depth}, not 1 to {LONGEST_COLUMN}");
        let found = shape[1] * shape[2] * per_element / depth;
        // Early exports give the sizes the other way round, for the same elements.
        let is_upright = shape[1] == found && shape[2] * per_element == depth;
        let is_turned = shape[1] == depth && depth % per_element == 0;
        let fits = shape[0] == experts && found > 0 && columns.is_none_or(|columns| columns == found);
        let wanted = columns.map_or("any number of".to_owned(), |columns| columns.to_string());
        ensure!(
            fits && (is_upright || is_turned),
            "its {what} are {shape:?}, but must be {experts} matrices with {wanted} rows of {depth} weights"
        );
        let lines = b.reshape(given, &[experts * found, depth / per_element].map(Dim::from))?;
        let matrices = match format {
            Some(format) => {
                let prepacked = call.int("weights_prepacked", -1)?;
                let is_raw = !format.is_minifloat && (prepacked == 0 || (prepacked != 1 && is_upright));
                ensure!(
                    is_raw || call.is_internal,
                    "its {what} are packed for CUDA, and so must be constants of that layout"
                );
                quantized(b, call, inputs, &format, &lines, dtype, [experts, found, depth])?
            }
            None => Factor::plain(&b.along(&b.dense(&lines).select(&[1, 0]), 2, 4)).expect("its type is checked"),
        };
        let table = |index: usize, shape: &[i64], what: &str| {
            let shape = Vec::from_iter(shape.iter().map(|&size| Dim::from(size)));
            call.optional(index).map(|table| shaped(b, table, &shape, &format!("{name}_{what}"))).transpose()
        };
        let global_scale = table(inputs.global_scale, &[experts], "global_scale")?.map(|scale| b.unsqueeze(&scale, 1));
        Ok(Layer {
            matrices,
            columns: found,
            global_scale,
            bias: table(inputs.bias, &[experts, found], "experts_bias")?,
        })
    }

    pub fn all(&self) -> Columns {
        Columns { first: 0, step: 1, count: self.columns }
    }

    /// These columns of its results, in f32.
    pub fn apply(&self, b: &Builder, routes: &Routes, rows: &View, columns: Columns) -> Result<View> {
        let mut result = b.widen(&routes.multiply(b, rows, &self.matrices, columns)?);
        if let Some(scale) = &self.global_scale {
            result = b.mul(result, b.widen(&routes.look_up(b, scale)?))?;
        }
        if let Some(bias) = &self.bias {
            let bias = b.slice(bias, 1, &columns.first.into(), &columns.count.into(), columns.step)?;
            result = b.add(result, b.widen(&routes.look_up(b, &bias)?))?;
        }
        Ok(result)
    }
}

/// `steps` has the bytes of a column in each row.
fn quantized(
    b: &Builder,
    call: &Call,
    inputs: &Inputs,
    format: &Quantization,
    steps: &View,
    dtype: DType,
    [experts, columns, depth]: [i64; 3],
) -> Result<Factor> {
    let length = format.block.unwrap_or((depth + LEAST_BLOCK - 1) / LEAST_BLOCK * LEAST_BLOCK);
    let (lines, blocks) = (experts * columns, (depth + length - 1) / length);
    let bytes = |count: i64| (count * format.bits + 7) / 8;
    // A column's only block may have an axis or not.
    let fitted = |index: usize, shape: [i64; 3], what: &str| {
        let given = call.input(index);
        let rank = if shape[2] == 1 && given.rank() == 2 { 2 } else { 3 };
        shaped(b, given, &shape.map(Dim::from)[..rank], &format!("{}_{what}", inputs.name))
    };
    let by_line = |x: &View, each: i64| b.reshape(x, &[lines, each].map(Dim::from)).map(|x| b.dense(&x));
    let scales = fitted(inputs.scales, [experts, columns, blocks], "scales")?;
    ensure!(
        !scales.dtype().is_minifloat(),
        "its {}_scales are {}, and so must be constants",
        inputs.name,
        scales.dtype()
    );
    let zero_points = match call.optional(inputs.zero_points) {
        // These are packed across the columns.
        Some(given) if given.rank() == 2 && format.block.is_none() => {
            let unpacked =
                b.unpack_bits(&fitted(inputs.zero_points, [experts, bytes(columns), 1], "zero_points")?, format.bits)?;
            Some(b.cast(&b.slice(&unpacked, 1, &Dim::ZERO, &columns.into(), 1)?, DType::U8))
        }
        Some(_) => Some(fitted(inputs.zero_points, [experts, columns, bytes(blocks)], "zero_points")?),
        None => None,
    };
    let form = match zero_points {
        Some(_) => ZeroPoints::Packed,
        None if format.is_minifloat => ZeroPoints::Minifloat,
        None => ZeroPoints::Middle,
    };
    let missing = bytes(blocks * length) - bytes(depth);
    let whole = b.pad(steps, &[[Dim::ZERO; 2], [Dim::ZERO, missing.into()]], 0)?;
    let exact_inputs = call.int("accuracy_level", 0)? == 1;
    let (bits, length) = (format.bits as u32, length as u32);
    Ok(Factor {
        format: Format::Blocks(Blocks { bits, length, zero_points: form, exact_inputs }),
        values: b.dense(&b.unflatten(&whole, 1, &[blocks, bytes(length.into())].map(Dim::from))?),
        scales: Some(by_line(&b.narrow(&scales, dtype), blocks)?),
        zero_points: zero_points.map(|given| by_line(&given, bytes(blocks))).transpose()?,
    })
}
