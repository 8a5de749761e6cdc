//! `vonnx bench`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vonnx::{Session, Step, Tensor};

use crate::inputs::{InputArguments, Inputs};
use crate::model::ModelArguments;
use crate::outputs::OutputArguments;
use crate::seeded::SeededArguments;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    seeded: SeededArguments,

    #[command(flatten)]
    outputs: OutputArguments,

    /// How long to keep running, though never for fewer than three runs
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,

    /// Time exactly this many runs instead
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    runs: Option<NonZeroUsize>,

    /// Also give each kernel's time on the GPU
    #[arg(long)]
    profile: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    model: ModelArguments,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let arrays = arguments.inputs.read()?;
    let start = Instant::now();
    let session = arguments.model.load()?;
    let load = start.elapsed();
    let inputs = arguments.seeded.complete(&arguments.model, session.inputs(), arrays.name_for(session.inputs())?)?;
    let destinations = arguments.outputs.match_with(&session)?;
    let (first_run, mut outputs) =
        time_run(&session, &inputs).map_err(|error| arguments.seeded.advise(error, session.inputs(), &inputs))?;

    let (start, mut times) = (Instant::now(), Vec::new());
    let more = |done| arguments.runs.map_or(done < 3 || start.elapsed() < arguments.seconds, |runs| done < runs.get());
    while more(times.len()) {
        let time;
        (time, outputs) = time_run(&session, &inputs)?;
        times.push(time);
    }
    destinations.write(&outputs)?;
    times.sort_unstable();
    let [p10, median, p90] = [0.1, 0.5, 0.9].map(|fraction| quantile(&times, fraction));
    let memory = vonnx::memory_stats();
    let steps = if arguments.profile { profile(&session, &inputs, times.len().min(9))? } else { Vec::new() };
    let (device, tier) = (&session.device().name, arguments.model.tier(&session));

    if arguments.json {
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        let plan = session.explain(inputs.iter())?;
        let mut report = json!({
            "device": device, "tier": tier.to_string(), "load_ms": ms(load), "first_run_ms": ms(first_run),
            "runs": times.len(), "median_ms": ms(median), "p10_ms": ms(p10), "p90_ms": ms(p90),
            "peak_bytes": memory.peak, "reserved_bytes": memory.reserved, "weight_bytes": plan.weight_bytes,
            "spilled_bytes": plan.spilled_bytes,
            "scratch_bytes": plan.scratch_bytes(), "live_peak_bytes": plan.live_peak_bytes(),
            "dispatches": plan.dispatches(), "stages": plan.segments.len(),
        });
        if arguments.profile {
            let step = |step: &Step| json!({"kernel": step.kernel, "node": step.node, "operators": step.operators, "dispatches": step.dispatches, "gpu_ms": ms(step.gpu_time)});
            report["steps"] = steps.iter().map(step).collect();
        }
        return Ok(writeln!(out, "{report}")?);
    }
    let [load, first_run, p10, median, p90] = [load, first_run, p10, median, p90].map(text::duration);
    let rows = [
        ("Device", format!("{device}, {tier} tier")),
        ("Inputs", inputs.describe()),
        ("Load", load),
        ("First run", first_run),
        ("Median", format!("{median} over {} run{}", times.len(), if times.len() == 1 { "" } else { "s" })),
        ("Spread", format!("{p10} to {p90} (10th to 90th percentile)")),
        ("Memory", format!("{} at the peak, {} reserved", text::bytes(memory.peak), text::bytes(memory.reserved))),
    ];
    text::table(out, 0, &rows.map(|(label, value)| [label.to_owned(), value]))?;
    if arguments.profile {
        write_profile(out, &steps)?;
    }
    Ok(())
}

fn time_run(session: &Session, inputs: &Inputs) -> vonnx::Result<(Duration, Vec<Tensor>)> {
    let start = Instant::now();
    let outputs = session.run(inputs.iter())?;
    Ok((start.elapsed(), outputs))
}

/// Interpolates between the two nearest of `sorted`, which is not empty.
fn quantile(sorted: &[Duration], fraction: f64) -> Duration {
    let position = (sorted.len() - 1) as f64 * fraction;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below).mul_f64(position.fract())
}

/// The steps of a run, each with its median time over `rounds` runs.
fn profile(session: &Session, inputs: &Inputs, rounds: usize) -> Result<Vec<Step>> {
    let explain = |_| Ok(session.explain(inputs.iter())?.steps().cloned().collect());
    let mut runs: Vec<Vec<Step>> = (0..rounds).map(explain).collect::<Result<_>>()?;
    let mut steps = runs.pop().unwrap_or_default();
    for (index, step) in steps.iter_mut().enumerate() {
        let others = runs.iter().filter_map(|run| Some(run.get(index)?.gpu_time));
        let mut times: Vec<_> = others.chain([step.gpu_time]).collect();
        times.sort_unstable();
        step.gpu_time = quantile(&times, 0.5);
    }
    Ok(steps)
}

fn write_profile(out: &mut dyn Write, steps: &[Step]) -> Result<()> {
    let time = |steps: &[&Step]| steps.iter().map(|step| step.gpu_time).sum::<Duration>();
    let mut kernels: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for step in steps {
        kernels.entry((step.kernel.clone(), text::tally(&step.operators))).or_default().push(step);
    }
    let mut kernels: Vec<_> = kernels.into_iter().collect();
    kernels.sort_by_key(|(_, steps)| Reverse(time(steps)));
    let total: Duration = steps.iter().map(|step| step.gpu_time).sum();

    let mut rows = vec![["GPU time", "Share", "Steps", "Each", "Kernel", "Operators"].map(String::from)];
    for ((kernel, operators), steps) in kernels {
        let (sum, count) = (time(&steps), steps.len());
        let share = format!("{:.1}%", 100.0 * sum.div_duration_f64(total.max(Duration::from_nanos(1))));
        rows.push([
            text::duration(sum),
            share,
            count.to_string(),
            text::duration(sum / count as u32),
            kernel,
            operators,
        ]);
    }
    rows.push([&text::duration(total), "", &steps.len().to_string(), "", "in all", ""].map(String::from));
    writeln!(out)?;
    Ok(text::table(out, 4, &rows)?)
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 0.5")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        let times = [10, 20, 30, 100].map(Duration::from_secs);
        assert_eq!([0.0, 0.5, 1.0].map(|fraction| quantile(&times, fraction).as_secs()), [10, 25, 100]);
        assert_eq!(quantile(&times[..1], 0.9), times[0]);
    }
}
