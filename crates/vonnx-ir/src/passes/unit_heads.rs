//! `linear_attention(c * q / |q|, k / |k|, v)`, with a length for each head, becomes one that normalises as it loads.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::ops::linear_attention::{LINEAR_ATTENTION, UNIT_HEADS};
use crate::primitive::Element;
use crate::{Attribute, Node, ValueId};

pub(super) const PASS: Pass = Pass { name: "norms into linear attention", anchors: &[LINEAR_ATTENTION], find };

/// `Reshape(LpNormalization(heads))`.
struct Norm {
    /// The index of the Reshape.
    merge: usize,
    heads: ValueId,
    /// How many heads there are, and their size.
    sizes: [i64; 2],
}

fn find(links: &Links, index: usize) -> Match<Change> {
    let attention = &links.graph.nodes[index];
    let scaled = links.made_by(attention.input_id(0), "Mul").and_then(|node| {
        let factor =
            links.constant(node.input_id(1)).filter(|factor| factor.shape().len() <= 1 && factor.count() == 1)?;
        let Element::Float(bits) = Element::from_bits(factor.dtype(), factor.bits_at(0)?) else { return None };
        links.has_one_reader(node.output_id(0)?).then_some((node.input_id(0), f64::from_bits(bits) as f32))
    });
    let (unit_query, factor) = scaled.unwrap_or((attention.input_id(0), 1.0));
    let (Some(query), Some(key)) = (norm(links, unit_query), norm(links, attention.input_id(1))) else {
        return Err(Mismatch::Unrelated);
    };
    let [heads, size] = query.sizes;
    require(heads == int(attention, "q_num_heads", 0) && size == key.sizes[1], "the norms have other heads")?;
    let scale = match attention.attributes.get("scale") {
        Some(&Attribute::Float(scale)) if scale != 0.0 => factor * scale,
        _ => factor / (size as f32).sqrt(),
    };
    require(scale != 0.0, "the queries are scaled by zero")?;
    Ok(Box::new(move |graph, _| {
        for norm in [query, key] {
            graph.nodes[norm.merge].inputs[0] = Some(norm.heads);
        }
        let attention = &mut graph.nodes[index];
        (attention.is_internal, attention.inputs[0]) = (true, unit_query);
        attention
            .attributes
            .extend([(UNIT_HEADS.into(), Attribute::Int(1)), ("scale".into(), Attribute::Float(scale))]);
    }))
}

fn norm(links: &Links, id: Option<ValueId>) -> Option<Norm> {
    let merge = links.made_by(id.filter(|&id| links.has_one_reader(id)), "Reshape")?;
    let norm = links.made_by(merge.input_id(0), "LpNormalization")?;
    let split = links.made_by(norm.input_id(0), "Reshape")?;
    let target = |node: &Node| links.constant_ints(node.input_id(1)).filter(|_| int(node, "allowzero", 0) == 0);
    let (&[0, 0, heads, size], &[0, 0, width]) = (&target(split)?[..], &target(merge)?[..]) else {
        return None;
    };
    let is_by_head =
        heads > 0 && size > 0 && heads.checked_mul(size) == Some(width) && [-1, 3].contains(&int(norm, "axis", -1));
    (is_by_head && int(norm, "p", 2) == 2).then_some(())?;
    Some(Norm { merge: links.producer(id?)?, heads: norm.input_id(0)?, sizes: [heads, size] })
}
