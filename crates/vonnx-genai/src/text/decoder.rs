//! Runs the model over the tokens that its cache does not hold yet.

use std::sync::Arc;

use vonnx_engine::{DeviceTensor, Error, Place, Replay, Report, Result, Tensor};
use vonnx_ir::DType;

use super::cache::{Cache, capacity_for};
use super::rewrite::{FIRST_PRESENT, Feed, LOGITS, TOKENS};
use super::{Model, Search};
use crate::tensors::{host_tensor, numbers, to_floats};

/// Enough rows for the matrix units of a large GPU, and few enough that scratch stays small beside the weights.
pub(super) const CHUNK_TOKENS: usize = 512;

/// What [`Sampler::inputs`](super::sampler::Sampler::inputs) gives for all sequences, or for none.
pub(super) type Sampling<'a> = &'a dyn Fn(bool) -> [Tensor; 3];

pub(super) struct Decoder {
    model: Arc<Model>,
    cache: Cache,
    /// How many tokens of each sequence the cache holds.
    cached: Vec<usize>,
    /// For a cache that is not written in place: whether each of its rows holds a token, by sequence.
    masks: Vec<Vec<bool>>,
    /// The cached keys were turned by the rotary tables for long contexts.
    is_long: bool,
    chunk: usize,
    /// Those of the last step that computed any.
    logits: Option<DeviceTensor>,
    /// The last step of one token a sequence, if the cache has stayed where it was.
    replay: Option<Replay>,
    /// If present, each step is timed by kernel and added.
    pub reports: Option<Vec<Report>>,
}

/// The tokens of one run of the model.
struct Step<'a> {
    /// By sequence. Shorter ones are padded.
    tokens: Vec<&'a [i32]>,
    width: usize,
    needs_logits: bool,
}

impl Decoder {
    pub fn new(model: &Arc<Model>, search: &Search) -> Result<Decoder> {
        let batch = search.batch_size;
        Ok(Decoder {
            model: model.clone(),
            cache: Cache::empty(&model.interface.states, batch, &model.context)?,
            cached: vec![0; batch],
            masks: vec![Vec::new(); batch],
            is_long: false,
            chunk: if search.chunk_size > 0 { search.chunk_size } else { CHUNK_TOKENS.div_ceil(batch) },
            logits: None,
            replay: None,
            reports: None,
        })
    }

    /// Forgets all but the first `length` tokens. A batch forgets everything.
    pub fn rewind(&mut self, length: usize) {
        let length = if self.cached.len() == 1 { length } else { 0 };
        self.cached.iter_mut().for_each(|cached| *cached = length.min(*cached));
        self.masks.iter_mut().for_each(|mask| mask.truncate(length));
    }

    /// Computes the logits after `sequences`, none of which is empty, and returns the tokens chosen from them.
    ///
    /// After a failure the cache still holds what it says it does.
    pub fn advance(&mut self, sequences: &[Vec<i32>], sampling: Sampling) -> Result<Vec<i32>> {
        let longest = sequences.iter().map(Vec::len).max().unwrap_or(0);
        if !self.model.interface.takes_padding && sequences.iter().any(|sequence| sequence.len() < longest) {
            let cause = "the model lacks an attention mask or position ids";
            return Err(Error::Invalid(format!("the prompts of a batch must be equally long, as {cause}")));
        }
        let is_long = self.model.interface.long_context_from.is_some_and(|from| longest >= from);
        if std::mem::replace(&mut self.is_long, is_long) != is_long {
            self.rewind(0);
        }
        if sequences.iter().zip(&self.cached).any(|(sequence, &cached)| cached >= sequence.len()) {
            self.rewind(longest - 1);
        }
        // The builder's subgraph for a causal mask takes several tokens only when none come before them.
        if !self.model.interface.writes_in_place && sequences[0].len() > self.cached[0] + 1 {
            self.rewind(0);
        }
        loop {
            let step = self.next_step(sequences);
            self.make_room(longest, &step)?;
            let tokens = match self.repeat(&step, sampling)? {
                Some(tokens) => tokens,
                None => self.run(&step, sampling)?,
            };
            self.cached.iter_mut().zip(&step.tokens).for_each(|(cached, tokens)| *cached += tokens.len());
            if step.needs_logits {
                return Ok(tokens);
            }
        }
    }

