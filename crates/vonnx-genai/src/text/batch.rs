//! Shares out the sequences of a batch among decoders.
//!
//! Padding is harmless only in caches that are written in place, where the next step writes over it. In any other
//! state it would stay, and a sliding window, a position or a recurrence would count it. So there, sequences of different
//! lengths get a decoder each, and no model ever reads padding as a token.

use std::ops::Range;
use std::sync::Arc;

use vonnx_engine::{Report, Result, Tensor};

use super::Model;
use super::decoder::Decoder;

pub(super) struct Batch {
    model: Arc<Model>,
    /// As the search option.
    chunk_size: usize,
    /// Each with the neighbouring sequences that it reads.
    decoders: Vec<(Range<usize>, Decoder)>,
    /// If present, each step is timed by kernel and added.
    pub reports: Option<Vec<Report>>,
}

impl Batch {
    pub fn new(model: &Arc<Model>, chunk_size: usize) -> Batch {
        Batch { model: model.clone(), chunk_size, decoders: Vec::new(), reports: None }
    }

    /// Forgets the tokens after the first `length`, which is 0 for more than one sequence.
    pub fn rewind(&mut self, length: usize) {
        self.decoders.iter_mut().for_each(|(_, decoder)| decoder.rewind(length));
    }

    /// Computes the logits after `sequences`, none of which is empty, and returns the tokens chosen from them.
    /// `sampling` gives the sampler's inputs for some of the sequences.
    pub fn advance(
        &mut self,
        sequences: &[Vec<i32>],
        sampling: &dyn Fn(Range<usize>) -> [Tensor; 3],
    ) -> Result<Vec<i32>> {
        self.share_out(sequences)?;
        let mut tokens = Vec::new();
        for (rows, decoder) in &mut self.decoders {
            let sampling = |chooses: bool| sampling(if chooses { rows.clone() } else { 0..0 });
            tokens.extend(decoder.advance(&sequences[rows.clone()], &sampling, &mut self.reports)?);
        }
        Ok(tokens)
    }

    /// `[batch, vocabulary]`, once [`advance`](Self::advance) has succeeded.
    pub fn logits(&self) -> Result<Vec<f32>> {
        let mut parts = self.decoders.iter().map(|(_, decoder)| decoder.logits());
        let first = parts.next().expect("a step has computed them")?;
        parts.try_fold(first, |mut all, part| part.map(|part| all.extend(part)).map(|()| all))
    }

    /// Sequences grow together, so this changes anything only for new prompts.
    fn share_out(&mut self, sequences: &[Vec<i32>]) -> Result<()> {
        let runs = || sequences.chunk_by(|a, b| self.model.interface.takes_padding || a.len() == b.len());
        if runs().map(<[_]>::len).eq(self.decoders.iter().map(|(rows, _)| rows.len())) {
            return Ok(());
        }
        self.decoders.clear();
        for run in runs() {
            let start = self.decoders.last().map_or(0, |(rows, _)| rows.end);
            self.decoders.push((start..start + run.len(), Decoder::new(&self.model, run.len(), self.chunk_size)?));
        }
        Ok(())
    }
}
