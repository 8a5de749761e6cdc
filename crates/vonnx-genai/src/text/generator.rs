//! Sequences of tokens that grow by one at a time, as onnxruntime-genai's do.

use std::sync::Arc;

use vonnx_engine::{Error, Report, Result};

use super::batch::Batch;
use super::config::STOCK;
use super::{Model, Search};
use crate::search::{Endings, Sampler};

/// After a call that fails, it holds the tokens that it held before, and can be used further.
pub struct Generator {
    model: Arc<Model>,
    batch: Batch,
    sampler: Sampler,
    /// All of one length, padding included.
    sequences: Vec<Vec<i32>>,
    /// What the model reads: the sequences without the padding around their prompts.
    contexts: Vec<Vec<i32>>,
    /// The last token that each sequence was given or chose.
    next_tokens: Vec<i32>,
    endings: Endings,
    is_done: bool,
    /// `next_tokens` holds the first token that a rewind took away.
    is_rewound: bool,
    logits: Logits,
}

/// Those for the token after the sequences as they stand.
enum Logits {
    Unknown,
    /// They are on the device, and the run that computed them chose these tokens.
    Computed(Vec<i32>),
    Given(Vec<f32>),
}

impl Generator {
    pub fn new(model: &Arc<Model>, search: Search) -> Result<Generator> {
        search.check()?;
        let (batch, most, context) = (search.batch_size, search.max_length, model.config().context_length);
        if most > context {
            return Err(Error::Invalid(format!("max_length is {most}, but the model's context_length is {context}")));
        }
        Ok(Generator {
            model: model.clone(),
            batch: Batch::new(model, search.chunk_size),
            sampler: Sampler::new(search, model.config().vocabulary()),
            sequences: vec![Vec::new(); batch],
            contexts: vec![Vec::new(); batch],
            next_tokens: vec![0; batch],
            endings: Endings::new(batch),
            is_done: false,
            is_rewound: false,
            logits: Logits::Unknown,
        })
    }

    pub fn search(&self) -> &Search {
        self.sampler.search()
    }

    /// Adds equally many tokens to each sequence, given one sequence after another, and runs the model over them.
    ///
    /// A batch takes tokens only while it is empty. Its prompts may be padded at either end with the pad token.
    pub fn append_tokens(&mut self, tokens: &[i32]) -> Result<()> {
        let (batch, length, most) = (self.search().batch_size, self.token_count(), self.search().max_length);
        let count = tokens.len() / batch;
        if tokens.is_empty() {
            return invalid("there are no tokens to append".into());
        } else if count * batch != tokens.len() {
            return invalid(format!("{} tokens cannot be shared evenly by a batch_size of {batch}", tokens.len()));
        } else if batch > 1 && length > 0 {
            return invalid("a batch takes tokens only once; rewind to 0 first".into());
        } else if length + count > most {
            let context = self.model.config().context_length;
            return invalid(format!(
                "appending {count} tokens to {length} exceeds max_length, which is {most}; the model's context_length is {context}"
            ));
        }
        let prompts: Vec<&[i32]> = tokens.chunks(count).map(|row| self.unpadded(row)).collect();
        if let Some(token) = prompts.iter().copied().flatten().find(|&&token| !self.is_token(token)) {
            let size = self.model.config().vocab_size;
            return invalid(format!("the token {token} is not in the model's vocabulary of {size}"));
        } else if let Some(token) = tokens.iter().find(|token| self.model.config().media_tokens.contains(token)) {
            return invalid(format!(
                "the token {token} stands for a picture or a sound, but vonnx's generator reads only text; {STOCK} reads those"
            ));
        }

        self.sequences.iter_mut().zip(tokens.chunks(count)).for_each(|(sequence, row)| sequence.extend(row));
        self.contexts.iter_mut().zip(prompts).for_each(|(context, prompt)| context.extend(prompt));
        self.compute().inspect_err(|_| self.truncate(length))?;
        self.next_tokens = tokens.chunks(count).map(|row| row[count - 1]).collect();
        self.reopen();
        Ok(())
    }

    /// Chooses a token for each sequence. One that has ended gets the pad token.
    ///
    /// The step in which the last of them ends adds nothing to the sequences; only `next_tokens` has its tokens.
    pub fn generate_next_token(&mut self) -> Result<()> {
        let (pad, most) = (self.model.config().pad_token_id, self.search().max_length);
        if self.token_count() >= most {
            return invalid(format!("no token can be generated, as the sequence has reached max_length, {most}"));
        } else if self.is_done {
            self.next_tokens.fill(pad);
            return Ok(());
        }
        self.ensure_logits()?;
        if self.token_count() == most {
            // The token that came back after a rewind has filled it.
            self.is_done = true;
            return Ok(());
        }
        let tokens = match &self.logits {
            Logits::Computed(tokens) => tokens.clone(),
            Logits::Given(logits) => self.model.chooser.choose(logits, &self.sequences, &self.sampler)?,
            Logits::Unknown => unreachable!("they were just computed"),
        };
        self.next_tokens = self.endings.accept(tokens, self.sampler.vocabulary())?;
        self.sampler.draw();
        self.is_done = self.endings.all();
        if !self.is_done {
            self.push_next_tokens();
            self.is_done = self.token_count() == most;
        }
        self.logits = Logits::Unknown;
        Ok(())
    }