    /// `[batch, vocabulary]`, once [`advance`](Self::advance) has succeeded.
    pub fn logits(&self) -> Result<Vec<f32>> {
        let logits = self.logits.as_ref().expect("a step has computed them").download(&self.model.context.stream)?;
        Ok(to_floats(&logits))
    }

    /// Logits come from a step's last column. So if the sequences have different numbers of tokens to come, each
    /// keeps its last back for a step that they take together.
    fn next_step<'a>(&self, sequences: &'a [Vec<i32>]) -> Step<'a> {
        let mut tokens: Vec<&[i32]> = sequences.iter().zip(&self.cached).map(|(all, &held)| &all[held..]).collect();
        let is_even = tokens.iter().all(|rest| rest.len() == tokens[0].len());
        let kept_back = usize::from(!is_even);
        let left = tokens.iter().map(|rest| rest.len() - kept_back).max().unwrap_or(0);
        let width = if self.model.interface.writes_in_place { left.min(self.chunk) } else { left };
        tokens.iter_mut().for_each(|rest| *rest = &rest[..width.min(rest.len() - kept_back)]);
        Step { tokens, width, needs_logits: is_even && width == left }
    }

    fn make_room(&mut self, longest: usize, step: &Step) -> Result<()> {
        let (model, held) = (&self.model, self.cached.iter().copied().max().unwrap_or(0));
        if !model.interface.writes_in_place {
            return self.cache.resize(self.masks[0].len(), held, &model.resizer);
        }
        let needed = longest.max(held + step.width);
        let capacity = match self.cache.capacity() {
            enough if enough >= needed => enough,
            _ => capacity_for(needed).min(model.config().context_length).max(needed),
        };
        if !self.cache.has_capacity(capacity) {
            // It would keep the old cache alive.
            self.replay = None;
            self.cache.resize(capacity, held, &model.resizer)?;
        }
        Ok(())
    }

    fn decodes_in_place(&self, step: &Step) -> bool {
        step.width == 1 && step.needs_logits && self.model.interface.writes_in_place && self.reports.is_none()
    }

    /// Takes the step as a replay of the last one like it, if there is one.
    fn repeat(&mut self, step: &Step, sampling: Sampling) -> Result<Option<Vec<i32>>> {
        if self.replay.is_none() || !self.decodes_in_place(step) {
            return Ok(None);
        }
        let changes = self.inputs(step, sampling, |feed| !matches!(feed, Feed::Past(_)))?;
        let Some(replay) = &mut self.replay else { return Ok(None) };
        Ok(self.model.step.replay(replay, changes)?.map(|outputs| bytemuck::pod_collect_to_vec(&outputs[TOKENS])))
    }

    fn run(&mut self, step: &Step, sampling: Sampling) -> Result<Vec<i32>> {
        let (model, interface) = (&self.model, &self.model.interface);
        let inputs: Vec<Tensor> = self.inputs(step, sampling, |_| true)?.into_iter().map(|(_, input)| input).collect();
        let repeatable = self.decodes_in_place(step).then(|| inputs.clone());
        let count = if step.needs_logits { self.cached.len() * model.config().vocab_size } else { 0 };
        let mut place = |output: usize, _: DType, shape: &[usize]| match (output, &self.logits) {
            (TOKENS, _) => Ok(Place::Host),
            (LOGITS, _) if shape.iter().product::<usize>() != count => Err(Error::Model(format!(
                "the model gives logits of shape {shape:?}, but its vocab_size is {}",
                model.config().vocab_size
            ))),
            (LOGITS, Some(logits)) => Ok(Place::Into(logits.buffer().clone())),
            (FIRST_PRESENT.., _) if interface.writes_in_place => {
                Ok(Place::Into(self.cache.tensors[output - FIRST_PRESENT].buffer().clone()))
            }
            _ => Ok(Place::Device),
        };
        let outputs = match &mut self.reports {
            Some(reports) => model.step.run_inspected(inputs, &mut place).map(|(outputs, report)| {
                reports.push(report);
                outputs
            })?,
            None => model.step.run(inputs, &mut place)?,
        };
        if let Some(inputs) = repeatable {
            self.replay = model.step.replayable(inputs, outputs.clone())?;
        }
        self.keep(step, outputs)
    }

    fn keep(&mut self, step: &Step, outputs: Vec<Tensor>) -> Result<Vec<i32>> {
        let (mut tokens, mut presents) = (Vec::new(), Vec::new());
        for (index, output) in outputs.into_iter().enumerate() {
            match output {
                Tensor::Host(chosen) => tokens = bytemuck::pod_collect_to_vec(chosen.data()),
                Tensor::Device(logits) if index == LOGITS => {
                    self.logits = self.logits.take().or(step.needs_logits.then_some(logits))
                }
                Tensor::Device(present) => presents.push(present),
            }
        }
        if !self.model.interface.writes_in_place {
            let (batch, rows) = (self.cached.len(), self.masks[0].len() + step.width);
            let mut pairs = presents.iter().zip(&self.model.interface.states);
            if let Some((present, _)) = pairs.find(|(present, state)| present.shape() != state.shape(batch, rows)) {
                let shape = present.shape();
                return Err(Error::Model(format!("the model gives a cache of shape {shape:?} after {rows} tokens")));
            }
            self.cache.tensors = presents;
            for (mask, tokens) in self.masks.iter_mut().zip(&step.tokens) {
                mask.extend((0..step.width).map(|column| column < tokens.len()));
            }
        }
        Ok(tokens)
    }

    /// The sampler's and those that are `wanted`, with their indices.
    fn inputs(&self, step: &Step, sampling: Sampling, wanted: fn(Feed) -> bool) -> Result<Vec<(usize, Tensor)>> {
        let feeds = &self.model.interface.feeds;
        let fed = feeds.iter().enumerate().filter(|(_, (feed, _))| wanted(*feed));
        let fed = fed.map(|(index, &(feed, dtype))| Ok((index, self.input(feed, dtype, step)?)));
        fed.chain((feeds.len()..).zip(sampling(step.needs_logits)).map(Ok)).collect()
    }

    fn input(&self, feed: Feed, dtype: DType, step: &Step) -> Result<Tensor> {
        let (batch, width) = (self.cached.len(), step.width);
        let padded = || step.tokens.iter().flat_map(|tokens| (0..width).map(|at| tokens.get(at).map_or(0, |&id| id)));
        let starts = || self.cached.iter().map(|&cached| cached as i32);
        Ok(match feed {
            Feed::Past(index) => Tensor::Device(self.cache.tensors[index].clone()),
            Feed::Embeddings => {
                let table = self.model.interface.embedding.as_ref().expect("the table comes with its feed");
                table.look_up(&padded().collect::<Vec<_>>(), [batch, width])?
            }
            Feed::Ids => integers(dtype, vec![batch, width], padded()),
            Feed::Positions => integers(dtype, vec![batch, width], starts().flat_map(|at| at..at + width as i32)),
            // Padding is written like any token, after those that count, and the next step writes over it.
            Feed::LastPositions => integers(dtype, vec![batch], starts().map(|start| start + width as i32 - 1)),
            Feed::Mask => {
                // Attention needs a key, so a sequence with no token yet shows one of padding, for this step alone.
                let rows = self.masks.iter().zip(&step.tokens).flat_map(|(mask, tokens)| {
                    mask.iter().copied().chain((0..width).map(|column| column < tokens.len().max(1))).map(i32::from)
                });
                integers(dtype, vec![batch, self.masks[0].len() + width], rows)
            }
            Feed::IsLong => host_tensor(dtype, &[], &[u8::from(self.is_long)]),
            Feed::NeedsLogits => host_tensor(dtype, &[], &[u8::from(step.needs_logits)]),
        })
    }
}

fn integers(dtype: DType, shape: Vec<usize>, values: impl Iterator<Item = i32>) -> Tensor {
    Tensor::Host(numbers(dtype, shape, values.map(f64::from)))
}
