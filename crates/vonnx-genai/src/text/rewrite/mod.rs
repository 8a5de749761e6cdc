//! Turns a folder's graph into one step of generation.
//!
//! Each rewrite applies only where it recognises all that it changes. A graph of another form runs as it is, with an
//! attention mask and a cache that is copied at each step.

mod lengths;
mod links;
mod logits;
mod packing;
mod rotary;
mod signature;

use vonnx_ir::{DType, DeclaredDim, Graph, ValueId};

use super::embedding::Embedding;
use super::{Config, sampler};
use crate::edit::Edit;
use links::{Links, int};
use signature::Signature;
pub(super) use signature::State;

// The step's outputs. The presents are in the order of the states.
pub(super) const TOKENS: usize = 0;
pub(super) const LOGITS: usize = 1;
pub(super) const FIRST_PRESENT: usize = 2;

/// What an input of the step is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    Ids,
    Embeddings,
    Mask,
    Positions,
    /// For each sequence, the position of the step's last token.
    LastPositions,
    /// Whether to use the rotary tables for long contexts.
    IsLong,
    NeedsLogits,
    /// The state with this index.
    Past(usize),
}

/// How to run the step.
pub(super) struct Interface {
    /// One for each input before the sampler's.
    pub feeds: Vec<(Feed, DType)>,
    pub states: Vec<State>,
    /// Each present has its past's capacity and may share its memory. Otherwise it is longer by the step's tokens.
    pub writes_in_place: bool,
    /// It can be told which tokens are padding, and where the others stand.
    pub takes_padding: bool,
    /// A sequence of this many tokens or more uses other rotary tables, for its earlier tokens too.
    pub long_context_from: Option<usize>,
    pub embedding: Option<Embedding>,
}

/// A graph on its way to being the step. Its inputs so far are those of `feeds`.
#[derive(Clone)]
struct Draft {
    graph: Graph,
    feeds: Vec<Feed>,
}

impl Draft {
    fn input(&self, feed: Feed) -> Option<ValueId> {
        self.feeds.iter().position(|&other| other == feed).map(|index| self.graph.inputs[index])
    }

    fn add_input(&mut self, feed: Feed, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId {
        self.input(feed).unwrap_or_else(|| {
            self.feeds.push(feed);
            self.graph.add_input(&format!("{feed:?}"), dtype, shape)
        })
    }

    /// Drops the nodes and inputs that no output depends on.
    fn prune(&mut self) {
        let mut needed = vec![false; self.graph.values.len()];
        self.graph.outputs.iter().for_each(|id| needed[id.0] = true);
        self.graph.nodes.reverse();
        self.graph.nodes.retain(|node| {
            let is_needed = node.outputs.iter().flatten().any(|id| needed[id.0]);
            node.reads().for_each(|id| needed[id.0] |= is_needed);
            is_needed
        });
        self.graph.nodes.reverse();
        let inputs = self.feeds.iter().copied().zip(self.graph.inputs.iter().copied());
        (self.feeds, self.graph.inputs) = inputs.filter(|(_, id)| needed[id.0]).unzip();
    }
}

fn batch_axis() -> DeclaredDim {
    DeclaredDim::Named("batch".into())
}

fn token_axis() -> DeclaredDim {
    DeclaredDim::Named("tokens".into())
}

pub(super) fn rewrite(graph: &mut Graph, config: &Config) -> Result<Interface, String> {
    let Signature { feeds, states, logits, presents } = Signature::read(graph, config)?;
    graph.outputs = [&[logits], &presents[..]].concat();
    let mut draft = Draft { graph: std::mem::take(graph), feeds };
    draft.prune();

    let switch = rotary::feed_switch(&mut draft);
    let shift = rotary::unshift_positions(&mut draft).or(config.long_rotary_start);
    lengths::widen_windowed_caches(&mut draft.graph);
    let writes_in_place = lengths::feed_directly(&mut draft, &presents);
    if writes_in_place {
        rotary::fold_into_attention(&mut draft, config.head_size);
        draft.prune();
        packing::pack_projections(&mut draft.graph);
    }
    if let Some(start) = shift {
        rotary::split_tables(&mut draft, start)?;
    }
    draft.prune();
    let embedding = move_embedding_to_host(&mut draft);
    let logits = logits::keep_last_rows(&mut draft, logits);
    draft.graph.outputs[0] = logits;
    draft.prune();

    let counts_positions = draft.graph.nodes.iter().any(|node| node.op_type == lengths::ATTENTION);
    let knows_positions = counts_positions || draft.input(Feed::Positions).is_some();
    let takes_padding = writes_in_place || (knows_positions && draft.input(Feed::Mask).is_some());

    *graph = draft.graph;
    let dtypes = graph.inputs.iter().map(|&id| graph.value(id).dtype.expect("the signature has checked it"));
    let feeds = draft.feeds.into_iter().zip(dtypes).collect();
    let tokens = sampler::add_to(graph, logits);
    graph.outputs.insert(TOKENS, tokens);
    let long_context_from = switch.or(shift).map(|most_short| most_short + 1);
    Ok(Interface { feeds, states, writes_in_place, takes_padding, long_context_from, embedding })
}

/// A table that the head shares stays on the GPU, where it has to be anyway.
fn move_embedding_to_host(draft: &mut Draft) -> Option<Embedding> {
    let (ids, links) = (draft.input(Feed::Ids)?, Links::new(&draft.graph));
    let (looked_up, table) = draft.graph.nodes.iter().find_map(|node| {
        let (&[Some(table), indices], &[Some(output)]) = (&node.inputs[..], &node.outputs[..]) else { return None };
        let is_lookup = node.op_type == "Gather" && indices == Some(ids) && int(node, "axis", 0) == 0;
        let table = draft.graph.value(table).constant.clone().filter(|_| is_lookup && links.has_one_reader(table))?;
        (table.dtype().is_float() && table.shape().len() == 2 && table.count() > 0).then_some((output, table))
    })?;
    let shape = vec![batch_axis(), token_axis(), DeclaredDim::Fixed(table.shape()[1])];
    let embeddings = draft.add_input(Feed::Embeddings, table.dtype(), shape);
    draft.graph.redirect(looked_up, embeddings);
    Some(Embedding::new(&table))
}
