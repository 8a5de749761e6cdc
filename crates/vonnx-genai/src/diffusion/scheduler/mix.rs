//! Tensors on the device, as the host sees them: weighted sums of what a step starts with.

use std::ops::{Add, Mul, Sub};

pub const STATE_ROWS: usize = 6;
/// The state's rows, the prediction and the noise.
pub const TERMS: usize = STATE_ROWS + 2;

#[derive(Clone, Copy)]
pub struct Mix([f64; TERMS]);

impl Mix {
    pub const ZERO: Mix = Mix([0.0; TERMS]);
    pub const LATENTS: Mix = Mix::term(0);
    pub const PREDICTION: Mix = Mix::term(STATE_ROWS);
    pub const NOISE: Mix = Mix::term(STATE_ROWS + 1);

    const fn term(index: usize) -> Mix {
        let mut mix = Mix::ZERO;
        mix.0[index] = 1.0;
        mix
    }
}

/// What stays on the device from one step to the next. Only PNDM needs more than the latents.
#[derive(Clone, Copy)]
pub struct State {
    pub latents: Mix,
    /// The latents at the start of a move that takes several steps.
    pub origin: Mix,
    /// The weighted predictions of that move so far.
    pub sum: Mix,
    /// Earlier predictions, the latest first.
    pub history: [Mix; 3],
}

impl State {
    /// The state as a step finds it.
    pub const PRESENT: State = State {
        latents: Mix::LATENTS,
        origin: Mix::term(1),
        sum: Mix::term(2),
        history: [Mix::term(3), Mix::term(4), Mix::term(5)],
    };

    pub fn with_latents(latents: Mix) -> State {
        State { latents, ..State::PRESENT }
    }

    /// For each term, its weight in each row.
    pub fn weights(&self) -> impl Iterator<Item = f32> + use<> {
        let [first, second, third] = self.history;
        let rows: [Mix; STATE_ROWS] = [self.latents, self.origin, self.sum, first, second, third];
        (0..TERMS).flat_map(move |term| rows.map(|row| row.0[term] as f32))
    }
}

impl Add for Mix {
    type Output = Mix;

    fn add(self, other: Mix) -> Mix {
        Mix(std::array::from_fn(|term| self.0[term] + other.0[term]))
    }
}

impl Sub for Mix {
    type Output = Mix;

    fn sub(self, other: Mix) -> Mix {
        Mix(std::array::from_fn(|term| self.0[term] - other.0[term]))
    }
}

impl Mul<f64> for Mix {
    type Output = Mix;

    fn mul(self, factor: f64) -> Mix {
        Mix(self.0.map(|weight| weight * factor))
    }
}
