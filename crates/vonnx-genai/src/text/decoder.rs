//! Runs the model over the tokens that its state does not hold yet.

use std::sync::Arc;

use vonnx_engine::{DeviceTensor, Error, Place, Replay, Report, Result, Tensor};
use vonnx_ir::DType;

use super::Model;
use super::model::blame;
use super::rewrite::{FIRST_PRESENT, Feed, LOGITS, TOKENS};
use crate::state::State;
use crate::tensors::{host_tensor, numbers, to_floats};

/// Enough rows for the matrix units of a large GPU, and few enough that scratch stays small beside the weights.
pub(super) const CHUNK_TOKENS: usize = 512;

/// What [`Sampler::inputs`](crate::search::Sampler::inputs) gives for all sequences, or for none.
pub(super) type Sampling<'a> = &'a dyn Fn(bool) -> [Tensor; 3];

pub(super) struct Decoder {
    model: Arc<Model>,
    state: State,
    /// The cached keys were turned by the rotary tables for long contexts.
    is_long: bool,
    chunk: usize,
    /// Those of the last step that computed any.
    logits: Option<DeviceTensor>,
    /// For each of the state's phases, the last step of one token a sequence, if the caches have stayed where they were.
    replays: [Option<Replay>; State::PHASES],
}

/// The tokens of one run of the model.
struct Step<'a> {
    /// By sequence. Shorter ones are padded.
    tokens: Vec<&'a [i32]>,
    width: usize,
    needs_logits: bool,
    /// What the model's embedding graph makes of the tokens.
    staged: Vec<Tensor>,
}

impl Step<'_> {
    fn padded(&self) -> Vec<i32> {
        self.tokens.iter().flat_map(|tokens| (0..self.width).map(|at| tokens.get(at).map_or(0, |&id| id))).collect()
    }
}

impl Decoder {
    pub fn new(model: &Arc<Model>, batch: usize, chunk_size: usize) -> Result<Decoder> {
        Ok(Decoder {
            model: model.clone(),
            state: State::new(&model.interface.states, batch, &model.context)?,
            is_long: false,
            chunk: if chunk_size > 0 { chunk_size } else { CHUNK_TOKENS.div_ceil(batch) },
            logits: None,
            replays: Default::default(),
        })
    }

    pub fn rewind(&mut self, length: usize) {
        self.state.rewind(length);
    }

