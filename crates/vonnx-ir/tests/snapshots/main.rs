//! The program of a few small models, as text. A change to the compiler shows here as a diff.
//!
//! `UPDATE_SNAPSHOTS=1 cargo test -p vonnx-ir --test snapshots` writes them anew.

#[path = "../import/no_device.rs"]
mod no_device;

use std::path::{Path, PathBuf};
use std::{env, fs};

use no_device::NoDevice;
use vonnx_ir::builder::DeclaredInputs;
use vonnx_ir::schedule::Schedule;
use vonnx_ir::trace::{Loader, Script, Start};
use vonnx_ir::{DeclaredDim, Value, import, ops, print};

fn here() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots")
}

fn exported(name: &str) -> PathBuf {
    here().join("../../../../tests/exports").join(name)
}

/// An axis whose name is not among `sizes` has size 6.
fn program(model: &Path, sizes: &[(&str, usize)]) -> String {
    let mut graph = import::load(model).unwrap();
    assert_eq!(ops::infer_types(&mut graph, &NoDevice.features()), []);
    let (script, _) = Script::new(graph, &NoDevice).unwrap();
    let size = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => *size,
        DeclaredDim::Named(name) => sizes.iter().find(|(known, _)| known == name).map_or(6, |(_, size)| *size),
        DeclaredDim::Unknown => 6,
    };
    let input = |value: &Value| (value.dtype.unwrap(), value.shape.iter().flatten().map(size).collect());
    let inputs = DeclaredInputs(script.inputs.iter().map(input).collect());
    let stage = script.trace(Start::Model, &Default::default(), NoDevice.features(), &inputs).unwrap();
    print::stage(&script, &stage, &Schedule::new(&stage, true, None), |_| "")
}

fn check(name: &str, model: &Path, sizes: &[(&str, usize)]) {
    let (path, actual) = (here().join(format!("{name}.txt")), program(model, sizes));
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return fs::write(path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    for (number, (actual, expected)) in actual.lines().zip(expected.lines()).enumerate() {
        assert_eq!(actual, expected, "{name}.txt, line {}. If that is meant, set UPDATE_SNAPSHOTS=1", number + 1);
    }
    assert_eq!(actual.lines().count(), expected.lines().count(), "{name}.txt has another length");
}

#[test]
fn bert_with_eager_attention() {
    check("bert-eager", &exported("bert4-eager-script14-f32.onnx"), &[]);
}

#[test]
fn bert_with_scaled_dot_product_attention() {
    check("bert-sdpa", &exported("bert5-sdpa-dynamo18-f16.onnx"), &[]);
}

#[test]
fn a_language_model_reads_a_prompt_and_decodes() {
    let model = exported("genai/qwen3-dml-int4/model.onnx");
    for (name, tokens) in [("qwen3-prompt", 20), ("qwen3-decode", 1)] {
        let lengths = [("sequence_length", tokens), ("past_sequence_length", 30), ("total_sequence_length", 30)];
        check(name, &model, &[&lengths[..], &[("batch_size", 1), ("kv_cache_dim", 32)]].concat());
    }
}

#[test]
fn a_block_of_an_image_decoder() {
    check("decoder-block", &here().join("decoder-block.onnx"), &[]);
}

#[test]
fn layers_of_8_bit_integers() {
    check("int8-layers", &here().join("int8-layers.onnx"), &[]);
}

#[test]
fn attention_over_rows_too_long_for_one_reduction() {
    check("capped-attention", &here().join("capped-attention.onnx"), &[("keys", 200_000)]);
}
