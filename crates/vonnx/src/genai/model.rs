//! A language model on a device.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use vonnx_genai::text;
use vonnx_gpu::LeakOnFork;

use super::Config;
use crate::{DeviceInfo, Error, Result, SessionOptions};

/// A language model that is loaded on a device. Any number of threads may generate from it at once.
///
/// It holds the device and its weights there until it and its generators are dropped.
pub struct Model {
    pub(crate) inner: LeakOnFork<Arc<text::Model>>,
    config: Config,
    device: DeviceInfo,
}

impl Model {
    /// Loads a model on the fastest device, whichever provider it was built for.
    ///
    /// `model` is one of:
    /// - the path of a folder that holds `genai_config.json`, or that has exactly one such folder below it;
    /// - the path of an Optimum or transformers.js export, with `config.json` and a graph such as `onnx/model_q4.onnx`;
    /// - a Hugging Face name, `owner/name[/folder][@revision]`, which is downloaded to the standard cache unless it is
    ///   there already. This needs the `hub` feature.
    pub fn new(model: impl AsRef<Path>) -> Result<Model> {
        Model::from_config(&Config::new(model)?, &SessionOptions::new())
    }

    /// Loads a model with settings that may differ from its folder's, and with options for the device.
    pub fn from_config(config: &Config, options: &SessionOptions) -> Result<Model> {
        let context = options.context()?;
        let config = config.for_device(context.device.capabilities())?;
        config.fetch_weights()?;
        let inner = text::Model::with_config(&config.folder, config.settings.clone(), context);
        let inner = LeakOnFork::new(Arc::new(inner.map_err(Error::from_engine)?));
        Ok(Model { device: DeviceInfo::from_gpu(inner.context().device.info()), config, inner })
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The device that runs it.
    pub fn device(&self) -> &DeviceInfo {
        &self.device
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("folder", &self.config.folder).field("device", &self.device.name).finish_non_exhaustive()
    }
}
