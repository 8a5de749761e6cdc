//! A model on a device.

use std::fmt;
use std::path::Path;

use bytes::Bytes;
use vonnx_engine::{Context, Executable, Place};
use vonnx_gpu::LeakOnFork;
use vonnx_ir::Graph;
use vonnx_ir::import::{self, ImportError};

use crate::error::ensure_not_forked;
use crate::locate::locate;
use crate::{DeviceInfo, Error, ErrorKind, Report, Result, SessionOptions, Tensor, TensorInfo};

/// A model that is loaded on a device. Any number of threads may run it at once.
///
/// The first run compiles the model's kernels, or reads them from the cache on disk.
/// The first run at each set of shapes records its commands, which later runs replay.
pub struct Session {
    pub(crate) executable: LeakOnFork<Executable>,
    pub(crate) context: LeakOnFork<Context>,
    device: DeviceInfo,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

impl Session {
    /// Loads a model on the fastest device.
    ///
    /// `model` is one of:
    /// - the path of an ONNX file, with any external data beside it;
    /// - the path of a folder that holds `model.onnx` or `onnx/model.onnx`;
    /// - a Hugging Face name, `owner/name[@revision][:file]`, which is downloaded to the standard cache unless it is
    ///   there already. This needs the `hub` feature.
    ///
    /// A path that exists wins over a name. To rule out a download, pass an absolute path or one that starts with `./`.
    pub fn new(model: impl AsRef<Path>) -> Result<Session> {
        Session::with_options(model, &SessionOptions::new())
    }

    /// Loads a model as [`Session::new`] does, with options.
    pub fn with_options(model: impl AsRef<Path>, options: &SessionOptions) -> Result<Session> {
        let model = model.as_ref();
        Session::from_import(import::load(&locate(model)?), model.display(), options)
    }

    /// Loads the contents of an ONNX file, such as a `Vec<u8>` or what `include_bytes!` gives. They are not copied, and
    /// are dropped once the weights are on the device.
    ///
    /// A model with external data needs [`SessionOptions::external_data_folder`]. Without that, no file is read.
    pub fn from_bytes(model: impl AsRef<[u8]> + Send + 'static, options: &SessionOptions) -> Result<Session> {
        let graph = match &options.external_data_folder {
            Some(folder) => import::from_bytes_in(Bytes::from_owner(model), folder),
            None => import::from_bytes(Bytes::from_owner(model)),
        };
        Session::from_import(graph, "the model", options)
    }

    fn from_import(
        graph: Result<Graph, ImportError>,
        name: impl fmt::Display,
        options: &SessionOptions,
    ) -> Result<Session> {
        let mut graph = graph.map_err(|error| Error::new(ErrorKind::Model, error.to_string()))?;
        let context = options.context()?;
        context.assign_custom_operators(&mut graph);
        let unsupported = vonnx_engine::unsupported(&mut graph, &context.features());
        if !unsupported.is_empty() {
            return Err(Error::unsupported(name, unsupported));
        }
        let executable = Executable::new(graph, &context).map_err(Error::from_engine)?;
        Ok(Session {
            device: DeviceInfo::from_gpu(context.device.info()),
            inputs: executable.inputs().iter().map(TensorInfo::input).collect(),
            outputs: executable.outputs().iter().map(TensorInfo::output).collect(),
            executable: LeakOnFork::new(executable),
            context: LeakOnFork::new(context.without_custom_operators()),
        })
    }

    /// The model's inputs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The model's outputs, in the order in which runs return them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The device that runs it.
    pub fn device(&self) -> &DeviceInfo {
        &self.device
    }

    /// Runs the model and returns its outputs in host memory. Each input may be on the host or on a device.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<Tensor>> {
        self.run_placed(inputs, || Place::Host)
    }

    /// Runs the model and leaves its outputs on the device, where any session there can read them without a copy.
    pub fn run_on_device<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<Tensor>> {
        self.run_placed(inputs, || Place::Device)
    }

    /// The same tensor on this session's device, for an input that many runs share.
    pub fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_device(&self.context)
    }

    /// Runs the model once and reports its kernels, their time on the GPU, and its memory.
    pub fn explain<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Report> {
        self.executable.inspect(self.arrange(inputs)?).map(Report::from_engine).map_err(Error::from_engine)
    }

    fn run_placed<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        place: fn() -> Place,
    ) -> Result<Vec<Tensor>> {
        let outputs = self.executable.run(self.arrange(inputs)?, &mut |_, _, _| Ok(place()));
        let outputs = outputs.map_err(Error::from_engine)?;
        Ok(outputs.into_iter().map(|tensor| Tensor::from_engine(tensor, &self.context)).collect())
    }

    /// Puts named inputs in the model's order, with defaults for those left out.
    pub(crate) fn arrange<'a>(
        &self,
        given: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Vec<vonnx_engine::Tensor>> {
        ensure_not_forked()?;
        let mut slots = vec![None; self.inputs.len()];
        for (position, (name, tensor)) in given.into_iter().enumerate() {
            // Callers mostly keep the model's order, so the search starts where that would put the name.
            let mut candidates = (position..slots.len()).chain(0..slots.len());
            let Some(index) = candidates.find(|&index| self.inputs[index].name == name) else {
                return Err(self.input_error(format!("the model has no input {name:?}")));
            };
            if slots[index].replace(tensor).is_some() {
                return Err(Error::invalid(format!("input {name:?} is given twice")));
            }
        }
        let fill = |(slot, input): (Option<&Tensor>, &vonnx_ir::Value)| match (slot, &input.constant) {
            (Some(tensor), _) => tensor.to_engine(&self.context),
            (None, Some(default)) => Ok(vonnx_engine::Tensor::Host(default.clone())),
            (None, None) => Err(self.input_error(format!("input {:?} is missing", input.name))),
        };
        slots.into_iter().zip(self.executable.inputs()).map(fill).collect()
    }

    fn input_error(&self, problem: String) -> Error {
        let needed: Vec<_> = self.inputs.iter().filter(|input| !input.has_default).map(TensorInfo::to_string).collect();
        match needed.is_empty() {
            true => Error::invalid(format!("{problem}; the model needs no inputs")),
            false => Error::invalid(format!("{problem}; give these:\n  {}", needed.join("\n  "))),
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("device", &self.device.name)
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
