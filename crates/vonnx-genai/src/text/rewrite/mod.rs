//! Asks for the passes that turn a folder's graph into one step of generation.

mod signature;

pub(super) use vonnx_ir::passes::decoder::Feed;
use vonnx_ir::passes::decoder::{Decoder, batch_axis, token_axis};
use vonnx_ir::{DType, Graph};

use super::embedding::Embedding;
use super::{Config, sampler};
use signature::Signature;
pub(super) use signature::State;

// The step's outputs. The presents are in the order of the states.
pub(super) const TOKENS: usize = 0;
pub(super) const LOGITS: usize = 1;
pub(super) const FIRST_PRESENT: usize = 2;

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

pub(super) fn rewrite(graph: &mut Graph, config: &Config) -> Result<Interface, String> {
    let Signature { feeds, states, logits, presents } = Signature::read(graph, config)?;
    graph.outputs = [&[logits], &presents[..]].concat();
    let mut decoder = Decoder::new(std::mem::take(graph), feeds);

    let long_context_from = decoder.feed_long_context(config.long_rotary_start)?.map(|most_short| most_short + 1);
    decoder.widen_windowed_caches();
    let fed = decoder.feed_lengths();
    let writes_in_place = fed.inspect_err(|why| tracing::info!("the cache is copied at each step: {why}")).is_ok();
    let embedding = decoder.feed_embeddings().as_ref().map(Embedding::new);
    decoder.keep_last_token();

    let knows_positions = decoder.counts_positions() || decoder.input(Feed::Positions).is_some();
    let takes_padding = writes_in_place || (knows_positions && decoder.input(Feed::Mask).is_some());

    *graph = decoder.graph;
    let dtypes = graph.inputs.iter().map(|&id| graph.value(id).dtype.expect("the signature has checked it"));
    let feeds = decoder.feeds.into_iter().zip(dtypes).collect();
    let tokens = sampler::add_to(graph, graph.outputs[0]);
    graph.outputs.insert(TOKENS, tokens);
    Ok(Interface { feeds, states, writes_in_place, takes_padding, long_context_from, embedding })
}
