//! `attention(x Wq, x Wk, x Wv)` becomes `attention(split(x [Wq Wk Wv]))`, with any biases joined as well.
//!
//! In a decoder's step the products of keys and values are too small to fill a GPU.

use super::links::{Links, int, is};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::ops::group_query::GROUP_QUERY_ATTENTION;
use crate::{Attribute, DType, Graph, HostTensor, Node, Value, ValueId};

pub(super) const PASS: Pass = Pass { name: "one product for Q, K and V", anchors: &[GROUP_QUERY_ATTENTION], find };

/// What may come between a product and attention.
const BETWEEN: &[&str] = &["Cast", "Reshape", "RMSNormalization", "RotaryEmbedding", "SimplifiedLayerNormalization"];
const MOST_BETWEEN: usize = 8;

/// What makes a node of the query compute the key's and the value's columns too.
struct Widening {
    /// The query's, the key's and the value's.
    nodes: [usize; 3],
    /// New constants, each with its place among the inputs.
    operands: Vec<(usize, HostTensor)>,
    columns: [usize; 3],
}

fn find(links: &Links, index: usize) -> Match<Change> {
    let attended = each([0, 1, 2], |place| links.graph.nodes[index].input_id(place)).ok_or(Mismatch::Unrelated)?;
    let before = |&id: &ValueId| {
        let node = BETWEEN.iter().find_map(|op_type| links.made_by(Some(id), op_type))?;
        node.input_id(0).filter(|_| links.has_one_reader(id))
    };
    let results = attended.map(|id| std::iter::successors(Some(id), before).take(MOST_BETWEEN).last().unwrap_or(id));
    let mut widenings = Vec::new();
    widen(links, results, true, &mut widenings)?;
    Ok(Box::new(move |graph, insertions| {
        let (mut packed, mut columns, mut place) = (None, [0; 3], 0);
        for widening in widenings {
            // Each node follows the first of its three, and so comes before any reader of theirs.
            (columns, place) = (widening.columns, widening.nodes.into_iter().fold(usize::MAX, usize::min).max(place));
            let node = widening.apply(graph, packed);
            packed = node.output_id(0);
            insertions.push((place, node));
        }
        let sizes = graph.add_vector(DType::I64, &columns.map(|count| count as i64), 0);
        let (mut split, []) = graph.new_node("Split", &[packed.expect("there is a product"), sizes]);
        split.attributes.insert("axis".into(), Attribute::Int(-1));
        split.outputs = results.map(Some).into();
        insertions.push((place, split));
    }))
}

impl Widening {
    /// The node for all three, which reads `left` if that is packed too. The three lose their outputs.
    fn apply(self, graph: &mut Graph, left: Option<ValueId>) -> Node {
        let mut node = graph.nodes[self.nodes[0]].clone();
        self.nodes.iter().for_each(|&index| graph.nodes[index].outputs.clear());
        node.inputs[0] = left.or(node.inputs[0]);
        let dtype = node.output_id(0).and_then(|id| graph.value(id).dtype);
        node.outputs = vec![Some(graph.add_value(Value { dtype, ..Value::default() }))];
        for (place, tensor) in self.operands {
            node.inputs[place] = Some(graph.add_constant(tensor));
        }
        if let Some(attribute) = node.attributes.get_mut("N") {
            *attribute = Attribute::Int(self.columns.iter().sum::<usize>() as i64);
        }
        node
    }
}

/// Lists the products that give these results, and then their biases.
fn widen(links: &Links, results: [ValueId; 3], may_add: bool, widenings: &mut Vec<Widening>) -> Match<()> {
    let indices = each(results, |id| links.producer(id)).ok_or(Mismatch::Unrelated)?;
    let nodes = indices.map(|index| &links.graph.nodes[index]);
    let kinds = ["MatMul", "MatMulNBits", "Add"];
    let kind = kinds.into_iter().find(|kind| is(nodes[0], kind)).ok_or(Mismatch::Unrelated)?;
    require(nodes.iter().all(|node| is(node, kind)), "they come from different operators")?;
    require(results.iter().all(|&id| links.has_one_reader(id)), "one of them has a second reader")?;
    let lefts = each(nodes, |node| node.input_id(0)).ok_or(Mismatch::Unrelated)?;
    let rights = each(nodes, |node| links.constant(node.input_id(1))).ok_or("a weight or a bias is not constant")?;
    let (columns, axis) = if kind == "Add" {
        require(may_add, "they have several biases")?;
        widen(links, lefts, false, widenings)?;
        let columns = widenings[0].columns;
        let fits = rights.iter().zip(columns).all(|(bias, columns)| bias.shape() == [columns]);
        require(fits, "a bias is not a vector with a value for each column")?;
        (Some(columns), 0)
    } else {
        require(lefts == [lefts[0]; 3], "the products have different inputs")?;
        // The packed copy would not replace it, but add to it.
        let is_own = |node: &&Node| node.input_id(1).is_some_and(|id| links.has_one_reader(id));
        require(nodes.iter().all(is_own), "a weight has a second reader")?;
        let settings = nodes.map(|node| ["K", "bits", "block_size", "accuracy_level"].map(|name| int(node, name, 0)));
        require(settings == [settings[0]; 3], "the weights are quantised differently")?;
        match kind {
            "MatMul" => (each(rights, |b| b.shape().get(1).copied().filter(|_| b.shape().len() == 2)), 1),
            _ => (each(nodes, |node| usize::try_from(int(node, "N", -1)).ok()), 0),
        }
    };
    let columns = columns.ok_or("a weight is not a matrix")?;
    let mut operands = Vec::new();
    for place in 1..nodes.iter().map(|node| node.inputs.len()).max().unwrap_or(0) {
        if nodes.iter().any(|node| node.input_id(place).is_some()) {
            let parts = each(nodes, |node| links.constant(node.input_id(place)));
            operands.push((
                place,
                parts.and_then(|parts| concat(parts, columns, axis)).ok_or("the weights differ in form")?,
            ));
        }
    }
    widenings.push(Widening { nodes: indices, operands, columns });
    Ok(())
}

/// Joins along an axis, if the parts are in proportion to their `columns` there.
fn concat(parts: [&HostTensor; 3], columns: [usize; 3], axis: usize) -> Option<HostTensor> {
    let per_column = parts[0].shape().get(axis)?.checked_div(columns[0])?;
    let fits = |at: usize| parts[at].shape().get(axis).copied() == per_column.checked_mul(columns[at]);
    HostTensor::concat(&parts, axis).filter(|_| (0..3).all(fits))
}

fn each<T, U>([a, b, c]: [T; 3], find: impl Fn(T) -> Option<U>) -> Option<[U; 3]> {
    Some([find(a)?, find(b)?, find(c)?])
}
