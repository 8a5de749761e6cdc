//! `precision=f16`: the products of an f32 model run in f16, on weights that are stored so.
//!
//! Everything else stays f32: sums, norms, softmax, and any product that does not follow from a layer, such as that of
//! positions and frequencies. A tensor between two layers is stored in f16 alone, so its other readers see it rounded.
//! That includes the tensors that are only joined, split or pooled on the way.

use std::collections::HashMap;

use half::f16;

use super::links::{Links, is};
use crate::{Attribute, DType, Graph, HostTensor, Miss, Node, Value, ValueId};

/// The operators that move to f16. An f32 input past this many, such as a cache or a mask, keeps a node as it is.
const PRODUCTS: &[(&str, usize)] = &[
    ("Attention", 3),
    ("Conv", 3),
    ("ConvSum", 4),
    ("ConvTranspose", 3),
    ("FusedConv", 4),
    ("FusedGemm", 3),
    ("FusedMatMul", 2),
    ("Gemm", 3),
    ("MatMul", 2),
    ("MatMulNBits", 6),
    ("MultiHeadAttention", 4),
];

/// A smaller constant is a table of coefficients rather than a layer's weight, and would gain nothing.
const SMALLEST_WEIGHT: usize = 256;
/// The same for a table that is looked up, which may hold coordinates rather than embeddings.
const SMALLEST_TABLE: usize = 1 << 16;
/// If a weight's largest element is below this, many of the others would lose digits as subnormals.
const LEAST_PEAK: f32 = 1.0 / 1024.0;

pub(super) fn run(graph: &mut Graph) -> Vec<(String, Miss)> {
    let (links, mut misses) = (Links::new(graph), Vec::new());
    // Whether each value follows from a node in f16, and whether one reads it.
    let (mut is_inexact, mut is_operand) = (vec![false; graph.values.len()], vec![false; graph.values.len()]);
    let mut halves = Vec::new();
    for node in &graph.nodes {
        let verdict = weight_if_suitable(&links, node, &is_inexact).map(|weight| weight.is_none_or(fits_f16));
        if verdict == Some(false) {
            let reason = "its weight is too large or too small for float16".to_owned();
            misses.push((node.describe(), Miss { rewrite: "float16", reason }));
        }
        let moves = verdict == Some(true);
        let follows = moves || (!is(node, "Shape") && !is(node, "Size") && node.reads().any(|id| is_inexact[id.0]));
        node.outputs.iter().flatten().for_each(|id| is_inexact[id.0] = follows);
        node.reads().for_each(|id| is_operand[id.0] |= moves && is_f32(graph, id));
        halves.push(moves);
    }
    for (node, moves) in graph.nodes.iter().zip(&mut halves).rev() {
        let (mut results, floats) = (node.outputs.iter().flatten(), moved_floats(graph, node));
        if !floats.is_empty()
            && floats.iter().all(|id| is_inexact[id.0])
            && results.clone().any(|id| is_operand[id.0])
            && results.all(|&id| is_f32(graph, id) && !graph.outputs.contains(&id))
        {
            *moves = true;
            floats.iter().for_each(|id| is_operand[id.0] = true);
        }
    }
    let weights = (0..graph.values.len()).filter(|&id| is_operand[id]).map(ValueId);
    let weights: Vec<_> = weights.filter_map(|id| Some((id, halved(links.constant(Some(id))?)))).collect();

    let mut narrow: HashMap<ValueId, ValueId> =
        weights.into_iter().map(|(id, half)| (id, graph.add_constant(half))).collect();
    let mut rounded = HashMap::new();
    for (mut node, moves) in std::mem::take(&mut graph.nodes).into_iter().zip(halves) {
        for id in node.inputs.iter_mut().flatten() {
            if moves && is_operand[id.0] {
                *id = *narrow.entry(*id).or_insert_with(|| convert(graph, *id, DType::F16));
            } else {
                *id = rounded.get(id).copied().unwrap_or(*id);
            }
        }
        let (mut outputs, mut results) = (Vec::new(), Vec::new());
        for id in node.outputs.iter_mut().flatten() {
            outputs.push(*id);
            results.push(moves.then(|| graph.add_value(Value::default())));
            *id = results[results.len() - 1].unwrap_or(*id);
        }
        graph.nodes.push(node);
        for (id, result) in outputs.into_iter().zip(results) {
            if let Some(result) = result {
                convert(graph, result, DType::F32);
                graph.nodes.last_mut().expect("it was just added").outputs = vec![Some(id)];
            }
            if is_operand[id.0] && is_inexact[id.0] {
                let half =
                    *narrow.entry(id).or_insert_with(|| result.unwrap_or_else(|| convert(graph, id, DType::F16)));
                rounded.insert(id, convert(graph, half, DType::F32));
            }
        }
    }
    misses
}

