//! A model folder's `genai_config.json`, or what an export has in its place.

use std::path::{Path, PathBuf};

use vonnx_genai::text::export::{GENERATION_FILE, MODEL_FILE};
use vonnx_genai::{text, tokenizer};
use vonnx_gpu::Capabilities;

use super::export::{self, Variant};
use crate::folders::{Listing, locate_listed};
use crate::{Error, Result};

pub(crate) const FILE: &str = "genai_config.json";

/// A model folder's settings. Reading them needs neither a device nor the weights.
#[derive(Clone, Debug)]
pub struct Config {
    /// What the user called the model.
    name: PathBuf,
    listing: Listing,
    pub(super) folder: PathBuf,
    overlays: Vec<String>,
    /// An export's graphs, with the chosen one first. The builder's folders have none.
    variants: Vec<Variant>,
    is_variant_named: bool,
    pub(super) settings: text::Config,
}

impl Config {
    /// Reads the settings of a folder or a Hugging Face name, as [`Model::new`](super::Model::new) takes them.
    pub fn new(model: impl AsRef<Path>) -> Result<Config> {
        let name = model.as_ref().to_owned();
        let listing = export::list(&name)?;
        let variants = export::variants(&name, &listing)?;
        let wanted = |file: &str| tokenizer::FILES.contains(&file) || !variants.is_empty() && file == GENERATION_FILE;
        let folder = locate_listed(&name, Some(&listing), marker(&variants), &wanted)?;
        let settings = read(&folder, &variants, &[])?;
        // Files are read later too, when the working directory may be another.
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Ok(Config { name, listing, folder, overlays: Vec::new(), variants, is_variant_named: false, settings })
    }

    /// Overrides settings with JSON in the file's form, such as `{"search": {"max_length": 256}}`.
    pub fn overlay(mut self, json: &str) -> Result<Config> {
        self.overlays.push(json.to_owned());
        self.settings = read(&self.folder, &self.variants, &self.overlays)?;
        Ok(self)
    }

    /// Chooses an export's graph by its suffix, such as `fp16` for `onnx/model_fp16.onnx`, or `plain` for none.
    pub fn variant(mut self, name: &str) -> Result<Config> {
        let Some(index) = self.variants().position(|variant| variant == name) else {
            let choices = match self.variants().collect::<Vec<_>>().join(", ") {
                names if names.is_empty() => format!("its {FILE} names its only graph"),
                names => format!("name one of: {names}"),
            };
            return Err(Error::invalid(format!("{} has no variant {name}; {choices}", self.name.display())));
        };
        self.variants[..=index].rotate_right(1);
        self.is_variant_named = true;
        self.settings = read(&self.folder, &self.variants, &self.overlays)?;
        Ok(self)
    }

    /// The names of an export's graphs, with the chosen one first. Unless one is named, [`Model`](super::Model)
    /// chooses again for its device. A folder with `genai_config.json` has none.
    pub fn variants(&self) -> impl Iterator<Item = &str> {
        self.variants.iter().map(|variant| variant.name.as_str())
    }

    /// The file of the graph that runs, within the folder.
    pub fn graph_file(&self) -> &Path {
        &self.settings.filename
    }

    /// The architecture, such as `llama`.
    pub fn model_type(&self) -> &str {
        &self.settings.model_type
    }

    /// The number of logits for each sequence.
    pub fn vocab_size(&self) -> usize {
        self.settings.vocab_size
    }

    /// The most tokens that a sequence can have.
    pub fn context_length(&self) -> usize {
        self.settings.context_length
    }

    /// The token that begins a text, if the folder names one.
    pub fn bos_token_id(&self) -> Option<i32> {
        self.settings.bos_token_id
    }

    /// The token that fills the shorter sequences of a batch.
    pub fn pad_token_id(&self) -> i32 {
        self.settings.pad_token_id
    }

    /// The tokens that end a sequence.
    pub fn eos_token_ids(&self) -> &[i32] {
        &self.settings.eos_token_ids
    }

    /// The same with the export's graph that suits a device, unless one was named.
    pub(super) fn for_device(&self, capabilities: &Capabilities) -> Result<Config> {
        let mut config = self.clone();
        if !self.is_variant_named && self.variants.len() > 1 {
            export::rank(&mut config.variants, capabilities.f16_storage);
            config.settings = read(&self.folder, &config.variants, &self.overlays)?;
        }
        Ok(config)
    }

    /// Downloads the graph and its weights, if the model came by name.
    pub(super) fn fetch_weights(&self) -> Result<()> {
        if self.listing.repository.is_some() {
            locate_listed(&self.name, Some(&self.listing), marker(&self.variants), &|file| {
                self.settings.graphs().any(|graph| graph == Path::new(file))
            })?;
        }
        Ok(())
    }
}

fn marker(variants: &[Variant]) -> &'static str {
    if variants.is_empty() { FILE } else { MODEL_FILE }
}

fn read(folder: &Path, variants: &[Variant], overlays: &[String]) -> Result<text::Config> {
    let settings = match variants.first() {
        Some(variant) => text::Config::read_export(folder, &variant.file, overlays),
        None => text::Config::read_with_overlays(folder, overlays),
    };
    settings.map_err(Error::from_engine)
}
