//! The flags for how tokens are chosen.

use clap::Args;
use vonnx::genai::{GeneratorParams, Model};

#[derive(Args)]
#[command(next_help_heading = "Search options [defaults: the folder's]")]
pub struct SearchArguments {
    /// Always take the likeliest token
    #[arg(long, conflicts_with_all = ["temperature", "top_k", "top_p", "seed"])]
    greedy: bool,

    /// Sample at this temperature
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,

    /// Sample among this many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,

    /// Sample among the likeliest tokens that make up this probability
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,

    /// Sample with this seed, so that a run repeats
    #[arg(long, value_name = "N")]
    seed: Option<u32>,

    /// Above 1, makes the tokens that have appeared less likely
    #[arg(long, value_name = "FACTOR")]
    repetition_penalty: Option<f64>,

    /// Do not end before the conversation has this many tokens
    #[arg(long, value_name = "N")]
    min_length: Option<u32>,

    /// The most tokens of the conversation to keep
    #[arg(long, value_name = "N")]
    max_length: Option<u32>,
}

impl SearchArguments {
    pub fn params(&self, model: &Model) -> vonnx::Result<GeneratorParams> {
        let sampling = [
            ("temperature", self.temperature),
            ("top_k", self.top_k.map(f64::from)),
            ("top_p", self.top_p),
            ("random_seed", self.seed.map(f64::from)),
        ];
        let samples = sampling.iter().any(|(_, value)| value.is_some());
        let others = [
            ("batch_size", Some(1.0)),
            ("do_sample", (samples || self.greedy).then_some(f64::from(samples))),
            ("repetition_penalty", self.repetition_penalty),
            ("min_length", self.min_length.map(f64::from)),
            ("max_length", self.max_length.map(f64::from)),
        ];
        let mut given = sampling.into_iter().chain(others).filter_map(|(name, value)| Some((name, value?)));
        given.try_fold(GeneratorParams::new(model), |params, (name, value)| params.set(name, value))
    }
}
