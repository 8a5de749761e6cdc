//! `scheduler_config.json`, and the noise levels and timesteps that all schedulers take from it.

use std::f64::consts::FRAC_PI_2;

use serde::Deserialize;

const MAX_TRAINING_STEPS: usize = 100_000;
/// diffusers' Stable Diffusion pipelines overrule the file with this, as they do `clip_sample` with false.
const STEPS_OFFSET: f64 = 1.0;

/// As in diffusers, a scheduler reads the options that it knows, and has its own default for those that are absent.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(rename = "_class_name")]
    pub class: Option<String>,
    num_train_timesteps: Option<usize>,
    beta_start: Option<f64>,
    beta_end: Option<f64>,
    beta_schedule: Option<String>,
    trained_betas: Option<Vec<f64>>,
    prediction_type: Option<String>,
    timestep_spacing: Option<String>,
    pub(super) rescale_betas_zero_snr: Option<bool>,
    pub(super) set_alpha_to_one: Option<bool>,
    pub(super) thresholding: Option<bool>,
    pub(super) skip_prk_steps: Option<bool>,
    pub(super) interpolation_type: Option<String>,
    pub(super) timestep_type: Option<String>,
    pub(super) final_sigmas_type: Option<String>,
    pub(super) use_karras_sigmas: Option<bool>,
    pub(super) use_exponential_sigmas: Option<bool>,
    pub(super) use_beta_sigmas: Option<bool>,
    pub(super) sigma_min: Option<f64>,
    pub(super) sigma_max: Option<f64>,
}

/// What the UNet was trained to give.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prediction {
    Noise,
    Velocity,
    Sample,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spacing {
    Leading,
    Trailing,
    Linspace,
}

/// For each timestep of training, the share of the variance that is signal (`alphas_cumprod`).
pub(super) struct Signal(pub Vec<f64>);

/// The meaning of an option's value. The first choice is the default.
pub(super) fn choose<T: Copy>(option: &str, value: &Option<String>, choices: &[(&str, T)]) -> Result<T, String> {
    let value = value.as_deref().unwrap_or(choices[0].0);
    choices.iter().find(|(name, _)| *name == value).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        format!("{option} is {value:?}, and vonnx supports only {}", names.join(", "))
    })
}

pub(super) fn refuse_flag(option: &str, value: Option<bool>) -> Result<(), String> {
    if value == Some(true) { Err(format!("{option} is set, and vonnx does not support it")) } else { Ok(()) }
}

pub(super) fn linspace(first: f64, last: f64, count: usize) -> impl DoubleEndedIterator<Item = f64> {
    let stride = (last - first) / (count.max(2) - 1) as f64;
    (0..count).map(move |index| if index > 0 && index + 1 == count { last } else { first + index as f64 * stride })
}

impl Config {
    pub(super) fn prediction(&self) -> Result<Prediction, String> {
        let choices =
            [("epsilon", Prediction::Noise), ("v_prediction", Prediction::Velocity), ("sample", Prediction::Sample)];
        choose("prediction_type", &self.prediction_type, &choices)
    }

    pub(super) fn spacing(&self, default: Spacing) -> Result<Spacing, String> {
        let choices = [("leading", Spacing::Leading), ("trailing", Spacing::Trailing), ("linspace", Spacing::Linspace)];
        self.timestep_spacing
            .as_ref()
            .map_or(Ok(default), |_| choose("timestep_spacing", &self.timestep_spacing, &choices))
    }

    pub(super) fn signal(&self) -> Result<Signal, String> {
        let count = self.num_train_timesteps.unwrap_or(1000);
        if !(2..=MAX_TRAINING_STEPS).contains(&count) {
            return Err(format!("num_train_timesteps is {count}, but must be from 2 to {MAX_TRAINING_STEPS}"));
        }
        let betas = self.trained_betas.clone().map_or_else(|| self.betas(count), Ok)?;
        if betas.len() != count {
            return Err(format!("trained_betas has {} values, but num_train_timesteps is {count}", betas.len()));
        }
        if let Some(beta) = betas.iter().find(|&&beta| !(beta > 0.0 && beta <= 1.0)) {
            return Err(format!("one of its betas is {beta}, but all must be above 0 and at most 1"));
        }
        // Each factor and each result is rounded as in diffusers, where that moves the lowest noise levels by 1e-5.
        let keep = |share: &mut f64, &beta: &f64| {
            *share *= f64::from(1.0 - beta as f32);
            Some(f64::from(*share as f32))
        };
        Ok(Signal(betas.iter().scan(1.0, keep).collect()))
    }

    fn betas(&self, count: usize) -> Result<Vec<f64>, String> {
        let (first, last) = (self.beta_start.unwrap_or(0.0001), self.beta_end.unwrap_or(0.02));
        let linear = || linspace(first, last, count).collect();
        let scaled = || linspace(first.sqrt(), last.sqrt(), count).map(|root| root * root).collect();
        let share = |index: usize| ((index as f64 / count as f64 + 0.008) / 1.008 * FRAC_PI_2).cos().powi(2);
        let cosine = || (0..count).map(|index| (1.0 - share(index + 1) / share(index)).min(0.999)).collect();
        let choices: [(&str, &dyn Fn() -> Vec<f64>); 3] =
            [("linear", &linear), ("scaled_linear", &scaled), ("squaredcos_cap_v2", &cosine)];
        choose("beta_schedule", &self.beta_schedule, &choices).map(|betas| betas())
    }
}

impl Signal {
    /// Shifts and stretches the signal's amplitude so that the last timestep is pure noise.
    pub fn end_at_zero(&mut self) {
        let (first, last) = (self.0[0].sqrt(), self.0[self.0.len() - 1].sqrt());
        self.0.iter_mut().for_each(|share| *share = ((share.sqrt() - last) * first / (first - last)).powi(2));
    }

    /// The share at a whole timestep. Before the first, there is no noise if `ends_clean`.
    pub fn at(&self, timestep: f64, ends_clean: bool) -> f64 {
        if timestep < 0.0 && ends_clean { 1.0 } else { self.0[(timestep as usize).min(self.0.len() - 1)] }
    }

    /// How many timesteps of training one step spans, rounded down.
    pub fn stride(&self, steps: usize) -> f64 {
        (self.0.len() / steps) as f64
    }

    /// The noisiest first. Only those spaced by `linspace` have fractions.
    pub fn timesteps(&self, spacing: Spacing, steps: usize) -> Result<Vec<f64>, String> {
        let (count, end) = (self.0.len(), self.0.len() as f64);
        if steps >= count {
            return Err(format!("it was trained on {count} timesteps, so there must be fewer steps than {count}"));
        }
        // Rounded as numpy.arange rounds it, which decides the timesteps that lie halfway between two.
        let descent = (end - end / steps as f64) - end;
        Ok(match spacing {
            Spacing::Leading => (0..steps).rev().map(|step| step as f64 * self.stride(steps) + STEPS_OFFSET).collect(),
            Spacing::Trailing => (0..steps).map(|step| (end + step as f64 * descent).round_ties_even() - 1.0).collect(),
            Spacing::Linspace => linspace(0.0, end - 1.0, steps).rev().collect(),
        })
    }

    pub fn whole_timesteps(&self, spacing: Spacing, steps: usize) -> Result<Vec<f64>, String> {
        Ok(self.timesteps(spacing, steps)?.into_iter().map(f64::round_ties_even).collect())
    }
}
