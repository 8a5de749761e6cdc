//! The search options.

use vonnx_engine::{Error, Result};

/// Lengths and positions are 32-bit on the GPU.
pub const MAX_COUNT: usize = 1 << 30;

/// Options of beam search, at the value that leaves it off.
const BEAM_OPTIONS: [(&str, f64); 4] =
    [("num_beams", 1.0), ("num_return_sequences", 1.0), ("length_penalty", 1.0), ("diversity_penalty", 0.0)];

/// Every folder has these, and without beams no value of theirs changes a token.
const IDLE_OPTIONS: [&str; 2] = ["early_stopping", "past_present_share_buffer"];

const OPTIONS: &str = "batch_size, chunk_size, do_sample, max_length, min_length, no_repeat_ngram_size, random_seed, \
                       repetition_penalty, temperature, top_k and top_p";

/// onnxruntime-genai's search options. Lengths count the prompt too.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub batch_size: usize,
    pub max_length: usize,
    /// No sequence ends before it is this long.
    pub min_length: usize,
    /// Without it, the likeliest token is taken.
    pub do_sample: bool,
    pub temperature: f32,
    /// Only so many of the likeliest tokens are drawn from; 0 is all.
    pub top_k: usize,
    /// Of those, only the likeliest that together have this share of the probability.
    pub top_p: f32,
    /// Divides the positive logits of tokens that the sequence holds, and multiplies the negative ones.
    pub repetition_penalty: f32,
    /// No run of this many tokens comes twice; 0 allows all.
    pub no_repeat_ngram_size: usize,
    /// `None` draws differently each time.
    pub random_seed: Option<u64>,
    /// The most tokens of a sequence that one step of prefill takes; 0 leaves it to vonnx.
    pub chunk_size: usize,
}

impl Search {
    /// What a folder gets for the options that it does not name.
    pub(crate) fn new(max_length: usize) -> Search {
        Search {
            batch_size: 1,
            max_length,
            min_length: 0,
            do_sample: false,
            temperature: 1.0,
            top_k: 50,
            top_p: 1.0,
            repetition_penalty: 1.0,
            no_repeat_ngram_size: 0,
            random_seed: None,
            chunk_size: 0,
        }
    }

    /// Sets an option by onnxruntime-genai's name for it. Flags are 0 or 1, and a `random_seed` of -1 is none.
    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        let is_whole = |least: f64, most: f64| value.fract() == 0.0 && (least..=most).contains(&value);
        let count = || match is_whole(0.0, MAX_COUNT as f64) {
            true => Ok(value as usize),
            false => Err(misfit(name, value, &format!("a whole number from 0 to {MAX_COUNT}"))),
        };
        let flag = || is_whole(0.0, 1.0).then_some(value == 1.0).ok_or_else(|| misfit(name, value, "true or false"));
        let mut changed = self.clone();
        match name {
            "batch_size" => changed.batch_size = count()?,
            "chunk_size" => changed.chunk_size = count()?,
            "do_sample" => changed.do_sample = flag()?,
            "max_length" => changed.max_length = count()?,
            "min_length" => changed.min_length = count()?,
            "no_repeat_ngram_size" => changed.no_repeat_ngram_size = count()?,
            "random_seed" if is_whole(i64::MIN as f64, i64::MAX as f64) => {
                changed.random_seed = (value != -1.0).then_some(value as i64 as u64);
            }
            "random_seed" => return Err(misfit(name, value, "a whole number")),
            "repetition_penalty" => changed.repetition_penalty = value as f32,
            "temperature" => changed.temperature = value as f32,
            "top_k" => changed.top_k = count()?,
            "top_p" => changed.top_p = value as f32,
            _ if IDLE_OPTIONS.contains(&name) => _ = flag()?,
            _ => {
                let neutral = self.get(name)?;
                if value != neutral {
                    return Err(misfit(name, value, &format!("{neutral}: beam search is not supported")));
                }
            }
        }
        changed.check()?;
        *self = changed;
        Ok(())
    }

    /// The value of any option that [`set`](Self::set) takes.
    pub fn get(&self, name: &str) -> Result<f64> {
        Ok(match name {
            "batch_size" => self.batch_size as f64,
            "chunk_size" => self.chunk_size as f64,
            "do_sample" => self.do_sample.into(),
            "max_length" => self.max_length as f64,
            "min_length" => self.min_length as f64,
            "no_repeat_ngram_size" => self.no_repeat_ngram_size as f64,
            "random_seed" => self.random_seed.map_or(-1.0, |seed| seed as i64 as f64),
            "repetition_penalty" => self.repetition_penalty.into(),
            "temperature" => self.temperature.into(),
            "top_k" => self.top_k as f64,
            "top_p" => self.top_p.into(),
            _ if IDLE_OPTIONS.contains(&name) => 1.0,
            _ => BEAM_OPTIONS.iter().find(|(option, _)| *option == name).map(|(_, neutral)| *neutral).ok_or_else(
                || Error::Invalid(format!("the search option {name} is not supported; the options are {OPTIONS}")),
            )?,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        let rules = [
            ("batch_size", (1..=65535).contains(&self.batch_size), "from 1 to 65535"),
            ("max_length", self.max_length >= 1, "at least 1"),
            ("temperature", (0.0..f32::INFINITY).contains(&self.temperature), "finite and not negative"),
            ("top_p", (0.0..=1.0).contains(&self.top_p), "from 0 to 1"),
            ("repetition_penalty", self.repetition_penalty.is_normal() && self.repetition_penalty > 0.0, "positive"),
        ];
        match rules.into_iter().find(|(_, holds, _)| !holds) {
            Some((name, _, expected)) => Err(misfit(name, self.get(name)? as f32, expected)),
            None => Ok(()),
        }
    }

    pub(super) fn is_greedy(&self) -> bool {
        !self.do_sample || self.top_k == 1 || self.temperature == 0.0 || (self.top_k == 0 && self.top_p == 0.0)
    }
}

fn misfit(name: &str, value: impl std::fmt::Display, expected: &str) -> Error {
    Error::Invalid(format!("the search option {name} is {value}, but must be {expected}"))
}
