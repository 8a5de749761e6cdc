//! Verifies and times each family of kernels on the GPU at hand.
//!
//! A [`Case`] is a layer of a real model's size, made in memory. It runs through the engine as any model does, so it
//! gets the tiles and epilogues that a model would get.

#![forbid(unsafe_code)]

mod cases;
mod layers;
mod mixers;
mod model;
mod products;
mod routines;
mod verify;

use std::time::{Duration, Instant};

use vonnx_engine::{Context, Error, Executable, Options, Place, Report, Result, Tensor};
use vonnx_gpu::{Device, Inspection};

pub use cases::Case;
use model::Model;
use verify::Samples;

/// A kernel is repeated for this long, so that the GPU's clock has risen, and its least time counts.
const TIMING: Duration = Duration::from_millis(600);
/// A rival follows other work, so the clock is up already.
const RIVAL_TIMING: Duration = Duration::from_millis(50);
/// Timed runs alone leave the GPU idle enough to slow its clock, so about this much plain work comes before each.
const BURST: Duration = Duration::from_millis(10);
/// The least that a run costs the host.
const SHORTEST_RUN: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    /// Also runs every candidate that tuning would try.
    pub tries_rivals: bool,
    /// The driver executes nothing, so results and times mean nothing.
    pub only_compiles: bool,
}

/// What became of one candidate for a case.
#[derive(Debug, Default)]
pub struct Outcome {
    pub case: String,
    /// The sizes of its tuned kernel.
    pub problem: Option<String>,
    /// The candidate, unless it is the default.
    pub rival: Option<String>,
    pub kernels: Vec<String>,
    pub failure: Option<String>,
    /// The largest of the samples' errors, relative to the size of the results.
    pub error: Option<f64>,
    pub time: Option<Duration>,
    multiply_adds: usize,
    /// Those that no earlier outcome needed.
    pub pipelines: Vec<Inspection>,
}

impl Outcome {
    pub fn gflops(&self) -> Option<f64> {
        let time = self.time.filter(|time| !time.is_zero() && self.multiply_adds > 0)?;
        Some(2.0 * self.multiply_adds as f64 / time.as_nanos() as f64)
    }
}

pub struct SelfTest {
    context: Context,
    mode: Mode,
}

impl SelfTest {
    pub fn new(device_id: Option<usize>, tier: Option<&str>, mode: Mode) -> Result<SelfTest> {
        let options = Options { tier: tier.map(str::parse).transpose()?, ..Options::default() };
        Ok(SelfTest { context: Context::on(Device::open_for_inspection(device_id)?, &options)?, mode })
    }

    /// What a bug's reader needs to know first.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (info, profile) = (self.context.device.info(), self.context.device.capabilities().profile);
        let workarounds: Vec<_> = profile.workarounds.by_name().filter(|(_, on)| *on).map(|(name, _)| name).collect();
        vec![
            (
                "Version",
                format!("{} on {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH),
            ),
            ("Device", format!("{} ({}, {:04x}:{:04x})", info.name, info.kind, info.vendor_id, info.device_id)),
            ("Driver", info.driver.clone()),
            ("Memory", format!("{} MiB", info.memory >> 20)),
            ("Tier", self.context.tier().to_string()),
            ("Profile", profile.name.to_owned()),
            ("Workarounds", workarounds.join(", ")),
        ]
    }

    /// Each optional feature that the device claims, and whether a tiny kernel finds it working.
    pub fn proofs(&self) -> Result<Vec<(String, bool)>> {
        if self.mode.only_compiles {
            return Ok(Vec::new());
        }
        let proofs = vonnx_engine::prove_features(&self.context.device)?;
        // Their pipelines belong to no case.
        self.context.device.inspect_new_pipelines()?;
        Ok(proofs)
    }

    /// The device's limits and its whole profile.
    pub fn capabilities(&self) -> String {
        format!("{:?}", self.context.device.capabilities())
    }

    /// The cases whose names contain any of `wanted`, or all if that is empty.
    pub fn cases(&self, wanted: &[String]) -> Result<Vec<Case>> {
        let mut cases = cases::all(self.context.device.capabilities().profile.starting_rate);
        if let Some(unknown) = wanted.iter().find(|part| !cases.iter().any(|case| case.name.contains(*part))) {
            let names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
            return Err(Error::Invalid(format!("no case is named like {unknown:?}; they are {}", names.join(", "))));
        }
        cases.retain(|case| wanted.is_empty() || wanted.iter().any(|part| case.name.contains(part)));
        Ok(cases)
    }

