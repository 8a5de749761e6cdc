//! Gives GroupQueryAttention its lengths directly, so that a step's shapes do not change with them.

use super::{Decoder, Feed, batch_axis};
use crate::ops::group_query::{GROUP_QUERY_ATTENTION, LAST_POSITIONS, PAST_KEY, PAST_VALUE, TOTAL_LENGTH};
use crate::passes::links::{Links, is};
use crate::{Attribute, DType, Graph, Node};

impl Decoder {
    /// A layer with a local window may keep only that much. With a whole cache it gives the same, and can be rewound.
    pub fn widen_windowed_caches(&mut self) {
        attentions(&mut self.graph).for_each(|node| drop(node.attributes.remove("sliding_window_cache")));
    }

    /// Replaces the subgraph that counts the attention mask by [`Feed::LastPositions`], or says why it cannot. Each
    /// of the states that are `caches` then keeps its capacity, and may be written in place.
    pub fn feed_lengths(&mut self, caches: &[usize]) -> Result<(), &'static str> {
        let mut changed = self.clone();
        let Some(&first) = caches.first() else {
            return self.input(Feed::Mask).map_or(Ok(()), |_| Err("it needs the attention mask"));
        };
        let first_past = self.input(Feed::Past(first)).ok_or("nothing reads its first cache")?;
        let last_positions = changed.add_input(Feed::LastPositions, DType::I32, vec![batch_axis()]);
        let (mut shape, [capacity]) = changed.graph.new_node("Shape", &[first_past]);
        shape.attributes.extend([("start".into(), Attribute::Int(2)), ("end".into(), Attribute::Int(3))]);
        for node in attentions(&mut changed.graph).filter(|node| node.inputs.len() > TOTAL_LENGTH) {
            node.inputs[LAST_POSITIONS] = Some(last_positions);
            node.inputs[TOTAL_LENGTH] = Some(capacity);
        }
        changed.prune();

        let links = Links::new(&changed.graph);
        let is_only_attended = |index: usize| {
            let present = changed.graph.outputs[1 + index];
            let (past, node) =
                (changed.input(Feed::Past(index))?, links.made_by(Some(present), GROUP_QUERY_ATTENTION)?);
            let is_pair = |(from, to)| node.input_id(from) == Some(past) && node.output_id(to) == Some(present);
            let is_cache = [(PAST_KEY, 1), (PAST_VALUE, 2)].into_iter().any(is_pair);
            Some(is_cache && links.has_one_reader(past) && links.has_one_reader(present))
        };
        if !caches.iter().all(|&index| is_only_attended(index) == Some(true)) {
            return Err("something other than GroupQueryAttention reads or writes a cache");
        }
        if changed.input(Feed::Mask).is_some() {
            return Err("something other than GroupQueryAttention needs the attention mask");
        }
        changed.graph.nodes.insert(0, shape);
        *self = changed;
        Ok(())
    }
}

fn attentions(graph: &mut Graph) -> impl Iterator<Item = &mut Node> {
    graph.nodes.iter_mut().filter(|node| is(node, GROUP_QUERY_ATTENTION))
}
