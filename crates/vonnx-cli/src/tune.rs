//! `vonnx tune`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use vonnx::tuning::{self, Tuned, Winner};

use crate::bench::parse_seconds;
use crate::inputs::InputArguments;
use crate::model::ModelArguments;
use crate::seeded::SeededArguments;
use crate::text;

#[derive(Args)]
#[command(mut_arg("model", |model| model.required(false).required_unless_present("forget")))]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    seeded: SeededArguments,

    /// The most time to spend, after loading the model
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    seconds: Duration,

    /// Remove the winners that the model uses at these sizes, or without a model all winners
    #[arg(long, conflicts_with = "seconds")]
    forget: bool,

    #[command(flatten)]
    model: Option<ModelArguments>,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Some(model) = &arguments.model else { return write_forgotten(out, tuning::forget_all()?) };
    let arrays = arguments.inputs.read()?;
    let session = model.load()?;
    let inputs = arguments.seeded.complete(session.inputs(), arrays.name_for(session.inputs())?)?;
    if arguments.forget {
        return write_forgotten(out, tuning::forget(session, inputs.iter())?);
    }
    let device = format!("{}, {} tier", session.device().name, model.tier(&session));

    let bar = ProgressBar::new(100).with_style(ProgressStyle::with_template("{msg:28} {wide_bar} {elapsed}")?);
    let mut show = |doing: &'static str, fraction: f64| {
        if bar.is_hidden() && bar.message() != doing {
            let _ = writeln!(io::stderr(), "{doing}");
        }
        bar.set_message(doing);
        bar.set_position((100.0 * fraction) as u64);
    };
    let declared = session.inputs().to_vec();
    let tuned = tuning::tune(session, inputs.iter(), arguments.seconds, &mut show);
    bar.finish_and_clear();
    let Tuned { problems, ways, tried, times: [default, tuned], mut winners } =
        tuned.map_err(|error| arguments.seeded.advise(error, &declared, &inputs))?;

    let hint = if tried < ways { "; more --seconds would try more" } else { "" };
    let gain = match winners.len() {
        0 => "no gain; the defaults stay".to_owned(),
        count => format!(
            "{}, {:.1}% less, with {} stored",
            text::duration(tuned),
            100.0 * (1.0 - tuned.div_duration_f64(default)),
            counted(count, "winner")
        ),
    };
    let rows = [
        ("Device", device),
        ("Inputs", inputs.describe()),
        ("Tried", format!("{tried} of {} to run {}{hint}", counted(ways, "other way"), counted(problems, "problem"))),
        ("Default", text::duration(default)),
        ("Tuned", gain),
    ];
    text::table(out, 0, &rows.map(|(label, value)| [label.to_owned(), value]))?;
    if winners.is_empty() {
        return Ok(());
    }
    winners.sort_by_key(|winner| std::cmp::Reverse(winner.times[0].saturating_sub(winner.times[1])));
    let row = |Winner { problem, count, kernels: [default, winner], times }| {
        let [before, after] = times.map(|time: Duration| text::duration(time / count as u32));
        [count.to_string(), before, after, problem, default, winner]
    };
    let heading = ["Steps", "Default", "Tuned", "Problem", "Default kernel", "Winner"].map(String::from);
    writeln!(out)?;
    Ok(text::table(out, 3, &[heading].into_iter().chain(winners.into_iter().map(row)).collect::<Vec<_>>())?)
}

fn write_forgotten(out: &mut dyn Write, count: usize) -> Result<()> {
    Ok(writeln!(out, "Forgot {}", counted(count, "winner"))?)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
