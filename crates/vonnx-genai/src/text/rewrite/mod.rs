//! Asks for the passes that turn a folder's graph into one step of generation.

mod signature;

pub(super) use vonnx_ir::passes::decoder::Feed;
use vonnx_ir::passes::decoder::{Decoder, batch_axis, keep_latest_states, token_axis};
use vonnx_ir::{DType, Graph};

use super::Config;
use super::embedding::Embedding;
use crate::search;
use crate::state::{Kind, Layout};
use signature::Signature;

// The step's outputs. The presents are in the order of the states.
pub(super) const TOKENS: usize = 0;
pub(super) const LOGITS: usize = 1;
pub(super) const FIRST_PRESENT: usize = 2;

/// How to run the step.
pub(super) struct Interface {
    /// One for each input before the sampler's.
    pub feeds: Vec<(Feed, DType)>,
    pub states: Vec<Layout>,
    /// No cache is copied and there is no mask, so the step's shapes do not change with the sequences' length.
    pub writes_in_place: bool,
    /// Padding leaves no trace in its state.
    pub takes_padding: bool,
    /// A sequence of this many tokens or more uses other rotary tables, for its earlier tokens too.
    pub long_context_from: Option<usize>,
    pub embedding: Option<Embedding>,
}

/// `staged` names the inputs that another graph may make from the tokens.
pub(super) fn rewrite(graph: &mut Graph, config: &Config, staged: &[String]) -> Result<Interface, String> {
    keep_latest_states(graph);
    let Signature { feeds, mut states, logits, presents } = Signature::read(graph, config, staged)?;
    graph.outputs = [&[logits], &presents[..]].concat();
    let mut decoder = Decoder::new(std::mem::take(graph), feeds);

    let long_context_from = decoder.feed_long_context(config.long_rotary_start)?.map(|most_short| most_short + 1);
    decoder.widen_windowed_caches();
    let caches = Vec::from_iter((0..states.len()).filter(|&index| states[index].kind != Kind::Recurrent));
    let fed = decoder.feed_lengths(&caches, config.context_length);
    let windows = fed.inspect_err(|why| tracing::info!("the cache is copied at each step: {why}")).ok();
    let writes_in_place = windows.is_some();
    for (&index, window) in caches.iter().zip(windows.into_iter().flatten()) {
        states[index].kind = window.map_or(Kind::InPlaceCache, Kind::WindowCache);
        let past = decoder.input(Feed::Past(index)).expect("its lengths were fed");
        decoder.graph.values[past.0].shape = Some(states[index].declared(&batch_axis()));
    }
    let takes_padding = states.iter().all(|state| state.kind.is_in_place());
    let embedding = decoder.feed_embeddings().as_ref().map(Embedding::new);
    decoder.keep_last_token();

    let feeds = decoder.typed_feeds();
    *graph = decoder.graph;
    let tokens = search::add_to(graph, graph.outputs[0]);
    graph.outputs.insert(TOKENS, tokens);
    Ok(Interface { feeds, states, writes_in_place, takes_padding, long_context_from, embedding })
}
