//! What only Rust has of text generation. The tests of the C API and of Python reach the rest.

use vonnx::ErrorKind;
use vonnx::genai::{Chat, Generator, GeneratorParams, Model, Tokenizer, TokenizerStream};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/exports/genai/llama-cpu-fp32");

#[test]
fn each_method_sets_the_search_option_of_its_name() -> vonnx::Result<()> {
    let model = Model::new(FOLDER)?;
    let params = GeneratorParams::new(&model).batch_size(2).max_length(9).min_length(3).do_sample(true);
    let params = params.temperature(0.5).top_k(7).top_p(0.25).repetition_penalty(1.5).random_seed(11);
    let names = "batch_size max_length min_length do_sample temperature top_k top_p repetition_penalty random_seed";
    let values = names.split(' ').map(|name| params.get(name)).collect::<vonnx::Result<Vec<_>>>()?;
    assert_eq!(values, [2.0, 9.0, 3.0, 1.0, 0.5, 7.0, 0.25, 1.5, 11.0]);

    let error = Generator::new(&model, &params.top_p(2.0)).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("top_p"), "{error}");
    Ok(())
}

#[test]
fn the_objects_cross_threads() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Model, Tokenizer, TokenizerStream, Chat, GeneratorParams, Generator)>();
}
