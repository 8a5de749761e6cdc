//! Which ways are timed, in what order, and when a difference counts. Times are in seconds.

use std::collections::HashMap;

use vonnx_kernels::tuning::Ways;

use crate::{Error, Result};

/// Rivals take turns this often, and a winner must win every turn: by chance, once in 32 times.
const ROUNDS: usize = 5;
/// How many of a problem's ways go on from the heats to the final.
const FINALISTS: usize = 2;
/// The least gains that count, in a kernel and in a whole run.
const KERNEL_MARGIN: f64 = 0.02;
const RUN_MARGIN: f64 = 0.003;
/// One measurement repeats its runs for about this long.
const SAMPLE_SECONDS: f64 = 0.02;
const MAX_PROFILES: usize = 3;
/// A problem with less of the run's time than this cannot be judged by whole runs.
const VISIBLE_SHARE: f64 = 0.03;
/// How many ways of a problem are judged by whole runs.
const OVERLAP_WAYS: usize = 12;
/// A GPU that has idled this long, as it does while shaders compile, may have slowed its clock severalfold.
const IDLE_SECONDS: f64 = 0.5;
/// It is back at full speed after this much work, or once a run is within this factor of its usual time.
const WAKING_SECONDS: f64 = 0.6;
const AWAKE_FACTOR: f64 = 1.1;

