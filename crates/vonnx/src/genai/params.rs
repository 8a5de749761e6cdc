//! How tokens are chosen, and when generation ends.

use vonnx_genai::text::Search;

use super::Model;
use crate::{Error, Result};

/// Search options. [`Generator::new`](super::Generator::new) refuses values that are out of range.
#[derive(Clone, Debug)]
#[must_use]
pub struct GeneratorParams(pub(super) Search);

impl GeneratorParams {
    /// The options in the model's folder.
    pub fn new(model: &Model) -> Self {
        GeneratorParams(model.inner.search())
    }

    /// Generates this many sequences at once.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self(Search { batch_size, ..self.0 })
    }

    /// Stops at this many tokens, the prompt's included.
    pub fn max_length(self, max_length: usize) -> Self {
        Self(Search { max_length, ..self.0 })
    }

    /// Lets no sequence end with fewer tokens than this, the prompt's included.
    pub fn min_length(self, min_length: usize) -> Self {
        Self(Search { min_length, ..self.0 })
    }

    /// Whether tokens are drawn at random. Otherwise the likeliest is taken.
    pub fn do_sample(self, do_sample: bool) -> Self {
        Self(Search { do_sample, ..self.0 })
    }

    /// Divides the logits before a token is drawn.
    pub fn temperature(self, temperature: f32) -> Self {
        Self(Search { temperature, ..self.0 })
    }

    /// Draws among this many of the likeliest tokens, or among all for 0.
    pub fn top_k(self, top_k: usize) -> Self {
        Self(Search { top_k, ..self.0 })
    }

    /// Draws among the likeliest tokens that together have this probability.
    pub fn top_p(self, top_p: f32) -> Self {
        Self(Search { top_p, ..self.0 })
    }

    /// Above 1, makes the tokens that a sequence already has less likely.
    pub fn repetition_penalty(self, repetition_penalty: f32) -> Self {
        Self(Search { repetition_penalty, ..self.0 })
    }

    /// Makes the draws repeat.
    pub fn random_seed(self, seed: u64) -> Self {
        Self(Search { random_seed: Some(seed), ..self.0 })
    }

    /// Sets any option by its name in `genai_config.json`, with 0 or 1 for a flag. One that is not supported is refused.
    pub fn set(mut self, name: &str, value: f64) -> Result<Self> {
        self.0.set(name, value).map_err(Error::from_engine)?;
        Ok(self)
    }

    /// The value of an option, as [`GeneratorParams::set`] takes it.
    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).map_err(Error::from_engine)
    }
}
