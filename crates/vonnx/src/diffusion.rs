//! Pictures from text, with Stable Diffusion 1.x, 2.x and Turbo as Optimum or Olive export them.
//!
//! ```no_run
//! use vonnx::diffusion::{Pipeline, Request};
//!
//! let pipeline = Pipeline::new("stable-diffusion-onnx")?;
//! let image = pipeline.generate(&Request::new("a lighthouse at dusk").steps(20).seed(7))?;
//! assert_eq!(image.pixels.len(), image.width * image.height * 3);
//! # Ok::<(), vonnx::Error>(())
//! ```
//!
//! A safety checker in the folder is not run.

use std::fmt;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use vonnx_genai::diffusion as inner;
use vonnx_gpu::LeakOnFork;

use crate::error::ensure_not_forked;
use crate::folders::locate_folder;
use crate::{Error, Result, SessionOptions, Tensor};

/// A text encoder, a UNet and a decoder on one device. Any number of threads may use it at once.
pub struct Pipeline {
    pub(crate) inner: LeakOnFork<inner::Pipeline>,
    folder: PathBuf,
}

/// What a picture is made from. The defaults are those of diffusers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) inner: inner::Request,
    latents: Option<Tensor>,
}

/// How noise is taken out of the latents, step by step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheduler {
    /// diffusers' `DDIMScheduler`.
    Ddim,
    /// diffusers' `PNDMScheduler`.
    Pndm,
    /// diffusers' `EulerDiscreteScheduler`.
    Euler,
    /// diffusers' `EulerAncestralDiscreteScheduler`, which adds noise from the seed at each step.
    EulerAncestral,
}

/// A picture in host memory.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// Pixels across.
    pub width: usize,
    /// Pixels down.
    pub height: usize,
    /// Rows from the top, with a byte each for red, green and blue.
    pub pixels: Vec<u8>,
}

impl Pipeline {
    /// Loads a pipeline on the fastest device.
    ///
    /// `model` is the folder that holds `model_index.json`, or a Hugging Face name, `owner/name[@revision][:folder]`.
    pub fn new(model: impl AsRef<Path>) -> Result<Pipeline> {
        Pipeline::with_options(model, &SessionOptions::new())
    }

    /// Loads a pipeline as [`Pipeline::new`] does, with options. A limit on memory covers its three models together.
    pub fn with_options(model: impl AsRef<Path>, options: &SessionOptions) -> Result<Pipeline> {
        let index_only = locate_folder(model.as_ref(), inner::INDEX, &|_| false)?;
        inner::check_family(&index_only).map_err(Error::from_engine)?;
        let folder = locate_folder(model.as_ref(), inner::INDEX, &inner::is_needed)?;
        let inner = inner::Pipeline::open(&folder, &options.context()?).map_err(Error::from_engine)?;
        Ok(Pipeline { inner: LeakOnFork::new(inner), folder })
    }

    /// Makes a picture. On one device and with the same options, a request always gives the same bytes.
    pub fn generate(&self, request: &Request) -> Result<Image> {
        let image = self.generate_with_progress(request, |_, _| ControlFlow::Continue(()))?;
        Ok(image.expect("nothing cancels it"))
    }

    /// Makes a picture, or returns `None` as soon as `progress` breaks.
    ///
    /// `progress` gets the number of the UNet's runs so far and their total, before the first and after each.
    /// PNDM runs it more often than there are steps.
    pub fn generate_with_progress(
        &self,
        request: &Request,
        mut progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Option<Image>> {
        ensure_not_forked()?;
        let latents = request.latents.as_ref().map(Tensor::to_host_tensor).transpose()?;
        let image = self.inner.generate(&inner::Request { latents, ..request.inner.clone() }, &mut progress);
        let publish = |inner::Image { width, height, pixels }| Image { width, height, pixels };
        Ok(image.map_err(Error::from_engine)?.map(publish))
    }
}

impl Request {
    /// A picture of the model's usual size, in 50 steps of the folder's scheduler, with guidance 7.5 and seed 0.
    pub fn new(prompt: impl Into<String>) -> Request {
        Request { inner: inner::Request::new(prompt.into()), latents: None }
    }

    /// What guidance steers away from.
    pub fn negative_prompt(mut self, prompt: impl Into<String>) -> Request {
        self.inner.negative_prompt = prompt.into();
        self
    }

    /// How many steps the scheduler takes. Turbo needs 1 to 4.
    pub fn steps(mut self, steps: usize) -> Request {
        self.inner.steps = steps;
        self
    }

    /// How strongly the prompt counts. At 1 or less there is no guidance, as Turbo needs, and half the work.
    pub fn guidance(mut self, scale: f32) -> Request {
        self.inner.guidance = scale;
        self
    }

    /// Chooses the noise: the same that `torch.Generator("cpu").manual_seed(seed)` gives diffusers in f32.
    pub fn seed(mut self, seed: u64) -> Request {
        self.inner.seed = seed;
        self
    }

    /// The width in pixels, a multiple of 64.
    pub fn width(mut self, pixels: usize) -> Request {
        self.inner.width = Some(pixels);
        self
    }

    /// The height in pixels, a multiple of 64.
    pub fn height(mut self, pixels: usize) -> Request {
        self.inner.height = Some(pixels);
        self
    }

    /// Uses this scheduler, with the folder's options, in place of the one that the folder names.
    pub fn scheduler(mut self, scheduler: Scheduler) -> Request {
        self.inner.scheduler = Some(match scheduler {
            Scheduler::Ddim => inner::Scheduler::Ddim,
            Scheduler::Pndm => inner::Scheduler::Pndm,
            Scheduler::Euler => inner::Scheduler::Euler,
            Scheduler::EulerAncestral => inner::Scheduler::EulerAncestral,
        });
        self
    }

    /// Starts from this standard normal noise, f32 or f16 of shape `[1, 4, height / 8, width / 8]`, which sets the size.
    pub fn latents(mut self, latents: Tensor) -> Request {
        self.latents = Some(latents);
        self
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("width", &self.width).field("height", &self.height).finish_non_exhaustive()
    }
}