/// Is told what is being done, and what fraction of it is done.
type Progress<'a> = &'a mut dyn FnMut(&'static str, f64);

/// A model that can be timed.
pub(super) trait Subject {
    /// From now on, these ways replace the defaults.
    fn follow(&mut self, ways: &Ways);
    /// Runs one kernel at a time, and adds up the GPU's time for each problem's key.
    fn profile(&mut self) -> Result<HashMap<String, f64>>;
    fn run(&mut self) -> Result<()>;
    /// The time since tuning began.
    fn clock(&self) -> f64;
}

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
    subject: &'a mut S,
    contests: &'a [Contest],
    progress: Progress<'a>,
    budget: f64,
    /// What one run takes by default.
    run_seconds: f64,
    /// What one measurement takes once its shaders are compiled: of each kernel, and of whole runs.
    costs: [f64; 2],
    /// For each contest, the default's time, and each rival that was timed, fastest first.
    defaults: Vec<f64>,
    heats: Vec<Vec<(&'a String, f64)>>,
    found: Found,
}

impl<'a, S: Subject> Search<'a, S> {
    pub fn new(subject: &'a mut S, contests: &'a [Contest], budget: f64, progress: Progress<'a>) -> Result<Self> {
        let mut search = Search {
            subject,
            contests,
            progress,
            budget,
            run_seconds: f64::INFINITY,
            costs: [0.0; 2],
            defaults: Vec::new(),
            heats: vec![Vec::new(); contests.len()],
            found: Found::default(),
        };
        if search.subject.clock() > IDLE_SECONDS {
            search.wake(0.0)?;
        }
        let start = search.subject.clock();
        search.run_seconds = search.time_runs(&Ways::new())?;
        let middle = search.subject.clock();
        search.defaults = search.time_kernels(&Ways::new())?;
        search.costs = [search.subject.clock() - middle, (middle - start).max(SAMPLE_SECONDS + search.run_seconds)];
        search.found.run_seconds = [search.run_seconds; 2];
        Ok(search)
    }

    /// A budget that would do, if its own leaves no time for one heat.
    pub fn needs_more_time(&self) -> Option<f64> {
        let least = self.costs[0] + self.reserves()[0];
        (!self.contests.is_empty() && !self.has_time_for(least)).then(|| 1.5 * (self.subject.clock() + least))
    }

    /// The time to keep for all that follows the heats, and for the last verdict alone.
    fn reserves(&self) -> [f64; 2] {
        let [kernels, runs] = self.costs;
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
        let (contests, start) = (self.contests, self.subject.clock());
        let count = contests.iter().map(|contest| contest.rivals.len()).max().unwrap_or(0);
        let mut longest = self.costs[0];
        for heat in 0..count {
            let now = self.subject.clock();
            if heat > 0 && !self.has_time_for(longest + reserve) {
                break;
            }
            let used = (now - start) / (self.budget - reserve - start);
            (self.progress)("Trying tiles", used.max(heat as f64 / count as f64));
            match self.time_new_kernels(&self.ways(|index| contests[index].rivals.get(heat))) {
                Ok(times) => {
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
            longest = longest.max(self.subject.clock() - now);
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
                times.iter_mut().zip(self.time_kernels(&sides[side])?).for_each(|(times, time)| times[side].push(time));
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
            |index: &usize| (VISIBLE_SHARE * self.run_seconds..f64::INFINITY).contains(&self.defaults[*index]);
        let mut shared: Vec<usize> = (0..self.contests.len()).filter(|index| self.contests[*index].overlaps).collect();
        shared.retain(is_visible);
        shared.sort_by(|a, b| self.defaults[*b].total_cmp(&self.defaults[*a]));
        for (done, &index) in shared.iter().enumerate() {
            if !self.has_time_for((1 + OVERLAP_WAYS + 2 * ROUNDS) as f64 * self.costs[1] + reserve) {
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
                let time = if ways == current { f64::INFINITY } else { self.time_runs(&ways)? };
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
            times[side].push(self.time_runs(sides[side])?);
        }
        Ok(times)
    }

    /// As [`Search::time_kernels`], for ways that have yet to be compiled.
    fn time_new_kernels(&mut self, ways: &Ways) -> Result<Vec<f64>> {
        let start = self.subject.clock();
        let times = self.time_kernels(ways)?;
        if self.subject.clock() - start < self.costs[0] + IDLE_SECONDS {
            return Ok(times);
        }
        self.wake(AWAKE_FACTOR * self.run_seconds)?;
        self.time_kernels(ways)
    }

    /// Keeps the GPU busy until it is at full speed, which a run of the defaults in `awake_seconds` proves.
    fn wake(&mut self, awake_seconds: f64) -> Result<()> {
        self.subject.follow(&Ways::new());
        let end = self.subject.clock() + WAKING_SECONDS;
        while self.subject.clock() < end {
            let start = self.subject.clock();
            self.subject.run()?;
            if self.subject.clock() - start <= awake_seconds {
                break;
            }
        }
        Ok(())
    }

    /// By contest. A run whose sizes depend on its data may miss a problem, which then has no finite time.
    fn time_kernels(&mut self, ways: &Ways) -> Result<Vec<f64>> {
        self.subject.follow(ways);
        let profiles = (0..self.repeats().min(MAX_PROFILES)).map(|_| self.subject.profile());
        let profiles = profiles.collect::<Result<Vec<_>>>()?;
        let least = |key| profiles.iter().filter_map(|profile| profile.get(key)).copied().fold(f64::INFINITY, f64::min);
        Ok(self.contests.iter().map(|contest| least(&contest.key)).collect())
    }

    fn time_runs(&mut self, ways: &Ways) -> Result<f64> {
        self.subject.follow(ways);
        // The first run records its commands.
        self.subject.run()?;
        let mut times = Vec::new();
        for _ in 0..self.repeats() {
            let start = self.subject.clock();
            self.subject.run()?;
            times.push(self.subject.clock() - start);
        }
        Ok(median(&times))
    }

    fn repeats(&self) -> usize {
        ((SAMPLE_SECONDS / self.run_seconds).ceil() as usize).clamp(1, 1000)
    }

    fn ways(&self, way_of: impl Fn(usize) -> Option<&'a String>) -> Ways {
        let way = |(index, contest): (usize, &Contest)| Some((contest.key.clone(), way_of(index)?.clone()));
        self.contests.iter().enumerate().filter_map(way).collect()
    }

    fn has_time_for(&self, seconds: f64) -> bool {
        self.subject.clock() + seconds <= self.budget
    }
}

/// Whether `own` is ahead in every round, and by `margin` in the median.
fn beats(own: &[f64], other: &[f64], margin: f64) -> bool {
    let is_ahead = own.iter().zip(other).all(|(own, other)| own < other && other.is_finite());
    is_ahead && median(own) <= (1.0 - margin) * median(other)
}

fn median(times: &[f64]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
