//! The dimensions that onnxruntime-genai's builder names in a graph. They only fit together in certain ways.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

/// Adds to `sizes`, if `model` lies in a genai folder. Without other sizes, that makes a prompt's step.
pub fn complete(model: &Path, sizes: &mut HashMap<&str, usize>) {
    let decoder = decoder_config(model).unwrap_or_default();
    let size = |path| decoder.pointer(path).and_then(Value::as_u64).map(|size| size as usize);
    let Some(head_size) = size("/head_size") else { return };
    sizes.entry("kv_cache_dim").or_insert(head_size);
    let new = *sizes.entry("sequence_length").or_insert(1);
    let earlier = sizes.get("total_sequence_length").map_or(0, |total| total.saturating_sub(new));
    let past = *sizes.entry("past_sequence_length").or_insert(earlier);
    let slack = size("/sliding_window/cache_slack").unwrap_or(0);
    let window = size("/sliding_window/window_size").map(|window| window.saturating_add(slack));
    sizes.entry("past_sliding_length").or_insert(window.unwrap_or(past));
    sizes.entry("total_sequence_length").or_insert(past.saturating_add(new));
}

/// The generator's own reader would refuse the kinds of folder that it cannot generate from.
fn decoder_config(model: &Path) -> Option<Value> {
    let text = std::fs::read_to_string(model.with_file_name("genai_config.json")).ok()?;
    let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    config.pointer("/model/decoder").cloned()
}
