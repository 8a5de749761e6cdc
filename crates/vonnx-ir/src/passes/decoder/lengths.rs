//! Gives GroupQueryAttention its lengths directly, so that a step's shapes do not change with them.

use std::collections::HashMap;

use super::{Decoder, Feed, batch_axis, token_axis};
use crate::ops::group_query::{
    BIAS, GROUP_QUERY_ATTENTION, LAST_POSITIONS, PAST_KEY, PAST_VALUE, POSITIONS, TOTAL_LENGTH,
};
use crate::passes::links::{Links, int, is};
use crate::{Attribute, DType, Graph, Node, ValueId};

impl Decoder {
    /// A node may ask for a cache of a window's size, which it then shifts at each step. The generator does that seldom.
    pub fn widen_windowed_caches(&mut self) {
        attentions(&mut self.graph).for_each(|node| drop(node.attributes.remove("sliding_window_cache")));
    }

    /// Replaces the subgraph that counts the attention mask by [`Feed::LastPositions`], or says why it cannot. Each
    /// of the states that are `caches` then keeps its capacity, and may be written in place.
    ///
    /// For each, it gives the most tokens that any layer sees of it, if that is below `context`. Such a cache may
    /// forget earlier tokens, and its layers get [`Feed::LastWindowRows`] instead.
    pub fn feed_lengths(&mut self, caches: &[usize], context: usize) -> Result<Vec<Option<usize>>, &'static str> {
        if caches.is_empty() {
            return self.input(Feed::Mask).map_or(Ok(Vec::new()), |_| Err("it needs the attention mask"));
        }
        let pasts: Option<Vec<ValueId>> = caches.iter().map(|&index| self.input(Feed::Past(index))).collect();
        let (pasts, links) = (pasts.ok_or("nothing reads one of its caches")?, Links::new(&self.graph));
        let seen = windows(&links, context);
        let window = |past: Option<ValueId>| *seen.get(&past?)?;

        let (mut changed, mut shapes) = (self.clone(), HashMap::new());
        for (index, node) in self.graph.nodes.iter().enumerate().filter(|(_, node)| is_attention(node)) {
            let slides = window(owner(&links, node).input_id(PAST_KEY)).is_some();
            let example = pasts.iter().find(|&&past| window(Some(past)).is_some() == slides);
            let example = *example.ok_or("a GroupQueryAttention has no cache of its own kind")?;
            let [capacity] = shapes.entry(slides).or_insert_with(|| changed.graph.new_node("Shape", &[example])).1;
            let feed = if slides { Feed::LastWindowRows } else { Feed::LastPositions };
            let last = changed.add_input(feed, DType::I32, vec![batch_axis()]);
            // Its rows no longer tell it how far to rotate.
            let needs_positions = slides && int(node, "do_rotary", 0) != 0 && node.input_id(POSITIONS).is_none();
            let positions = needs_positions
                .then(|| changed.add_input(Feed::Positions, DType::I64, vec![batch_axis(), token_axis()]));
            let inputs = &mut changed.graph.nodes[index].inputs;
            (inputs[LAST_POSITIONS], inputs[TOTAL_LENGTH]) = (Some(last), Some(capacity));
            if positions.is_some() {
                inputs.resize(inputs.len().max(POSITIONS + 1), None);
                inputs[POSITIONS] = positions;
            }
        }
        changed.prune();

        let links = Links::new(&changed.graph);
        let presents = caches.iter().map(|index| changed.graph.outputs[1 + index]);
        if !pasts.iter().zip(presents).all(|(&past, present)| is_only_attended(&links, past, present)) {
            return Err("something other than GroupQueryAttention reads or writes a cache");
        }
        if changed.input(Feed::Mask).is_some() {
            return Err("something other than GroupQueryAttention needs the attention mask");
        }
        for (mut shape, _) in [true, false].into_iter().filter_map(|slides| shapes.remove(&slides)) {
            shape.attributes.extend([("start".into(), Attribute::Int(2)), ("end".into(), Attribute::Int(3))]);
            changed.graph.nodes.insert(0, shape);
        }
        let windows = pasts.iter().map(|&past| window(Some(past))).collect();
        *self = changed;
        Ok(windows)
    }
}

fn is_attention(node: &Node) -> bool {
    is(node, GROUP_QUERY_ATTENTION) && node.inputs.len() > TOTAL_LENGTH
}

fn attentions(graph: &mut Graph) -> impl Iterator<Item = &mut Node> {
    graph.nodes.iter_mut().filter(|node| is_attention(node))
}

/// The node whose present cache this one reads as its past, as Gemma's later layers do, or else itself.
fn owner<'a>(links: &Links<'a>, node: &'a Node) -> &'a Node {
    let is_shared =
        |owner: &&Node| [1, 2].map(|at| owner.output_id(at)) == [PAST_KEY, PAST_VALUE].map(|at| node.input_id(at));
    links.made_by(node.input_id(PAST_KEY), GROUP_QUERY_ATTENTION).filter(is_shared).unwrap_or(node)
}

/// For each past, the widest window of the layers that read it, if all have one below `context`.
fn windows(links: &Links, context: usize) -> HashMap<ValueId, Option<usize>> {
    let mut windows = HashMap::new();
    for node in links.graph.nodes.iter().filter(|node| is_attention(node)) {
        // A bias has a column for every position.
        let own = usize::try_from(int(node, "local_window_size", -1)).ok().filter(|_| node.input_id(BIAS).is_none());
        let own = own.filter(|size| (1..context).contains(size));
        for past in [PAST_KEY, PAST_VALUE].into_iter().filter_map(|at| owner(links, node).input_id(at)) {
            let widest = windows.entry(past).or_insert(own);
            *widest = widest.zip(own).map(|(a, b)| a.max(b));
        }
    }
    windows
}

fn is_only_attended(links: &Links, past: ValueId, present: ValueId) -> bool {
    let Some(node) = links.made_by(Some(present), GROUP_QUERY_ATTENTION) else { return false };
    let is_pair = |(from, to)| node.input_id(from) == Some(past) && node.output_id(to) == Some(present);
    let only_reads = |other: &&Node| other.outputs.iter().skip(1).flatten().all(|&id| links.reads(id) == 0);
    let others = links.graph.nodes.iter().filter(|other| is_attention(other)).filter(only_reads);
    let sharers = others.filter(|other| std::ptr::eq(owner(links, other), node)).count();
    [(PAST_KEY, 1), (PAST_VALUE, 2)].into_iter().any(is_pair)
        && links.has_one_reader(past)
        && links.reads(present) == 1 + sharers
}
