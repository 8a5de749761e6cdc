//! Text to tokens and back.

use std::fmt;

use vonnx_genai::tokenizer;

use super::{Chat, Config, Model};
use crate::{Error, Result};

/// A model's tokenizer and chat template. It holds no device, and its clones share the vocabulary.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizer::Tokenizer,
    pad_token_id: i32,
}

impl Tokenizer {
    /// Reads the tokenizer in the model's folder.
    pub fn new(model: &Model) -> Result<Tokenizer> {
        Tokenizer::from_config(model.config())
    }

    /// The same, without loading the model.
    pub fn from_config(config: &Config) -> Result<Tokenizer> {
        let inner = tokenizer::Tokenizer::open(&config.folder).map_err(Error::from_engine)?;
        Ok(Tokenizer { inner, pad_token_id: config.pad_token_id() })
    }

    /// Whether encoding adds tokens such as the first one. It does not by default, as chat templates write those.
    #[must_use]
    pub fn add_special_tokens(mut self, enabled: bool) -> Self {
        self.inner.add_special_tokens = enabled;
        self
    }

    /// Whether decoding leaves out special tokens, as it does by default.
    #[must_use]
    pub fn skip_special_tokens(mut self, enabled: bool) -> Self {
        self.inner.skip_special_tokens = enabled;
        self
    }

    /// The text's tokens. Special tokens that it spells out become those tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        self.inner.encode(text).map_err(Error::from_engine)
    }

    /// A row of tokens for each text, padded at its end to the length of the longest.
    pub fn encode_batch(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<i32>>> {
        let mut rows = texts.iter().map(|text| self.encode(text.as_ref())).collect::<Result<Vec<_>>>()?;
        let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
        rows.iter_mut().for_each(|row| row.resize(longest, self.pad_token_id));
        Ok(rows)
    }

    /// The tokens' text. Bytes that make no character become U+FFFD.
    pub fn decode(&self, tokens: &[i32]) -> Result<String> {
        self.inner.decode(tokens).map_err(Error::from_engine)
    }

    /// The token that the vocabulary spells so, such as `<|im_end|>`.
    pub fn to_token_id(&self, spelling: &str) -> Option<i32> {
        self.inner.token_id(spelling)
    }

    /// A decoder for one sequence's tokens as they are generated.
    pub fn create_stream(&self) -> TokenizerStream {
        TokenizerStream(self.inner.decoder())
    }

    /// The conversation as the text that the model was trained on, ready for [`Tokenizer::encode`].
    pub fn apply_chat_template(&self, chat: &Chat) -> Result<String> {
        self.inner.templates.render(&chat.0).map_err(Error::from_engine)
    }
}

/// Decodes a token at a time. Its pieces add up to what [`Tokenizer::decode`] gives.
pub struct TokenizerStream(tokenizer::Decoder);

impl TokenizerStream {
    /// The text that this token completes. It is empty while a character is split between tokens.
    pub fn decode(&mut self, token: i32) -> Result<String> {
        self.0.push(token).map_err(Error::from_engine)
    }

    /// U+FFFD if the tokens ended within a character, and otherwise nothing.
    pub fn finish(self) -> String {
        self.0.finish()
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("add_special_tokens", &self.inner.add_special_tokens)
            .field("skip_special_tokens", &self.inner.skip_special_tokens)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for TokenizerStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenizerStream").finish_non_exhaustive()
    }
}
