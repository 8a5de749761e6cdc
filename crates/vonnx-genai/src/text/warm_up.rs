//! The runs of a generator, for `vonnx tune`. Those of the folder's own graph would have other kernels.

use std::sync::Arc;

use vonnx_engine::{Error, Job, Result, Workload};

use super::decoder::CHUNK_TOKENS;
use super::{Generator, Model, Search};

const USUAL_CONTEXT: usize = 1024;
/// No GPU holds a cache of more, and the host would run out of memory before it found that out.
const MAX_TOKENS: usize = 1 << 26;

/// `None` is the usual size.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub batch: Option<usize>,
    /// The tokens of a prompt.
    pub prompt: Option<usize>,
    /// The tokens that a step of decoding attends to.
    pub context: Option<usize>,
}

impl Model {
    /// Decodes a token and reads a prompt, and returns those runs.
    pub fn warm_up(mut self, sizes: Sizes) -> Result<Workload> {
        let (most, pad, vocabulary) =
            (self.config().context_length, self.config().pad_token_id, self.config().vocab_size);
        let batch_size = sizes.batch.unwrap_or(self.search().batch_size);
        let context = sizes.context.unwrap_or(USUAL_CONTEXT.min(most));
        let prompt = sizes.prompt.unwrap_or(CHUNK_TOKENS.min(context));
        for (name, length, least) in [("total_sequence_length", context, 2), ("sequence_length", prompt, 1)] {
            if !(least..=most).contains(&length) {
                let rule = format!("from {least} to the model's context_length, {most}");
                return Err(Error::Invalid(format!("{name} is {length}, but must be {rule}")));
            } else if length.saturating_mul(batch_size) > MAX_TOKENS {
                return Err(Error::Invalid(format!("there is no room for {batch_size} sequences of {length} tokens")));
            }
        }
        // No end token may cut it short.
        let search = Search { batch_size, min_length: most, max_length: most, ..self.search() };
        self.step.note_calls();
        let model = Arc::new(self);
        let read = |length: usize| {
            let mut generator = Generator::new(&model, search.clone())?;
            let tokens = (0..vocabulary as i32).filter(|&token| token != pad).cycle().take(batch_size * length);
            generator.append_tokens(&tokens.collect::<Vec<_>>()).map(|()| generator)
        };
        let job = |name: String| Job { name, calls: model.step.take_calls(), weight: 1.0 };
        let sequences = if batch_size > 1 { format!(", in a batch of {batch_size}") } else { String::new() };

        let mut generator = read(context - 1)?;
        generator.generate_next_token()?;
        model.step.take_calls();
        generator.logits()?;
        let decoding = job(format!("decoding at {context} tokens{sequences}"));
        drop(generator);
        read(prompt)?;
        let jobs = vec![decoding, job(format!("a prompt of {prompt} tokens{sequences}"))];
        Ok(Workload { executable: Arc::into_inner(model).expect("its generators are gone").step, jobs })
    }
}
