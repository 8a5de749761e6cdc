//! Mutated models are refused or lowered, and never cause a panic. `scripts/fuzz` is the long run.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, panic};

use fastrand::Rng;
use vonnx_ir::import;

use crate::inspect::{assert_well_formed, fixture};
use crate::lower::lower;
use crate::mutate::Seed;

const FIXTURES: [&str; 4] = ["features.onnx", "features.onnx", "encodings.onnx", "external.onnx"];

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Refused,
    Imported,
    Lowered,
    Panicked,
}

/// Leaves the mutant in `folder`, so that it is there after a crash too.
fn try_mutant(seeds: &[Seed], round: u64, folder: &Path) -> Outcome {
    let (mut rng, path) = (Rng::with_seed(round), folder.join("mutant.onnx"));
    // The last mutant's file may still be mapped.
    _ = fs::remove_file(&path);
    fs::write(&path, seeds[rng.usize(..seeds.len())].mutant(&mut rng)).unwrap();
    let attempt = move || {
        _ = import::external_data_locations(&path);
        let Ok(graph) = import::load(&path) else { return Outcome::Refused };
        assert_well_formed(&graph, None);
        lower(graph, &mut rng).map_or(Outcome::Imported, |_| Outcome::Lowered)
    };
    panic::catch_unwind(attempt).unwrap_or(Outcome::Panicked)
}

fn read_seeds(files: impl IntoIterator<Item = PathBuf>, folder: &Path) -> Vec<Seed> {
    fs::copy(fixture("external.onnx.data"), folder.join("external.onnx.data")).unwrap();
    files.into_iter().map(|file| Seed::new(&fs::read(file).unwrap())).collect()
}

#[test]
fn mutated_models_never_panic() {
    const ROUNDS: u64 = 10_000;
    let folder = tempfile::tempdir().unwrap();
    let seeds = read_seeds(FIXTURES.map(fixture), folder.path());
    let outcomes: Vec<Outcome> = (0..ROUNDS).map(|round| try_mutant(&seeds, round, folder.path())).collect();
    assert_eq!(outcomes.iter().position(|&outcome| outcome == Outcome::Panicked), None, "this round panicked");
    let refused = outcomes.iter().filter(|&&outcome| outcome == Outcome::Refused).count() as u64;
    assert!((ROUNDS / 20..ROUNDS * 19 / 20).contains(&refused), "{refused} of {ROUNDS} mutants were refused");
}

#[test]
#[ignore = "scripts/fuzz runs it"]
fn mutants_of_every_operator_never_panic_or_stall() {
    const STALL: Duration = Duration::from_secs(10);
    let setting = |name: &str| env::var(format!("VONNX_FUZZ_{name}")).expect(name);
    let number = |name: &str| setting(name).parse::<u64>().expect(name);
    let folder = PathBuf::from(setting("FOLDER"));
    let mut files: Vec<_> = fs::read_dir(folder.join("seeds")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    // The fixtures have what single nodes lack: functions, nested graphs and every encoding.
    files.extend(FIXTURES.map(fixture).into_iter().cycle().take(files.len() / 4));
    let seeds = read_seeds(files, &folder);

    let (end, mut counts, mut faults) = (Instant::now() + Duration::from_secs(number("SECONDS")), [0u64; 4], 0);
    for round in (number("FIRST_ROUND")..).take_while(|_| Instant::now() < end) {
        let start = Instant::now();
        let outcome = try_mutant(&seeds, round, &folder);
        counts[outcome as usize] += 1;
        if outcome == Outcome::Panicked || start.elapsed() > STALL {
            let kept = folder.join(format!("round-{round}.onnx"));
            fs::rename(folder.join("mutant.onnx"), &kept).unwrap();
            println!("{} failed after {:.1?}", kept.display(), start.elapsed());
            faults += 1;
        }
    }
    println!("{} mutants were refused, {} only imported, and {} lowered", counts[0], counts[1], counts[2]);
    assert_eq!(faults, 0);
}
