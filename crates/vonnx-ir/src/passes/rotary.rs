//! `attention(rotate(q), rotate(k), v)` becomes an attention that rotates for itself, as it writes the cache.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::Attribute;
use crate::miss::{Match, Mismatch, require};
use crate::ops::group_query::{COSINES, EMBEDDING_HEADS, GROUP_QUERY_ATTENTION, KEY_NORM, POSITIONS, SINES};
use crate::ops::rotary::{ROTARY_EMBEDDING, table_and_position_inputs};

pub(super) const PASS: Pass = Pass { name: "rotary embedding into attention", anchors: &[GROUP_QUERY_ATTENTION], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let attention = &links.graph.nodes[index];
    let [Some(query), Some(key)] = [0, 1].map(|at| links.made_by(attention.input_id(at), ROTARY_EMBEDDING)) else {
        return Err(Mismatch::Unrelated);
    };
    require(int(attention, "do_rotary", 0) == 0, "attention rotates them a second time")?;
    require(attention.input_id(KEY_NORM).is_none(), "attention normalises them after they are rotated")?;
    let shared = ["interleaved", "rotary_embedding_dim"];
    let is_alike = query.domain == key.domain
        && query.inputs[1..] == key.inputs[1..]
        && shared.iter().all(|name| int(query, name, 0) == int(key, name, 0));
    require(is_alike, "the queries and the keys are rotated differently")?;
    let heads = [query, key].map(|node| int(node, "num_heads", 0));
    let own_heads = ["num_heads", "kv_num_heads"].map(|name| int(attention, name, 0));
    require(heads == own_heads || heads == [0, 0], "the embeddings have other heads than attention has")?;

    let mut fused = attention.clone();
    fused.is_internal = true;
    fused.inputs.resize(fused.inputs.len().max(POSITIONS + 1), None);
    (fused.inputs[0], fused.inputs[1]) = (query.inputs[0], key.inputs[0]);
    for (to, from) in [COSINES, SINES, POSITIONS].into_iter().zip(table_and_position_inputs(query)) {
        fused.inputs[to] = query.input_id(from);
    }
    fused.attributes.insert(EMBEDDING_HEADS.to_owned(), Attribute::Int(heads[0]));
    fused.attributes.extend(shared.map(|name| (name.to_owned(), Attribute::Int(int(query, name, 0)))));
    Ok(Box::new(move |graph, _| graph.nodes[index] = fused))
}
