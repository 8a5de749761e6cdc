//! `attention(rotate(q), rotate(k), v)` becomes an attention that rotates for itself, as it writes the cache.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch, require};
use crate::ops::group_query::{COSINES, EMBEDDING_HEADS, GROUP_QUERY_ATTENTION, KEY_NORM, POSITIONS, SINES};
use crate::ops::rotary::{ROTARY_EMBEDDING, SECTIONS, SPATIAL_EMBEDDING, SPATIAL_LAYOUT, table_and_position_inputs};
use crate::{Attribute, DType, Node};

pub(super) const PASS: Pass = Pass { name: "rotary embedding into attention", anchors: &[GROUP_QUERY_ATTENTION], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let attention = &links.graph.nodes[index];
    // Some models of 16 bits rotate in f32, between two casts.
    let dtype_of = |id| links.graph.value(id).dtype;
    let before_cast = |id, from: Option<DType>| {
        let source = links.made_by(id, "Cast").and_then(|cast| cast.input_id(0));
        source.filter(|&source| from.is_some() && dtype_of(source) == from).or(id)
    };
    let embedding = |at: usize| {
        let turned = before_cast(attention.input_id(at), Some(DType::F32));
        links.made_by(turned, ROTARY_EMBEDDING).or(links.made_by(turned, SPATIAL_EMBEDDING))
    };
    let [Some(query), Some(key)] = [0, 1].map(embedding) else { return Err(Mismatch::Unrelated) };
    require(int(attention, "do_rotary", 0) == 0, "attention rotates them a second time")?;
    require(attention.input_id(KEY_NORM).is_none(), "attention normalises them after they are rotated")?;
    let shared = ["interleaved", "rotary_embedding_dim", SPATIAL_LAYOUT];
    let sections = |node: &Node| node.ints(SECTIONS).ok().flatten().map(<[i64]>::to_vec);
    let is_scaled = |node: &Node| node.op_type == SPATIAL_EMBEDDING && node.float("scale", 1.0).ok() != Some(1.0);
    require(!is_scaled(query) && !is_scaled(key), "the embeddings scale them")?;
    let is_alike = query.domain == key.domain
        && sections(query) == sections(key)
        && query.inputs[1..] == key.inputs[1..]
        && shared.iter().all(|name| int(query, name, 0) == int(key, name, 0));
    require(is_alike, "the queries and the keys are rotated differently")?;
    let heads = [query, key].map(|node| int(node, "num_heads", 0));
    let own_heads = ["num_heads", "kv_num_heads"].map(|name| int(attention, name, 0));
    require(heads == own_heads || heads == [0, 0], "the embeddings have other heads than attention has")?;

    let mut fused = attention.clone();
    fused.is_internal = true;
    fused.inputs.resize(fused.inputs.len().max(POSITIONS + 1), None);
    (fused.inputs[0], fused.inputs[1]) =
        [query, key].map(|node| before_cast(node.input_id(0), attention.input_id(2).and_then(dtype_of))).into();
    for (to, from) in [COSINES, SINES, POSITIONS].into_iter().zip(table_and_position_inputs(query)) {
        fused.inputs[to] = query.input_id(from);
    }
    fused.attributes.insert(EMBEDDING_HEADS.to_owned(), Attribute::Int(heads[0]));
    fused.attributes.extend(shared.map(|name| (name.to_owned(), Attribute::Int(int(query, name, 0)))));
    fused.attributes.extend(sections(query).map(|sizes| (SECTIONS.to_owned(), Attribute::Ints(sizes))));
    Ok(Box::new(move |graph, _| graph.nodes[index] = fused))
}
