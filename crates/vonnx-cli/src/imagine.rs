//! `vonnx imagine`.

use std::io::Write;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use vonnx::diffusion::{Image, Pipeline, Request, Scheduler};

use crate::model::SessionArguments;
use crate::whole_file::WholeFile;
use crate::{npy, text};

#[derive(Args)]
#[command(after_help = "A safety checker in the folder is not run.")]
pub struct Arguments {
    /// A folder with model_index.json, or a Hugging Face name: OWNER/NAME[@REVISION][:FOLDER]
    #[arg(value_name = "FOLDER_OR_NAME")]
    model: PathBuf,

    /// What the picture is to show
    prompt: String,

    /// The PNG file to write
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,

    /// How many steps to take; Turbo needs 1 to 4 [default: 50]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,

    /// What the picture is not to show
    #[arg(long, value_name = "TEXT")]
    negative_prompt: Option<String>,

    /// How strongly the prompt counts; Turbo needs 0 [default: 7.5]
    #[arg(long, value_name = "SCALE", allow_negative_numbers = true)]
    guidance: Option<f32>,

    /// Chooses the noise [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// The size in pixels, in multiples of 64 [default: the model's own]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = parse_sides)]
    size: Option<(usize, usize)>,

    /// Use this scheduler, with the folder's options [default: the folder's]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<SchedulerName>,

    /// Start from this standard normal noise, of shape [1, 4, HEIGHT / 8, WIDTH / 8]
    #[arg(long, value_name = "FILE.npy")]
    latents: Option<PathBuf>,

    /// Make this many pictures from consecutive seeds, each in FILE-SEED.png
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,

    /// Print a JSON object for each picture, with times and memory
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    session: SessionArguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum SchedulerName {
    Ddim,
    Pndm,
    Euler,
    EulerAncestral,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let request = arguments.request()?;
    let first_seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let is_png = arguments.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"));
    ensure!(is_png, "cannot write {}: pictures are PNG files, so end the name in .png", arguments.output.display());
    // A place that cannot be written should not cost a picture's time.
    WholeFile::prepare(&arguments.destination(first_seed), |_| Ok(()))?;

    let start = Instant::now();
    let pipeline = Pipeline::with_options(&arguments.model, &arguments.session.options())?;
    let (load, loaded) = (start.elapsed(), vonnx::memory_stats());
    let weight_bytes = loaded.in_use + loaded.spilled;
    for index in 0..arguments.count.map_or(1, NonZeroU32::get) {
        let seed = first_seed.wrapping_add(index.into());
        let (path, start) = (arguments.destination(seed), Instant::now());
        let image = generate(&pipeline, &request.clone().seed(seed))?;
        let (time, memory) = (start.elapsed(), vonnx::memory_stats());
        write_png(&path, &image)?;

        let (file, Image { width, height, .. }) = (path.to_string_lossy(), image);
        let line = match arguments.json {
            true => json!({
                "file": file, "width": width, "height": height, "seed": seed,
                "ms": time.as_secs_f64() * 1e3, "load_ms": load.as_secs_f64() * 1e3,
                "weight_bytes": weight_bytes, "peak_bytes": memory.peak, "reserved_bytes": memory.reserved,
            })
            .to_string(),
            false => format!("{}: {width}x{height}, seed {seed}, {}", text::printable(&file), text::duration(time)),
        };
        writeln!(out, "{line}")?;
    }
    Ok(())
}

impl Arguments {
    fn request(&self) -> Result<Request> {
        let scheduler = self.scheduler.map(|name| match name {
            SchedulerName::Ddim => Scheduler::Ddim,
            SchedulerName::Pndm => Scheduler::Pndm,
            SchedulerName::Euler => Scheduler::Euler,
            SchedulerName::EulerAncestral => Scheduler::EulerAncestral,
        });
        let request = Request::new(&self.prompt);
        let request = self.negative_prompt.iter().fold(request, Request::negative_prompt);
        let request = self.steps.into_iter().fold(request, Request::steps);
        let request = self.guidance.into_iter().fold(request, Request::guidance);
        let request = self.size.into_iter().fold(request, |request, size| request.width(size.0).height(size.1));
        let request = scheduler.into_iter().fold(request, Request::scheduler);
        let Some(path) = &self.latents else { return Ok(request) };
        match npy::load(path)? {
            npy::Contents::One(latents) => Ok(request.latents(latents)),
            npy::Contents::Named(_) => bail!("{} is an archive; write the latents with numpy.save", path.display()),
        }
    }

    fn destination(&self, seed: u64) -> PathBuf {
        if self.count.is_none() {
            return self.output.clone();
        }
        let mut name = self.output.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{seed}.png"));
        self.output.with_file_name(name)
    }
}

/// The bar is drawn only on a terminal.
fn generate(pipeline: &Pipeline, request: &Request) -> Result<Image> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta}").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let image = pipeline.generate_with_progress(request, |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        ControlFlow::Continue(())
    })?;
    Ok(image.expect("nothing cancels it"))
}

fn write_png(path: &Path, image: &Image) -> Result<()> {
    let file = WholeFile::prepare(path, |sink| {
        let mut encoder = png::Encoder::new(sink, image.width.try_into()?, image.height.try_into()?);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&image.pixels)?;
        Ok(writer.finish()?)
    });
    file?.commit()
}

fn parse_sides(text: &str) -> Result<(usize, usize), &'static str> {
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    width.parse().ok().zip(height.parse().ok()).ok_or("expected a width and a height, such as 768x512, or one number")
}
