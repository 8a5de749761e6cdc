//! A convolution whose channels are no multiple of 8 gets zeros after them, in its image and in its filters.
//!
//! Matrix units would wait for patches that are gathered an element at a time, and a copy takes far less.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::builder::CHUNK;
use crate::miss::{Match, Mismatch, require};
use crate::{DType, HostTensor};

pub(super) const PASS: Pass = Pass { name: "channels in whole chunks", anchors: &["Conv"], find };

/// With fewer, an element is gathered too seldom to pay for the copy.
const FEWEST_TAPS: usize = 3;

fn find(links: &Links, index: usize) -> Match<Change> {
    let conv = &links.graph.nodes[index];
    let filters = links.constant(conv.input_id(1)).filter(|filters| filters.count() > 0).ok_or(Mismatch::Unrelated)?;
    let ([outputs, channels, taps @ ..], Some(image)) = (filters.shape(), conv.input_id(0)) else {
        return Err(Mismatch::Unrelated);
    };
    let (dtype, missing) = (filters.dtype(), channels.next_multiple_of(CHUNK as usize) - channels);
    let is_narrow = dtype.bits() == 16 || (dtype == DType::F32 && links.features.half_precision);
    // Fewer channels are those of a first layer, which has ways of its own.
    let is_ragged = missing > 0 && *channels > CHUNK as usize && taps.iter().product::<usize>() >= FEWEST_TAPS;
    if !(links.features.matrix_units && is_narrow && is_ragged && int(conv, "group", 1) == 1 && !conv.is_internal) {
        return Err(Mismatch::Unrelated);
    }
    require(conv.input_id(1).is_some_and(|id| links.has_one_reader(id)), "the filters have a second reader")?;
    let shape = [&[*outputs, missing], taps].concat();
    let bytes = shape.iter().product::<usize>() * dtype.bits() / 8;
    let zeros = HostTensor::deferred(dtype, shape, move || vec![0; bytes].into());
    let padded = HostTensor::concat(&[filters, &zeros], 1).ok_or(Mismatch::Unrelated)?;
    let amounts = [vec![0; taps.len() + 3], vec![missing as i64], vec![0; taps.len()]].concat();
    Ok(Box::new(move |graph, insertions| {
        let amounts = graph.add_vector(DType::I64, &amounts, 0);
        let (mut pad, [wider]) = graph.new_node("Pad", &[image, amounts]);
        graph.values[wider.0].dtype = Some(dtype);
        let filters = graph.add_constant(padded);
        let conv = &mut graph.nodes[index];
        (conv.inputs[0], conv.inputs[1], pad.name) = (Some(wider), Some(filters), conv.name.clone());
        // The padding takes the convolution's place, and so comes first.
        insertions.push((index, std::mem::replace(conv, pad)));
    }))
}
