//! Text to tokens and back, and conversations to text, as a model folder's files describe.

mod chat;
mod decoder;
mod jinja;
mod nesting;
mod python_json;
mod vocabulary;

use std::path::Path;
use std::sync::Arc;

use vonnx_engine::Result;

pub use self::chat::{Chat, ChatTemplates};
pub use self::decoder::Decoder;
use self::vocabulary::Vocabulary;

/// The files that a tokenizer may read.
pub const FILES: [&str; 5] =
    [vocabulary::FILE, chat::CONFIG, chat::OLD_SPECIAL_TOKENS, chat::TEMPLATE, chat::PROCESSOR_TEMPLATE];

/// Clones share the vocabulary. It starts no threads.
#[derive(Clone)]
pub struct Tokenizer {
    vocabulary: Arc<Vocabulary>,
    pub templates: Arc<ChatTemplates>,
    /// Whether encoding adds what the model expects around a text, such as a first token. Chat templates write those.
    pub add_special_tokens: bool,
    pub skip_special_tokens: bool,
}

impl Tokenizer {
    pub fn open(folder: &Path) -> Result<Tokenizer> {
        Ok(Tokenizer {
            vocabulary: Arc::new(Vocabulary::read(folder)?),
            templates: Arc::new(ChatTemplates::read(folder)?),
            add_special_tokens: false,
            skip_special_tokens: true,
        })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        self.vocabulary.encode(text, self.add_special_tokens)
    }

    /// The token that is spelled so in the vocabulary.
    pub fn token_id(&self, spelling: &str) -> Option<i32> {
        self.vocabulary.id(spelling)
    }

    pub fn decoder(&self) -> Decoder {
        Decoder::new(self.vocabulary.clone(), self.skip_special_tokens)
    }

    pub fn decode(&self, tokens: &[i32]) -> Result<String> {
        let mut decoder = self.decoder();
        let text = tokens.iter().map(|&token| decoder.push(token)).collect::<Result<String>>()?;
        Ok(text + &decoder.finish())
    }
}
