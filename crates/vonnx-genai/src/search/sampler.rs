//! The host's part in choosing tokens: what the `SampleToken` operator is given besides the logits.

use std::ops::Range;

use vonnx_engine::{Context, Executable, Place, Result, Tensor};
use vonnx_ir::{DType, DeclaredDim, Graph, ValueId};

use super::{Search, Vocabulary};
use crate::tensors::host_tensor;

// The two bits that mark a token.
const PENALISED: u32 = 1;
const BANNED: u32 = 2;
const MARKS_PER_WORD: usize = 16;

const SETTINGS: usize = 7;

/// Adds the choice of tokens to a graph, with the inputs that [`Sampler::inputs`] gives, and returns the tokens.
pub fn add_to(graph: &mut Graph, logits: ValueId) -> ValueId {
    let rows = |width| vec![DeclaredDim::Named("sampled_rows".into()), width];
    let marks = graph.add_input("marks", DType::U32, rows(DeclaredDim::Unknown));
    let settings = graph.add_input("settings", DType::F32, rows(DeclaredDim::Fixed(SETTINGS)));
    let top_k = graph.add_input("top_k", DType::I32, Vec::new());
    graph.append("SampleToken", &[logits, marks, settings, top_k])
}

/// Chooses from logits that come from the host.
pub struct Chooser(Executable);

impl Chooser {
    pub fn new(context: &Context) -> Result<Chooser> {
        let mut graph = Graph::default();
        let logits = graph.add_input("logits", DType::F32, vec![DeclaredDim::Unknown; 2]);
        graph.outputs = vec![add_to(&mut graph, logits)];
        Executable::new(graph, context).map(Chooser)
    }

    /// The tokens that follow `sequences`, which have a row of `logits` each.
    pub fn choose(&self, logits: &[f32], sequences: &[Vec<i32>], sampler: &Sampler) -> Result<Vec<i32>> {
        let mut inputs = vec![host_tensor(DType::F32, &[sequences.len(), sampler.vocabulary.size], logits)];
        inputs.extend(sampler.inputs(sequences, 0..sequences.len()));
        match &self.0.run(inputs, &mut |_, _, _| Ok(Place::Host))?[..] {
            [Tensor::Host(tokens)] => Ok(bytemuck::pod_collect_to_vec(tokens.data())),
            _ => unreachable!("its one output was placed on the host"),
        }
    }
}

pub struct Sampler {
    search: Search,
    vocabulary: Vocabulary,
    random: fastrand::Rng,
    /// For each sequence, the numbers that choose its next token. They last until that token is taken, so looking at
    /// logits or replacing them does not change what a seed gives.
    draws: Vec<[f32; 2]>,
}

impl Sampler {
    pub fn new(search: Search, vocabulary: Vocabulary) -> Sampler {
        let random = search.random_seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let mut sampler = Sampler { random, draws: vec![[0.0; 2]; search.batch_size], search, vocabulary };
        sampler.draw();
        sampler
    }

    pub fn search(&self) -> &Search {
        &self.search
    }

    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    pub fn draw(&mut self) {
        self.draws.as_flattened_mut().fill_with(|| self.random.f32());
    }

    /// For the tokens that follow these `rows` of the batch's sequences.
    pub fn inputs(&self, sequences: &[Vec<i32>], rows: Range<usize>) -> [Tensor; 3] {
        let (search, vocabulary, sequences) = (&self.search, &self.vocabulary, &sequences[rows.clone()]);
        let words = marked_words(search, vocabulary);
        let mut marks = vec![0; sequences.len() * words.len()];
        for (row, sequence) in marks.chunks_mut(words.len().max(1)).zip(sequences) {
            mark(row, words.start, sequence, search, vocabulary);
        }
        // As in onnxruntime-genai, a top_p of 0 beside a top_k is none.
        let top_p = if search.top_p == 0.0 { 1.0 } else { search.top_p };
        let top_k = if search.top_k < vocabulary.size { search.top_k as f32 } else { 0.0 };
        let row = |&[first, second]: &[f32; 2]| {
            [search.repetition_penalty, search.temperature, top_k, top_p, first, second, words.start as f32]
        };
        let settings: Vec<[f32; SETTINGS]> = self.draws[rows].iter().map(row).collect();
        [
            host_tensor(DType::U32, &[sequences.len(), words.len()], &marks),
            host_tensor(DType::F32, &[sequences.len(), SETTINGS], &settings),
            host_tensor(DType::I32, &[], &[if search.is_greedy() { 1 } else { top_k as i32 }]),
        ]
    }
}

/// Those that may hold a mark. They must not change with the length, or a generator would need a second recording.
fn marked_words(search: &Search, vocabulary: &Vocabulary) -> Range<usize> {
    if search.repetition_penalty != 1.0 || search.no_repeat_ngram_size > 0 {
        return 0..vocabulary.size.div_ceil(MARKS_PER_WORD);
    }
    let banned = vocabulary.ends.iter().filter(|_| search.min_length > 0);
    let words = banned.filter_map(|&token| vocabulary.index(token)).map(|token| token / MARKS_PER_WORD);
    words.clone().min().unwrap_or(0)..words.max().map_or(0, |last| last + 1)
}

fn mark(words: &mut [u32], first_word: usize, sequence: &[i32], search: &Search, vocabulary: &Vocabulary) {
    let mut set = |token: i32, mark: u32| {
        if let Some(token) = vocabulary.index(token) {
            words[token / MARKS_PER_WORD - first_word] |= mark << (token % MARKS_PER_WORD * 2);
        }
    };
    if search.repetition_penalty != 1.0 {
        sequence.iter().for_each(|&token| set(token, PENALISED));
    }
    if sequence.len() < search.min_length {
        vocabulary.ends.iter().for_each(|&token| set(token, BANNED));
    }
    let size = search.no_repeat_ngram_size;
    if (1..=sequence.len()).contains(&size) {
        let begun = &sequence[sequence.len() + 1 - size..];
        sequence.windows(size).filter(|run| run.starts_with(begun)).for_each(|run| set(run[size - 1], BANNED));
    }
}
