//! Derives what `genai_config.json` would say from the configs of an Optimum or transformers.js export.

use std::path::Path;

use serde_json::{Map, Value, json};
use vonnx_engine::Result;

use super::config::{Fields, MAX_VOCABULARY, MAX_WIDTH, unusable};
use crate::json;
use crate::search::MAX_COUNT;

/// An export's description of its model.
pub const MODEL_FILE: &str = "config.json";
/// An export's end tokens and search options. It is optional.
pub const GENERATION_FILE: &str = "generation_config.json";

/// For models with no table of positions, such as BLOOM, whose configs give no limit.
const USUAL_CONTEXT: usize = 2048;

const TOKENS: [&str; 3] = ["bos_token_id", "eos_token_id", "pad_token_id"];

/// `max_length` is left out: there it is the length of a sample, often 20, and no limit of the model.
const SEARCH_OPTIONS: [&str; 6] =
    ["do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size"];

/// Each value is checked here, so that an error has the file and the key that it came from.
pub(super) fn derive(folder: &Path, graph: &str) -> Result<Value> {
    let (model_path, generation_path) = (folder.join(MODEL_FILE), folder.join(GENERATION_FILE));
    let (model, generation) = (json::read(&model_path)?, json::read_if_present(&generation_path)?);
    let mut root = describe(&Fields(&model), graph).map_err(|cause| unusable(&model_path, cause))?;
    for (path, file) in [(model_path, model), (generation_path, generation)] {
        add_generation(&mut root, &Fields(&file)).map_err(|cause| unusable(&path, cause))?;
    }
    Ok(root)
}

fn describe(model: &Fields, graph: &str) -> Result<Value, String> {
    let is_causal = |class: &&str| class.ends_with("ForCausalLM") || class.ends_with("LMHeadModel");
    let class = model.get("architectures").and_then(|classes| classes.get(0)?.as_str());
    if let Some(class) = class.filter(|class| !is_causal(class)) {
        return Err(format!("it describes a {class}, but generating text needs a decoder-only language model"));
    }
    // Families name one size in several ways.
    let size = |keys: &[&str], most: i64| {
        keys.iter().find(|key| model.get(key).is_some()).map(|key| model.count(key, most)).transpose()
    };
    let layers = size(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"], MAX_WIDTH)?;
    let context = size(&["max_position_embeddings", "n_positions", "max_seq_len"], MAX_COUNT as i64)?;
    let heads = size(&["num_attention_heads", "n_head", "n_heads", "num_heads"], MAX_WIDTH)?;
    let hidden = size(&["hidden_size", "n_embd", "d_model"], MAX_WIDTH)?;
    Ok(json!({
        "model": {
            "type": model.text("model_type")?,
            "vocab_size": model.count("vocab_size", MAX_VOCABULARY)?,
            "context_length": context.unwrap_or(USUAL_CONTEXT),
            "decoder": {
                "filename": graph,
                "inputs": {"past_conv_names": "past_conv.%d", "past_recurrent_names": "past_recurrent.%d"},
                "outputs": {"present_conv_names": "present_conv.%d", "present_recurrent_names": "present_recurrent.%d"},
                "num_hidden_layers": layers.ok_or("it lacks num_hidden_layers")?,
                "num_key_value_heads": size(&["num_key_value_heads"], MAX_WIDTH)?.or(heads),
                "head_size": size(&["head_dim"], MAX_WIDTH)?.or(hidden.zip(heads).map(|(all, heads)| all / heads)),
            },
        },
        "search": Map::new(),
    }))
}

fn add_generation(root: &mut Value, file: &Fields) -> Result<(), String> {
    for key in TOKENS {
        let tokens = file.tokens(key)?;
        if !tokens.is_empty() {
            root["model"][key] = tokens.into();
        }
    }
    for key in SEARCH_OPTIONS {
        if let Some(value) = file.get(key) {
            root["search"][key] = value.clone();
        }
    }
    Fields(root).search(MAX_COUNT).map(drop)
}
