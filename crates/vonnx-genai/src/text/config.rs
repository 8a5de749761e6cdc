//! Reads `genai_config.json`.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use vonnx_engine::{Error, Result};

use super::export;
use crate::json::{self, misfit};
use crate::search::{MAX_COUNT, Search, Vocabulary};

const FILE_NAME: &str = "genai_config.json";

/// The sampling kernel ranks 1,024 tiles of 1,024 tokens.
pub(super) const MAX_VOCABULARY: i64 = 1 << 20;
pub(super) const MAX_WIDTH: i64 = 1 << 16;

/// Values that only other kinds of model have.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("model.encoder", "an encoder"),
    ("model.decoder.pipeline", "a pipeline of graphs"),
    ("model.decoder.inputs.block_table", "a paged cache"),
    ("model.decoder.inputs.past_key_scale_names", "a paged cache"),
];

/// The tokens whose embeddings come from a picture, a video or a sound.
const MEDIA_TOKENS: [&str; 3] = ["model.image_token_id", "model.video_token_id", "model.audio_token_id"];

pub(super) const STOCK: &str = "stock onnxruntime-genai, on vonnx's plugin,";

/// Only beams use these, so a folder that has none may give them any value.
const BEAM_TUNING: [&str; 2] = ["length_penalty", "diversity_penalty"];

/// What a folder says about its model.
#[derive(Clone, Debug)]
pub struct Config {
    /// The family, such as `llama`.
    pub model_type: String,
    pub vocab_size: usize,
    /// The most tokens that a sequence can hold.
    pub context_length: usize,
    pub bos_token_id: Option<i32>,
    pub pad_token_id: i32,
    pub eos_token_ids: Vec<i32>,
    /// The graph's file, within the folder.
    pub filename: PathBuf,
    pub search: Search,
    pub(super) embedding: Option<EmbeddingGraph>,
    pub(super) media_tokens: Vec<i32>,
    pub(super) hidden_size: Option<usize>,
    pub(super) layers: usize,
    /// These two serve the caches whose sizes the graph leaves open.
    pub(super) kv_heads: Option<usize>,
    pub(super) head_size: Option<usize>,
    /// The graph's names for inputs and outputs, by their roles.
    names: HashMap<String, String>,
    /// Where the rotary tables for long contexts start, if they follow those for short ones.
    pub(super) long_rotary_start: Option<usize>,
}

/// The graph that turns tokens into the inputs of a vision-language model's decoder.
#[derive(Clone, Debug)]
pub(super) struct EmbeddingGraph {
    pub filename: PathBuf,
    /// Its names for the tokens and for what it makes of them.
    pub ids: String,
    pub embeddings: String,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Config> {
        Config::read_with_overlays(folder, &[] as &[&str])
    }

    /// Each overlay is JSON in the form of the file, and replaces the values that it names.
    pub fn read_with_overlays(folder: &Path, overlays: &[impl AsRef<str>]) -> Result<Config> {
        let path = folder.join(FILE_NAME);
        Config::overlaid(&path, json::read(&path)?, overlays)
    }

    /// The same for an Optimum or transformers.js export. `graph` is one of its ONNX files.
    pub fn read_export(folder: &Path, graph: &str, overlays: &[impl AsRef<str>]) -> Result<Config> {
        Config::overlaid(&folder.join(export::MODEL_FILE), export::derive(folder, graph)?, overlays)
    }

    fn overlaid(path: &Path, mut root: Value, overlays: &[impl AsRef<str>]) -> Result<Config> {
        for overlay in overlays {
            let damaged = |cause| Error::Invalid(format!("the overlay for {FILE_NAME} is not valid JSON: {cause}"));
            lay_over(&mut root, json::parse(overlay.as_ref()).map_err(damaged)?);
        }
        Fields(&root).config().map_err(|cause| unusable(path, cause))
    }

