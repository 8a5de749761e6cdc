//! Text generation on the tiny folders in `tests/exports/genai`. `tests/test_generation.py` compares logits with ONNX
//! Runtime's.

mod config;
mod generator;
mod resources;
mod sampling;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use vonnx_engine::{Options, Result};
use vonnx_genai::text::{Generator, Model, Search};

const VOCABULARY: usize = 384;
const EOS: i32 = 2;
const PAD: i32 = 0;
const PROMPT: [i32; 5] = [11, 200, 37, 5, 90];

static LLAMA: LazyLock<Arc<Model>> = LazyLock::new(|| Arc::new(Model::open(&folder(), &Options::default()).unwrap()));

fn folder() -> PathBuf {
    PathBuf::from("../../tests/exports/genai/llama-cpu-fp32")
}

fn generator(search: Search, prompt: &[i32]) -> Generator {
    let mut generator = Generator::new(&LLAMA, search).unwrap();
    generator.append_tokens(prompt).unwrap();
    generator
}

/// Greedy, and with no early end.
fn up_to(max_length: usize) -> Search {
    Search { max_length, min_length: max_length, ..LLAMA.search() }
}

fn finish(generator: &mut Generator) -> Vec<i32> {
    while !generator.is_done() {
        generator.generate_next_token().unwrap();
    }
    generator.sequence(0).unwrap().to_vec()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().unwrap_or_else(|| panic!("no error says {words:?}")).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32]) {
    let squares: f32 = got.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (squares / expected.iter().map(|x| x * x).sum::<f32>()).sqrt();
    assert!(got.len() == expected.len() && error < 1e-5, "the relative error is {error}");
}
