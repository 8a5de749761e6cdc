//! Lets the host choose between the rotary tables for short and long contexts.
//!
//! Builders make that choice in three ways: an If on the mask's length, positions shifted into the second half of one
//! table, or the same shift left to the provider. All become an If on [`Feed::IsLong`], which holds for a whole prompt
//! however it is cut into chunks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{Decoder, Feed};
use crate::ops::group_query::{COSINES, GROUP_QUERY_ATTENTION, SINES};
use crate::ops::rotary::{ROTARY_EMBEDDING, table_and_position_inputs};
use crate::passes::links::{Links, is};
use crate::{Attribute, DType, Graph, HostTensor, ValueId};

impl Decoder {
    /// Returns the most tokens for which the short tables are used, if there are two kinds. `provider_shift` is the row
    /// at which the long ones start, if the graph leaves the choice to its provider.
    pub fn feed_long_context(&mut self, provider_shift: Option<usize>) -> Result<Option<usize>, String> {
        let switch = self.feed_switch();
        let shift = self.unshift_positions().or(provider_shift);
        if let Some(start) = shift {
            self.split_tables(start)?;
        }
        self.prune();
        Ok(switch.or(shift))
    }

    /// Feeds the condition of an If on the mask's length, and returns the most tokens for which it is false.
    fn feed_switch(&mut self) -> Option<usize> {
        let (links, mask) = (Links::new(&self.graph), self.input(Feed::Mask)?);
        let (condition, most_short) = self.graph.nodes.iter().filter(|node| is(node, "If")).find_map(|node| {
            let greater = links.made_by(node.input_id(0), "Greater")?;
            let gather = links.made_by(links.uncast(greater.input_id(0)), "Gather")?;
            let is_mask_length = links.made_by(gather.input_id(0), "Shape")?.input_id(0) == Some(mask)
                && links.constant_int(gather.input_id(1)) == Some(1);
            let most_short = usize::try_from(links.constant_int(greater.input_id(1))?).ok()?;
            is_mask_length.then_some((node.input_id(0)?, most_short))
        })?;
        let is_long = self.add_input(Feed::IsLong, DType::Bool, Vec::new());
        self.graph.redirect(condition, is_long);
        Some(most_short)
    }

    /// Replaces `positions + start * (max(positions) >= start)` by the positions, and returns `start`.
    fn unshift_positions(&mut self) -> Option<usize> {
        let (nodes, links, positions) = (&self.graph.nodes, Links::new(&self.graph), self.input(Feed::Positions)?);
        let made_by = |id: Option<ValueId>, op_type| links.made_by(links.uncast(id), op_type);
        let is_positions = |id: Option<ValueId>| links.uncast(id) == Some(positions);
        let rotary = nodes.iter().find(|node| is(node, ROTARY_EMBEDDING))?;
        let shifted = rotary.input_id(table_and_position_inputs(rotary)[2]);
        let sum = made_by(shifted, "Add")?;
        let shift = made_by(sum.input_id(0), "Mul")?;
        let comparison = made_by(shift.input_id(0), "GreaterOrEqual")?;
        let start = links.constant_int(shift.input_id(1))?;
        let matches = is_positions(sum.input_id(1))
            && is_positions(made_by(comparison.input_id(0), "ReduceMax")?.input_id(0))
            && links.constant_int(comparison.input_id(1)) == Some(start)
            && nodes.iter().all(|node| is(node, ROTARY_EMBEDDING) == node.reads().any(|id| Some(id) == shifted));
        let start = usize::try_from(start).ok().filter(|_| matches)?;
        self.graph.redirect(shifted?, positions);
        Some(start)
    }

    /// Cuts each table at `start`, and chooses between the parts.
    fn split_tables(&mut self, start: usize) -> Result<(), String> {
        let is_long = self.add_input(Feed::IsLong, DType::Bool, Vec::new());
        let (graph, mut choices, mut chosen) = (&mut self.graph, Vec::new(), HashMap::new());
        for index in 0..graph.nodes.len() {
            let places = match (&graph.nodes[index], table_and_position_inputs(&graph.nodes[index])) {
                (node, [cosines, sines, _]) if is(node, ROTARY_EMBEDDING) => [cosines, sines],
                (node, _) if is(node, GROUP_QUERY_ATTENTION) => [COSINES, SINES],
                _ => continue,
            };
            for place in places {
                let Some(table) = graph.nodes[index].input_id(place) else { continue };
                if let Entry::Vacant(entry) = chosen.entry(table) {
                    let value = graph.value(table);
                    let missing = || format!("its rotary table {:?} has no part from row {start} on", value.name);
                    let parts = value.constant.as_ref().and_then(|table| cut(table, start)).ok_or_else(missing)?;
                    let (mut choice, [part]) = graph.new_node("If", &[is_long]);
                    let names = ["else_branch", "then_branch"].map(String::from);
                    choice.attributes.extend(names.into_iter().zip(parts.map(branch)));
                    choices.push(choice);
                    entry.insert(part);
                }
                graph.nodes[index].inputs[place] = Some(chosen[&table]);
            }
        }
        graph.nodes.splice(..0, choices);
        Ok(())
    }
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
