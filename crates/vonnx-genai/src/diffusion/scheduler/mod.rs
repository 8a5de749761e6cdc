//! Schedulers, worked out on the host before the first step.
//!
//! Each of them makes its next state a weighted sum of its present state, the UNet's prediction and fresh noise.
//! So a schedule is a table of weights, and one kernel serves every scheduler and every step.

mod config;
mod ddim;
mod euler;
mod mix;
mod pndm;
#[cfg(test)]
mod tests;

pub use config::{CLASS, Config};
pub use mix::{Mix, STATE_ROWS, State, TERMS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Ddim,
    Pndm,
    Euler,
    EulerAncestral,
}

impl Scheduler {
    /// By its name in diffusers.
    pub fn from_class(name: &str) -> Option<Scheduler> {
        match name {
            "DDIMScheduler" => Some(Scheduler::Ddim),
            "PNDMScheduler" => Some(Scheduler::Pndm),
            "EulerDiscreteScheduler" => Some(Scheduler::Euler),
            "EulerAncestralDiscreteScheduler" => Some(Scheduler::EulerAncestral),
            _ => None,
        }
    }
}

pub struct Schedule {
    /// What the starting noise is multiplied by.
    pub initial_scale: f64,
    pub steps: Vec<Step>,
    /// Whether each step draws fresh noise.
    pub is_stochastic: bool,
}

/// One run of the UNet, and the update after it.
pub struct Step {
    pub timestep: f64,
    /// What the latents are multiplied by on their way into the UNet.
    pub input_scale: f64,
    pub next: State,
}

impl Schedule {
    pub fn new(scheduler: Scheduler, config: &Config, steps: usize) -> Result<Schedule, String> {
        let schedule = match scheduler {
            Scheduler::Ddim => ddim::schedule(config, steps),
            Scheduler::Pndm => pndm::schedule(config, steps),
            Scheduler::Euler => euler::plain(config, steps),
            Scheduler::EulerAncestral => euler::ancestral(config, steps),
        }?;
        let is_finite = |step: &Step| step.timestep.is_finite() && step.next.weights().all(f32::is_finite);
        match schedule.steps.iter().position(|step| !is_finite(step)) {
            Some(index) => Err(format!("its noise levels make step {} divide by zero", index + 1)),
            None => Ok(schedule),
        }
    }
}
