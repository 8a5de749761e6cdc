//! The layout of an exported pipeline's folder, and what its JSON files say.

use std::path::{Path, PathBuf};

use serde_json::Value;
use vonnx_engine::{Error, Result};

use super::scheduler::{self, Schedule, Scheduler};
use crate::json;

pub const MODELS: [&str; 3] = ["text_encoder", "unet", "vae_decoder"];
pub const FAMILIES: &str = "vonnx runs text-to-image exports of Stable Diffusion 1.x, 2.x and Turbo by itself. \
    SDXL, SD3, Flux, LCM, image-to-image and inpainting run in Optimum's pipelines on vonnx's plugin, with \
    provider=\"VulkanExecutionProvider\": see docs/images.md";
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
    let index = json::read(&folder.join(INDEX))?;
    let refuse = |part| Err(Error::Model(format!("{}: this pipeline has a {part}; {FAMILIES}", folder.display())));
    ["text_encoder_2", "transformer"].into_iter().find(|part| index[part][0].is_string()).map_or(Ok(()), refuse)
}

/// A model's config.json. Olive writes none, and then Stable Diffusion's own figures hold.
struct ModelConfig {
    path: PathBuf,
    options: Value,
}

impl ModelConfig {
    fn read(folder: &Path) -> Result<ModelConfig> {
        let path = folder.join("config.json");
        Ok(ModelConfig { options: json::read_if_present(&path)?, path })
    }

    fn option<T>(&self, name: &str, default: T, expected: &str, meaning: fn(&Value) -> Option<T>) -> Result<T> {
        json::option(&self.options, name, default, expected, meaning).map_err(|cause| json::failure(&self.path, cause))
    }

    /// How much the model's deepest level is smaller than its first.
    fn reduction(&self) -> Result<usize> {
        let levels = |value: &Value| value.as_array().map(Vec::len).filter(|levels| (1..=8).contains(levels));
        Ok(1 << (self.option("block_out_channels", 4, "a list of 1 to 8 sizes", levels)? - 1))
    }

    fn scale(&self) -> Result<f64> {
        self.option("scaling_factor", 0.18215, "a number above 0", |value| value.as_f64().filter(|&scale| scale > 0.0))
    }

    /// A null is diffusers' own default, and names no size.
    fn sides(&self) -> Result<[usize; 2]> {
        const USUAL: [usize; 2] = [64; 2];
        self.option("sample_size", USUAL, "a whole number or two", |value| {
            let side = |value| json::count(value).filter(|&side| side <= u16::MAX.into());
            match value.as_array().map(Vec::as_slice) {
                Some([height, width]) => Some([side(height)?, side(width)?]),
                _ if value.is_null() => Some(USUAL),
                _ => Some([side(value)?; 2]),
            }
        })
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
        let index = json::read(&path.join(INDEX))?;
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

        let (unet, decoder) = (ModelConfig::read(&path.join("unet"))?, ModelConfig::read(&path.join("vae_decoder"))?);
        let mut scheduler = json::read(&path.join(SCHEDULER))?;
        // diffusers goes by the index where the two differ.
        if let Some(class) = index["scheduler"][1].as_str() {
            scheduler[scheduler::CLASS] = class.into();
        }
        Ok(Folder {
            path: path.to_owned(),
            scheduler: scheduler::Config(scheduler),
            usual_sides: unet.sides()?,
            pixels_per_latent: decoder.reduction()?,
            latent_multiple: unet.reduction()?,
            latent_scale: decoder.scale()?,
        })
    }

    /// The schedule of the folder's own scheduler, or of another with the folder's options.
    pub fn schedule(&self, chosen: Option<Scheduler>, steps: usize) -> Result<Schedule> {
        let refuse = |cause: String| Error::Invalid(format!("{}: {cause}", self.path.join(SCHEDULER).display()));
        let class = self.scheduler.class().unwrap_or("an unnamed scheduler");
        let scheduler = chosen.or_else(|| Scheduler::from_class(class)).ok_or_else(|| {
            refuse(format!("vonnx does not have {class}; choose the scheduler ddim, pndm, euler or euler-ancestral"))
        })?;
        Schedule::new(scheduler, &self.scheduler, steps).map_err(refuse)
    }
}
