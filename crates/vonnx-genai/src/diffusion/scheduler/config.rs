//! `scheduler_config.json`, and the noise levels and timesteps that all schedulers take from it.

use std::f64::consts::FRAC_PI_2;

use serde_json::Value;

use crate::json;

pub const CLASS: &str = "_class_name";
const MAX_TRAINING_STEPS: usize = 100_000;
/// diffusers' Stable Diffusion pipelines overrule the file with this, as they do `clip_sample` with false.
const STEPS_OFFSET: f64 = 1.0;

/// As in diffusers, a scheduler reads the options that it knows, and has its own default for those that are absent.
pub struct Config(pub Value);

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

pub(super) fn linspace(first: f64, last: f64, count: usize) -> impl DoubleEndedIterator<Item = f64> {
    let stride = (last - first) / (count.max(2) - 1) as f64;
    (0..count).map(move |index| if index > 0 && index + 1 == count { last } else { first + index as f64 * stride })
}

impl Config {
    pub fn class(&self) -> Option<&str> {
        self.0[CLASS].as_str()
    }

    /// diffusers tests a flag for truth, so a null is false even where the default is true.
    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool, String> {
        let meaning = |value: &Value| value.as_bool().or(value.as_null().map(|()| false));
        json::option(&self.0, name, default, "true or false", meaning)
    }

    pub(super) fn refuse_flag(&self, name: &str) -> Result<(), String> {
        if self.flag(name, false)? { Err(format!("{name} is set, and vonnx does not support it")) } else { Ok(()) }
    }

    fn number(&self, name: &str, default: f64) -> Result<f64, String> {
        json::option(&self.0, name, default, "a finite number", Value::as_f64)
    }

    /// For an option that diffusers itself leaves null by default.
    pub(super) fn number_if_set(&self, name: &str, otherwise: f64) -> Result<f64, String> {
        if self.0[name].is_null() { Ok(otherwise) } else { self.number(name, otherwise) }
    }

    /// The meaning of an option's value. The first choice is the default.
    pub(super) fn choose<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        let meaning = |value: &Value| choices.iter().find(|(name, _)| value == name).map(|&(_, meaning)| meaning);
        json::option(&self.0, name, choices[0].1, &format!("one that vonnx supports: {}", names.join(", ")), meaning)
    }

    pub(super) fn prediction(&self) -> Result<Prediction, String> {
        let choices =
            [("epsilon", Prediction::Noise), ("v_prediction", Prediction::Velocity), ("sample", Prediction::Sample)];
        self.choose("prediction_type", &choices)
    }

    pub(super) fn spacing(&self, default: Spacing) -> Result<Spacing, String> {
        let mut choices =
            [("leading", Spacing::Leading), ("trailing", Spacing::Trailing), ("linspace", Spacing::Linspace)];
        choices.sort_by_key(|&(_, spacing)| spacing != default);
        self.choose("timestep_spacing", &choices)
    }

    pub(super) fn signal(&self) -> Result<Signal, String> {
        let fitting = |value| json::count(value).filter(|count| (2..=MAX_TRAINING_STEPS).contains(count));
        let expected = format!("from 2 to {MAX_TRAINING_STEPS}");
        let count = json::option(&self.0, "num_train_timesteps", 1000, &expected, fitting)?;
        let betas = match &self.0["trained_betas"] {
            Value::Null => self.betas(count)?,
            given => (given.as_array().and_then(|betas| betas.iter().map(Value::as_f64).collect()))
                .ok_or("trained_betas must be a list of finite numbers")?,
        };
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
        let (first, last) = (self.number("beta_start", 0.0001)?, self.number("beta_end", 0.02)?);
        let linear = || linspace(first, last, count).collect();
        let scaled = || linspace(first.sqrt(), last.sqrt(), count).map(|root| root * root).collect();
        let share = |index: usize| ((index as f64 / count as f64 + 0.008) / 1.008 * FRAC_PI_2).cos().powi(2);
        let cosine = || (0..count).map(|index| (1.0 - share(index + 1) / share(index)).min(0.999)).collect();
        let choices: [(&str, &dyn Fn() -> Vec<f64>); 3] =
            [("linear", &linear), ("scaled_linear", &scaled), ("squaredcos_cap_v2", &cosine)];
        self.choose("beta_schedule", &choices).map(|betas| betas())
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
