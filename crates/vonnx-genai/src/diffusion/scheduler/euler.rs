//! Euler's method on the noise's standard deviation, sigma (Karras, Aittala, Aila and Laine, 2022).

use super::config::{Prediction, Spacing, linspace};
use super::{Config, Mix, Schedule, State, Step};

/// Stands in for no signal at all, whose sigma is infinite.
const FAINTEST_SIGNAL: f64 = 1.0 / (1 << 24) as f64;
const KARRAS_POWER: f64 = 7.0;

struct Levels {
    /// The sigma of each timestep of training.
    trained: Vec<f64>,
    timesteps: Vec<f64>,
    sigmas: Vec<f64>,
    spacing: Spacing,
}

pub(super) fn plain(config: &Config, steps: usize) -> Result<Schedule, String> {
    config.refuse_flag("use_beta_sigmas")?;
    config.choose("interpolation_type", &[("linear", ())])?;
    config.choose("timestep_type", &[("discrete", ())])?;
    let mut levels = Levels::new(config, steps)?;
    let ends = [
        config.number_if_set("sigma_max", levels.sigmas[0])?,
        config.number_if_set("sigma_min", levels.sigmas[steps - 1])?,
    ];
    match (config.flag("use_karras_sigmas", false)?, config.flag("use_exponential_sigmas", false)?) {
        (true, true) => return Err("use_karras_sigmas and use_exponential_sigmas are both set".into()),
        (true, false) => levels.respace(ends.map(|end| end.powf(KARRAS_POWER.recip())), |root| root.powf(KARRAS_POWER)),
        (false, true) => levels.respace(ends.map(f64::ln), f64::exp),
        (false, false) => {}
    }
    let last = config.choose("final_sigmas_type", &[("zero", 0.0), ("sigma_min", levels.trained[0])])?;
    Ok(levels.schedule(config.prediction()?, last, false))
}

/// Each step goes further down than it must, and fresh noise makes up the difference.
pub(super) fn ancestral(config: &Config, steps: usize) -> Result<Schedule, String> {
    Ok(Levels::new(config, steps)?.schedule(config.prediction()?, 0.0, true))
}

impl Levels {
    fn new(config: &Config, steps: usize) -> Result<Levels, String> {
        let (mut signal, spacing) = (config.signal()?, config.spacing(Spacing::Linspace)?);
        let last = signal.0.len() - 1;
        if config.flag("rescale_betas_zero_snr", false)? {
            signal.end_at_zero();
            signal.0[last] = FAINTEST_SIGNAL;
        }
        let trained: Vec<f64> = signal.0.iter().map(|share| ((1.0 - share) / share).sqrt()).collect();
        let interpolate = |&timestep: &f64| {
            let below = (timestep as usize).min(last - 1);
            trained[below] + (trained[below + 1] - trained[below]) * (timestep - below as f64)
        };
        let timesteps = signal.timesteps(spacing, steps)?;
        Ok(Levels { sigmas: timesteps.iter().map(interpolate).collect(), trained, timesteps, spacing })
    }

    /// Takes the sigmas of evenly spaced points on a curve, with the timesteps that had them in training.
    fn respace(&mut self, [first, last]: [f64; 2], curve: impl Fn(f64) -> f64) {
        let trained = &self.trained;
        let timestep = |&sigma: &f64| {
            let below = trained.partition_point(|&level| level <= sigma).clamp(1, trained.len() - 1) - 1;
            below as f64 + ((sigma / trained[below]).ln() / (trained[below + 1] / trained[below]).ln()).clamp(0.0, 1.0)
        };
        self.sigmas = linspace(first, last, self.sigmas.len()).map(curve).collect();
        self.timesteps = self.sigmas.iter().map(timestep).collect();
    }

    fn schedule(&self, kind: Prediction, last_sigma: f64, is_stochastic: bool) -> Schedule {
        let step = |(index, (&timestep, &sigma)): (usize, (&f64, &f64))| {
            let input_scale = sigma.hypot(1.0).recip();
            let picture = match kind {
                Prediction::Noise => Mix::LATENTS - Mix::PREDICTION * sigma,
                Prediction::Velocity => (Mix::LATENTS * input_scale - Mix::PREDICTION * sigma) * input_scale,
                Prediction::Sample => Mix::PREDICTION,
            };
            let target = self.sigmas.get(index + 1).copied().unwrap_or(last_sigma);
            let ratio = target / sigma;
            let (kept, fresh) =
                if is_stochastic { (ratio * ratio, target * (1.0 - ratio * ratio).sqrt()) } else { (ratio, 0.0) };
            let latents = picture + (Mix::LATENTS - picture) * kept + Mix::NOISE * fresh;
            Step { timestep, input_scale, next: State::with_latents(latents) }
        };
        let highest = self.sigmas.iter().copied().fold(last_sigma, f64::max);
        Schedule {
            initial_scale: if self.spacing == Spacing::Leading { highest.hypot(1.0) } else { highest },
            steps: self.timesteps.iter().zip(&self.sigmas).enumerate().map(step).collect(),
            is_stochastic,
        }
    }
}
