//! `vonnx selftest`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Map, Value, json};
use vonnx::Tier;
use vonnx_selftest::{Mode, Outcome, SelfTest};

use crate::whole_file::WholeFile;
use crate::{model, text};

#[derive(Args)]
pub struct Arguments {
    /// Run only the cases whose names contain one of these
    #[arg(value_name = "CASE")]
    cases: Vec<String>,

    /// Where to write the report
    #[arg(short, long, value_name = "FILE", default_value = "vonnx-selftest.json")]
    output: PathBuf,

    /// Also try the other tiles of each kernel, which takes several minutes
    #[arg(long)]
    rivals: bool,

    /// Ignore results and times, and report each shader's assembly: for drivers that compile but do not execute
    #[arg(long)]
    compile_only: bool,

    /// The device to test, as `vonnx devices` numbers them
    #[arg(long, value_name = "ID")]
    device_id: Option<usize>,

    /// The highest tier of kernels to test
    #[arg(long, value_parser = model::tiers())]
    tier: Option<Tier>,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let tier = arguments.tier.map(|tier| tier.to_string());
    let mode = Mode { tries_rivals: arguments.rivals, only_compiles: arguments.compile_only };
    let test = SelfTest::new(arguments.device_id, tier.as_deref(), mode)?;
    let cases = test.cases(&arguments.cases)?;
    let facts = test.facts();
    text::table(out, 0, &facts.iter().map(|(label, fact)| [label.to_string(), fact.clone()]).collect::<Vec<_>>())?;

    let mut report: Map<_, _> = facts.into_iter().map(|(label, fact)| (label.to_lowercase(), fact.into())).collect();
    report.insert("capabilities".into(), test.capabilities().into());
    let proofs = test.proofs()?;
    for (feature, works) in &proofs {
        writeln!(out, "{:13}{feature}", if *works { "Proved" } else { "DISPROVED" })?;
    }
    report.insert("proofs".into(), proofs.into_iter().collect());
    let (mut results, mut failures) = (Vec::new(), 0);
    // A driver that crashes takes the process with it, so the file always names the case that is under way.
    let mut save = |results: &[Value], running: Option<&str>| {
        report.extend([("running".into(), running.into()), ("results".into(), results.into())]);
        WholeFile::prepare(&arguments.output, |file| Ok(serde_json::to_writer_pretty(file, &report)?))?.commit()
    };
    writeln!(out, "\n{:8}{:>12}{:>9}  {:28}Kernels", "Result", "GPU time", "GFLOPS", "Case")?;
    for case in &cases {
        save(&results, Some(&case.name))?;
        for outcome in test.run(case) {
            write_row(out, &outcome, mode)?;
            failures += usize::from(outcome.failure.is_some());
            results.push(to_json(outcome, mode));
        }
    }
    save(&results, None)?;
    let path = arguments.output.display();
    ensure!(failures == 0, "{failures} of {} failed; please attach {path} to a bug report", results.len());
    Ok(writeln!(out, "\nNone of {} failed. The report is in {path}", results.len())?)
}

fn write_row(out: &mut dyn Write, outcome: &Outcome, mode: Mode) -> Result<()> {
    let verdict = match outcome.failure {
        Some(_) => "FAILED",
        None if mode.only_compiles => "built",
        None => "right",
    };
    let time = outcome.time.map(text::duration).unwrap_or_default();
    let rate = outcome.gflops().map(|rate| format!("{rate:.1}")).unwrap_or_default();
    let name = if outcome.rival.is_some() { "  or" } else { &outcome.case };
    writeln!(out, "{verdict:8}{time:>12}{rate:>9}  {name:28}{}", text::tally(&outcome.kernels))?;
    for line in outcome.failure.iter().flat_map(|failure| failure.lines()) {
        writeln!(out, "        {}", text::printable(line))?;
    }
    Ok(())
}

fn to_json(outcome: Outcome, mode: Mode) -> Value {
    let pipelines = outcome.pipelines.iter().map(|pipeline| {
        let statistics: Map<_, _> =
            pipeline.statistics.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        json!({
            "name": pipeline.name, "subgroup_size": pipeline.subgroup_size, "statistics": statistics,
            "assembly": mode.only_compiles.then_some(&pipeline.assembly),
        })
    });
    json!({
        "case": outcome.case, "problem": outcome.problem, "rival": outcome.rival, "kernels": outcome.kernels,
        "failure": outcome.failure, "error": outcome.error,
        "gpu_ms": outcome.time.map(|time| time.as_secs_f64() * 1e3), "gflops": outcome.gflops(),
        "pipelines": pipelines.collect::<Vec<_>>(),
    })
}
