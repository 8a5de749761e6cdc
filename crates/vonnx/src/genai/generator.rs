//! Sequences that grow by a token at a time.

use std::fmt;

use vonnx_genai::text;
use vonnx_gpu::LeakOnFork;

use super::{GeneratorParams, Model};
use crate::error::ensure_not_forked;
use crate::{Error, Result};

/// A batch of sequences, with their cache on the device. A call that fails leaves the sequences as they were.
pub struct Generator(LeakOnFork<text::Generator>);

impl Generator {
    /// Empty sequences. Their cache takes memory as they grow.
    pub fn new(model: &Model, params: &GeneratorParams) -> Result<Generator> {
        ensure_not_forked()?;
        text::Generator::new(&model.inner, params.0.clone())
            .map(LeakOnFork::new)
            .map(Generator)
            .map_err(Error::from_engine)
    }

    /// Adds a prompt, or more of one, and runs the model over it.
    ///
    /// A batch takes equally many tokens for each sequence, one sequence after another, and only while it is empty.
    /// Pad tokens at either end of its prompts are not read.
    pub fn append_tokens(&mut self, tokens: &[i32]) -> Result<()> {
        self.usable()?.append_tokens(tokens).map_err(Error::from_engine)
    }

    /// Chooses a token for each sequence. One that has ended gets the pad token.
    ///
    /// The step in which the last sequence ends adds nothing to the sequences; only `next_tokens` has its tokens.
    pub fn generate_next_token(&mut self) -> Result<()> {
        self.usable()?.generate_next_token().map_err(Error::from_engine)
    }

    /// Whether every sequence has ended or has `max_length` tokens. Appending or rewinding reopens them.
    pub fn is_done(&self) -> bool {
        self.0.is_done()
    }

    /// Each sequence's latest token.
    pub fn next_tokens(&self) -> &[i32] {
        self.0.next_tokens()
    }

    /// One sequence of the batch, with its prompt.
    pub fn sequence(&self, index: usize) -> Result<&[i32]> {
        self.0.sequence(index).map_err(Error::from_engine)
    }

    /// The length of the sequences.
    pub fn token_count(&self) -> usize {
        self.0.token_count()
    }

    /// What the next tokens are chosen from, before penalties and temperature: `vocab_size` for each sequence.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        self.usable()?.logits().map_err(Error::from_engine)
    }

    /// Replaces the logits for the next tokens.
    pub fn set_logits(&mut self, logits: &[f32]) -> Result<()> {
        self.usable()?.set_logits(logits).map_err(Error::from_engine)
    }

    /// Keeps the first `length` tokens and their part of the cache. A batch can only be rewound to 0.
    ///
    /// As in onnxruntime-genai, unless tokens are appended next, generation takes back the first token that was cut.
    pub fn rewind_to(&mut self, length: usize) -> Result<()> {
        self.usable()?.rewind_to(length).map_err(Error::from_engine)
    }

    fn usable(&mut self) -> Result<&mut text::Generator> {
        self.0.usable().map_err(Error::from_gpu)
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Generator");
        fields.field("token_count", &self.token_count()).field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}
