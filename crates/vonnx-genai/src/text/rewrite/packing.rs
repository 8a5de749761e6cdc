//! Joins the products that give attention its queries, keys and values into one.

use std::collections::BTreeMap;

use vonnx_ir::{Attribute, DType, Graph, HostTensor, Node, ValueId};

use super::lengths::ATTENTION;
use super::links::{Links, constant, input, int};
use crate::edit::Edit;

/// The input of MatMulNBits that reorders its blocks, which is not by column.
const GROUP_INDICES: usize = 4;

/// What may come between a product and attention.
const BETWEEN: &[&str] = &["Cast", "Reshape", "RotaryEmbedding", "SimplifiedLayerNormalization"];

pub(super) fn pack_projections(graph: &mut Graph) {
    let (links, mut splits) = (Links::new(graph), BTreeMap::new());
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let Some(attended) = each([0, 1, 2], |place| input(node, place)).filter(|_| node.op_type == ATTENTION) else {
            continue;
        };
        let results = attended.map(|id| projection(graph, &links, id));
        let Some(changes) = widen(graph, &links, results) else { continue };
        let Some(&Widening { node: last, columns, .. }) = changes.last() else { continue };
        changes.into_iter().for_each(|change| change.apply(graph));
        if results == attended {
            graph.nodes[index].inputs[1..3].fill(None);
            continue;
        }
        let sizes = bytemuck::cast_slice(&columns.map(|count| count as i64)).to_vec();
        let sizes = graph.add_constant(HostTensor::new(DType::I64, vec![3], sizes.into()).expect("there are three"));
        let (mut split, parts) = graph.new_node::<3>("", "Split", &[results[0], sizes]);
        split.attributes.insert("axis".into(), Attribute::Int(-1));
        results.into_iter().zip(parts).for_each(|(result, part)| graph.redirect(result, part));
        splits.insert(last, split);
    }
    splits.into_iter().rev().for_each(|(after, split)| graph.nodes.insert(after + 1, split));
}

fn projection(graph: &Graph, links: &Links, mut id: ValueId) -> ValueId {
    while let Some(source) = BETWEEN.iter().find_map(|op_type| input(links.made_by(graph, id, op_type)?, 0)) {
        id = source;
    }
    id
}

/// What makes a node of the query compute the key's and the value's columns too.
struct Widening {
    node: usize,
    /// New constants, each with its place among the inputs.
    operands: Vec<(usize, HostTensor)>,
    columns: [usize; 3],
}

impl Widening {
    fn apply(self, graph: &mut Graph) {
        for (place, tensor) in self.operands {
            graph.nodes[self.node].inputs[place] = Some(graph.add_constant(tensor));
        }
        if let Some(attribute) = graph.nodes[self.node].attributes.get_mut("N") {
            *attribute = Attribute::Int(self.columns.iter().sum::<usize>() as i64);
        }
    }
}

/// `None` unless the three are like products of one input, with or without biases.
fn widen(graph: &Graph, links: &Links, results: [ValueId; 3]) -> Option<Vec<Widening>> {
    let indices = each(results, |id| links.producer(id).filter(|_| links.has_one_reader(id)))?;
    let nodes = indices.map(|index| &graph.nodes[index]);
    // The query's node must come first, to be ready for the others' readers.
    if !indices.is_sorted() || nodes.iter().any(|node| node.op_type != nodes[0].op_type) {
        return None;
    }
    let (lefts, rights) = (each(nodes, |node| input(node, 0))?, each(nodes, |node| constant(graph, input(node, 1)))?);
    let (mut changes, columns, axis) = match nodes[0].op_type.as_str() {
        "Add" if rights.iter().all(|bias| bias.shape().len() == 1) => {
            let products = widen(graph, links, lefts)?;
            let columns = products.last()?.columns;
            (products, columns, 0)
        }
        _ if lefts != [lefts[0]; 3] => return None,
        "MatMul" if rights[0].shape().len() == 2 => (Vec::new(), each(rights, |b| b.shape().get(1).copied())?, 1),
        "MatMulNBits" if nodes.iter().all(|node| is_quantised_alike(node, nodes[0])) => {
            (Vec::new(), each(nodes, |node| usize::try_from(int(node, "N", -1)).ok())?, 0)
        }
        _ => return None,
    };
    let mut operands = Vec::new();
    for place in 1..nodes.iter().map(|node| node.inputs.len()).max()? {
        if nodes.iter().any(|node| input(node, place).is_some()) {
            operands.push((place, concat(each(nodes, |node| constant(graph, input(node, place)))?, columns, axis)?));
        }
    }
    changes.push(Widening { node: indices[0], operands, columns });
    Some(changes)
}

fn is_quantised_alike(node: &Node, first: &Node) -> bool {
    input(node, GROUP_INDICES).is_none()
        && int(node, "weight_prepacked", 0) == 0
        && ["K", "bits", "block_size"].iter().all(|name| int(node, name, 0) == int(first, name, 0))
}

/// Joins along the first or the last axis, if the parts are in proportion to their `columns` there and otherwise alike.
fn concat(parts: [&HostTensor; 3], columns: [usize; 3], axis: usize) -> Option<HostTensor> {
    let (dtype, mut shape) = (parts[0].dtype(), parts[0].shape().to_vec());
    let per_column = shape.get(axis)?.checked_div(columns[0])?;
    for (part, columns) in parts.iter().zip(columns) {
        shape[axis] = per_column.checked_mul(columns)?;
        if part.dtype() != dtype || part.shape() != shape || dtype.bits() < 8 || part.count() == 0 {
            return None;
        }
    }
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let lines: usize = shape[..axis].iter().product();
    let mut data = Vec::with_capacity(dtype.bytes_for(&shape)?);
    for line in 0..lines {
        for part in parts {
            let length = part.data().len() / lines;
            data.extend_from_slice(&part.data()[line * length..][..length]);
        }
    }
    HostTensor::new(dtype, shape, data.into()).ok()
}

fn each<T, U>([a, b, c]: [T; 3], find: impl Fn(T) -> Option<U>) -> Option<[U; 3]> {
    Some([find(a)?, find(b)?, find(c)?])
}
