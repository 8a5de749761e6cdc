//! The layout of an exported pipeline's folder, and what its JSON files say.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use vonnx_engine::{Error, Result};

use super::scheduler::{self, Schedule, Scheduler};
use crate::json;

pub const MODELS: [&str; 3] = ["text_encoder", "unet", "vae_decoder"];
pub const FAMILIES: &str = "vonnx runs text-to-image exports of Stable Diffusion 1.x, 2.x and Turbo";
pub const INDEX: &str = "model_index.json";
const SCHEDULER: &str = "scheduler/scheduler_config.json";

/// Whether a pipeline reads this file of a repository. The models' external data is not counted.
pub fn is_needed(file: &str) -> bool {
    match file.split_once('/') {
        Some(("tokenizer", _)) => true,
        Some((part, "config.json" | "model.onnx")) => MODELS.contains(&part),
        _ => [INDEX, SCHEDULER].contains(&file),
    }
}

/// Refuses pipelines of other kinds by their index alone, which spares a download of gigabytes.
pub fn check_family(folder: &Path) -> Result<()> {
    let index: Value = json::read(&folder.join(INDEX))?;
    let refuse = |part| Err(Error::Model(format!("{}: this pipeline has a {part}; {FAMILIES}", folder.display())));
    ["text_encoder_2", "transformer"].into_iter().find(|part| index[part][0].is_string()).map_or(Ok(()), refuse)
}

pub fn read_if_present<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if path.exists() { json::read(path) } else { Ok(T::default()) }
}

/// A model's config.json. Olive writes none, and then Stable Diffusion's own figures hold.
#[derive(Default, Deserialize)]
struct ModelConfig {
    sample_size: Option<Sides>,
    block_out_channels: Option<Vec<usize>>,
    scaling_factor: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "sample_size must be a number or two")]
enum Sides {
    Square(u16),
    Both([u16; 2]),
}

impl ModelConfig {
    /// How much the model's deepest level is smaller than its first.
    fn reduction(&self) -> usize {
        1 << self.block_out_channels.as_ref().map_or(3, |levels| levels.len().clamp(1, 8) - 1)
    }
}

pub struct Folder {
    pub path: PathBuf,
    scheduler: scheduler::Config,
    /// The height and width of the latents that the UNet was trained on.
    pub usual_sides: [usize; 2],
    pub pixels_per_latent: usize,
    /// What the latents' sides must be multiples of: an export fixes its upsampling at exactly twice.
    pub latent_multiple: usize,
    /// What the decoder's input was multiplied by to make latents.
    pub latent_scale: f64,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder> {
        let refuse = |problem: String| Error::Model(format!("{}: {problem}", path.display()));
        let index: Value = json::read(&path.join(INDEX))?;
        if let Some(part) = MODELS.into_iter().find(|part| !path.join(part).join("model.onnx").exists()) {
            let export = "optimum-cli export onnx -m MODEL --task text-to-image FOLDER";
            return Err(refuse(format!("there is no {part}/model.onnx; make an ONNX pipeline with `{export}`")));
        }
        if index["safety_checker"][0].is_string() || path.join("safety_checker").is_dir() {
            tracing::warn!(
                "{} has a safety checker, which vonnx does not run: pictures are not filtered",
                path.display()
            );
        }

        let config = |part: &str| read_if_present::<ModelConfig>(&path.join(part).join("config.json"));
        let (unet, decoder) = (config("unet")?, config("vae_decoder")?);
        let latent_scale = decoder.scaling_factor.unwrap_or(0.18215);
        if latent_scale <= 0.0 {
            return Err(refuse(format!("vae_decoder/config.json has the scaling_factor {latent_scale}")));
        }
        let usual_sides = match unet.sample_size.as_ref().unwrap_or(&Sides::Square(64)) {
            Sides::Square(side) => [*side; 2],
            Sides::Both(sides) => *sides,
        };
        let mut scheduler: scheduler::Config = json::read(&path.join(SCHEDULER))?;
        // diffusers goes by the index where the two differ.
        scheduler.class = index["scheduler"][1].as_str().map(str::to_owned).or(scheduler.class);
        Ok(Folder {
            path: path.to_owned(),
            scheduler,
            usual_sides: usual_sides.map(usize::from),
            pixels_per_latent: decoder.reduction(),
            latent_multiple: unet.reduction(),
            latent_scale,
        })
    }

    /// The schedule of the folder's own scheduler, or of another with the folder's options.
    pub fn schedule(&self, chosen: Option<Scheduler>, steps: usize) -> Result<Schedule> {
        let refuse = |cause: String| Error::Invalid(format!("{}: {cause}", self.path.join(SCHEDULER).display()));
        let class = self.scheduler.class.as_deref().unwrap_or("an unnamed scheduler");
        let scheduler = chosen.or_else(|| Scheduler::from_class(class)).ok_or_else(|| {
            refuse(format!("vonnx does not have {class}; choose the scheduler ddim, pndm, euler or euler-ancestral"))
        })?;
        Schedule::new(scheduler, &self.scheduler, steps).map_err(refuse)
    }
}
