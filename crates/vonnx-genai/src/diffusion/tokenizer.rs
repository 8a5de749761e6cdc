//! CLIP's tokenizer, which gives every prompt one length.

use std::path::Path;
use std::str::FromStr;

use serde_json::{Value, json};
use tokenizers::AddedToken;
use vonnx_engine::{Error, Result};

use crate::json;

const WORD: &str = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+";
const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
const USUAL_LENGTH: usize = 77;
const LONGEST: usize = 4096;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    start: u32,
    end: u32,
    pad: u32,
    length: usize,
}

impl Tokenizer {
    pub fn open(folder: &Path) -> Result<Tokenizer> {
        let fail = |cause: String| Error::Model(format!("cannot read the tokenizer in {}: {cause}", folder.display()));
        let read = |file| json::read_if_present(&folder.join(file));
        let (config, map) = (read("tokenizer_config.json")?, read("special_tokens_map.json")?);
        // Older folders have two opinions: Stable Diffusion 2 pads with "!" by the map alone.
        let sources = if config["added_tokens_decoder"].is_object() { [&config, &map] } else { [&map, &config] };
        let special = |name: &str, default: &str| {
            let source = sources.into_iter().find(|source| !source[name].is_null());
            let source = source.or(sources.into_iter().find(|source| source.get(name).is_some())).unwrap_or(&config);
            let spelling = |token: &Value| token.as_str().or(token["content"].as_str()).map(str::to_owned);
            json::option(source, name, default.to_owned(), "a token", spelling).map_err(fail)
        };
        let specials = [
            special("bos_token", START)?,
            special("eos_token", END)?,
            special("pad_token", END)?,
            special("unk_token", END)?,
        ];

        let whole = folder.join("tokenizer.json");
        let text = if whole.exists() { json::read_text(&whole)? } else { describe(folder, &specials[3])?.to_string() };
        let mut inner = tokenizers::Tokenizer::from_str(&text).map_err(|cause| fail(cause.to_string()))?;
        inner.with_padding(None).with_truncation(None).map_err(|cause| fail(cause.to_string()))?;

        // Words that textual inversion has added follow the vocabulary in the order of their ids.
        let mut added: Vec<(u64, String)> = Vec::new();
        for (word, id) in read("added_tokens.json")?.as_object().into_iter().flatten() {
            added.push((id.as_u64().ok_or_else(|| fail(format!("the added token {word:?} has no id")))?, word.clone()));
        }
        added.sort_unstable();
        let added = added.into_iter().map(|(_, word)| AddedToken::from(word, false));
        inner.add_tokens(added).map_err(|cause| fail(cause.to_string()))?;

        let id = |token: &String| inner.token_to_id(token).ok_or_else(|| fail(format!("it has no token {token:?}")));
        let (start, end, pad) = (id(&specials[0])?, id(&specials[1])?, id(&specials[2])?);
        let specials = specials.map(|token| AddedToken::from(token, true));
        inner.add_special_tokens(specials).map_err(|cause| fail(cause.to_string()))?;
        let expected = "a whole number from 2 up";
        let length = json::option(&config, "model_max_length", USUAL_LENGTH, expected, length).map_err(fail)?;
        Ok(Tokenizer { inner, start, end, pad, length })
    }

    /// The prompt's ids between the start and end marks, cut or padded to the model's length.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode(prompt, false);
        let encoding = encoding.map_err(|cause| Error::Invalid(format!("cannot tokenize the prompt: {cause}")))?;
        let room = self.length - 2;
        if let Some(&(offset, _)) = encoding.get_offsets().get(room) {
            let rest = prompt.get(offset..).unwrap_or_default();
            tracing::warn!("the model reads only {room} tokens of a prompt, so this is left out: {rest:?}");
        }
        let words = encoding.get_ids().iter().copied().take(room);
        let ids = [self.start].into_iter().chain(words).chain([self.end]).chain(std::iter::repeat(self.pad));
        Ok(ids.take(self.length).collect())
    }
}

/// Where transformers knows no length it writes 1e30, and it reads a null or an infinity likewise.
fn length(value: &Value) -> Option<usize> {
    let length = if value.is_null() || value == "Infinity" { usize::MAX } else { json::count(value)? };
    (length >= 2).then_some(if length > LONGEST { USUAL_LENGTH } else { length })
}

/// The tokenizer.json that a vocabulary and its merges stand for.
fn describe(folder: &Path, unknown: &str) -> Result<Value> {
    let vocabulary = json::read(&folder.join("vocab.json"))?;
    let merges = json::read_text(&folder.join("merges.txt"))?;
    let merges: Vec<&str> = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    Ok(json!({
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Removed", "invert": true},
            {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
        ]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": unknown, "end_of_word_suffix": "</w>"},
    }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A folder's files, and the ids that transformers gave for some prompts. See tests/pipelines/references.py.
    #[derive(serde::Deserialize)]
    struct Case {
        files: BTreeMap<String, String>,
        ids: BTreeMap<String, Vec<u32>>,
    }

    #[test]
    fn a_value_that_is_not_understood_does_not_become_the_default() {
        let line = include_str!("../../../../tests/pipelines/tokenizers.jsonl").lines().next().unwrap();
        let (case, folder) = (serde_json::from_str::<Case>(line).unwrap(), tempfile::tempdir().unwrap());
        let open = |config: &str| {
            let own = [("tokenizer_config.json", config), ("special_tokens_map.json", "{}")];
            for (name, text) in case.files.iter().map(|(name, text)| (name.as_str(), text.as_str())).chain(own) {
                std::fs::write(folder.path().join(name), text).unwrap();
            }
            Tokenizer::open(folder.path()).map(|tokenizer| tokenizer.length).map_err(|error| error.to_string())
        };
        for (length, expected) in [("Infinity", 77), ("null", 77), ("1e30", 77), ("64.0", 64)] {
            assert_eq!(open(&format!(r#"{{"model_max_length": {length}}}"#)), Ok(expected));
        }
        assert!(open(r#"{"model_max_length": "64"}"#).unwrap_err().contains(r#"model_max_length is "64""#));
        assert!(open(r#"{"pad_token": null}"#).unwrap_err().contains("pad_token is null"));
    }

    #[test]
    fn prompts_get_the_ids_that_transformers_gives() {
        for (index, line) in include_str!("../../../../tests/pipelines/tokenizers.jsonl").lines().enumerate() {
            let (case, folder) = (serde_json::from_str::<Case>(line).unwrap(), tempfile::tempdir().unwrap());
            case.files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
            let tokenizer = Tokenizer::open(folder.path()).unwrap();
            for (prompt, ids) in &case.ids {
                assert_eq!(&tokenizer.encode(prompt).unwrap(), ids, "case {index}: {prompt:?}");
            }
        }
    }
}
