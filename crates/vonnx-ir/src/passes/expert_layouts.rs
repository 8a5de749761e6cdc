//! Brings QMoE's weights from the layouts of CUDA's kernels to one column after another, and its scales to the type
//! of the product. Each tensor is converted just before its upload, so that the host holds one copy at a time.

use half::f16;

use super::links::Links;
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::ops::experts::weights::{Inputs, Quantization, multiplied_as};
use crate::ops::experts::{QUANTIZED, is_fused};
use crate::{DType, HostTensor};

pub(super) const PASS: Pass = Pass { name: "experts by columns", anchors: &[QUANTIZED], find };

/// CUTLASS interleaves columns in runs of this many steps.
const RUN: usize = 64;

/// Fills one expert's columns, of this many bytes each, from its stored bytes.
type Unpack = fn(&[u8], &mut [u8], usize);

fn find(links: &Links, index: usize) -> Match<Change> {
    let node = &links.graph.nodes[index];
    let dtype = node.input_id(0).and_then(|id| links.graph.value(id).dtype).ok_or(Mismatch::Unrelated)?;
    let (dtype, prepacked) = (multiplied_as(node, dtype), node.int("weights_prepacked", -1)?);
    let mut layers = Vec::new();
    for inputs in Inputs::of(node).into_iter().filter(|inputs| node.input_id(inputs.weights).is_some()) {
        let constant = |index: usize| links.constant(node.input_id(index)).ok_or(Mismatch::Unrelated);
        let (weights, scales) = (constant(inputs.weights)?, constant(inputs.scales)?);
        let (&[_, _, _], &[_, columns, ..]) = (weights.shape(), scales.shape()) else {
            return Err(Mismatch::Unrelated);
        };
        require(weights.count() > 0 && scales.count() > 0, "the weights are empty")?;
        layers.push((inputs, Quantization::parse(node, &inputs)?, weights, scales, columns));
    }
    let depths = [layers[1].4, layers[0].4 / (1 + usize::from(is_fused(node)?)), layers[1].4];
    // Only the shapes tell CUDA's default from the CPU's, and those of a square matrix do not.
    let is_turned = layers.iter().any(|(_, _, weights, _, columns)| weights.shape()[1] != *columns);

    let mut replacements = Vec::new();
    for ((inputs, format, weights, scales, columns), depth) in layers.into_iter().zip(depths) {
        let per_byte = 8 / format.bits as usize;
        let fits = depth % per_byte == 0
            && weights.shape()[1] * weights.shape()[2] == columns.saturating_mul(depth) / per_byte;
        require(fits, "the weights do not have the sizes of the scales")?;
        let is_for_cutlass = prepacked == 1 || (prepacked != 0 && is_turned);
        let unpack: Option<Unpack> = match format.bits {
            _ if format.is_minifloat && prepacked == 1 && node.choice("quant_type", &["fp4", "nvfp4"])? == "nvfp4" => {
                None
            }
            _ if format.is_minifloat => {
                require(columns % 2 == 0 && weights.shape()[1] == depth, "the weights are not pairs of columns")?;
                Some(from_rows)
            }
            _ if !is_for_cutlass => None,
            _ if depth % RUN != 0 || columns % (2 * per_byte) != 0 => return Err("CUTLASS has no such sizes".into()),
            2 => Some(from_cutlass::<2>),
            4 => Some(from_cutlass::<4>),
            _ => Some(from_cutlass::<8>),
        };
        let shape = [weights.shape()[0], columns, depth / per_byte];
        replacements.extend(unpack.map(|unpack| (inputs.weights, unpacked(weights.clone(), shape, unpack))));
        replacements.extend((scales.dtype() != dtype).then(|| (inputs.scales, converted(scales.clone(), dtype))));
    }
    Ok(Box::new(move |graph, _| {
        for (input, tensor) in replacements {
            graph.nodes[index].inputs[input] = Some(graph.add_constant(tensor));
        }
        graph.nodes[index].is_internal = true;
    }))
}