    /// Computes the logits after `sequences`, none of which is empty, and returns the tokens chosen from them. Their
    /// lengths differ only if the model takes padding. With `reports`, each step is timed by kernel and added.
    ///
    /// After a failure the state still holds what it says it does.
    pub fn advance(
        &mut self,
        sequences: &[Vec<i32>],
        sampling: Sampling,
        reports: &mut Option<Vec<Report>>,
    ) -> Result<Vec<i32>> {
        let longest = sequences.iter().map(Vec::len).max().unwrap_or(0);
        let is_long = self.model.interface.long_context_from.is_some_and(|from| longest >= from);
        if std::mem::replace(&mut self.is_long, is_long) != is_long {
            self.rewind(0);
        }
        if sequences.iter().zip(self.state.lengths()).any(|(sequence, &cached)| cached >= sequence.len()) {
            self.rewind(longest - 1);
        }
        // The builder's subgraph for a causal mask takes several tokens only when none come before them.
        if !self.model.interface.writes_in_place && sequences[0].len() > self.state.lengths()[0] + 1 {
            self.rewind(0);
        }
        if longest > self.state.lengths()[0] + 1 {
            self.state.expect_prompt(longest);
        }
        loop {
            let mut step = self.next_step(sequences);
            if let Some(stage) = &self.model.stage {
                step.staged = stage.run(&step.padded(), [sequences.len(), step.width])?;
            }
            self.make_room(longest, &step)?;
            let is_usual = step.width == 1 && step.needs_logits && !self.state.is_fresh();
            let repeats = is_usual && self.model.interface.writes_in_place && reports.is_none();
            let (tokens, presents) = match if repeats { self.repeat(&step, sampling)? } else { None } {
                Some(tokens) => (tokens, Vec::new()),
                None => self.run(&step, sampling, repeats, reports).map_err(|error| blame(&self.model.path, error))?,
            };
            self.state.commit(step.tokens.iter().map(|tokens| tokens.len()), presents);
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
        let mut tokens: Vec<&[i32]> =
            sequences.iter().zip(self.state.lengths()).map(|(all, &held)| &all[held..]).collect();
        let is_even = tokens.iter().all(|rest| rest.len() == tokens[0].len());
        let kept_back = usize::from(!is_even);
        let left = tokens.iter().map(|rest| rest.len() - kept_back).max().unwrap_or(0);
        let width = if self.model.interface.writes_in_place { left.min(self.chunk) } else { left };
        tokens.iter_mut().for_each(|rest| *rest = &rest[..width.min(rest.len() - kept_back)]);
        Step { tokens, width, needs_logits: is_even && width == left, staged: Vec::new() }
    }

    fn make_room(&mut self, longest: usize, step: &Step) -> Result<()> {
        let room = self.state.room_for(step.width, longest, self.model.config().context_length);
        if room.moves {
            // They would keep the old caches alive.
            self.replays = Default::default();
        }
        self.state.prepare(room, &self.model.resizer, &self.model.context)
    }

    /// Takes the step as a replay of the last one like it, if there is one.
    fn repeat(&mut self, step: &Step, sampling: Sampling) -> Result<Option<Vec<i32>>> {
        let changes = self.inputs(step, sampling, |feed| !matches!(feed, Feed::Past(_)))?;
        let Some(replay) = &mut self.replays[self.state.phase()] else { return Ok(None) };
        Ok(self.model.step.replay(replay, changes)?.map(|outputs| bytemuck::pod_collect_to_vec(&outputs[TOKENS])))
    }

    /// Returns the chosen tokens and the state's presents. If the step `repeats`, it is kept as a replay.
    fn run(
        &mut self,
        step: &Step,
        sampling: Sampling,
        repeats: bool,
        reports: &mut Option<Vec<Report>>,
    ) -> Result<(Vec<i32>, Vec<DeviceTensor>)> {
        let model = &self.model;
        let inputs: Vec<Tensor> = self.inputs(step, sampling, |_| true)?.into_iter().map(|(_, input)| input).collect();
        let repeatable = repeats.then(|| inputs.clone());
        let count = if step.needs_logits { step.tokens.len() * model.config().vocab_size } else { 0 };
        let mut place = |output: usize, _: DType, shape: &[usize]| match (output, &self.logits) {
            (TOKENS, _) => Ok(Place::Host),
            (LOGITS, _) if shape.iter().product::<usize>() != count => Err(Error::Model(format!(
                "the model gives logits of shape {shape:?}, but its vocab_size is {}",
                model.config().vocab_size
            ))),
            (LOGITS, Some(logits)) => Ok(Place::Into(logits.buffer().clone())),
            (FIRST_PRESENT.., _) => self.state.place_present(output - FIRST_PRESENT, shape, step.width),
            _ => Ok(Place::Device),
        };
        let outputs = match reports {
            Some(reports) => model.step.run_inspected(inputs, &mut place).map(|(outputs, report)| {
                reports.push(report);
                outputs
            })?,
            None => model.step.run(inputs, &mut place)?,
        };
        if let Some(inputs) = repeatable {
            self.replays[self.state.phase()] = model.step.replayable(inputs, outputs.clone())?;
        }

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
        Ok((tokens, presents))
    }

    /// The sampler's and those that are `wanted`, with their indices.
    fn inputs(&self, step: &Step, sampling: Sampling, wanted: fn(Feed) -> bool) -> Result<Vec<(usize, Tensor)>> {
        let feeds = &self.model.interface.feeds;
        let fed = feeds.iter().enumerate().filter(|(_, (feed, _))| wanted(*feed));
        let fed = fed.map(|(index, &(feed, dtype))| Ok((index, self.input(feed, dtype, step)?)));
        fed.chain((feeds.len()..).zip(sampling(step.needs_logits)).map(Ok)).collect()
    }

    fn input(&self, feed: Feed, dtype: DType, step: &Step) -> Result<Tensor> {
        let (batch, width) = (step.tokens.len(), step.width);
        let starts = || self.state.lengths().iter().map(|&held| held as i32);
        let positions = || starts().flat_map(|at| at..at + width as i32);
        let last_positions = || starts().map(|start| start + width as i32 - 1);
        Ok(match feed {
            Feed::Past(index) => Tensor::Device(self.state.past(index)?),
            Feed::Embeddings => {
                let table = self.model.interface.embedding.as_ref().expect("the table comes with its feed");
                table.look_up(&step.padded(), [batch, width])?
            }
            Feed::Ids => integers(dtype, vec![batch, width], step.padded().into_iter()),
            Feed::Staged(index) => step.staged[index].clone(),
            Feed::Positions => integers(dtype, vec![batch, width], positions()),
            Feed::SpatialPositions => integers(dtype, vec![3, batch, width], (0..3).flat_map(|_| positions())),
            // Padding is written like any token, after those that count, and the next step writes over it.
            Feed::LastPositions => integers(dtype, vec![batch], last_positions()),
            Feed::LastWindowRows => {
                integers(dtype, vec![batch], last_positions().map(|last| last - self.state.forgotten() as i32))
            }
            // A graph that still has a mask is never given padding.
            Feed::Mask => {
                let total = self.state.lengths()[0] + width;
                integers(dtype, vec![batch, total], std::iter::repeat_n(1, batch * total))
            }
            Feed::IsLong => host_tensor(dtype, &[], &[u8::from(self.is_long)]),
            Feed::NeedsLogits => host_tensor(dtype, &[], &[u8::from(step.needs_logits)]),
        })
    }
}

fn integers(dtype: DType, shape: Vec<usize>, values: impl Iterator<Item = i32>) -> Tensor {
    Tensor::Host(numbers(dtype, shape, values.map(f64::from)))
}
