//! `vonnx explain`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use vonnx::{Report, Segment, TensorInfo, UnsupportedNode};

use crate::inputs::InputArguments;
use crate::model::ModelArguments;
use crate::seeded::SeededArguments;
use crate::text;
use crate::whole_file::WholeFile;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    seeded: SeededArguments,

    /// Print each kernel's primitives instead of the list of steps
    #[arg(long)]
    ir: bool,

    /// Draw the scratch buffers over time into this file
    #[arg(long, value_name = "FILE.svg", value_parser = parse_svg_path)]
    memory: Option<PathBuf>,

    #[command(flatten)]
    model: ModelArguments,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let arrays = arguments.inputs.read()?;
    let session = match arguments.model.load() {
        Err(error) if !error.unsupported_nodes().is_empty() => return refuse(out, error.unsupported_nodes()),
        loaded => loaded?,
    };
    let inputs = arguments.seeded.complete(&arguments.model, session.inputs(), arrays.name_for(session.inputs())?)?;
    let report =
        session.explain(inputs.iter()).map_err(|error| arguments.seeded.advise(error, session.inputs(), &inputs))?;
    if let Some(path) = &arguments.memory {
        draw(&report, path)?;
    }

    for (index, segment) in report.segments.iter().enumerate() {
        if report.segments.len() > 1 {
            writeln!(out, "Segment {}", index + 1)?;
        }
        if arguments.ir { write_ir(out, segment)? } else { write_steps(out, segment)? }
    }
    write_near_misses(out, &report)?;
    let list = |infos: &[TensorInfo]| {
        let needed = infos.iter().filter(|info| !info.has_default);
        needed.map(TensorInfo::to_string).collect::<Vec<_>>().join(", ")
    };
    let (scratch, live) = (text::bytes(report.scratch_bytes()), text::bytes(report.live_peak_bytes()));
    let dispatches = report.dispatches();
    let barriers: usize = report.segments.iter().map(|segment| segment.barriers).sum();
    let rows = [
        ("Device", format!("{}, {} tier", session.device().name, arguments.model.tier(&session))),
        ("Inputs", list(session.inputs())),
        ("Outputs", list(session.outputs())),
        ("Run with", inputs.describe()),
        ("Unsupported", "none".to_owned()),
        ("Fusions", fusions(&report)),
        ("Dispatches", format!("{dispatches} in {} steps, with {barriers} barriers", report.steps().count())),
        ("Weights", weights(&report)),
        ("Scratch", format!("{scratch}, for at most {live} alive at once")),
    ];
    Ok(text::table(out, 0, &rows.map(|(label, value)| [label.to_owned(), value]))?)
}

fn weights(report: &Report) -> String {
    let [all, gpu, host] =
        [report.weight_bytes, report.weight_bytes - report.spilled_bytes, report.spilled_bytes].map(text::bytes);
    if report.spilled_bytes == 0 { all } else { format!("{all}: {gpu} on the GPU and {host} in host memory") }
}

fn refuse(out: &mut dyn Write, nodes: &[UnsupportedNode]) -> Result<()> {
    let mut rows = vec![["Unsupported", "Reason"].map(String::from)];
    rows.extend(nodes.iter().map(|node| [node.node.clone(), node.reason.clone()]));
    text::table(out, 0, &rows)?;
    bail!("vonnx alone cannot run this model; inside ONNX Runtime the nodes listed ({}) run on the CPU", nodes.len())
}

fn write_steps(out: &mut dyn Write, segment: &Segment) -> Result<()> {
    let mut rows = vec![["Step", "Dispatches", "Kernel", "Fusions", "Last node", "Operators"].map(String::from)];
    for (index, step) in segment.steps.iter().enumerate() {
        let (fusions, operators) = (text::tally(&step.fusions), text::tally(&step.operators));
        let (number, dispatches) = ((index + 1).to_string(), step.dispatches.to_string());
        rows.push([number, dispatches, step.kernel.clone(), fusions, step.node.clone(), operators]);
    }
    text::table(out, 2, &rows)?;
    Ok(writeln!(out)?)
}

fn write_ir(out: &mut dyn Write, segment: &Segment) -> Result<()> {
    segment.ir.lines().try_for_each(|line| writeln!(out, "{}", text::printable(line)))?;
    Ok(writeln!(out)?)
}

/// A model's layers miss alike, so each reason is given once.
fn write_near_misses(out: &mut dyn Write, report: &Report) -> Result<()> {
    let mut groups: BTreeMap<[&String; 2], (usize, &String)> = BTreeMap::new();
    for miss in &report.near_misses {
        groups.entry([&miss.fusion, &miss.reason]).or_insert((0, &miss.node)).0 += 1;
    }
    if groups.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["Nodes", "Not fused as", "Because", "First at"].map(String::from)];
    let row = |([fusion, reason], (count, node)): ([&String; 2], (usize, &String))| {
        [count.to_string(), fusion.clone(), reason.clone(), node.clone()]
    };
    rows.extend(groups.into_iter().map(row));
    text::table(out, 1, &rows)?;
    Ok(writeln!(out)?)
}

fn fusions(report: &Report) -> String {
    let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
    for fusion in report.steps().flat_map(|step| &step.fusions) {
        *counts.entry(fusion).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(fusion, count)| format!("{count} {fusion}")).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

/// Segments take their turns in the same memory, so the one that needs the most is the one that matters.
fn draw(report: &Report, path: &Path) -> Result<()> {
    let Some(segment) = report.segments.iter().max_by_key(|segment| segment.scratch_bytes) else {
        bail!("there is nothing to draw in {}: the model gives the GPU no work", path.display());
    };
    WholeFile::prepare(path, |sink| Ok(sink.write_all(segment.memory_svg.as_bytes())?))?.commit()
}

/// `--memory model.onnx`, with the picture's name forgotten, must not overwrite a model.
fn parse_svg_path(text: &str) -> Result<PathBuf> {
    ensure!(text.to_ascii_lowercase().ends_with(".svg"), "expected a name that ends in .svg");
    Ok(text.into())
}
