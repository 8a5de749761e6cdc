//! What a picture is to be made from.

use vonnx_engine::{Error, Result};
use vonnx_ir::{DType, HostTensor};

use super::Scheduler;
use super::folder::Folder;
use crate::tensors::to_floats;

/// Attention's time grows with the fourth power of the side, and a driver resets a device that stays busy too long.
const LONGEST_SIDE: usize = 4096;

#[derive(Clone, Debug)]
pub struct Request {
    pub prompt: String,
    pub negative_prompt: String,
    pub steps: usize,
    pub guidance: f32,
    pub seed: u64,
    pub width: Option<usize>,
    pub height: Option<usize>,
    pub scheduler: Option<Scheduler>,
    /// Standard normal noise to start from, in place of the seed's.
    pub latents: Option<HostTensor>,
}

impl Request {
    /// With diffusers' defaults.
    pub fn new(prompt: String) -> Request {
        Request {
            prompt,
            negative_prompt: String::new(),
            steps: 50,
            guidance: 7.5,
            seed: 0,
            width: None,
            height: None,
            scheduler: None,
            latents: None,
        }
    }

    pub(super) fn is_guided(&self) -> bool {
        self.guidance > 1.0
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.steps == 0 {
            return Err(Error::Invalid("there must be at least 1 step".into()));
        }
        if !(self.guidance.is_finite() && self.guidance >= 0.0) {
            return Err(Error::Invalid(format!("the guidance is {}, but must be a number from 0 up", self.guidance)));
        }
        if !self.is_guided() && !self.negative_prompt.is_empty() {
            tracing::warn!("the negative prompt has no effect unless the guidance is above 1");
        }
        Ok(())
    }

    /// The latents' height and width. `fixed` has those that the export allows no choice of.
    pub(super) fn latent_sides(&self, folder: &Folder, fixed: [Option<usize>; 2]) -> Result<[usize; 2]> {
        let scale = folder.pixels_per_latent;
        let multiple = scale * folder.latent_multiple;
        let side = |axis: usize, name: &str, asked: Option<usize>| {
            let given = self.latents.as_ref().and_then(|latents| latents.shape().get(2 + axis).copied());
            let pixels =
                asked.unwrap_or(given.or(fixed[axis]).unwrap_or(folder.usual_sides[axis]).saturating_mul(scale));
            let rule = match fixed[axis].map(|side| side.saturating_mul(scale)) {
                _ if !(1..=LONGEST_SIDE).contains(&pixels) => format!("from {multiple} to {LONGEST_SIDE}"),
                Some(only) if pixels != only => format!("{only}, the only one that this export takes"),
                None if !pixels.is_multiple_of(multiple) => {
                    format!("a multiple of {multiple}, such as {}", pixels.next_multiple_of(multiple))
                }
                _ => return Ok(pixels / scale),
            };
            Err(Error::Invalid(format!("the {name} is {pixels}, but must be {rule}")))
        };
        Ok([side(0, "height", self.height)?, side(1, "width", self.width)?])
    }

    pub(super) fn given_latents(&self, shape: [usize; 4]) -> Result<Option<Vec<f32>>> {
        let Some(latents) = &self.latents else { return Ok(None) };
        let (dtype, found) = (latents.dtype(), latents.shape());
        if !matches!(dtype, DType::F32 | DType::F16) || found != shape {
            let expected = format!("float32 or float16 of shape {shape:?}");
            return Err(Error::Invalid(format!("the latents are {dtype} of shape {found:?}, but must be {expected}")));
        }
        let values = to_floats(latents);
        match values.iter().find(|value| !value.is_finite()) {
            Some(value) => Err(Error::Invalid(format!("the latents hold {value}"))),
            None => Ok(Some(values)),
        }
    }
}
