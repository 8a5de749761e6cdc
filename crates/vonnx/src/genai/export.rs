//! Tells an Optimum or transformers.js export by its files, and chooses among its graphs.

use std::path::Path;

use vonnx_genai::text::export::MODEL_FILE;

use super::CONFIG_FILE;
use crate::folders::{Listing, try_list_folder};
use crate::locate::HubName;
use crate::{Error, ErrorKind, Result};

/// Decoding is bound by the bytes that it reads. Any other variant comes after these: those in 8 bits also round their
/// activations, which costs accuracy.
const PREFERRED: [&str; 4] = ["q4f16", "q4", "fp16", PLAIN];
/// For a device on which each store of 16 bits is emulated by atomic operations.
const PREFERRED_IN_F32: [&str; 4] = ["q4", "q4f16", PLAIN, "fp16"];

/// The variant whose file has no suffix.
const PLAIN: &str = "plain";

/// One of an export's graphs.
#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub name: String,
    /// Within the folder.
    pub file: String,
}

impl Variant {
    fn of(file: &str) -> Option<Variant> {
        let suffix = file.strip_prefix("onnx/").unwrap_or(file).strip_prefix("model")?.strip_suffix(".onnx")?;
        let name = if suffix.is_empty() { PLAIN } else { suffix.strip_prefix('_')? };
        (!name.contains('/')).then(|| Variant { name: name.to_owned(), file: file.to_owned() })
    }
}

fn is_builders(files: &[&str]) -> bool {
    files.iter().any(|file| file.rsplit('/').next() == Some(CONFIG_FILE))
}

fn is_graph(file: &&str) -> bool {
    file.ends_with(".onnx")
}

/// transformers may have cached a config.json at a commit from before the graphs were added, so that alone is not enough.
pub(super) fn list(model: &Path) -> Result<Listing> {
    try_list_folder(model, &|files| is_builders(files) || files.contains(&MODEL_FILE) && files.iter().any(is_graph))
}

/// Puts the best first.
pub(super) fn rank(variants: &mut [Variant], stores_f16: bool) {
    let preferred = if stores_f16 { PREFERRED } else { PREFERRED_IN_F32 };
    variants.sort_by_key(|variant| preferred.iter().position(|name| *name == variant.name).unwrap_or(usize::MAX));
}

/// An export's variants, best first for most devices. There are none if the model is the builder's, or is unknown.
pub(super) fn variants(model: &Path, listing: &Listing) -> Result<Vec<Variant>> {
    let files: Vec<_> = listing.files.iter().map(String::as_str).collect();
    if is_builders(&files) || !files.contains(&MODEL_FILE) {
        return Ok(Vec::new());
    }
    let mut variants: Vec<_> = files.iter().copied().filter_map(Variant::of).collect();
    rank(&mut variants, true);
    if variants.is_empty() {
        let problem = match files.iter().copied().find(is_graph) {
            None => "it has no ONNX file".to_owned(),
            Some(other) => format!("it has {other}, but generating text needs one whole graph, such as model.onnx"),
        };
        let message = format!("{}: {problem}; make one with\n  {}", model.display(), build_command(model));
        return Err(Error::new(ErrorKind::Model, message));
    }
    Ok(variants)
}

fn build_command(model: &Path) -> String {
    let source = match model.to_str().and_then(HubName::parse_folder).filter(|_| !model.is_dir()) {
        Some(name) => format!("-m {}", name.repository),
        None => format!("-i {}", model.display()),
    };
    format!(
        "python -m onnxruntime_genai.models.builder {source} -o FOLDER -p int4 -e dml --extra_options hf_token=false"
    )
}
