//! Prints where a prefill and a decoded token spend their time: `profile_text FOLDER [[SEQUENCESx]LENGTH...]`.

use std::collections::BTreeMap;
use std::num::ParseIntError;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use vonnx_engine::{Options, Report, Result};
use vonnx_genai::text::{Generator, Model, Search};

const DECODED: usize = 32;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: profile_text FOLDER [[SEQUENCESx]LENGTH...]")?;
    let prompts = arguments.map(|word| {
        let (sequences, length) = word.split_once('x').unwrap_or(("1", &word));
        Ok([sequences.parse()?, length.parse()?])
    });
    let prompts: Vec<[usize; 2]> = prompts.collect::<Result<_, ParseIntError>>()?;
    let model = Arc::new(Model::open(Path::new(&folder), &Options::default())?);
    let prompts = if prompts.is_empty() { vec![[1, 512]] } else { prompts };
    for &sizes in &prompts {
        profile(&model, sizes, 1)?;
    }
    Ok([50, 0].into_iter().try_for_each(|top_k| profile(&model, prompts[0], top_k))?)
}

/// Unless `top_k` makes it greedy, only the choice of the token is shown.
fn profile(model: &Arc<Model>, [batch_size, length]: [usize; 2], top_k: usize) -> Result<()> {
    let (max_length, do_sample) = (length + DECODED + 4, top_k != 1);
    let search =
        Search { batch_size, max_length, min_length: max_length, do_sample, top_k, top_p: 0.9, ..model.search() };
    let (mut generator, mut random) = (Generator::new(model, search)?, fastrand::Rng::with_seed(0));
    let prompt: Vec<i32> = (0..batch_size * length).map(|_| random.i32(0..model.config().vocab_size as i32)).collect();
    let prefill = |generator: &mut Generator| generator.rewind_to(0).and(generator.append_tokens(&prompt));

    prefill(&mut generator)?;
    let micros = time(1, || prefill(&mut generator))?;
    let reports = generator.profile(prefill)?;
    if !do_sample {
        print(&format!("Prefill of {batch_size} × {length} tokens"), micros, &reports, "");
    }

    time(2, || generator.generate_next_token())?;
    let micros = time(DECODED, || generator.generate_next_token())?;
    let reports = generator.profile(Generator::generate_next_token)?;
    let title = if do_sample { format!("A token with top_k {top_k} and top_p 0.9") } else { "A greedy token".into() };
    print(&format!("{title} after {batch_size} × {length}"), micros, &reports, if do_sample { "sample" } else { "" });
    Ok(())
}

/// The mean in microseconds.
fn time(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| work())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
}

/// One row for the like kernels of all layers. Timing keeps kernels apart, so their sum can exceed the whole.
fn print(title: &str, micros: f64, reports: &[Report], only: &str) {
    let mut rows: BTreeMap<(String, &str), (usize, usize, f64)> = BTreeMap::new();
    for step in reports.iter().flat_map(|report| &report.stages).flat_map(|stage| &stage.kernels) {
        if step.dispatches > 0 {
            let name = step.name.replace(|letter: char| letter.is_ascii_digit(), "").replace("/model/layers./", "");
            let row = rows.entry((name, &step.kernel)).or_default();
            *row = (row.0 + 1, row.1 + step.dispatches, row.2 + step.gpu_nanos as f64 / 1e3);
        }
    }
    let (dispatches, sum) = rows.values().fold((0, 0.0), |total, row| (total.0 + row.1, total.1 + row.2));
    println!("\n{title}: {micros:.0} us; {dispatches} dispatches take {sum:.0} us when timed one by one");
    println!("{:>10} {:>8} {:>6} {:>10}  node: kernel", "us", "us each", "times", "dispatches");
    let mut rows: Vec<_> = rows.into_iter().filter(|((_, kernel), _)| kernel.contains(only)).collect();
    rows.sort_by(|(_, a), (_, b)| b.2.total_cmp(&a.2));
    for ((name, kernel), (times, dispatches, micros)) in rows {
        println!("{micros:10.1} {:8.1} {times:6} {dispatches:10}  {name}: {kernel}", micros / times as f64);
    }
}
