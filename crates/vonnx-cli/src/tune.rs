//! `vonnx tune`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use vonnx::diffusion::{Pipeline, Request};
use vonnx::genai::{Config, Model};
use vonnx::tuning::{self, Runner, Sizes, Tuned, TunedChoice, Workload};

use crate::bench::parse_seconds;
use crate::inputs::InputArguments;
use crate::model::ModelArguments;
use crate::seeded::SeededArguments;
use crate::text;

const FOLDERS: &str = "A folder for `vonnx chat` or `vonnx imagine` is tuned as they run it. Its sizes for --dim are:
  a language model  batch_size, sequence_length of a prompt [512], total_sequence_length in decoding [1024]
  a pipeline        width and height in pixels [the model's own], batch_size [2; 1 without guidance]";

#[derive(Args)]
#[command(mut_arg("model", |model| model.required(false).required_unless_present("forget")), after_help = FOLDERS)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    seeded: SeededArguments,

    /// The most time to spend, after loading the model
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    seconds: Duration,

    /// Remove the tuned choices that the model uses at these sizes, or without a model all tuned choices
    #[arg(long, conflicts_with = "seconds")]
    forget: bool,

    #[command(flatten)]
    model: Option<ModelArguments>,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Some(model) = &arguments.model else { return write_forgotten(out, tuning::forget_all()?) };
    match Runner::of(&model.model) {
        Runner::Session => tune_session(arguments, model, out),
        _ if !arguments.inputs.is_empty() => bail!("--input is for an ONNX file; give this folder's sizes with --dim"),
        Runner::Generator => {
            let [batch, prompt, context] =
                arguments.seeded.sizes(["batch_size", "sequence_length", "total_sequence_length"])?;
            let loaded = Model::from_config(&Config::new(&model.model)?, &model.session.options())?;
            let workloads = tuning::of_generator(loaded, Sizes { batch, prompt, context })?;
            arguments.tune(workloads, None, &Into::into, out)
        }
        Runner::Pipeline => {
            let [batch, height, width] = arguments.seeded.sizes(["batch_size", "height", "width"])?;
            ensure!(
                matches!(batch, None | Some(1 | 2)),
                "--dim batch_size must be 2, or 1 for pictures without guidance"
            );
            let request = if batch == Some(1) { Request::new("").guidance(0.0) } else { Request::new("") };
            let request = width.into_iter().fold(height.into_iter().fold(request, Request::height), Request::width);
            let pipeline = Pipeline::with_options(&model.model, &model.session.options())?;
            arguments.tune(tuning::of_pipeline(pipeline, request)?, None, &Into::into, out)
        }
    }
}

fn tune_session(arguments: &Arguments, model: &ModelArguments, out: &mut dyn Write) -> Result<()> {
    let arrays = arguments.inputs.read()?;
    let session = model.load()?;
    let declared = session.inputs().to_vec();
    let inputs = arguments.seeded.complete(model, &declared, arrays.name_for(&declared)?)?;
    let advise = |error| arguments.seeded.advise(error, &declared, &inputs);
    arguments.tune(tuning::of_session(session, inputs.iter())?, Some(inputs.describe()), &advise, out)
}

impl Arguments {
    /// `inputs` stands in the report for the name of the only job.
    fn tune(
        &self,
        workloads: Vec<Workload>,
        inputs: Option<String>,
        advise: &dyn Fn(vonnx::Error) -> anyhow::Error,
        out: &mut dyn Write,
    ) -> Result<()> {
        if self.forget {
            return write_forgotten(out, tuning::forget(workloads).map_err(advise)?);
        }
        let device = workloads.first().map(Workload::device).unwrap_or_default();
        let bar = ProgressBar::new(100).with_style(ProgressStyle::with_template("{msg:28} {wide_bar} {elapsed}")?);
        let mut show = |job: &str, doing: &'static str, fraction: f64| {
            let message = if inputs.is_some() { doing.to_owned() } else { format!("{doing} for {job}") };
            if bar.is_hidden() && bar.message() != message {
                let _ = writeln!(io::stderr(), "{message}");
            }
            bar.set_message(message);
            bar.set_position((100.0 * fraction) as u64);
        };
        let outcomes = tuning::tune(workloads, self.seconds, &mut show);
        bar.finish_and_clear();

        // One job's failure leaves the others' tuned choices stored, so those are reported all the same.
        let (mut first_row, mut failures) = (Some(("Device", device)), Vec::new());
        for outcome in outcomes? {
            match outcome {
                Ok(tuned) => {
                    if first_row.is_none() {
                        writeln!(out)?;
                    }
                    let subject = inputs.clone().map_or(("For", tuned.job.clone()), |inputs| ("Inputs", inputs));
                    report(out, first_row.take().into_iter().chain([subject]), tuned)?;
                }
                Err(error) => failures.push(format!("{:#}", advise(error))),
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\n"))) }
    }
}

fn report(out: &mut dyn Write, heading: impl Iterator<Item = (&'static str, String)>, tuned: Tuned) -> Result<()> {
    let Tuned { problems, candidates, tried, times: [default, tuned], mut tuned_choices, .. } = tuned;
    let hint = if tried < candidates { "; more --seconds would try more" } else { "" };
    let gain = match tuned_choices.len() {
        0 => "no gain; the defaults stay".to_owned(),
        count => format!(
            "{}, {:.1}% less, with {} stored",
            text::duration(tuned),
            100.0 * (1.0 - tuned.div_duration_f64(default)),
            counted(count, "tuned choice")
        ),
    };
    let rows = [
        (
            "Tried",
            format!("{tried} of {} for {}{hint}", counted(candidates, "other candidate"), counted(problems, "problem")),
        ),
        ("Default", text::duration(default)),
        ("Tuned", gain),
    ];
    text::table(out, 0, &heading.chain(rows).map(|(label, value)| [label.to_owned(), value]).collect::<Vec<_>>())?;
    if tuned_choices.is_empty() {
        return Ok(());
    }
    tuned_choices.sort_by_key(|choice| std::cmp::Reverse(choice.times[0].saturating_sub(choice.times[1])));
    let row = |TunedChoice { problem, count, kernels: [default, choice], times }| {
        let [before, after] = times.map(|time: Duration| text::duration(time / count as u32));
        [count.to_string(), before, after, problem, default, choice]
    };
    let heading = ["Steps", "Default", "Tuned", "Problem", "Default kernel", "Tuned kernel"].map(String::from);
    writeln!(out)?;
    Ok(text::table(out, 3, &[heading].into_iter().chain(tuned_choices.into_iter().map(row)).collect::<Vec<_>>())?)
}

fn write_forgotten(out: &mut dyn Write, count: usize) -> Result<()> {
    Ok(writeln!(out, "Forgot {}", counted(count, "tuned choice"))?)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
