//! Moves rotary embeddings into attention, and lets the host choose between the tables for short and long contexts.
//!
//! Builders make that choice in three ways: an If on the mask's length, positions shifted into the second half of one
//! table, or the same shift left to the provider. All become an If on [`Feed::IsLong`], which holds for a whole prompt
//! however it is cut into chunks.

use std::collections::HashMap;

use vonnx_ir::{Attribute, DType, Graph, HostTensor, Node, ValueId};

use super::lengths::ATTENTION;
use super::links::{Links, constant, constant_int, input, int};
use super::{Draft, Feed};
use crate::edit::Edit;

const ROTARY: &str = "RotaryEmbedding";

/// Where attention takes its cosines. The sines follow.
const ATTENTION_TABLES: usize = 7;
/// The same for a rotary embedding, which has its positions before them.
const ROTARY_TABLES: usize = 2;
const POSITIONS: usize = 1;

fn is_rotary(node: &Node) -> bool {
    node.op_type == ROTARY && node.domain == "com.microsoft"
}

/// Feeds the condition of an If on the mask's length, and returns the most tokens for which it is false.
pub(super) fn feed_switch(draft: &mut Draft) -> Option<usize> {
    let (graph, links, mask) = (&draft.graph, Links::new(&draft.graph), draft.input(Feed::Mask)?);
    let (condition, most_short) = graph.nodes.iter().filter(|node| node.op_type == "If").find_map(|node| {
        let greater = links.made_by(graph, input(node, 0)?, "Greater")?;
        let gather = links.made_by(graph, links.uncast(graph, input(greater, 0)?), "Gather")?;
        let is_mask_length = input(links.made_by(graph, input(gather, 0)?, "Shape")?, 0) == Some(mask)
            && constant_int(graph, input(gather, 1)) == Some(1);
        let most_short = usize::try_from(constant_int(graph, input(greater, 1))?).ok()?;
        is_mask_length.then_some((input(node, 0)?, most_short))
    })?;
    let is_long = draft.add_input(Feed::IsLong, DType::Bool, Vec::new());
    draft.graph.redirect(condition, is_long);
    Some(most_short)
}

/// Replaces `positions + start * (max(positions) >= start)` by the positions, and returns `start`.
pub(super) fn unshift_positions(draft: &mut Draft) -> Option<usize> {
    let (graph, links, positions) = (&draft.graph, Links::new(&draft.graph), draft.input(Feed::Positions)?);
    let made_by = |id: Option<ValueId>, op_type| links.made_by(graph, links.uncast(graph, id?), op_type);
    let is_positions = |id: Option<ValueId>| id.is_some_and(|id| links.uncast(graph, id) == positions);
    let shifted = input(graph.nodes.iter().find(|node| is_rotary(node))?, POSITIONS);
    let sum = made_by(shifted, "Add")?;
    let shift = made_by(input(sum, 0), "Mul")?;
    let comparison = made_by(input(shift, 0), "GreaterOrEqual")?;
    let start = constant_int(graph, input(shift, 1))?;
    let matches = is_positions(input(sum, 1))
        && is_positions(input(made_by(input(comparison, 0), "ReduceMax")?, 0))
        && constant_int(graph, input(comparison, 1)) == Some(start)
        && graph.nodes.iter().all(|node| is_rotary(node) == node.reads().any(|id| Some(id) == shifted));
    let start = usize::try_from(start).ok().filter(|_| matches)?;
    draft.graph.redirect(shifted?, positions);
    Some(start)
}

