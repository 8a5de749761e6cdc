//! How tokens are chosen, and when sequences end. It sees only logits and tokens, and knows nothing of a model's layers.

mod options;
mod sampler;

use vonnx_engine::{Error, Result};

pub use options::{MAX_COUNT, Search};
pub use sampler::{Chooser, Sampler, add_to};

/// The tokens of a model, as far as a search needs to know them.
#[derive(Clone, Debug)]
pub struct Vocabulary {
    pub size: usize,
    pub pad: i32,
    pub ends: Vec<i32>,
}

impl Vocabulary {
    /// `None` for a number outside the vocabulary, as a pad token or an end token may be.
    pub fn index(&self, token: i32) -> Option<usize> {
        usize::try_from(token).ok().filter(|&index| index < self.size)
    }
}

/// Which sequences of a batch have chosen an end token.
pub struct Endings(Vec<bool>);

impl Endings {
    pub fn new(batch: usize) -> Endings {
        Endings(vec![false; batch])
    }

    pub fn all(&self) -> bool {
        !self.0.contains(&false)
    }

    pub fn clear(&mut self) {
        self.0.fill(false);
    }

    /// Takes the sampler's tokens, and puts the pad token in place of those whose sequence had ended before.
    pub fn accept(&mut self, mut tokens: Vec<i32>, vocabulary: &Vocabulary) -> Result<Vec<i32>> {
        if let Some(index) = tokens.iter().zip(&self.0).position(|(&token, &ended)| token < 0 && !ended) {
            return Err(Error::Model(format!("every logit of sequence {index} is NaN or minus infinity")));
        }
        for (token, ended) in tokens.iter_mut().zip(&mut self.0) {
            *token = if *ended { vocabulary.pad } else { *token };
            *ended |= vocabulary.ends.contains(token);
        }
        Ok(tokens)
    }
}
