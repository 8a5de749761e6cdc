//! Finds the fastest way to run each product and attention of a model, and stores it for later sessions.
//!
//! Ways are timed where they will run: in the model itself, with its epilogues, its data and its caches.

mod search;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use vonnx_kernels::tuning::{Ways, Winners};

use crate::{Error, Executable, Place, Result, StepReport, Tensor};
use search::{Contest, Search, Subject};

/// Is told what is being done, and what fraction of it is done.
pub type Progress<'a> = &'a mut dyn FnMut(&'static str, f64);

/// What tuning found.
#[derive(Clone, Debug)]
pub struct Tuned {
    /// How many distinct problems the model has that can run in several ways.
    pub problems: usize,
    /// How many other ways than the default they have, and how many of those there was time for.
    pub ways: usize,
    pub tried: usize,
    /// The whole run, by default and with the winners.
    pub times: [Duration; 2],
    pub winners: Vec<Winner>,
}

/// A problem for which the default was beaten. Pairs are the default's and the winner's.
#[derive(Clone, Debug)]
pub struct Winner {
    pub problem: String,
    /// How often a run meets it.
    pub count: usize,
    pub kernels: [String; 2],
    /// For all of `count`, each running alone.
    pub times: [Duration; 2],
}

/// Removes the winners of every model and device, and returns how many there were.
pub fn forget_all_winners() -> Result<usize> {
    Winners::KIND.clear().map_err(|error| Error::Other(error.to_string()))
}

impl Executable {
    /// Takes the executable, because its results change while ways are tried.
    pub fn tune(self, inputs: Vec<Tensor>, budget: Duration, progress: Progress) -> Result<Tuned> {
        let store = self.winners()?;
        let unwritable = |error| {
            let folder = store.folder().display();
            Error::Other(format!("cannot store winners in {folder}: {error}; set VONNX_CACHE_DIR to a writable folder"))
        };
        store.check_writable().map_err(unwritable)?;
        let mut model = Model { executable: self, inputs, start: Instant::now() };
        progress("Compiling", 0.0);
        model.follow(&Ways::new());
        let defaults = model.steps()?;
        let mut contests = contests(&defaults);
        for Contest { key, rivals, .. } in &mut contests {
            // An earlier winner goes first, so that a short budget cannot lose it.
            if let Some(at) = store.load(key).and_then(|earlier| rivals.iter().position(|way| *way == earlier)) {
                rivals[..=at].rotate_right(1);
            }
        }

        let found = Search::new(&mut model, &contests, budget, progress)?.run()?;
        for Contest { key, .. } in &contests {
            let stored = found.ways.get(key).map_or_else(|| store.forget(key).map(drop), |way| store.store(key, way));
            stored.map_err(unwritable)?;
        }
        model.follow(&found.ways);
        let tuned = model.steps()?;
        let winner = |Contest { key, .. }: &Contest| {
            let times = found.kernel_seconds.get(key)?.map(Duration::from_secs_f64);
            let [default, winner] = [&defaults, &tuned].map(|steps| steps.iter().find(|step| has_key(step, key)));
            Some(Winner {
                problem: default?.problem.as_ref()?.description.clone(),
                count: defaults.iter().filter(|step| has_key(step, key)).count(),
                kernels: [default?.kernel.clone(), winner?.kernel.clone()],
                times,
            })
        };
        Ok(Tuned {
            problems: contests.len(),
            ways: contests.iter().map(|contest| contest.rivals.len()).sum(),
            tried: found.tried,
            times: found.run_seconds.map(Duration::from_secs_f64),
            winners: contests.iter().filter_map(winner).collect(),
        })
    }

    /// Removes the winners that a run on these inputs would use, and returns how many there were.
    pub fn forget_winners(self, inputs: Vec<Tensor>) -> Result<usize> {
        let store = self.winners()?;
        let mut model = Model { executable: self, inputs, start: Instant::now() };
        model.follow(&Ways::new());
        let forget = |contest: &Contest| store.forget(&contest.key).map(usize::from);
        contests(&model.steps()?).iter().map(forget).sum::<Result<_, _>>().map_err(|e| Error::Other(e.to_string()))
    }

    fn winners(&self) -> Result<Winners> {
        let off =
            || Error::Invalid("winners need the cache on disk, which is off; set VONNX_CACHE_DIR to a folder".into());
        Winners::of(&self.context.device, self.context.target.tier).ok_or_else(off)
    }
}

fn has_key(step: &StepReport, key: &str) -> bool {
    step.problem.as_ref().is_some_and(|problem| problem.key == key)
}

/// One for each distinct problem that has a choice.
fn contests(steps: &[StepReport]) -> Vec<Contest> {
    let mut contests: Vec<Contest> = Vec::new();
    for step in steps {
        let Some(problem) = step.problem.as_ref().filter(|problem| !problem.rivals.is_empty()) else { continue };
        match contests.iter_mut().find(|contest| contest.key == problem.key) {
            Some(contest) => contest.overlaps |= step.overlaps,
            None => contests.push(Contest {
                key: problem.key.clone(),
                rivals: problem.rivals.clone(),
                overlaps: step.overlaps,
            }),
        }
    }
    contests
}

struct Model {
    executable: Executable,
    inputs: Vec<Tensor>,
    start: Instant,
}

impl Model {
    fn steps(&self) -> Result<Vec<StepReport>> {
        let report = self.executable.inspect(self.inputs.clone())?;
        Ok(report.segments.into_iter().flat_map(|segment| segment.steps).collect())
    }
}

impl Subject for Model {
    fn follow(&mut self, ways: &Ways) {
        let Executable { context, variants, body_variants, .. } = &mut self.executable;
        context.target = Arc::new(context.target.trying(ways.clone()));
        body_variants.values().chain([&*variants]).for_each(|variants| variants.forget_programs());
    }

    fn profile(&mut self) -> Result<HashMap<String, f64>> {
        let mut seconds = HashMap::new();
        for StepReport { problem, gpu_nanos, .. } in self.steps()? {
            if let Some(problem) = problem {
                *seconds.entry(problem.key.clone()).or_default() += gpu_nanos as f64 * 1e-9;
            }
        }
        Ok(seconds)
    }

    fn run(&mut self) -> Result<()> {
        self.executable.run(self.inputs.clone(), &mut |_, _, _| Ok(Place::Host)).map(drop)
    }

    fn clock(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }
}