/// `None` if the node stays in f32, and otherwise its weight, if that is of f32.
fn weight_if_suitable<'a>(links: &Links<'a>, node: &Node, is_inexact: &[bool]) -> Option<Option<&'a HostTensor>> {
    let graph = links.graph;
    let weight = |at| links.constant(node.input_id(at)).filter(|weight| weight.count() >= SMALLEST_WEIGHT);
    let has_one_result = node.outputs.iter().flatten().count() == 1 && node.output_id(0).is_some();
    (has_one_result && node.input_id(0).is_some_and(|id| is_f32(graph, id))).then_some(())?;
    if is(node, "Gather") {
        return weight(0).filter(|table| table.count() >= SMALLEST_TABLE).map(Some);
    }
    let &(_, operands) = PRODUCTS.iter().find(|(name, _)| is(node, name))?;
    (!node.inputs.iter().skip(operands).flatten().any(|&id| is_f32(graph, id))).then_some(())?;
    let follows_layers = || (0..2).all(|at| node.input_id(at).is_some_and(|id| is_inexact[id.0]));
    (weight(1).is_some() || follows_layers()).then(|| weight(1).filter(|weight| weight.dtype() == DType::F32))
}

/// The inputs whose elements a node only moves or picks. Rounding those gives what rounding its results would.
fn moved_floats(graph: &Graph, node: &Node) -> Vec<ValueId> {
    let is_nearest = || is(node, "Resize") && matches!(node.optional_string("mode"), Ok(None | Some("nearest")));
    let adds_zeros = is(node, "Pad") && node.is_internal;
    let count = match is(node, "Concat") {
        true => node.inputs.len(),
        false => usize::from(is(node, "Split") || is(node, "MaxPool") || is_nearest() || adds_zeros),
    };
    node.inputs.iter().take(count).flatten().copied().filter(|&id| is_f32(graph, id)).collect()
}

fn is_f32(graph: &Graph, id: ValueId) -> bool {
    graph.value(id).dtype == Some(DType::F32)
}

fn floats(tensor: &HostTensor) -> impl Iterator<Item = f32> {
    tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

fn fits_f16(weight: &HostTensor) -> bool {
    let peak = floats(weight).fold(0.0, |peak, value| value.abs().max(peak));
    peak == 0.0 || (LEAST_PEAK..=f16::MAX.into()).contains(&peak)
}

/// It is converted just before its upload, so that the host holds one copy at a time.
fn halved(weight: &HostTensor) -> HostTensor {
    let weight = weight.clone();
    HostTensor::deferred(DType::F16, weight.shape().to_vec(), move || {
        Vec::from_iter(floats(&weight).map(|value| f16::from_f32(value).to_le_bytes())).into_flattened().into()
    })
}

fn convert(graph: &mut Graph, id: ValueId, dtype: DType) -> ValueId {
    graph.append_with("Convert", &[id], Some(("to", Attribute::Int(dtype as i64))))
}
