//! Turns the graph of a language model into one step of generation, which has other inputs.
//!
//! Each pass applies only where it recognises all that it changes. A graph of another form runs as it is, with an
//! attention mask and a cache that is copied at each step.

mod embedding;
mod last_token;
mod lengths;
mod long_context;

use super::dead_code;
use crate::{DType, DeclaredDim, Graph, ValueId};

/// What an input of the step is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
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
