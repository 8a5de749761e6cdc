//! PNDM (Liu, Ren, Lin and Zhao, 2022): DDIM's move, along a prediction that is extrapolated from earlier ones.

use super::config::{Prediction, Signal, Spacing};
use super::ddim::denoise;
use super::{Config, Mix, Schedule, State, Step};

/// Adams and Bashforth's weights for the present prediction and the earlier ones, by how many of those there are.
const EXTRAPOLATIONS: [[f64; 4]; 4] = [
    [1.0, 0.0, 0.0, 0.0],
    [3.0 / 2.0, -1.0 / 2.0, 0.0, 0.0],
    [23.0 / 12.0, -16.0 / 12.0, 5.0 / 12.0, 0.0],
    [55.0 / 24.0, -59.0 / 24.0, 37.0 / 24.0, -9.0 / 24.0],
];
const PRESENT: State = State::PRESENT;
const REMEMBERED: [Mix; 3] = [Mix::PREDICTION, PRESENT.history[0], PRESENT.history[1]];

struct Pndm {
    signal: Signal,
    kind: Prediction,
    ends_clean: bool,
    stride: f64,
}

pub(super) fn schedule(config: &Config, steps: usize) -> Result<Schedule, String> {
    let (signal, kind) = (config.signal()?, config.prediction()?);
    let timesteps = signal.whole_timesteps(config.spacing(Spacing::Leading)?, steps)?;
    let pndm = Pndm { stride: signal.stride(steps), signal, kind, ends_clean: config.flag("set_alpha_to_one", false)? };
    let (mut start, moves) = match (config.flag("skip_prk_steps", false)?, timesteps.get(..4)) {
        (true, _) => (pndm.heun(timesteps[0], timesteps.get(1).copied()), 1),
        (false, Some(first)) => (first.windows(2).flat_map(|ends| pndm.runge_kutta(ends[0], ends[1])).collect(), 3),
        (false, None) => return Err("PNDM needs at least 4 steps, as skip_prk_steps is not set".into()),
    };
    start
        .extend(timesteps.iter().enumerate().skip(moves).map(|(earlier, &timestep)| pndm.multistep(timestep, earlier)));
    Ok(Schedule { initial_scale: 1.0, steps: start, is_stochastic: false })
}

fn step(timestep: f64, next: State) -> Step {
    Step { timestep, input_scale: 1.0, next }
}

impl Pndm {
    fn advance(&self, latents: Mix, prediction: Mix, from: f64, to: f64) -> Mix {
        denoise(latents, prediction, self.kind, [from, to].map(|timestep| self.signal.at(timestep, self.ends_clean)))
    }

    /// The first move, made once on trial and again with the mean of the predictions at its ends.
    fn heun(&self, first: f64, second: Option<f64>) -> Vec<Step> {
        let mut trial = self.multistep(first, 0);
        trial.next.origin = Mix::LATENTS;
        let mean = (Mix::PREDICTION + PRESENT.history[0]) * 0.5;
        let correct = |end| step(end, State::with_latents(self.advance(PRESENT.origin, mean, end + self.stride, end)));
        [trial].into_iter().chain(second.map(correct)).collect()
    }

    /// One move from four predictions: at its start, twice in its middle, and at its end.
    fn runge_kutta(&self, start: f64, end: f64) -> [Step; 4] {
        let half = (self.stride / 2.0).floor();
        let (middle, present) = (end + half, Mix::PREDICTION);
        let first = State {
            latents: self.advance(Mix::LATENTS, present, start, start - half),
            origin: Mix::LATENTS,
            sum: present * (1.0 / 6.0),
            history: REMEMBERED,
        };
        let trial = |to| State {
            latents: self.advance(PRESENT.origin, present, start, to),
            sum: PRESENT.sum + present * (1.0 / 3.0),
            ..PRESENT
        };
        let last = State::with_latents(self.advance(PRESENT.origin, PRESENT.sum + present * (1.0 / 6.0), start, end));
        [step(start, first), step(middle, trial(middle)), step(middle, trial(end)), step(end, last)]
    }

    fn multistep(&self, timestep: f64, earlier: usize) -> Step {
        let terms = [Mix::PREDICTION].into_iter().chain(PRESENT.history).zip(EXTRAPOLATIONS[earlier.min(3)]);
        let prediction = terms.fold(Mix::ZERO, |sum, (term, weight)| sum + term * weight);
        let latents = self.advance(Mix::LATENTS, prediction, timestep, timestep - self.stride);
        step(timestep, State { latents, history: REMEMBERED, ..PRESENT })
    }
}
