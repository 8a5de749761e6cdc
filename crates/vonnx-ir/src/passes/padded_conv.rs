//! `conv(pad(x))`, with zeros around the image, becomes a convolution with more padding of its own.

use super::links::Links;
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::ops::sliding::LARGEST_ATTRIBUTE;
use crate::{Attribute, Node};

pub(super) const PASS: Pass = Pass { name: "padding into convolution", anchors: &["Conv"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let conv = &links.graph.nodes[index];
    let pad = links.made_by(conv.input_id(0), "Pad").ok_or(Mismatch::Unrelated)?;
    require(adds_zeros(links, pad), "the padding is not of zeros")?;
    let given = pad.ints("pads").ok().flatten().map(<[i64]>::to_vec).or_else(|| links.constant_ints(pad.input_id(1)));
    let given = given.filter(|_| pad.input_id(3).is_none()).ok_or("the amounts are not constants for all axes")?;
    let rank = given.len() / 2;
    require(rank > 2 && given.len() == 2 * rank, "there is no image")?;
    let (before, after) = given.split_at(rank);
    require(before[..2] == [0, 0] && after[..2] == [0, 0], "it pads the batch or the channels")?;
    let added = [&before[2..], &after[2..]].concat();
    let own = match (conv.optional_string("auto_pad").ok().flatten(), conv.ints("pads").ok().flatten()) {
        (None | Some("" | "NOTSET"), Some(own @ [_, ..])) => own.to_vec(),
        (None | Some("" | "NOTSET" | "VALID"), _) => vec![0; added.len()],
        _ => return Err("the convolution pads to the same size".into()),
    };
    let is_small = |amount: &i64| (0..=LARGEST_ATTRIBUTE / 2).contains(amount);
    require(own.len() == added.len() && own.iter().chain(&added).all(is_small), "it crops, or the amounts do not fit")?;
    let (x, pads) = (pad.input_id(0), own.iter().zip(added).map(|(own, added)| own + added).collect());
    Ok(Box::new(move |graph, _| {
        let conv = &mut graph.nodes[index];
        conv.inputs[0] = x;
        conv.attributes.remove("auto_pad");
        conv.attributes.insert("pads".into(), Attribute::Ints(pads));
    }))
}

fn adds_zeros(links: &Links, pad: &Node) -> bool {
    let is_zero = match pad.input_id(2) {
        None => pad.float("value", 0.0).is_ok_and(|value| value == 0.0),
        value => links.constant(value).is_some_and(|value| value.count() == 1 && value.bits_at(0) == Some(0)),
    };
    is_zero && matches!(pad.optional_string("mode"), Ok(None | Some("constant")))
}
