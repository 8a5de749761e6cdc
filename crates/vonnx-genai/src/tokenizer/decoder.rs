//! Turns tokens into text as they arrive.

use std::sync::Arc;

use vonnx_engine::Result;

use super::vocabulary::Vocabulary;

/// Tokens may continue a prompt, so the first keeps its space. The space that encoding puts after a special token goes.
pub struct Decoder {
    vocabulary: Arc<Vocabulary>,
    skips_special_tokens: bool,
    /// The start of a character whose end is yet to come.
    pending: Vec<u8>,
    tokens_seen: u64,
    drops_a_space: bool,
}

impl Decoder {
    pub(super) fn new(vocabulary: Arc<Vocabulary>, skips_special_tokens: bool) -> Decoder {
        Decoder { vocabulary, skips_special_tokens, pending: Vec::new(), tokens_seen: 0, drops_a_space: false }
    }

    /// The text that this token completes, which may be none.
    pub fn push(&mut self, token: i32) -> Result<String> {
        let piece = self.vocabulary.piece(token)?;
        let bytes = match piece.is_special {
            true if self.skips_special_tokens => &[],
            false if self.drops_a_space => piece.bytes.strip_prefix(b" ").unwrap_or(&piece.bytes),
            _ => &piece.bytes[..],
        };
        self.pending.extend(bytes);
        let Vocabulary { spaces_first_text, spaces_every_text, .. } = *self.vocabulary;
        self.drops_a_space = piece.is_special && (spaces_every_text || (spaces_first_text && self.tokens_seen == 0));
        self.tokens_seen += 1;

        let last = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let complete = self.pending.len() - if may_go_on { last.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.pending[..complete]).into_owned();
        self.pending.drain(..complete);
        Ok(text)
    }

    /// U+FFFD if the tokens ended within a character, and otherwise nothing.
    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.pending).into_owned()
    }
}
