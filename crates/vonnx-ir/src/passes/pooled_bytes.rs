//! `max_pool(dequantize(x))` becomes `dequantize(max_pool(x))`, as a positive scale keeps the order of the bytes.

use super::links::Links;
use super::quantized_product::scales;
use super::{Change, Pass};
use crate::Node;
use crate::miss::{Match, Mismatch};

pub(super) const PASS: Pass = Pass { name: "pooling of bytes", anchors: &["MaxPool"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let pool = &links.graph.nodes[index];
    let dequantize = links.made_by(pool.input_id(0), "DequantizeLinear").ok_or(Mismatch::Unrelated)?;
    // A dilated window may hold nothing but padding, and no byte stands for its result.
    let is_dense = pool.ints("dilations").is_ok_and(|all| all.unwrap_or_default().iter().all(|&each| each == 1));
    let keeps_order = matches!(scales(links, dequantize).as_deref(), Ok(&[scale]) if scale.is_normal() && scale > 0.0);
    if !(is_dense && keeps_order && pool.outputs.len() == 1) {
        return Err(Mismatch::Unrelated);
    }
    let dequantize = dequantize.clone();
    Ok(Box::new(move |graph, insertions| {
        let (pooled, mut inputs) = (Some(graph.add_value(Default::default())), dequantize.inputs.clone());
        let pool = &mut graph.nodes[index];
        pool.inputs[0] = std::mem::replace(&mut inputs[0], pooled);
        let outputs = std::mem::replace(&mut pool.outputs, vec![pooled]);
        insertions.push((index, Node { inputs, outputs, ..dequantize }));
    }))
}
