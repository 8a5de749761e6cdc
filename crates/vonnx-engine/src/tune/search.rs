//! Which ways are timed, in what order, and when a difference counts. Times are in seconds.

use std::collections::HashMap;

use vonnx_kernels::tuning::Ways;

use super::stopwatch::{KernelTimes, Stopwatch, Subject, median};
use crate::{Error, Result};

/// Rivals take turns this often, and a winner must win every turn: by chance, once in 32 times.
const ROUNDS: usize = 5;
/// How many of a problem's ways go on from the heats to the final.
const FINALISTS: usize = 2;
/// The least gains that count, in a kernel and in a whole run.
const KERNEL_MARGIN: f64 = 0.02;
const RUN_MARGIN: f64 = 0.003;
/// A problem with less of the run's time than this cannot be judged by whole runs.
const VISIBLE_SHARE: f64 = 0.03;
/// How many ways of a problem are judged by whole runs.
const OVERLAP_WAYS: usize = 12;

/// Is told what is being done, and what fraction of it is done.
type Progress<'a> = &'a mut dyn FnMut(&'static str, f64);

/// A problem, and the ways that challenge its default.
pub(super) struct Contest {
    pub key: String,
    pub rivals: Vec<String>,
    /// Other kernels run beside it, so the way that is fastest alone need not be the best.
    pub overlaps: bool,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub ways: Ways,
    /// For each key of `ways`, the time by default and with its winner.
    pub kernel_seconds: HashMap<String, [f64; 2]>,
    pub run_seconds: [f64; 2],
    pub tried: usize,
}

impl Found {
    /// As if each had halved its problem's time.
    pub fn first_rivals(contests: &[Contest]) -> Found {
        let times = [2.0, 1.0];
        Found {
            ways: contests.iter().map(|contest| (contest.key.clone(), contest.rivals[0].clone())).collect(),
            kernel_seconds: contests.iter().map(|contest| (contest.key.clone(), times)).collect(),
            run_seconds: times,
            tried: contests.len(),
        }
    }
}

pub(super) struct Search<'a, S> {
    watch: Stopwatch<'a, S>,
    contests: &'a [Contest],
    progress: Progress<'a>,
    budget: f64,
    /// For each contest, the default's time, and each rival that was timed, fastest first.
    defaults: Vec<f64>,
    heats: Vec<Vec<(&'a String, f64)>>,
    found: Found,
}

impl<'a, S: Subject> Search<'a, S> {
    pub fn new(subject: &'a mut S, contests: &'a [Contest], budget: f64, progress: Progress<'a>) -> Result<Self> {
        let (watch, defaults) = Stopwatch::new(subject)?;
        let found = Found { run_seconds: [watch.run_seconds; 2], ..Found::default() };
        let heats = vec![Vec::new(); contests.len()];
        let mut search = Search { watch, contests, progress, budget, defaults: Vec::new(), heats, found };
        search.defaults = search.by_contest(&defaults);
        Ok(search)
    }

    /// A budget that would do, if its own leaves no time for one heat.
    pub fn needs_more_time(&self) -> Option<f64> {
        let least = self.watch.costs[0] + self.reserves()[0];
        (!self.contests.is_empty() && !self.has_time_for(least)).then(|| 1.5 * (self.watch.clock() + least))
    }

    /// The time to keep for all that follows the heats, and for the last verdict alone.
    fn reserves(&self) -> [f64; 2] {
        let [kernels, runs] = self.watch.costs;
        let verdict = (2 * ROUNDS) as f64 * runs;
        [((1 + FINALISTS) * ROUNDS) as f64 * kernels + verdict, verdict]
    }

    pub fn run(mut self) -> Result<Found> {
        if self.contests.is_empty() {
            return Ok(self.found);
        }
        let [reserve, verdict] = self.reserves();
        self.run_heats(reserve)?;
        self.run_finals()?;
        self.judge_overlaps(verdict)?;
        self.judge_together()?;
        Ok(self.found)
    }

    /// Each heat tries every problem's next rival at once.
    fn run_heats(&mut self, reserve: f64) -> Result<()> {
        let (contests, start) = (self.contests, self.watch.clock());
        let count = contests.iter().map(|contest| contest.rivals.len()).max().unwrap_or(0);
        let mut longest = self.watch.costs[0];
        for heat in 0..count {
            let now = self.watch.clock();
            if heat > 0 && !self.has_time_for(longest + reserve) {
                break;
            }
            let used = (now - start) / (self.budget - reserve - start);
            (self.progress)("Trying tiles", used.max(heat as f64 / count as f64));
            let ways = self.ways(|index| contests[index].rivals.get(heat));
            match self.watch.time_new_kernels(&ways) {
                Ok(times) => {
                    let times = self.by_contest(&times);
                    for ((contest, timed), time) in contests.iter().zip(&mut self.heats).zip(times) {
                        timed.extend(contest.rivals.get(heat).filter(|_| time.is_finite()).map(|way| (way, time)));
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
        self.heats.iter_mut().for_each(|timed| timed.sort_by(|a, b| a.1.total_cmp(&b.1)));
        self.found.tried = self.heats.iter().map(Vec::len).sum();
        Ok(())
    }

    /// The best of many noisy times flatters its way, so the best ways meet the defaults afresh.
    fn run_finals(&mut self) -> Result<()> {
        let mut sides = vec![Ways::new()];
        sides.extend((0..FINALISTS).map(|place| self.ways(|index| self.heats[index].get(place).map(|(way, _)| *way))));
        let mut times = vec![vec![Vec::new(); sides.len()]; self.contests.len()];
        for round in 0..ROUNDS {
            (self.progress)("Confirming", round as f64 / ROUNDS as f64);
            for side in (0..sides.len()).map(|turn| (round + turn) % sides.len()) {
                let measured = self.watch.time_kernels(&sides[side])?;
                times.iter_mut().zip(self.by_contest(&measured)).for_each(|(times, time)| times[side].push(time));
            }
        }
        for (Contest { key, .. }, times) in self.contests.iter().zip(times) {
            let entrants = sides.iter().zip(&times).filter_map(|(ways, times)| Some((ways.get(key)?, times)));
            let winners = entrants.filter(|(_, own)| beats(own, &times[0], KERNEL_MARGIN));
            if let Some((way, own)) = winners.min_by(|a, b| median(a.1).total_cmp(&median(b.1))) {
                self.found.ways.insert(key.clone(), way.clone());
                self.found.kernel_seconds.insert(key.clone(), [median(&times[0]), median(own)]);
            }
        }
        Ok(())
    }

    /// Lets whole runs choose for the larger problems that share the GPU with other kernels.
    fn judge_overlaps(&mut self, reserve: f64) -> Result<()> {
        let is_visible =
            |index: &usize| (VISIBLE_SHARE * self.watch.run_seconds..f64::INFINITY).contains(&self.defaults[*index]);
        let mut shared: Vec<usize> = (0..self.contests.len()).filter(|index| self.contests[*index].overlaps).collect();
        shared.retain(is_visible);
        shared.sort_by(|a, b| self.defaults[*b].total_cmp(&self.defaults[*a]));
        for (done, &index) in shared.iter().enumerate() {
            if !self.has_time_for((1 + OVERLAP_WAYS + 2 * ROUNDS) as f64 * self.watch.costs[1] + reserve) {
                break;
            }
            (self.progress)("Timing kernels that overlap", done as f64 / shared.len() as f64);
            let (key, current) = (&self.contests[index].key, self.found.ways.clone());
            let rivals = self.heats[index].iter().take(OVERLAP_WAYS).copied().map(Some);
            let mut best = (f64::INFINITY, None, Ways::new());
            for rival in rivals.chain([None]).collect::<Vec<_>>() {
                let mut ways = current.clone();
                ways.remove(key);
                ways.extend(rival.map(|(way, _)| (key.clone(), way.clone())));
                let time = if ways == current { f64::INFINITY } else { self.watch.time_runs(&ways)? };
                if time < best.0 {
                    best = (time, rival, ways);
                }
            }
            let (time, rival, ways) = best;
            if time.is_finite() && self.duel([&current, &ways]).map(|[old, new]| beats(&new, &old, RUN_MARGIN))? {
                self.found.ways = ways;
                self.found.kernel_seconds.remove(key);
                self.found.kernel_seconds.extend(rival.map(|(_, alone)| (key.clone(), [self.defaults[index], alone])));
            }
        }
        Ok(())
    }

    /// Winners are kept only if they make the whole run faster.
    fn judge_together(&mut self) -> Result<()> {
        if self.found.ways.is_empty() {
            return Ok(());
        }
        (self.progress)("Timing the whole model", 0.0);
        let [default, tuned] = self.duel([&Ways::new(), &self.found.ways.clone()])?.map(|times| median(&times));
        if tuned >= default {
            (self.found.ways, self.found.kernel_seconds) = Default::default();
        }
        self.found.run_seconds = [default, tuned.min(default)];
        Ok(())
    }

    fn duel(&mut self, sides: [&Ways; 2]) -> Result<[Vec<f64>; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for side in (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2]) {
            times[side].push(self.watch.time_runs(sides[side])?);
        }
        Ok(times)
    }

    /// By contest. A run whose sizes depend on its data may miss a problem, which then has no finite time.
    fn by_contest(&self, times: &KernelTimes) -> Vec<f64> {
        self.contests.iter().map(|contest| times.get(&contest.key).copied().unwrap_or(f64::INFINITY)).collect()
    }

    fn ways(&self, way_of: impl Fn(usize) -> Option<&'a String>) -> Ways {
        let way = |(index, contest): (usize, &Contest)| Some((contest.key.clone(), way_of(index)?.clone()));
        self.contests.iter().enumerate().filter_map(way).collect()
    }

    fn has_time_for(&self, seconds: f64) -> bool {
        self.watch.clock() + seconds <= self.budget
    }
}

/// Whether `own` is ahead in every round, and by `margin` in the median.
fn beats(own: &[f64], other: &[f64], margin: f64) -> bool {
    let is_ahead = own.iter().zip(other).all(|(own, other)| own < other && other.is_finite());
    is_ahead && median(own) <= (1.0 - margin) * median(other)
}
