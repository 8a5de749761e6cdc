//! `conv(a) + conv(b)`, with filters of one tap, becomes one convolution of both images' channels.
//!
//! A residual block that widens its images ends so. Its shortcut is then neither stored nor read back.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::builder::CHUNK;
use crate::miss::{Match, Mismatch, require};
use crate::ops::sliding::Sliding;
use crate::primitive::Element;
use crate::{Attribute, DType, HostTensor, Node, ValueId};

pub(super) const PASS: Pass = Pass { name: "shortcut into convolution", anchors: &["Add"], find };

struct Pointwise<'a> {
    node: &'a Node,
    image: ValueId,
    filters: &'a HostTensor,
    strides: Vec<i64>,
}

fn find(links: &Links, index: usize) -> Match<Change> {
    let sum = &links.graph.nodes[index];
    let [Some(first), Some(second)] = [0, 1].map(|at| pointwise(links, sum.input_id(at))) else {
        return Err(Mismatch::Unrelated);
    };
    let filters = HostTensor::concat(&[first.filters, second.filters], 1).ok_or(Mismatch::Unrelated)?;
    let (dtype, outputs) = (filters.dtype(), filters.shape()[0]);
    // One image may have to be copied, which must cost less than the shortcut did.
    if filters.shape()[1] > outputs || !matches!(dtype, DType::F16 | DType::F32) {
        return Err(Mismatch::Unrelated);
    }
    let nodes = [first.node, second.node];
    let mut reads = nodes.iter().flat_map(|node| [node.input_id(1), node.output_id(0)]).flatten();
    require(reads.all(|id| links.has_one_reader(id)), "a result or the filters have a second reader")?;
    let bias = |id| links.constant(Some(id)).filter(|bias| bias.shape() == [outputs] && bias.dtype() == dtype);
    let biases: Option<Vec<_>> = nodes.iter().filter_map(|node| node.input_id(2)).map(bias).collect();
    let bias = match biases.ok_or("a bias is not a constant for each channel")?[..] {
        [first, second] => Some(added(first, second).ok_or("the sum of the biases is not finite")?),
        [only] => Some(only.clone()),
        _ => None,
    };
    let channels = first.filters.shape()[1] as i64;
    let (images, strides) = ([first.image, second.image], [first.strides, second.strides].concat());
    Ok(Box::new(move |graph, _| {
        let mut inputs = vec![images[0], graph.add_constant(filters), images[1]];
        inputs.extend(bias.map(|bias| graph.add_constant(bias)));
        let (mut node, []) = graph.new_node("ConvSum", &inputs);
        node.attributes.insert("channels".into(), Attribute::Int(channels));
        node.attributes.insert("strides".into(), Attribute::Ints(strides));
        let sum = &mut graph.nodes[index];
        *sum = Node { name: std::mem::take(&mut sum.name), outputs: std::mem::take(&mut sum.outputs), ..node };
    }))
}

/// The convolution that makes a value, if it has constant filters of one tap over whole chunks, and no groups or padding.
fn pointwise<'a>(links: &Links<'a>, id: Option<ValueId>) -> Option<Pointwise<'a>> {
    let node = links.made_by(id, "Conv").filter(|node| !node.is_internal && int(node, "group", 1) == 1)?;
    let filters = links.constant(node.input_id(1))?;
    let [_, channels, taps @ ..] = filters.shape() else { return None };
    let sliding = Sliding::parse(node).ok().filter(Sliding::is_unpadded)?;
    let strides = sliding.list("strides", taps.len(), 1).ok()?;
    let has_extra_strides = node.ints("strides").ok()?.is_some_and(|given| given.len() > taps.len());
    let has_one_tap = matches!(taps, [1] | [1, 1] | [1, 1, 1]) && !has_extra_strides;
    let image = node.input_id(0).filter(|_| channels.is_multiple_of(CHUNK as usize))?;
    has_one_tap.then_some(Pointwise { node, image, filters, strides })
}

/// `None` if a sum is not finite in their type.
fn added(first: &HostTensor, second: &HostTensor) -> Option<HostTensor> {
    let (dtype, pairs) = (first.dtype(), first.floats()?.into_iter().zip(second.floats()?));
    let bytes = pairs.flat_map(|(a, b)| Element::from_f64(dtype, (a + b).into()).to_bytes(dtype, &[]));
    let sums = HostTensor::new(dtype, first.shape().to_vec(), bytes.collect()).ok()?;
    sums.floats()?.iter().all(|sum| sum.is_finite()).then_some(sums)
}
