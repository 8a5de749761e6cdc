//! The runs that are tuned. A generator's are noted as it makes them, so they are what it will run later.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use vonnx_kernels::tuning::Choices;

use super::stopwatch::Subject;
use crate::{Executable, KernelReport, Place, Result, Tensor};

/// It takes the executable, because its results change while candidates are tried.
pub struct Workload {
    pub executable: Executable,
    pub jobs: Vec<Job>,
}

impl Workload {
    /// For people: what its tuned choices belong to.
    pub fn device(&self) -> String {
        let context = &self.executable.context;
        format!("{}, {} tier", context.device.info().name, context.tier())
    }
}

/// Runs that are timed together.
pub struct Job {
    /// What follows "to tune", such as "the UNet".
    pub name: String,
    pub calls: Vec<Call>,
    /// Its part of the budget, relative to the other jobs'.
    pub weight: f64,
}

/// One run of an executable.
pub struct Call {
    pub(crate) inputs: Vec<Tensor>,
    /// Those of an earlier run, whose places it uses again: a cache that is written in place is not copied.
    pub(crate) outputs: Vec<Tensor>,
}

impl Call {
    pub fn new(inputs: Vec<Tensor>) -> Call {
        Call { inputs, outputs: Vec::new() }
    }

    fn place(&self, output: usize) -> Option<Place> {
        self.outputs.get(output).map(|tensor| match tensor {
            Tensor::Host(_) => Place::Host,
            Tensor::Device(tensor) => Place::Into(tensor.buffer().clone()),
        })
    }
}

impl Executable {
    /// From now on, these choices replace the defaults and any that were tuned.
    pub fn follow(&mut self, choices: Choices) {
        self.context.target = Arc::new(self.context.target.trying(choices));
        self.traces.forget_programs();
    }

    /// From now on it keeps each run's tensors, and gives no replays.
    pub fn note_calls(&mut self) {
        self.calls = Some(Mutex::default());
    }

    /// The runs that were noted since the last time.
    pub fn take_calls(&self) -> Vec<Call> {
        self.calls.as_ref().map(|calls| std::mem::take(&mut *calls.lock())).unwrap_or_default()
    }
}

/// A job on its executable.
pub(super) struct Trial<'a> {
    executable: &'a mut Executable,
    calls: &'a [Call],
    start: Instant,
}

impl<'a> Trial<'a> {
    /// It starts with the default candidates.
    pub fn new(executable: &'a mut Executable, job: &'a Job) -> Trial<'a> {
        executable.calls = None;
        let mut trial = Trial { executable, calls: &job.calls, start: Instant::now() };
        trial.follow(&Choices::new());
        trial
    }

    pub fn kernels(&self) -> Result<Vec<KernelReport>> {
        let mut kernels = Vec::new();
        for call in self.calls {
            let place = &mut |output, _, _: &[usize]| Ok(call.place(output).unwrap_or(Place::Device));
            let (_, report) = self.executable.run_inspected(call.inputs.clone(), place)?;
            kernels.extend(report.stages.into_iter().flat_map(|stage| stage.kernels));
        }
        Ok(kernels)
    }
}

impl Subject for Trial<'_> {
    fn follow(&mut self, choices: &Choices) {
        self.executable.follow(choices.clone());
    }

    fn profile(&mut self) -> Result<HashMap<String, f64>> {
        let mut seconds = HashMap::new();
        for KernelReport { problem, gpu_nanos, .. } in self.kernels()? {
            if let Some(problem) = problem {
                *seconds.entry(problem.key.clone()).or_default() += gpu_nanos as f64 * 1e-9;
            }
        }
        Ok(seconds)
    }

    fn run(&mut self) -> Result<()> {
        for call in self.calls {
            let place = &mut |output, _, _: &[usize]| Ok(call.place(output).unwrap_or(Place::Host));
            self.executable.run(call.inputs.clone(), place)?;
        }
        Ok(())
    }

    fn clock(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }
}
