//! Turns the graph of a language model into one step of generation, which has other inputs.
//!
//! Each pass applies only where it recognises all that it changes. A graph of another form runs as it is, with an
//! attention mask and a cache that is copied at each step.

mod embedding;
mod history;
mod last_token;
mod lengths;
mod long_context;

pub use history::keep_latest_states;

use super::dead_code;
use crate::{DType, DeclaredDim, Graph, ValueId};

/// What an input of the step is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    Ids,
    Embeddings,
    /// The output with this index of the graph that embeds a vision-language model's tokens.
    Staged(usize),
    Mask,
    Positions,
    /// The positions three times over, since text has no rows and columns of its own as a picture has.
    SpatialPositions,
    /// For each sequence, the position of the step's last token.
    LastPositions,
    /// The same, less the tokens that the caches of sliding windows have forgotten.
    LastWindowRows,
    /// Whether to use the rotary tables for long contexts.
    IsLong,
    NeedsLogits,
    /// The state with this index.
    Past(usize),
}

/// A graph on its way to being the step. Its first output is the logits, and each other is the next value of a state.
#[derive(Clone)]
pub struct Decoder {
    pub graph: Graph,
    /// One for each input.
    pub feeds: Vec<Feed>,
}

impl Decoder {
    pub fn new(graph: Graph, feeds: Vec<Feed>) -> Decoder {
        let mut decoder = Decoder { graph, feeds };
        decoder.prune();
        decoder
    }

    pub fn input(&self, feed: Feed) -> Option<ValueId> {
        self.feeds.iter().position(|&other| other == feed).map(|index| self.graph.inputs[index])
    }

    /// Each input's feed and type. Whoever chose the feeds has checked that those are known.
    pub fn typed_feeds(&self) -> Vec<(Feed, DType)> {
        let dtypes = self.graph.inputs.iter().map(|&id| self.graph.value(id).dtype.expect("each input has a type"));
        self.feeds.iter().copied().zip(dtypes).collect()
    }

    fn add_input(&mut self, feed: Feed, dtype: DType, shape: Vec<DeclaredDim>) -> ValueId {
        self.input(feed).unwrap_or_else(|| {
            self.feeds.push(feed);
            self.graph.add_input(&format!("{feed:?}"), dtype, shape)
        })
    }

    /// Drops the nodes and inputs that no output depends on.
    fn prune(&mut self) {
        let needed = dead_code::remove(&mut self.graph);
        let inputs = self.feeds.iter().copied().zip(self.graph.inputs.iter().copied());
        (self.feeds, self.graph.inputs) = inputs.filter(|(_, id)| needed[id.0]).unzip();
    }
}

pub fn batch_axis() -> DeclaredDim {
    DeclaredDim::Named("batch".into())
}

pub fn token_axis() -> DeclaredDim {
    DeclaredDim::Named("tokens".into())
}
