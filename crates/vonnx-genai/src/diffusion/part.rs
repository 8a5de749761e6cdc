//! One of a pipeline's three models.

use std::path::{Path, PathBuf};

use vonnx_engine::{Context, Error, Executable, Job, Place, Result, Tensor, Workload};
use vonnx_ir::{DType, DeclaredDim, Graph, HostTensor, Value, ValueId};

use super::folder::FAMILIES;

/// A model that is read and checked, but not yet on the device.
pub struct Unloaded<const INPUTS: usize> {
    path: PathBuf,
    graph: Graph,
    pub inputs: [Input; INPUTS],
}

#[derive(Clone)]
pub struct Input {
    pub dtype: DType,
    shape: Option<Vec<DeclaredDim>>,
}

/// A model with one output, and its inputs in a known order.
pub struct Part<const INPUTS: usize> {
    path: PathBuf,
    executable: Executable,
    pub inputs: [Input; INPUTS],
}

impl Input {
    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The size along an axis, if the export fixes it.
    pub fn fixed(&self, axis: usize) -> Option<usize> {
        match self.shape.as_ref()?.get(axis)? {
            DeclaredDim::Fixed(size) => Some(*size),
            _ => None,
        }
    }
}

impl<const INPUTS: usize> Unloaded<INPUTS> {
    /// Any input that `names` lacks must have a default, which then becomes a constant.
    pub fn read(folder: &Path, names: [&str; INPUTS]) -> Result<Self> {
        let path = folder.join("model.onnx");
        let refuse = |problem: String| Error::Model(format!("{}: {problem}; {FAMILIES}", path.display()));
        let mut graph = vonnx_ir::import::load(&path).map_err(|error| Error::Model(error.to_string()))?;
        let is_unknown = |input: &&Value| input.constant.is_none() && !names.contains(&input.name.as_str());
        if let Some(input) = graph.inputs.iter().map(|&id| graph.value(id)).find(is_unknown) {
            return Err(refuse(format!("it takes the input {:?}", input.name)));
        }
        let find = |name: &str| {
            let is_numeric = |value: &Value| value.dtype.is_some_and(|dtype| dtype.bits() >= 16);
            let found = graph.inputs.iter().find(|&&id| graph.value(id).name == name && is_numeric(graph.value(id)));
            found.copied().ok_or_else(|| refuse(format!("it has no input {name:?} for numbers")))
        };
        graph.inputs = names.into_iter().map(find).collect::<Result<_>>()?;
        if graph.outputs.is_empty() {
            return Err(refuse("it has no output".into()));
        }
        let inputs = std::array::from_fn(|index| {
            let value = graph.value(graph.inputs[index]);
            Input { dtype: value.dtype.expect("the type is checked above"), shape: value.shape.clone() }
        });
        Ok(Unloaded { path, graph, inputs })
    }

    /// Uploads the model. Its only output is what `finish` makes of its first.
    pub fn load(
        mut self,
        context: &Context,
        finish: impl FnOnce(&mut Graph, ValueId) -> ValueId,
    ) -> Result<Part<INPUTS>> {
        let first = self.graph.outputs[0];
        self.graph.outputs = vec![finish(&mut self.graph, first)];
        let executable = Executable::new(self.graph, context).map_err(|error| blame(&self.path, error))?;
        Ok(Part { path: self.path, executable, inputs: self.inputs })
    }
}

impl<const INPUTS: usize> Part<INPUTS> {
    pub fn run(&self, inputs: [Tensor; INPUTS]) -> Result<Tensor> {
        self.run_placed(inputs, || Place::Device)
    }

    pub fn run_to_host(&self, inputs: [Tensor; INPUTS]) -> Result<HostTensor> {
        match self.run_placed(inputs, || Place::Host)? {
            Tensor::Host(output) => Ok(output),
            Tensor::Device(_) => unreachable!("the output is placed on the host"),
        }
    }

    fn run_placed(&self, inputs: [Tensor; INPUTS], place: fn() -> Place) -> Result<Tensor> {
        let outputs = self.executable.run(inputs.into(), &mut |_, _, _| Ok(place()));
        Ok(outputs.map_err(|error| blame(&self.path, error))?.remove(0))
    }

    pub fn note_calls(&mut self) {
        self.executable.note_calls();
    }

    /// The runs since [`note_calls`](Self::note_calls), as one job.
    pub fn into_workload(self, name: String, weight: f64) -> Workload {
        let jobs = vec![Job { name, calls: self.executable.take_calls(), weight }];
        Workload { executable: self.executable, jobs }
    }

    pub fn fault(&self, cause: String) -> Error {
        blame(&self.path, Error::Model(cause))
    }
}

/// The pipeline makes every input, so one that does not fit is the model's fault too.
fn blame(path: &Path, error: Error) -> Error {
    match error {
        Error::Model(cause) | Error::Invalid(cause) => Error::Model(format!("{}: {cause}", path.display())),
        other => other,
    }
}