/// Cuts each table at `start`, and chooses between the parts.
pub(super) fn split_tables(draft: &mut Draft, start: usize) -> Result<(), String> {
    let is_long = draft.add_input(Feed::IsLong, DType::Bool, Vec::new());
    let (graph, mut choices, mut chosen) = (&mut draft.graph, Vec::new(), HashMap::new());
    for index in 0..graph.nodes.len() {
        let first = match &graph.nodes[index] {
            node if is_rotary(node) => ROTARY_TABLES,
            node if node.op_type == ATTENTION => ATTENTION_TABLES,
            _ => continue,
        };
        for place in [first, first + 1] {
            let Some(table) = input(&graph.nodes[index], place) else { continue };
            if let std::collections::hash_map::Entry::Vacant(entry) = chosen.entry(table) {
                let parts = constant(graph, Some(table)).and_then(|table| cut(table, start)).ok_or_else(|| {
                    format!("its rotary table {:?} has no part from row {start} on", graph.value(table).name)
                })?;
                let (mut choice, [part]) = graph.new_node("", "If", &[is_long]);
                choice
                    .attributes
                    .extend(["else_branch", "then_branch"].map(String::from).into_iter().zip(parts.map(branch)));
                choices.push(choice);
                entry.insert(part);
            }
            graph.nodes[index].inputs[place] = Some(chosen[&table]);
        }
    }
    graph.nodes.splice(..0, choices);
    Ok(())
}

fn cut(table: &HostTensor, start: usize) -> Option<[HostTensor; 2]> {
    let &[rows, width] = table.shape() else { return None };
    let later_rows = rows.checked_sub(start).filter(|&rows| rows > 0)?;
    let (dtype, middle) = (table.dtype(), table.dtype().bytes_for(&[start, width])?);
    let short = HostTensor::new(dtype, vec![start, width], table.data().slice(..middle)).ok()?;
    Some([short, HostTensor::new(dtype, vec![later_rows, width], table.data().slice(middle..)).ok()?])
}

fn branch(result: HostTensor) -> Attribute {
    let mut graph = Graph::default();
    graph.outputs = vec![graph.add_constant(result)];
    Attribute::Graph(graph)
}

/// Attention can turn its queries and keys itself, as each token's position is its place in the cache.
pub(super) fn fold_into_attention(draft: &mut Draft, head_size: usize) {
    let Some(positions) = draft.input(Feed::Positions) else { return };
    let links = Links::new(&draft.graph);
    for index in 0..draft.graph.nodes.len() {
        if let Some(folded) = folded(&draft.graph, &links, &draft.graph.nodes[index], positions, head_size as i64) {
            draft.graph.nodes[index] = folded;
        }
    }
}

fn folded(graph: &Graph, links: &Links, attention: &Node, positions: ValueId, head_size: i64) -> Option<Node> {
    // Its own norms would then come before the turn, not after it.
    let is_plain = attention.inputs.iter().skip(ATTENTION_TABLES).all(Option::is_none);
    if attention.op_type != ATTENTION || int(attention, "do_rotary", 0) != 0 || !is_plain {
        return None;
    }
    let rotary = |index: usize, heads: &str| {
        let node = links.made_by(graph, input(attention, index)?, ROTARY).filter(|node| is_rotary(node))?;
        let turned = 2 * *constant(graph, input(node, ROTARY_TABLES))?.shape().get(1)? as i64;
        let fits = match int(node, "rotary_embedding_dim", 0) {
            0 => turned == head_size && [0, int(attention, heads, 0)].contains(&int(node, "num_heads", 0)),
            asked => turned == asked && int(node, "num_heads", 0) == int(attention, heads, 0),
        };
        (fits && node.inputs.len() == 4 && input(node, POSITIONS) == Some(positions)).then_some(node)
    };
    let (query, key) = (rotary(0, "num_heads")?, rotary(1, "kv_num_heads")?);
    let interleaved = int(query, "interleaved", 0);
    if query.inputs[ROTARY_TABLES..] != key.inputs[ROTARY_TABLES..] || interleaved != int(key, "interleaved", 0) {
        return None;
    }
    let mut folded = attention.clone();
    folded.inputs.resize(ATTENTION_TABLES, None);
    folded.inputs.extend(&query.inputs[ROTARY_TABLES..]);
    (folded.inputs[0], folded.inputs[1]) = (query.inputs[0], key.inputs[0]);
    folded.attributes.insert("do_rotary".into(), Attribute::Int(1));
    folded.attributes.insert("rotary_interleaved".into(), Attribute::Int(interleaved));
    Some(folded)
}