    /// The default candidate, and then any rivals.
    pub fn run(&self, case: &Case) -> Vec<Outcome> {
        let mut model = Model::new(case.dtype);
        let result = (case.build)(&mut model);
        let blank = |rival| Outcome {
            case: case.name.clone(),
            rival,
            multiply_adds: model.multiply_adds,
            ..Outcome::default()
        };
        let samples = (!self.mode.only_compiles).then(|| Samples::of(&result));
        let mut first = blank(None);
        let mut executable = match Executable::new(model.graph_of(&result), &self.context) {
            Ok(executable) => executable,
            Err(error) => return vec![Outcome { failure: Some(error.to_string()), ..first }],
        };
        let measure = |executable: &Executable, outcome: &mut Outcome| {
            let report = self.measure(executable, &model.inputs, samples.as_ref(), outcome);
            // Where nothing executes, such a size is whatever the memory held.
            let is_excused = |error: &Error| {
                self.mode.only_compiles
                    && model.reads_a_size
                    && !matches!(error, Error::Gpu(vonnx_gpu::Error::Compile { .. }))
            };
            report.inspect_err(|error| outcome.failure = (!is_excused(error)).then(|| error.to_string())).ok()
        };
        let kernels = measure(&executable, &mut first).into_iter().flat_map(|report| report.stages);
        let problem = kernels.flat_map(|stage| stage.kernels).find_map(|kernel| kernel.problem);
        let mut outcomes = vec![first];
        if let Some(problem) = problem.filter(|_| self.mode.tries_rivals) {
            for candidate in &problem.rivals {
                let mut outcome = blank(Some(candidate.clone()));
                executable.follow([(problem.key.clone(), candidate.clone())].into());
                measure(&executable, &mut outcome);
                outcomes.push(outcome);
            }
        }
        outcomes
    }

    fn measure(
        &self,
        executable: &Executable,
        inputs: &[Tensor],
        samples: Option<&Samples>,
        outcome: &mut Outcome,
    ) -> Result<Report> {
        let place = &mut |_, _, _: &[usize]| Ok(if samples.is_some() { Place::Host } else { Place::Device });
        let ran = executable.run_inspected(inputs.to_vec(), place);
        outcome.pipelines = self.context.device.inspect_new_pipelines()?;
        let (outputs, report) = ran?;
        let kernels = || report.stages.iter().flat_map(|stage| &stage.kernels);
        outcome.kernels = kernels().map(|kernel| kernel.kernel.clone()).collect();
        outcome.problem = kernels().find_map(|kernel| Some(kernel.problem.as_ref()?.description.clone()));
        let (Some(samples), Some(Tensor::Host(result))) = (samples, outputs.first()) else { return Ok(report) };
        outcome.error = Some(samples.compare(result).map_err(Error::Other)?);

        let period = if outcome.rival.is_some() { RIVAL_TIMING } else { TIMING };
        outcome.time = Some(self.least_time(executable, inputs, gpu_time(&report), period)?);
        Ok(report)
    }

    fn least_time(
        &self,
        executable: &Executable,
        inputs: &[Tensor],
        first: Duration,
        period: Duration,
    ) -> Result<Duration> {
        let inputs = inputs.iter().map(|input| input.to_device(&self.context)).collect::<Result<Vec<_>>>()?;
        let (end, mut least) = (Instant::now() + period, first);
        while Instant::now() < end {
            for _ in 0..BURST.as_nanos() / least.max(SHORTEST_RUN).as_nanos() {
                executable.run(inputs.clone(), &mut |_, _, _| Ok(Place::Device))?;
            }
            least = least.min(gpu_time(&executable.inspect(inputs.clone())?));
        }
        Ok(least)
    }
}

/// Of the tuned kernel if there is one, and of a recurrence after it, without the copies around it that a whole model would not make.
fn gpu_time(report: &Report) -> Duration {
    let kernels = || report.stages.iter().flat_map(|stage| &stage.kernels);
    let has_tuned = kernels().any(|kernel| kernel.problem.is_some());
    Duration::from_nanos(
        kernels()
            .filter(|kernel| kernel.problem.is_some() == has_tuned || kernel.kernel.starts_with("recurrence"))
            .map(|kernel| kernel.gpu_nanos)
            .sum(),
    )
}
