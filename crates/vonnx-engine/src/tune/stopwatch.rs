//! Times a model's kernels and its whole runs, with the GPU at full speed. Times are in seconds.

use std::collections::HashMap;

use vonnx_kernels::tuning::Choices;

use crate::Result;

/// One measurement repeats its runs for about this long.
const SAMPLE_SECONDS: f64 = 0.02;
const MAX_PROFILES: usize = 3;
/// A GPU that has idled this long, as it does while shaders compile, may have slowed its clock severalfold.
const IDLE_SECONDS: f64 = 0.5;
/// It is back at full speed after this much work, or once a run is within this factor of its usual time.
const WAKING_SECONDS: f64 = 0.6;
const AWAKE_FACTOR: f64 = 1.1;

/// By problem's key.
pub(super) type KernelTimes = HashMap<String, f64>;

/// A model that can be timed.
pub(super) trait Subject {
    /// From now on, these candidates replace the defaults.
    fn follow(&mut self, choices: &Choices);
    /// Runs one kernel at a time, and adds up the GPU's time for each problem's key.
    fn profile(&mut self) -> Result<KernelTimes>;
    fn run(&mut self) -> Result<()>;
    /// The time since tuning began.
    fn clock(&self) -> f64;
}

pub(super) struct Stopwatch<'a, S> {
    subject: &'a mut S,
    /// What one run takes by default.
    pub run_seconds: f64,
    /// What one measurement takes once its shaders are compiled: of each kernel, and of whole runs.
    pub costs: [f64; 2],
}

impl<'a, S: Subject> Stopwatch<'a, S> {
    /// Also gives the defaults' times.
    pub fn new(subject: &'a mut S) -> Result<(Self, KernelTimes)> {
        let mut watch = Stopwatch { subject, run_seconds: f64::INFINITY, costs: [0.0; 2] };
        if watch.clock() > IDLE_SECONDS {
            watch.wake(0.0)?;
        }
        let start = watch.clock();
        watch.run_seconds = watch.time_runs(&Choices::new())?;
        let middle = watch.clock();
        let defaults = watch.time_kernels(&Choices::new())?;
        watch.costs = [watch.clock() - middle, (middle - start).max(SAMPLE_SECONDS + watch.run_seconds)];
        Ok((watch, defaults))
    }

    pub fn clock(&self) -> f64 {
        self.subject.clock()
    }

    /// The least of a few profiles.
    pub fn time_kernels(&mut self, choices: &Choices) -> Result<KernelTimes> {
        self.subject.follow(choices);
        let mut least = KernelTimes::new();
        for _ in 0..self.repeats().min(MAX_PROFILES) {
            for (key, time) in self.subject.profile()? {
                least.entry(key).and_modify(|least| *least = least.min(time)).or_insert(time);
            }
        }
        Ok(least)
    }

    /// The same, for candidates that have yet to be compiled.
    pub fn time_new_kernels(&mut self, choices: &Choices) -> Result<KernelTimes> {
        let start = self.clock();
        let times = self.time_kernels(choices)?;
        if self.clock() - start < self.costs[0] + IDLE_SECONDS {
            return Ok(times);
        }
        self.wake(AWAKE_FACTOR * self.run_seconds)?;
        self.time_kernels(choices)
    }

    pub fn time_runs(&mut self, choices: &Choices) -> Result<f64> {
        self.subject.follow(choices);
        // The first run records its commands.
        self.subject.run()?;
        Ok(median(&(0..self.repeats()).map(|_| self.time_a_run()).collect::<Result<Vec<_>>>()?))
    }

    /// Keeps the GPU busy until it is at full speed, which a run of the defaults in `awake_seconds` proves.
    fn wake(&mut self, awake_seconds: f64) -> Result<()> {
        self.subject.follow(&Choices::new());
        let end = self.clock() + WAKING_SECONDS;
        while self.clock() < end && self.time_a_run()? > awake_seconds {}
        Ok(())
    }

    fn time_a_run(&mut self) -> Result<f64> {
        let start = self.clock();
        self.subject.run()?;
        Ok(self.clock() - start)
    }

    fn repeats(&self) -> usize {
        ((SAMPLE_SECONDS / self.run_seconds).ceil() as usize).clamp(1, 1000)
    }
}

pub(super) fn median(times: &[f64]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
