//! The search, on a made-up model with a clock of its own, and how tuned choices reach a session.

use std::collections::HashMap;

use vonnx_gpu::testing::{Config, private_device};
use vonnx_ir::DType;
use vonnx_kernels::tuning::{Choices, TunedChoices};
use vonnx_kernels::{Gemm, Matrix, Target};

use super::search::{Found, Search, Tunable};
use super::stopwatch::Subject;
use crate::{Context, Error, Options, Result};

/// A candidate's name is its milliseconds alone, then those within a whole run. Each default takes 1.
/// One that ends in "new" takes two seconds to compile, after which all is four times as slow for a while.
struct Fake {
    keys: Vec<String>,
    choices: Choices,
    clock: f64,
    compiled: Vec<String>,
    slow_until: f64,
    noise: f64,
    rng: fastrand::Rng,
}

impl Fake {
    fn seconds(&mut self, key: &str, which: usize) -> Result<f64> {
        let name = self.choices.get(key).map_or("1 1", String::as_str);
        let no_room = vonnx_gpu::Error::OutOfMemory { asked: 1, in_use: 0, limit: 0, bound: "the test" };
        let time: f64 = name.split(' ').nth(which).and_then(|time| time.parse().ok()).ok_or(Error::Gpu(no_room))?;
        if name.ends_with("new") && !self.compiled.iter().any(|known| known == name) {
            self.compiled.push(name.to_owned());
            self.clock += 2.0;
            self.slow_until = self.clock + 0.4;
        }
        let slowdown = if self.clock < self.slow_until { 4.0 } else { 1.0 };
        let time = time * slowdown * 1e-3 * (1.0 + self.noise * self.rng.f64());
        self.clock += time;
        Ok(time)
    }
}

impl Subject for Fake {
    fn follow(&mut self, choices: &Choices) {
        self.choices = choices.clone();
    }

    fn profile(&mut self) -> Result<HashMap<String, f64>> {
        self.keys.clone().into_iter().map(|key| self.seconds(&key, 0).map(|time| (key, time))).collect()
    }

    fn run(&mut self) -> Result<()> {
        self.keys.clone().iter().try_for_each(|key| self.seconds(key, 1).map(drop))
    }

    fn clock(&self) -> f64 {
        self.clock
    }
}

fn problem(key: &str, candidates: &[&str], overlaps: bool) -> Tunable {
    Tunable { key: key.to_owned(), candidates: candidates.iter().map(|name| name.to_string()).collect(), overlaps }
}

fn search(problems: &[Tunable], noise: f64, budget: f64) -> Result<Found> {
    let keys = problems.iter().map(|problem| problem.key.clone()).collect();
    let (choices, clock, compiled, slow_until) = Default::default();
    let mut fake = Fake { keys, choices, clock, compiled, slow_until, noise, rng: fastrand::Rng::with_seed(1) };
    let progress = &mut |_, _| {};
    let search = Search::new(&mut fake, problems, budget, progress)?;
    if let Some(needed) = search.needs_more_time() {
        return Err(Error::Invalid(needed.to_string()));
    }
    let found = search.run()?;
    assert!(fake.clock <= budget, "it took {} s", fake.clock);
    Ok(found)
}

fn tuned_choices(found: &Found) -> Vec<(&str, &str)> {
    let mut tuned_choices: Vec<_> = found.choices.iter().map(|(key, name)| (key.as_str(), name.as_str())).collect();
    tuned_choices.sort();
    tuned_choices
}

#[test]
fn only_clear_gains_win() {
    let problems = [
        problem("gains", &["1.2 1.2", "0.9 0.9", "0.7 0.7"], false),
        problem("ties", &["1 1"; 40], false),
        problem("barely gains", &["0.995 0.995"], false),
        problem("loses", &["2 2"], false),
    ];
    let found = search(&problems, 0.05, 10.0).unwrap();
    assert_eq!((tuned_choices(&found), found.tried), (vec![("gains", "0.7 0.7")], 45));
    let [default, tuned] = found.run_seconds;
    assert!((tuned / default - 3.7 / 4.0).abs() < 0.02);
}

#[test]
fn whole_runs_overrule_kernels_that_were_timed_alone() {
    let choices = ["0.5 1.2", "1.1 0.8"];
    assert_eq!(
        tuned_choices(&search(&[problem("shares", &choices, true)], 0.01, 10.0).unwrap()),
        [("shares", "1.1 0.8")]
    );
    assert_eq!(tuned_choices(&search(&[problem("alone", &choices, false)], 0.01, 10.0).unwrap()), []);
    let problems = [problem("gains", &["0.5 0.5"], false), problem("shares", &choices[..1], true)];
    assert_eq!(tuned_choices(&search(&problems, 0.01, 10.0).unwrap()), [("gains", "0.5 0.5")]);
}

#[test]
fn a_short_budget_tries_the_first_candidates_and_too_short_a_one_says_so() {
    let problems = [problem("many", &[&["0.8 0.8"], &["1 1"; 1000][..], &["0.1 0.1"]].concat(), true)];
    let found = search(&problems, 0.01, 1.0).unwrap();
    assert_eq!(tuned_choices(&found), [("many", "0.8 0.8")]);
    assert!((100..1000).contains(&found.tried));
    let needed: f64 = search(&problems, 0.01, 0.1).unwrap_err().to_string().parse().unwrap();
    assert!(needed < 1.0 && search(&problems, 0.01, needed).is_ok());
}

#[test]
fn a_candidate_is_not_judged_while_the_clock_rises_after_its_compilation() {
    let found = search(&[problem("rises", &["0.9 0.9", "0.8 0.8", "0.5 0.5 new"], false)], 0.01, 10.0).unwrap();
    assert_eq!(tuned_choices(&found), [("rises", "0.5 0.5 new")]);
}

#[test]
fn a_candidate_that_needs_too_much_memory_is_left_out() {
    let found = search(&[problem("splits", &["huge", "0.8 0.8"], false)], 0.0, 10.0).unwrap();
    assert_eq!((tuned_choices(&found), found.tried), (vec![("splits", "0.8 0.8")], 1));
}

/// ONNX Runtime, the library and the generators all get their target from a context.
#[test]
fn contexts_follow_the_tuned_choices_that_were_stored_before_them() {
    let folder = tempfile::tempdir().unwrap();
    let device = private_device(Config { cache_dir: Some(folder.path().into()), ..Config::default() }).unwrap();
    let context = || Context::on(device.clone(), &Options::default()).unwrap();
    let rows = |row_stride| Matrix { row_stride, col_stride: 1, ..Matrix::default() };
    let gemm = Gemm { dtype: DType::F32, batch: [1, 1], m: 32, n: 64, k: 4096, a: rows(4096), b: rows(64) };
    let choose = |target: &Target| format!("{:?}", gemm.product().unwrap().choose(target).unwrap());

    let early = context();
    let (default, problem) = (choose(&early.target), early.target.survey(|target| drop(choose(target))).unwrap());
    TunedChoices::of(&device, early.target.tier).unwrap().store(&problem.key, &problem.rivals[0]).unwrap();
    assert_ne!(default, problem.rivals[0]);
    assert_eq!(choose(&context().target), problem.rivals[0]);
    assert_eq!(choose(&early.target), default);
}
