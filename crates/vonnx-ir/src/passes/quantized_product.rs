//! `(sx (x - zx)) (sw (w - zw))`, as QDQ models write a layer, becomes `sx sw ((x - zx) (w - zw))`.
//!
//! The product moves to the kernels for bytes or, as those differences are exact in f16, to the ones for f16.
//! The scales and the bias join its epilogue, as do the next QuantizeLinear and DequantizeLinear.
//! That QuantizeLinear's scale goes into them too, since a division takes several instructions.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::builder::suits_byte_kernels;
use crate::miss::{Match, Mismatch, require};
use crate::ops::internal::UNROUNDED;
use crate::{Attribute, DType, Graph, Node, ValueId};

pub(super) const PASS: Pass = Pass { name: "product of 8-bit integers", anchors: &["Conv", "Gemm", "MatMul"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let node = &links.graph.nodes[index];
    let [Some(input), Some(weight)] = [0, 1].map(|at| links.made_by(node.input_id(at), "DequantizeLinear")) else {
        return Err(Mismatch::Unrelated);
    };
    let shape = links.constant(weight.input_id(0)).ok_or(Mismatch::Unrelated)?.shape();
    let [input_scales, weight_scales] = [scales(links, input)?, scales(links, weight)?];
    require(input_scales.len() == 1, "the input has several scales")?;
    let is_conv = node.op_type == "Conv";
    require(if is_conv { shape.len() > 2 } else { shape.len() == 2 }, "the weight is not a matrix")?;
    let kept = usize::from(!is_conv && int(node, "transB", 0) == 0);
    let is_by_column = [kept as i64, kept as i64 - shape.len() as i64].contains(&int(weight, "axis", 1));
    let fits = weight_scales.len() == 1 || (is_by_column && weight_scales.len() == shape[kept]);
    require(fits, "the weight's scales are not one for each output channel")?;
    let is_unscaled = |name| node.float(name, 1.0).is_ok_and(|factor| factor == 1.0);
    require(is_unscaled("alpha") && is_unscaled("beta"), "it has factors of its own")?;
    let over = |divisor: f32| {
        let scale = |own: &f32| (f64::from(*own) * f64::from(input_scales[0]) / f64::from(divisor)) as f32;
        Some(Vec::from_iter(weight_scales.iter().map(scale))).filter(|all| all.iter().all(|scale| scale.is_normal()))
    };
    let scales = over(1.0).ok_or("the product of the scales is out of float32's range")?;
    let requantised = next_quantisation(links, index).and_then(|(at, step)| Some(((at, step), over(step)?)));
    let (quantisation, scales) = requantised.map_or((None, scales), |(next, scales)| (Some(next), scales));

    // A vector with a value for each channel needs axes for a convolution's pixels.
    let spatial = if is_conv { shape.len() - 2 } else { 0 };
    // Sums of up to this many products of bytes fit in int32.
    let is_short = shape.iter().product::<usize>() / shape[kept].max(1) <= 1 << 15;
    let takes_bytes =
        links.features.multiplies_bytes && spatial <= 2 && is_short && suits_byte_kernels(shape[1 - kept]);
    let (mut node, operands) = (node.clone(), [input.clone(), weight.clone()]);
    Ok(Box::new(move |graph, insertions| {
        let mut nodes = Vec::new();
        let (bias, outputs) = (node.input_id(2), std::mem::take(&mut graph.nodes[index].outputs));
        let mut sums = graph.add_value(Default::default());
        (node.outputs, node.is_internal) = (vec![Some(sums)], true);
        if takes_bytes {
            let [x, w] = &operands;
            node.inputs = vec![x.input_id(0), w.input_id(0), x.input_id(2), w.input_id(2)];
            (node.op_type, node.opset) =
                (if is_conv { "ConvInteger" } else { "MatMulInteger" }.into(), node.opset.max(10));
            let (mut cast, [floats]) = graph.new_node("Cast", &[sums]);
            cast.attributes.insert("to".to_owned(), Attribute::Int(DType::F32 as i64));
            nodes.extend([node, cast]);
            sums = floats;
        } else {
            node.inputs = operands.iter().map(|operand| Some(centre(graph, &mut nodes, operand))).collect();
            node.attributes.insert(UNROUNDED.to_owned(), Attribute::Int(1));
            nodes.push(node);
        }
        let scales = graph.add_vector(DType::F32, &scales, spatial);
        let mut add = |graph: &mut Graph, op_type: &str, inputs: [ValueId; 2]| {
            let (node, [output]) = graph.new_node(op_type, &inputs);
            nodes.push(node);
            output
        };
        let scaled = add(graph, "Mul", [sums, scales]);
        if let Some(mut bias) = bias {
            if let Some((_, step)) = quantisation {
                let step = graph.add_vector(DType::F32, &[step], 0);
                bias = add(graph, "Div", [bias, step]);
            }
            if spatial > 0 {
                let axes = graph.add_vector(DType::I64, &Vec::from_iter(1..=spatial as i64), 0);
                bias = add(graph, "Unsqueeze", [bias, axes]);
            }
            add(graph, "Add", [scaled, bias]);
        }
        if let Some((at, _)) = quantisation {
            graph.nodes[at].inputs[1] = Some(graph.add_vector(DType::F32, &[1f32], 0));
        }
        nodes.last_mut().expect("there is the product").outputs = outputs;
        insertions.extend(nodes.into_iter().map(|node| (index, node)));
    }))
}

/// The QuantizeLinear that alone reads a node's result, perhaps after a Relu, and its one positive scale.
fn next_quantisation(links: &Links, index: usize) -> Option<(usize, f32)> {
    let at = links.next(links.next(index, "Relu").unwrap_or(index), "QuantizeLinear")?;
    let node = &links.graph.nodes[at];
    let scale = links.constant(node.input_id(1)).filter(|scale| scale.dtype() == DType::F32 && scale.count() == 1)?;
    let is_plain = scale.shape().len() <= 1 && ["block_size", "precision"].iter().all(|name| int(node, name, 0) == 0);
    Some((at, scale.floats()?[0])).filter(|(_, scale)| is_plain && scale.is_normal() && *scale > 0.0)
}

/// Those of a DequantizeLinear from 8 bits to f32.
pub(super) fn scales(links: &Links, node: &Node) -> Match<Vec<f32>> {
    let stored = [0, 2].into_iter().find_map(|at| links.graph.value(node.input_id(at)?).dtype);
    require(matches!(stored, Some(DType::U8 | DType::I8)), "an operand is not of 8 bits")?;
    require(int(node, "block_size", 0) == 0, "an operand has scales for blocks")?;
    let scales = links.constant(node.input_id(1)).ok_or("a scale is not constant")?;
    let is_f32 = scales.dtype() == DType::F32 && [0, DType::F32 as i64].contains(&int(node, "output_dtype", 0));
    if !is_f32 || scales.shape().len() > 1 {
        return Err(Mismatch::Unrelated);
    }
    scales.floats().ok_or(Mismatch::Unrelated)
}

/// Adds the part of a DequantizeLinear that comes before its scale.
fn centre(graph: &mut Graph, nodes: &mut Vec<Node>, dequantize: &Node) -> ValueId {
    let inputs = Vec::from_iter([0, 2].into_iter().filter_map(|at| dequantize.input_id(at)));
    let (node, [centred]) = graph.new_node("Centre", &inputs);
    nodes.push(Node { name: dequantize.name.clone(), attributes: dequantize.attributes.clone(), ..node });
    centred
}
