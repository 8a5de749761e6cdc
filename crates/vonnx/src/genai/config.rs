//! A model folder's `genai_config.json`.

use std::path::{Path, PathBuf};

use vonnx_genai::{text, tokenizer};

use crate::folders::locate_folder;
use crate::{Error, Result};

pub(crate) const FILE: &str = "genai_config.json";

/// A model folder's settings. Reading them needs neither a device nor the weights.
#[derive(Clone, Debug)]
pub struct Config {
    /// What the user called the model.
    name: PathBuf,
    is_remote: bool,
    pub(super) folder: PathBuf,
    overlays: Vec<String>,
    pub(super) settings: text::Config,
}

impl Config {
    /// Reads the settings of a folder or a Hugging Face name, as [`Model::new`](super::Model::new) takes them.
    pub fn new(model: impl AsRef<Path>) -> Result<Config> {
        let name = model.as_ref().to_owned();
        let folder = locate_folder(&name, FILE, &|file| tokenizer::FILES.contains(&file))?;
        let settings = text::Config::read(&folder).map_err(Error::from_engine)?;
        // Files are read later too, when the working directory may be another.
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Ok(Config { is_remote: !name.is_dir(), name, folder, overlays: Vec::new(), settings })
    }

    /// Overrides settings with JSON in the file's form, such as `{"search": {"max_length": 256}}`.
    pub fn overlay(mut self, json: &str) -> Result<Config> {
        self.overlays.push(json.to_owned());
        self.settings = text::Config::read_with_overlays(&self.folder, &self.overlays).map_err(Error::from_engine)?;
        Ok(self)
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

    /// Downloads the graph and its weights, if the model came by name.
    pub(super) fn fetch_weights(&self) -> Result<()> {
        if self.is_remote {
            locate_folder(&self.name, FILE, &|file| Path::new(file) == self.settings.filename)?;
        }
        Ok(())
    }
}
