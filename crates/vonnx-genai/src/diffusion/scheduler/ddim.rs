//! DDIM (Song, Meng and Ermon, 2020), without added noise.

use super::config::{Prediction, Spacing};
use super::{Config, Mix, Schedule, State, Step};

pub(super) fn schedule(config: &Config, steps: usize) -> Result<Schedule, String> {
    config.refuse_flag("thresholding")?;
    let (mut signal, kind) = (config.signal()?, config.prediction()?);
    if config.flag("rescale_betas_zero_snr", false)? {
        signal.end_at_zero();
    }
    let ends_clean = config.flag("set_alpha_to_one", true)?;
    let share = |timestep| signal.at(timestep, ends_clean);
    let step = |timestep: f64| {
        let shares = [timestep, timestep - signal.stride(steps)].map(share);
        Step {
            timestep,
            input_scale: 1.0,
            next: State::with_latents(denoise(Mix::LATENTS, Mix::PREDICTION, kind, shares)),
        }
    };
    let timesteps = signal.whole_timesteps(config.spacing(Spacing::Leading)?, steps)?;
    Ok(Schedule { initial_scale: 1.0, steps: timesteps.into_iter().map(step).collect(), is_stochastic: false })
}

/// Parts the latents into a picture and noise, and mixes those again with another share of signal.
pub(super) fn denoise(latents: Mix, prediction: Mix, kind: Prediction, [from, to]: [f64; 2]) -> Mix {
    let (signal, spread) = (from.sqrt(), (1.0 - from).sqrt());
    let (picture, noise) = match kind {
        Prediction::Noise => ((latents - prediction * spread) * signal.recip(), prediction),
        Prediction::Velocity => (latents * signal - prediction * spread, prediction * signal + latents * spread),
        Prediction::Sample => (prediction, (latents - prediction * signal) * spread.recip()),
    };
    picture * to.sqrt() + noise * (1.0 - to).sqrt()
}
