//! Which candidates are timed, in what order, and when a difference counts. Times are in seconds.

use std::collections::HashMap;

use vonnx_kernels::tuning::Choices;

use super::stopwatch::{KernelTimes, Stopwatch, Subject, median};
use crate::{Error, Result};

/// Candidates take turns this often, and a tuned choice must win every turn: by chance, once in 32 times.
const TURNS: usize = 5;
/// How many of a problem's candidates go on from the rounds to the final.
const FINALISTS: usize = 2;
/// The least gains that count, in a kernel and in a whole run.
const KERNEL_MARGIN: f64 = 0.02;
const RUN_MARGIN: f64 = 0.003;
/// A problem with less of the run's time than this cannot be judged by whole runs.
const VISIBLE_SHARE: f64 = 0.03;
/// How many candidates of a problem are judged by whole runs.
const OVERLAP_CANDIDATES: usize = 12;

/// Is told what is being done, and what fraction of it is done.
type Progress<'a> = &'a mut dyn FnMut(&'static str, f64);

/// A problem, and the candidates that challenge its default.
pub(super) struct Tunable {
    pub key: String,
    pub candidates: Vec<String>,
    /// Other kernels run beside it, so the candidate that is fastest alone need not be the best.
    pub overlaps: bool,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub choices: Choices,
    /// For each key of `choices`, the time by default and with its tuned choice.
    pub kernel_seconds: HashMap<String, [f64; 2]>,
    pub run_seconds: [f64; 2],
    pub tried: usize,
}

impl Found {
    /// As if each had halved its problem's time.
    pub fn first_candidates(problems: &[Tunable]) -> Found {
        let times = [2.0, 1.0];
        Found {
            choices: problems.iter().map(|problem| (problem.key.clone(), problem.candidates[0].clone())).collect(),
            kernel_seconds: problems.iter().map(|problem| (problem.key.clone(), times)).collect(),
            run_seconds: times,
            tried: problems.len(),
        }
    }
}

pub(super) struct Search<'a, S> {
    watch: Stopwatch<'a, S>,
    problems: &'a [Tunable],
    progress: Progress<'a>,
    budget: f64,
    /// For each problem, the default's time, and each candidate that was timed, fastest first.
    defaults: Vec<f64>,
    rounds: Vec<Vec<(&'a String, f64)>>,
    found: Found,
}

impl<'a, S: Subject> Search<'a, S> {
    pub fn new(subject: &'a mut S, problems: &'a [Tunable], budget: f64, progress: Progress<'a>) -> Result<Self> {
        let (watch, defaults) = Stopwatch::new(subject)?;
        let found = Found { run_seconds: [watch.run_seconds; 2], ..Found::default() };
        let rounds = vec![Vec::new(); problems.len()];
        let mut search = Search { watch, problems, progress, budget, defaults: Vec::new(), rounds, found };
        search.defaults = search.by_problem(&defaults);
        Ok(search)
    }

    /// A budget that would do, if its own leaves no time for one round.
    pub fn needs_more_time(&self) -> Option<f64> {
        let least = self.watch.costs[0] + self.reserves()[0];
        (!self.problems.is_empty() && !self.has_time_for(least)).then(|| 1.5 * (self.watch.clock() + least))
    }

    /// The time to keep for all that follows the rounds, and for the last verdict alone.
    fn reserves(&self) -> [f64; 2] {
        let [kernels, runs] = self.watch.costs;
        let verdict = (2 * TURNS) as f64 * runs;
        [((1 + FINALISTS) * TURNS) as f64 * kernels + verdict, verdict]
    }

    pub fn run(mut self) -> Result<Found> {
        if self.problems.is_empty() {
            return Ok(self.found);
        }
        let [reserve, verdict] = self.reserves();
        self.run_rounds(reserve)?;
        self.run_finals()?;
        self.judge_overlaps(verdict)?;
        self.judge_together()?;
        Ok(self.found)
    }

    /// Each round tries every problem's next candidate at once.
    fn run_rounds(&mut self, reserve: f64) -> Result<()> {
        let (problems, start) = (self.problems, self.watch.clock());
        let count = problems.iter().map(|problem| problem.candidates.len()).max().unwrap_or(0);
        let mut longest = self.watch.costs[0];
        for round in 0..count {
            let now = self.watch.clock();
            if round > 0 && !self.has_time_for(longest + reserve) {
                break;
            }
            let used = (now - start) / (self.budget - reserve - start);
            (self.progress)("Trying tiles", used.max(round as f64 / count as f64));
            let choices = self.choices(|index| problems[index].candidates.get(round));
            match self.watch.time_new_kernels(&choices) {
                Ok(times) => {
                    let times = self.by_problem(&times);
                    for ((problem, timed), time) in problems.iter().zip(&mut self.rounds).zip(times) {
                        timed.extend(
                            problem.candidates.get(round).filter(|_| time.is_finite()).map(|name| (name, time)),
                        );
                    }
                }
                // Splits need memory that the default may not, and a driver may refuse one tile's shader.
                Err(Error::Gpu(error @ (vonnx_gpu::Error::OutOfMemory { .. } | vonnx_gpu::Error::Compile { .. }))) => {
                    tracing::info!("leaving out some tiles: {error}");
                }
                Err(error) => return Err(error),
            }
            longest = longest.max(self.watch.clock() - now);
        }
        self.rounds.iter_mut().for_each(|timed| timed.sort_by(|a, b| a.1.total_cmp(&b.1)));
        self.found.tried = self.rounds.iter().map(Vec::len).sum();
        Ok(())
    }

    /// The best of many noisy times flatters its candidate, so the best candidates meet the defaults afresh.
    fn run_finals(&mut self) -> Result<()> {
        let mut sides = vec![Choices::new()];
        sides.extend(
            (0..FINALISTS).map(|place| self.choices(|index| self.rounds[index].get(place).map(|(name, _)| *name))),
        );
        let mut times = vec![vec![Vec::new(); sides.len()]; self.problems.len()];
        for turn in 0..TURNS {
            (self.progress)("Confirming", turn as f64 / TURNS as f64);
            for side in (0..sides.len()).map(|offset| (turn + offset) % sides.len()) {
                let measured = self.watch.time_kernels(&sides[side])?;
                times.iter_mut().zip(self.by_problem(&measured)).for_each(|(times, time)| times[side].push(time));
            }
        }
        for (Tunable { key, .. }, times) in self.problems.iter().zip(times) {
            let entrants = sides.iter().zip(&times).filter_map(|(choices, times)| Some((choices.get(key)?, times)));
            let tuned_choices = entrants.filter(|(_, own)| beats(own, &times[0], KERNEL_MARGIN));
            if let Some((name, own)) = tuned_choices.min_by(|a, b| median(a.1).total_cmp(&median(b.1))) {
                self.found.choices.insert(key.clone(), name.clone());
                self.found.kernel_seconds.insert(key.clone(), [median(&times[0]), median(own)]);
            }
        }
        Ok(())
    }

    /// Lets whole runs choose for the larger problems that share the GPU with other kernels.
    fn judge_overlaps(&mut self, reserve: f64) -> Result<()> {
        let is_visible =
            |index: &usize| (VISIBLE_SHARE * self.watch.run_seconds..f64::INFINITY).contains(&self.defaults[*index]);
        let mut shared: Vec<usize> = (0..self.problems.len()).filter(|index| self.problems[*index].overlaps).collect();
        shared.retain(is_visible);
        shared.sort_by(|a, b| self.defaults[*b].total_cmp(&self.defaults[*a]));
        for (done, &index) in shared.iter().enumerate() {
            if !self.has_time_for((1 + OVERLAP_CANDIDATES + 2 * TURNS) as f64 * self.watch.costs[1] + reserve) {
                break;
            }
            (self.progress)("Timing kernels that overlap", done as f64 / shared.len() as f64);
            let (key, current) = (&self.problems[index].key, self.found.choices.clone());
            let candidates = self.rounds[index].iter().take(OVERLAP_CANDIDATES).copied().map(Some);
            let mut best = (f64::INFINITY, None, Choices::new());
            for candidate in candidates.chain([None]).collect::<Vec<_>>() {
                let mut choices = current.clone();
                choices.remove(key);
                choices.extend(candidate.map(|(name, _)| (key.clone(), name.clone())));
                let time = if choices == current { f64::INFINITY } else { self.watch.time_runs(&choices)? };
                if time < best.0 {
                    best = (time, candidate, choices);
                }
            }
            let (time, candidate, choices) = best;
            if time.is_finite() && self.duel([&current, &choices]).map(|[old, new]| beats(&new, &old, RUN_MARGIN))? {
                self.found.choices = choices;
                self.found.kernel_seconds.remove(key);
                self.found
                    .kernel_seconds
                    .extend(candidate.map(|(_, alone)| (key.clone(), [self.defaults[index], alone])));
            }
        }
        Ok(())
    }

    /// Tuned choices are kept only if they make the whole run faster.
    fn judge_together(&mut self) -> Result<()> {
        if self.found.choices.is_empty() {
            return Ok(());
        }
        (self.progress)("Timing the whole model", 0.0);
        let [default, tuned] = self.duel([&Choices::new(), &self.found.choices.clone()])?.map(|times| median(&times));
        if tuned >= default {
            (self.found.choices, self.found.kernel_seconds) = Default::default();
        }
        self.found.run_seconds = [default, tuned.min(default)];
        Ok(())
    }

    fn duel(&mut self, sides: [&Choices; 2]) -> Result<[Vec<f64>; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for side in (0..TURNS).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
            times[side].push(self.watch.time_runs(sides[side])?);
        }
        Ok(times)
    }

    /// By problem. A run whose sizes depend on its data may miss a problem, which then has no finite time.
    fn by_problem(&self, times: &KernelTimes) -> Vec<f64> {
        self.problems.iter().map(|problem| times.get(&problem.key).copied().unwrap_or(f64::INFINITY)).collect()
    }

    fn choices(&self, candidate_of: impl Fn(usize) -> Option<&'a String>) -> Choices {
        let name = |(index, problem): (usize, &Tunable)| Some((problem.key.clone(), candidate_of(index)?.clone()));
        self.problems.iter().enumerate().filter_map(name).collect()
    }

    fn has_time_for(&self, seconds: f64) -> bool {
        self.watch.clock() + seconds <= self.budget
    }
}

/// Whether `own` is ahead in every turn, and by `margin` in the median.
fn beats(own: &[f64], other: &[f64], margin: f64) -> bool {
    let is_ahead = own.iter().zip(other).all(|(own, other)| own < other && other.is_finite());
    is_ahead && median(own) <= (1.0 - margin) * median(other)
}
