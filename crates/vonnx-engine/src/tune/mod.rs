//! Finds the fastest kernel for each product and attention of a model, and stores it for later sessions.
//!
//! Candidates are timed where they will run: in the model itself, with its epilogues, its data and its caches.

mod search;
mod stopwatch;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use vonnx_kernels::tuning::TunedChoices;

use crate::{Error, Executable, KernelReport, Result};
use search::{Found, Search, Tunable};
use stopwatch::Subject;
use workload::Trial;
pub use workload::{Call, Job, Workload};

/// Is told the job's name, what is being done, and what fraction of that is done.
pub type Progress<'a> = &'a mut dyn FnMut(&str, &'static str, f64);

static IS_RIGGED: AtomicBool = AtomicBool::new(false);

/// From now on each problem's first candidate wins untimed. Tests need tuned choices whatever the clock says.
pub fn rig_tuning() {
    IS_RIGGED.store(true, Ordering::Relaxed);
}

/// What tuning found for one job.
#[derive(Clone, Debug)]
pub struct Tuned {
    pub job: String,
    /// How many distinct problems it has with several candidates.
    pub problems: usize,
    /// How many candidates they have besides the defaults, and how many of those there was time for.
    pub candidates: usize,
    pub tried: usize,
    /// The whole run, by default and with the tuned choices.
    pub times: [Duration; 2],
    pub tuned_choices: Vec<TunedChoice>,
}

/// A problem for which the default was beaten. Pairs are the default's and the tuned choice's.
#[derive(Clone, Debug)]
pub struct TunedChoice {
    pub problem: String,
    /// How often a run meets it.
    pub count: usize,
    pub kernels: [String; 2],
    /// For all of `count`, each running alone.
    pub times: [Duration; 2],
}

/// Removes the tuned choices of every model and device, and returns how many there were.
pub fn forget_all_choices() -> Result<usize> {
    TunedChoices::KIND.clear().map_err(|error| Error::Other(error.to_string()))
}

/// Tunes the jobs in turn, and gives each one's outcome. Time that one leaves goes to those after it.
pub fn tune(mut workloads: Vec<Workload>, budget: Duration, progress: Progress) -> Result<Vec<Result<Tuned>>> {
    let weight = workloads.iter().flat_map(|workload| &workload.jobs).map(|job| job.weight).sum();
    let mut tuner =
        Tuner { budget, start: Instant::now(), weight, weight_left: weight, settled: HashSet::new(), progress };
    let mut outcomes = Vec::new();
    for Workload { executable, jobs } in &mut workloads {
        let store = store_of(executable)?;
        store.check_writable().map_err(|error| unwritable(&store, error))?;
        outcomes.extend(jobs.iter().map(|job| tuner.tune(Trial::new(executable, job), job, &store)));
    }
    Ok(outcomes)
}

/// Removes the tuned choices that the jobs would use, and returns how many there were.
pub fn forget_choices(mut workloads: Vec<Workload>) -> Result<usize> {
    let mut count = 0;
    for Workload { executable, jobs } in &mut workloads {
        let store = store_of(executable)?;
        for job in jobs {
            for Tunable { key, .. } in tunables(&Trial::new(executable, job).kernels()?) {
                count += usize::from(store.forget(&key).map_err(|error| Error::Other(error.to_string()))?);
            }
        }
    }
    Ok(count)
}

struct Tuner<'a> {
    budget: Duration,
    start: Instant,
    /// Of all jobs, and of those still to come.
    weight: f64,
    weight_left: f64,
    /// The keys of earlier jobs' problems, whose tuned choices a later job must not undo.
    settled: HashSet<String>,
    progress: Progress<'a>,
}

