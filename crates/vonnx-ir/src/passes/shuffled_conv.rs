//! `pixel_shuffle(conv(x))` gets filters in the order of the block's pixels, and then of its channels.
//!
//! A pixel's channels are then neighbours in the product, which can write them in their places.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::schedule::SHORTEST_SCATTERED_RUN;
use crate::{Attribute, HostTensor};

pub(super) const PASS: Pass = Pass { name: "pixel shuffle into convolution", anchors: &["DepthToSpace"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let shuffle = &links.graph.nodes[index];
    let is_by_channel = matches!(shuffle.optional_string("mode"), Ok(Some("CRD")));
    let conv = links.made_by(shuffle.input_id(0), "Conv").filter(|_| is_by_channel).ok_or(Mismatch::Unrelated)?;
    let filters = links.constant(conv.input_id(1)).ok_or(Mismatch::Unrelated)?;
    let outputs = *filters.shape().first().filter(|_| filters.count() > 0).ok_or(Mismatch::Unrelated)?;
    let pixels = usize::try_from(int(shuffle, "blocksize", 0)).ok().and_then(|side| side.checked_mul(side));
    let is_worthwhile = |pixels: &usize| {
        *pixels > 1 && outputs.is_multiple_of(*pixels) && outputs / pixels >= SHORTEST_SCATTERED_RUN as usize
    };
    let pixels = pixels.filter(is_worthwhile).ok_or(Mismatch::Unrelated)?;
    let reads = [shuffle.input_id(0), conv.input_id(1)];
    require(
        reads.into_iter().flatten().all(|id| links.has_one_reader(id)),
        "the result or the filters have a second reader",
    )?;
    require(int(conv, "group", 1) == 1, "the convolution has groups")?;
    let mut operands = vec![reordered(filters, pixels)];
    if conv.input_id(2).is_some() {
        let bias = links.constant(conv.input_id(2)).filter(|bias| bias.shape() == [outputs]);
        operands.push(reordered(bias.ok_or("the bias is not a constant for each channel")?, pixels));
    }
    let conv = shuffle.input_id(0).and_then(|id| links.producer(id)).ok_or(Mismatch::Unrelated)?;
    Ok(Box::new(move |graph, _| {
        for (place, tensor) in (1..).zip(operands) {
            graph.nodes[conv].inputs[place] = Some(graph.add_constant(tensor));
        }
        graph.nodes[index].attributes.insert("mode".into(), Attribute::String("DCR".into()));
    }))
}

/// Along the first axis, from `[channels, pixels]` to `[pixels, channels]`.
fn reordered(tensor: &HostTensor, pixels: usize) -> HostTensor {
    let source = tensor.clone();
    HostTensor::deferred(tensor.dtype(), tensor.shape().to_vec(), move || {
        let lines = source.data().chunks(source.data().len() / source.shape()[0]);
        let of_pixel = |pixel: usize| lines.clone().skip(pixel).step_by(pixels);
        (0..pixels).flat_map(of_pixel).collect::<Vec<_>>().concat().into()
    })
}