/// A large model has gigabytes of these, so the cores share out the experts.
fn unpacked(stored: HostTensor, shape @ [experts, columns, bytes]: [usize; 3], unpack: Unpack) -> HostTensor {
    HostTensor::deferred(DType::U8, shape.into(), move || {
        let (mut all, size) = (vec![0; stored.count()], columns * bytes);
        let share = experts.div_ceil(std::thread::available_parallelism().map_or(1, usize::from)) * size;
        std::thread::scope(|scope| {
            for (from, to) in stored.data().chunks(share).zip(all.chunks_mut(share)) {
                let matrices = from.chunks(size).zip(to.chunks_mut(size));
                scope.spawn(move || matrices.for_each(|(from, to)| unpack(from, to, bytes)));
            }
        });
        all.into()
    })
}

/// For steps of 4 bits that are stored row after row.
fn from_rows(stored: &[u8], columns: &mut [u8], bytes: usize) {
    let pitch = stored.len() / (2 * bytes);
    // A band of rows stays in the cache while each column takes its part.
    for (band, rows) in stored.chunks(2 * RUN * pitch).enumerate() {
        for (at, pair) in columns.chunks_mut(2 * bytes).enumerate() {
            let (even, odd) = pair.split_at_mut(bytes);
            for ((even, odd), rows) in
                even[band * RUN..].iter_mut().zip(&mut odd[band * RUN..]).zip(rows.chunks(2 * pitch))
            {
                let (upper, lower) = (rows[at], rows[pitch + at]);
                (*even, *odd) = (upper & 15 | lower << 4, upper >> 4 | lower & 0xf0);
            }
        }
    }
}

/// For the layout of CUTLASS's mixed products on SM80. As many columns as 16 bits have steps take turns, a [`RUN`] at a
/// time. Within 16 bytes, the first 16 bits hold every eighth step from the first on, and so on.
fn from_cutlass<const BITS: usize>(stored: &[u8], columns: &mut [u8], bytes: usize) {
    let (together, run_bytes) = (16 / BITS, RUN * BITS / 8);
    for (stored, columns) in stored.chunks(together * bytes).zip(columns.chunks_mut(together * bytes)) {
        for (index, run) in stored.chunks(run_bytes).enumerate() {
            let place = &mut columns[index % together * bytes + index / together * run_bytes..][..run_bytes];
            for (from, to) in run.as_chunks::<16>().0.iter().zip(place.as_chunks_mut::<16>().0) {
                let from = u128::from_le_bytes(*from);
                let step = |k: usize| (from >> (k % 8 * 16 + k / 8 * BITS) & ((1 << BITS) - 1)) << (k * BITS);
                *to = (0..128 / BITS).fold(0, |all, k| all | step(k)).to_le_bytes();
            }
        }
    }
}

/// To f16 or f32.
fn converted(scales: HostTensor, dtype: DType) -> HostTensor {
    HostTensor::deferred(dtype, scales.shape().to_vec(), move || {
        let values = scales.floats().unwrap_or_else(|| {
            let codes: Vec<f32> = (0..=u8::MAX).map(|code| scale_of(scales.dtype(), code)).collect();
            scales.data().iter().map(|&code| codes[usize::from(code)]).collect()
        });
        match dtype {
            DType::F16 => {
                Vec::from_iter(values.iter().map(|&value| f16::from_f32(value).to_le_bytes())).into_flattened()
            }
            _ => bytemuck::cast_slice(&values).to_vec(),
        }
        .into()
    })
}

/// The value of a float8e8m0 or a float8e4m3fn.
fn scale_of(dtype: DType, code: u8) -> f32 {
    match dtype {
        DType::F8E8M0 if code != 0xff => 2f64.powi(i32::from(code) - 127) as f32,
        // Its fields are those of an f16 with a bias that is 8 less.
        DType::F8E4M3FN if code & 0x7f != 0x7f => {
            f32::from(f16::from_bits(u16::from(code & 0x80) << 8 | u16::from(code & 0x7f) << 7)) * 256.0
        }
        _ => f32::NAN,
    }
}