impl Tuner<'_> {
    fn tune(&mut self, mut trial: Trial, job: &Job, store: &TunedChoices) -> Result<Tuned> {
        let share = (job.weight / self.weight_left).min(1.0);
        let seconds = self.budget.saturating_sub(self.start.elapsed()).as_secs_f64() * share;
        self.weight_left -= job.weight;
        (self.progress)(&job.name, "Compiling", 0.0);
        let defaults = trial.kernels()?;
        let mut problems = tunables(&defaults);
        problems.retain(|problem| !self.settled.contains(&problem.key));
        for Tunable { key, candidates, .. } in &mut problems {
            // An earlier tuned choice goes first, so that a short budget cannot lose it.
            if let Some(at) = store.load(key).and_then(|earlier| candidates.iter().position(|name| *name == earlier)) {
                candidates[..=at].rotate_right(1);
            }
        }

        let found = self.search(&mut trial, job, &problems, seconds)?;
        for Tunable { key, .. } in &problems {
            let stored =
                found.choices.get(key).map_or_else(|| store.forget(key).map(drop), |name| store.store(key, name));
            stored.map_err(|error| unwritable(store, error))?;
            self.settled.insert(key.clone());
        }
        trial.follow(&found.choices);
        let tuned = trial.kernels()?;
        let choice = |Tunable { key, .. }: &Tunable| {
            let times = found.kernel_seconds.get(key)?.map(Duration::from_secs_f64);
            let [default, choice] =
                [&defaults, &tuned].map(|kernels| kernels.iter().find(|kernel| has_key(kernel, key)));
            Some(TunedChoice {
                problem: default?.problem.as_ref()?.description.clone(),
                count: defaults.iter().filter(|kernel| has_key(kernel, key)).count(),
                kernels: [default?.kernel.clone(), choice?.kernel.clone()],
                times,
            })
        };
        Ok(Tuned {
            job: job.name.clone(),
            problems: problems.len(),
            candidates: problems.iter().map(|problem| problem.candidates.len()).sum(),
            tried: found.tried,
            times: found.run_seconds.map(Duration::from_secs_f64),
            tuned_choices: problems.iter().filter_map(choice).collect(),
        })
    }

    fn search(&mut self, trial: &mut Trial, job: &Job, problems: &[Tunable], seconds: f64) -> Result<Found> {
        if IS_RIGGED.load(Ordering::Relaxed) {
            return Ok(Found::first_candidates(problems));
        }
        let progress = &mut |doing, fraction| (self.progress)(&job.name, doing, fraction);
        let search = Search::new(trial, problems, seconds, progress)?;
        if let Some(needed) = search.needs_more_time() {
            let (budget, least) = (self.budget.as_secs_f64(), (needed * self.weight / job.weight).ceil());
            return Err(Error::Invalid(format!(
                "{budget} s is too short to tune {}; allow at least {least} s",
                job.name
            )));
        }
        search.run()
    }
}

fn store_of(executable: &Executable) -> Result<TunedChoices> {
    let off =
        || Error::Invalid("tuned choices need the cache on disk, which is off; set VONNX_CACHE_DIR to a folder".into());
    TunedChoices::of(&executable.context.device, executable.context.target.tier).ok_or_else(off)
}

fn unwritable(store: &TunedChoices, error: std::io::Error) -> Error {
    let folder = store.folder().display();
    Error::Other(format!("cannot store tuned choices in {folder}: {error}; set VONNX_CACHE_DIR to a writable folder"))
}

fn has_key(kernel: &KernelReport, key: &str) -> bool {
    kernel.problem.as_ref().is_some_and(|problem| problem.key == key)
}

/// One for each distinct problem that has a choice.
fn tunables(kernels: &[KernelReport]) -> Vec<Tunable> {
    let mut problems: Vec<Tunable> = Vec::new();
    for kernel in kernels {
        let Some(problem) = kernel.problem.as_ref().filter(|problem| !problem.rivals.is_empty()) else { continue };
        match problems.iter_mut().find(|known| known.key == problem.key) {
            Some(known) => known.overlaps |= kernel.overlaps,
            None => problems.push(Tunable {
                key: problem.key.clone(),
                candidates: problem.rivals.clone(),
                overlaps: kernel.overlaps,
            }),
        }
    }
    problems
}