    /// The files of the graphs that generating text runs, within the folder.
    pub fn graphs(&self) -> impl Iterator<Item = &Path> {
        [self.filename.as_path()].into_iter().chain(self.embedding.as_ref().map(|graph| graph.filename.as_path()))
    }

    pub(super) fn vocabulary(&self) -> Vocabulary {
        Vocabulary { size: self.vocab_size, pad: self.pad_token_id, ends: self.eos_token_ids.clone() }
    }

    /// The graph's name for what has this role. In a name that each layer has, `%d` stands for the layer.
    pub(super) fn name<'a>(&'a self, role: &'a str) -> &'a str {
        self.names.get(role).map(String::as_str).unwrap_or(match role {
            "past_key_names" => "past_key_values.%d.key",
            "past_value_names" => "past_key_values.%d.value",
            "past_conv_names" => "past_key_values.%d.conv_state",
            "past_recurrent_names" => "past_key_values.%d.recurrent_state",
            "present_conv_names" => "present.%d.conv_state",
            "present_recurrent_names" => "present.%d.recurrent_state",
            "present_key_names" => "present.%d.key",
            "present_value_names" => "present.%d.value",
            _ => role,
        })
    }
}

pub(super) fn unusable(path: &Path, cause: String) -> Error {
    Error::Model(format!("cannot use {}: {cause}", path.display()))
}

fn lay_over(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            overlay.into_iter().for_each(|(key, value)| lay_over(base.entry(key).or_insert(Value::Null), value));
        }
        (base, overlay) => *base = overlay,
    }
}

/// The file's values by their dotted paths. A null is the same as no value: the builder copies options from
/// transformers, where it means that an option is not set.
pub(super) struct Fields<'a>(pub &'a Value);

