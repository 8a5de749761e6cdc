//! What the `vonnx tune` command needs. This is not part of the public API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use vonnx_engine::{Call, Job};
pub use vonnx_engine::{Progress, Tuned, TunedChoice, Workload};
use vonnx_genai::diffusion::INDEX;
pub use vonnx_genai::text::Sizes;

use crate::diffusion::{Pipeline, Request};
use crate::folders::list_folder;
use crate::genai::{CONFIG_FILE, Model};
use crate::locate::USUAL_FILES;
use crate::{Error, Result, Session, Tensor};

/// What runs the model that a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Session,
    Generator,
    Pipeline,
}

impl Runner {
    /// A name that leads nowhere is left for a session to refuse.
    pub fn of(model: &Path) -> Runner {
        let is_file = !model.is_dir() && model.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
        let is_known = |files: &[&str]| Runner::among(files).is_some();
        let files = if is_file { Vec::new() } else { list_folder(model, &is_known) };
        Runner::among(&files.iter().map(String::as_str).collect::<Vec<_>>()).unwrap_or(Runner::Session)
    }

    /// What a folder holds itself comes before what is below it.
    fn among(files: &[&str]) -> Option<Runner> {
        let markers = [(CONFIG_FILE, Runner::Generator), (INDEX, Runner::Pipeline)];
        let mut own = markers.into_iter().chain(USUAL_FILES.map(|file| (file, Runner::Session)));
        let is_below = |marker| files.iter().any(|file| file.rsplit('/').next() == Some(marker));
        let found = own.find(|(marker, _)| files.contains(marker));
        found.or_else(|| markers.into_iter().find(|(marker, _)| is_below(*marker))).map(|(_, runner)| runner)
    }
}

/// A run on these inputs.
pub fn of_session<'a>(
    session: Session,
    inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<Vec<Workload>> {
    let job = Job { name: "this model".into(), calls: vec![Call::new(session.arrange(inputs)?)], weight: 1.0 };
    Ok(vec![Workload { executable: session.executable.into_inner(), jobs: vec![job] }])
}

/// What generators run. The model must have none.
pub fn of_generator(model: Model, sizes: Sizes) -> Result<Vec<Workload>> {
    let model = Arc::into_inner(model.inner.into_inner()).ok_or_else(|| Error::invalid("the model has generators"))?;
    Ok(vec![model.warm_up(sizes).map_err(Error::from_engine)?])
}

/// What a pipeline runs for pictures of this request's size and guidance.
pub fn of_pipeline(pipeline: Pipeline, request: Request) -> Result<Vec<Workload>> {
    pipeline.inner.into_inner().warm_up(request.inner).map_err(Error::from_engine)
}

/// Finds and stores the fastest kernels. Each job has an outcome of its own.
pub fn tune(workloads: Vec<Workload>, budget: Duration, progress: Progress) -> Result<Vec<Result<Tuned>>> {
    let outcomes = vonnx_engine::tune(workloads, budget, progress).map_err(Error::from_engine)?;
    Ok(outcomes.into_iter().map(|outcome| outcome.map_err(Error::from_engine)).collect())
}

/// Removes the tuned choices that these runs would use, and returns how many there were.
pub fn forget(workloads: Vec<Workload>) -> Result<usize> {
    vonnx_engine::forget_choices(workloads).map_err(Error::from_engine)
}

/// Removes the tuned choices of every model and device, and returns how many there were.
pub fn forget_all() -> Result<usize> {
    vonnx_engine::forget_all_choices().map_err(Error::from_engine)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_own_files_decide_before_those_below_it() {
        assert_eq!(Runner::among(&["model.onnx", "genai_config.json"]), Some(Runner::Generator));
        assert_eq!(Runner::among(&["onnx/model.onnx", "dml/genai_config.json"]), Some(Runner::Session));
        assert_eq!(Runner::among(&["dml/model.onnx", "dml/genai_config.json"]), Some(Runner::Generator));
        assert_eq!(Runner::among(&["f16/unet/model.onnx", "f16/model_index.json"]), Some(Runner::Pipeline));
        assert_eq!(Runner::among(&["old_model_index.json"]), None);
    }
}