    /// Whether every sequence has ended, or generation has reached `max_length`.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn next_tokens(&self) -> &[i32] {
        &self.next_tokens
    }

    pub fn sequence(&self, index: usize) -> Result<&[i32]> {
        let missing = || Error::Invalid(format!("there is no sequence {index} in a batch of {}", self.sequences.len()));
        self.sequences.get(index).map(Vec::as_slice).ok_or_else(missing)
    }

    /// The length of each sequence.
    pub fn token_count(&self) -> usize {
        self.sequences[0].len()
    }

    /// `[batch, vocabulary]`: what the next tokens are chosen from, before penalties and temperature.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        self.ensure_logits()?;
        match &self.logits {
            Logits::Given(logits) => Ok(logits.clone()),
            _ => self.batch.logits(),
        }
    }

    /// Replaces the logits for the next tokens.
    pub fn set_logits(&mut self, logits: &[f32]) -> Result<()> {
        let (batch, size) = (self.search().batch_size, self.model.config().vocab_size);
        if logits.len() != batch * size {
            return invalid(format!("there are {} logits, but a batch of {batch} needs {size} each", logits.len()));
        }
        (self.logits, self.is_rewound) = (Logits::Given(logits.to_vec()), false);
        Ok(())
    }

    /// Keeps the first `length` tokens, and what the state can keep of them. A batch can only be rewound to 0.
    ///
    /// As in onnxruntime-genai, unless tokens are appended next, generating or reading logits takes back the first
    /// token that was cut and goes on after it.
    pub fn rewind_to(&mut self, length: usize) -> Result<()> {
        let count = self.token_count();
        if length > count {
            return invalid(format!("cannot rewind to {length} tokens, as the sequence has only {count}"));
        } else if length == count {
            return Ok(());
        } else if self.search().batch_size > 1 && length > 0 {
            return invalid(format!("cannot rewind to {length} tokens, as a batch can only be rewound to 0"));
        }
        self.next_tokens.fill(if length > 0 { self.sequences[0][length] } else { 0 });
        self.truncate(length);
        self.reopen();
        self.is_rewound = length > 0;
        Ok(())
    }

    /// Does `work`, and reports the kernels of each run of the model with their times.
    pub fn profile(&mut self, work: impl FnOnce(&mut Generator) -> Result<()>) -> Result<Vec<Report>> {
        self.batch.reports = Some(Vec::new());
        let outcome = work(self);
        outcome.and(Ok(self.batch.reports.take().unwrap_or_default()))
    }

    fn is_token(&self, token: i32) -> bool {
        self.sampler.vocabulary().index(token).is_some()
    }

    /// Pad tokens within a prompt stay: many models pad with the token that ends a turn.
    fn unpadded<'a>(&self, row: &'a [i32]) -> &'a [i32] {
        let is_text = |&token: &i32| self.search().batch_size == 1 || token != self.model.config().pad_token_id;
        &row[row.iter().position(is_text).unwrap_or(0)..=row.iter().rposition(is_text).unwrap_or(0)]
    }

    fn reopen(&mut self) {
        self.endings.clear();
        (self.is_done, self.is_rewound) = (false, false);
    }

    /// `length` is 0 for a batch.
    fn truncate(&mut self, length: usize) {
        self.sequences.iter_mut().chain(&mut self.contexts).for_each(|tokens| tokens.truncate(length));
        self.batch.rewind(length);
        self.logits = Logits::Unknown;
    }

    fn push_next_tokens(&mut self) {
        for (index, &token) in self.next_tokens.iter().enumerate() {
            // A pad token need not be in the vocabulary.
            let readable = if self.is_token(token) { token } else { 0 };
            self.sequences[index].push(token);
            self.contexts[index].push(readable);
        }
    }

    fn ensure_logits(&mut self) -> Result<()> {
        let length = self.token_count();
        match self.logits {
            Logits::Unknown if length == 0 => invalid("there is nothing to go on from; append tokens first".into()),
            Logits::Unknown if self.is_rewound => {
                self.push_next_tokens();
                self.compute().inspect_err(|_| self.truncate(length))?;
                self.is_rewound = false;
                Ok(())
            }
            Logits::Unknown => self.compute(),
            _ => Ok(()),
        }
    }

    fn compute(&mut self) -> Result<()> {
        let sampling = |rows| self.sampler.inputs(&self.sequences, rows);
        self.logits = Logits::Computed(self.batch.advance(&self.contexts, &sampling)?);
        Ok(())
    }
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::Invalid(message))
}