impl Fields<'_> {
    fn config(&self) -> Result<Config, String> {
        if let Some((path, feature)) = UNSUPPORTED.iter().find(|(path, _)| self.get(path).is_some()) {
            return Err(format!("it has {path}, but models with {feature} are not supported; {STOCK} runs them"));
        }
        let context_length = self.count("model.context_length", MAX_COUNT as i64)?;
        let eos_token_ids = self.tokens("model.eos_token_id")?;
        Ok(Config {
            model_type: self.text("model.type")?.to_owned(),
            vocab_size: self.count("model.vocab_size", MAX_VOCABULARY)?,
            context_length,
            bos_token_id: self.tokens("model.bos_token_id")?.first().copied(),
            pad_token_id: self.tokens("model.pad_token_id")?.first().or(eos_token_ids.first()).copied().unwrap_or(0),
            eos_token_ids,
            filename: self.filename("model.decoder.filename")?,
            embedding: self.get("model.embedding").map(|_| self.embedding()).transpose()?,
            media_tokens: self.media_tokens()?,
            hidden_size: self.width("hidden_size")?,
            search: self.search(context_length)?,
            layers: self.count("model.decoder.num_hidden_layers", MAX_WIDTH)?,
            kv_heads: self.width("num_key_value_heads")?.or(self.width("num_attention_heads")?),
            head_size: self.width("head_size")?,
            names: self.names()?,
            long_rotary_start: self.long_rotary_start()?,
        })
    }

    pub fn get(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(self.0, |value, key| value.get(key)).filter(|value| !value.is_null())
    }

    fn required(&self, path: &str) -> Result<&Value, String> {
        self.get(path).ok_or_else(|| format!("it lacks {path}"))
    }

    pub fn text(&self, path: &str) -> Result<&str, String> {
        self.required(path).and_then(|value| value.as_str().ok_or_else(|| misfit(path, value, "a string")))
    }

    pub fn count(&self, path: &str, most: i64) -> Result<usize, String> {
        Ok(integer(path, self.required(path)?, 1..=most)? as usize)
    }

    /// A model without attention has none, or 0.
    fn width(&self, key: &str) -> Result<Option<usize>, String> {
        let path = format!("model.decoder.{key}");
        let width = self.get(&path).map(|value| integer(&path, value, 0..=MAX_WIDTH)).transpose()?;
        Ok(width.filter(|&width| width > 0).map(|width| width as usize))
    }

    /// One token or a list of them.
    pub fn tokens(&self, path: &str) -> Result<Vec<i32>, String> {
        let given = self.get(path).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        given.into_iter().flatten().map(|value| Ok(integer(path, value, -1..=i32::MAX.into())? as i32)).collect()
    }

    fn entries(&self, path: &str) -> Result<impl Iterator<Item = (&String, &Value)>, String> {
        let object = self.get(path).map(|value| value.as_object().ok_or_else(|| misfit(path, value, "an object")));
        Ok(object.transpose()?.into_iter().flatten().filter(|(_, value)| !value.is_null()))
    }

    fn embedding(&self) -> Result<EmbeddingGraph, String> {
        let name = |section: &str, role: &'static str| {
            let path = format!("model.embedding.{section}.{role}");
            self.get(&path).map_or(Ok(role), |_| self.text(&path)).map(String::from)
        };
        Ok(EmbeddingGraph {
            filename: self.filename("model.embedding.filename")?,
            ids: name("inputs", "input_ids")?,
            embeddings: name("outputs", "inputs_embeds")?,
        })
    }

    /// To onnxruntime-genai, 0 is no token.
    fn media_tokens(&self) -> Result<Vec<i32>, String> {
        let lists = MEDIA_TOKENS.iter().map(|path| self.tokens(path)).collect::<Result<Vec<_>, _>>()?;
        Ok(lists.into_iter().flatten().filter(|&token| token > 0).collect())
    }

    fn filename(&self, path: &str) -> Result<PathBuf, String> {
        let name = Path::new(self.text(path)?);
        let is_inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        is_inside.then(|| name.to_owned()).ok_or_else(|| format!("{path} is {name:?}, which is outside the folder"))
    }

    fn names(&self) -> Result<HashMap<String, String>, String> {
        let mut names = HashMap::new();
        for section in ["model.decoder.inputs", "model.decoder.outputs"] {
            for (role, value) in self.entries(section)? {
                let name = value.as_str().ok_or_else(|| misfit(&format!("{section}.{role}"), value, "a string"))?;
                names.insert(role.clone(), name.to_owned());
            }
        }
        Ok(names)
    }

    pub fn search(&self, context_length: usize) -> Result<Search, String> {
        let mut search = Search::new(context_length);
        for (name, value) in self.entries("search")?.filter(|(name, _)| !BEAM_TUNING.contains(&name.as_str())) {
            let number = value.as_f64().or(value.as_bool().map(f64::from));
            let number = number.ok_or_else(|| misfit(&format!("search.{name}"), value, "a number or a boolean"))?;
            // To onnxruntime-genai, this is the whole context.
            if name != "max_length" || number != 0.0 {
                search.set(name, number).map_err(|error| error.to_string())?;
            }
        }
        Ok(search)
    }

    /// The one provider option that says something about the graph. The rest are for other providers.
    fn long_rotary_start(&self) -> Result<Option<usize>, String> {
        let providers = self.get("model.decoder.session_options.provider_options").and_then(Value::as_array);
        let options = providers.into_iter().flatten().filter_map(Value::as_object).flat_map(|named| named.values());
        let keys = ["multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"];
        let found = options.flat_map(|options| keys.map(|key| Some((key, options.get(key)?)))).flatten().next();
        let Some((key, value)) = found else { return Ok(None) };
        let start: Option<usize> = value.as_str().and_then(|text| text.parse().ok());
        Ok(Some(start.ok_or_else(|| misfit(key, value, "a number in a string"))?).filter(|&start| start > 0))
    }
}

fn integer(path: &str, value: &Value, range: RangeInclusive<i64>) -> Result<i64, String> {
    let whole = value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64);
    let expected = || format!("a whole number from {} to {}", range.start(), range.end());
    whole.filter(|number| range.contains(number)).ok_or_else(|| misfit(path, value, &expected()))
}
