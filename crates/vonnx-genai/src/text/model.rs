//! A language model on its device.

use std::path::{Path, PathBuf};

use vonnx_engine::{Context, Error, Executable, Options, Result};
use vonnx_ir::import;

use super::rewrite::{Interface, rewrite};
use super::stage::Stage;
use super::{Config, Search};
use crate::search::Chooser;
use crate::state::Resizer;

/// It holds the device, as its generators hold it. Any number of them may run at once, each on its own thread.
pub struct Model {
    config: Config,
    /// Of the decoder's graph.
    pub(super) path: PathBuf,
    pub(super) context: Context,
    pub(super) interface: Interface,
    /// What makes the step's inputs from the tokens, if that is a graph of its own.
    pub(super) stage: Option<Stage>,
    /// One step: from tokens and the state to logits, the next tokens and the state.
    pub(super) step: Executable,
    pub(super) chooser: Chooser,
    pub(super) resizer: Resizer,
}

impl Model {
    pub fn open(folder: &Path, options: &Options) -> Result<Model> {
        let config = Config::read(folder)?;
        Model::with_config(folder, config, Context::new(options)?)
    }

    pub fn with_config(folder: &Path, config: Config, context: Context) -> Result<Model> {
        let path = folder.join(&config.filename);
        let mut graph = import::load(&path).map_err(|error| Error::Model(error.to_string()))?;
        let stage = Stage::open(folder, &config, &context)?;
        let staged = stage.as_ref().map_or(&[][..], |stage| &stage.outputs);
        let interface = rewrite(&mut graph, &config, staged).map_err(|cause| blame(&path, Error::Model(cause)))?;
        context.assign_custom_operators(&mut graph);
        let step = Executable::new(graph, &context).map_err(|error| blame(&path, error))?;
        let chooser = Chooser::new(&context)?;
        let resizer = Resizer::new(&interface.states, &context)?;
        Ok(Model { config, path, context, interface, stage, step, chooser, resizer })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The folder's own search options.
    pub fn search(&self) -> Search {
        self.config.search.clone()
    }

    /// The device that it runs on.
    pub fn context(&self) -> &Context {
        &self.context
    }
}

/// Names the graph's file in an error that the graph causes.
pub(super) fn blame(path: &Path, error: Error) -> Error {
    match error {
        Error::Model(cause) => Error::Model(format!("cannot generate text with {}: {cause}", path.display())),
        other => other,
    }
}
