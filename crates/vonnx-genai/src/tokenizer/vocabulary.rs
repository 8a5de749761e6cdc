//! `tokenizer.json`: how text splits into tokens, and the bytes that each token stands for.

use std::path::Path;

use tokenizers::{Decoder, DecoderWrapper};
use vonnx_engine::{Error, Result};

use crate::json;

pub const FILE: &str = "tokenizer.json";

pub struct Vocabulary {
    tokenizer: tokenizers::Tokenizer,
    is_byte_level: bool,
    has_byte_tokens: bool,
    /// Whether encoding puts a space before the text, as SentencePiece does.
    pub spaces_first_text: bool,
    /// Whether it also does after each special token.
    pub spaces_every_text: bool,
}

pub struct Piece {
    pub bytes: Vec<u8>,
    pub is_special: bool,
}

impl Vocabulary {
    pub fn read(folder: &Path) -> Result<Vocabulary> {
        let path = folder.join(FILE);
        let mut tokenizer: tokenizers::Tokenizer =
            json::read_text(&path)?.parse().map_err(|cause| json::damaged(&path, cause))?;
        // A prompt must never be cut short in silence, and padding would start the library's pool of threads.
        tokenizer.with_padding(None).with_truncation(None).map_err(failure)?;
        // The library's cache of words belongs to the thread, and would outlast the tokenizer.
        let mut uncached = tokenizer.get_model().clone();
        uncached.resize_cache(0);
        tokenizer.with_model(uncached);

        let uses = |test: fn(&DecoderWrapper) -> bool| tokenizer.get_decoder().is_some_and(|root| any_step(root, test));
        let mut vocabulary = Vocabulary {
            is_byte_level: uses(|step| matches!(step, DecoderWrapper::ByteLevel(_))),
            has_byte_tokens: uses(|step| matches!(step, DecoderWrapper::ByteFallback(_))),
            spaces_first_text: false,
            spaces_every_text: false,
            tokenizer,
        };
        // The files have many ways to ask for that space, so it is found by trial.
        let added = vocabulary.tokenizer.get_added_tokens_decoder();
        let special = added.values().filter(|token| token.special).map(|token| &token.content).min();
        vocabulary.spaces_first_text = vocabulary.adds_a_space_after("");
        vocabulary.spaces_every_text = special.is_some_and(|special| vocabulary.adds_a_space_after(special));
        Ok(vocabulary)
    }

    fn adds_a_space_after(&self, special: &str) -> bool {
        let tokens = self.encode(&format!("{special}a"), false).unwrap_or_default();
        let mut pieces = tokens.iter().filter_map(|&token| self.piece(token).ok());
        pieces.find(|piece| !piece.is_special).is_some_and(|piece| piece.bytes.starts_with(b" "))
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<i32>> {
        let encoding = self.tokenizer.encode_fast(text, add_special_tokens).map_err(failure)?;
        encoding.get_ids().iter().map(|&id| i32::try_from(id).map_err(failure)).collect()
    }

    pub fn id(&self, spelling: &str) -> Option<i32> {
        self.tokenizer.token_to_id(spelling)?.try_into().ok()
    }

    /// What a token stands for in the middle of a text. Many models have more logits than tokens; those stand for nothing.
    pub fn piece(&self, token: i32) -> Result<Piece> {
        let id = u32::try_from(token).map_err(|_| Error::Invalid(format!("{token} is not a token: it is negative")))?;
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder().get(&id);
        let Some(spelling) = added.map(|added| added.content.clone()).or_else(|| self.tokenizer.id_to_token(id)) else {
            return Ok(Piece { bytes: Vec::new(), is_special: false });
        };
        let is_special = added.is_some_and(|added| added.special);
        let bytes = match byte_token(&spelling).filter(|_| self.has_byte_tokens) {
            Some(byte) => vec![byte],
            None if is_special || (self.is_byte_level && added.is_some()) => spelling.into(),
            None if self.is_byte_level => {
                spelling.chars().map(byte_of).collect::<Option<_>>().unwrap_or(spelling.into())
            }
            None => self.within_text(spelling)?.into(),
        };
        Ok(Piece { bytes, is_special })
    }

    /// Decoders treat a text's first token apart, so this one gets another before it.
    fn within_text(&self, spelling: String) -> Result<String> {
        const FIRST: &str = "a";
        let Some(decoder) = self.tokenizer.get_decoder() else {
            return Ok(format!(" {spelling}"));
        };
        let text = decoder.decode(vec![FIRST.into(), spelling]).map_err(failure)?;
        Ok(text.strip_prefix(FIRST).unwrap_or(&text).to_owned())
    }
}

fn any_step(decoder: &DecoderWrapper, test: fn(&DecoderWrapper) -> bool) -> bool {
    match decoder {
        DecoderWrapper::Sequence(steps) => steps.get_decoders().iter().any(|step| any_step(step, test)),
        single => test(single),
    }
}

/// SentencePiece spells the bytes of unknown characters as `<0xE4>`.
fn byte_token(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Byte-level vocabularies spell a visible Latin-1 byte as itself, and the others, in order, from U+0100 on.
fn byte_of(letter: char) -> Option<u8> {
    let is_visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    match u8::try_from(letter) {
        Ok(byte) => Some(byte).filter(is_visible),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_visible(byte)).nth(letter as usize - 0x100),
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Model(format!("{FILE} does not work: {cause}"))
}
