use std::fs;

use vonnx_genai::text::Config;

use super::*;

fn open(overlay: &str) -> Result<Model> {
    Model::with_config(&folder(), Config::read_with_overlays(&folder(), &[overlay])?, LLAMA.context().clone())
}

#[test]
fn a_wrong_value_is_named() {
    let cases = [
        (r#"{"model": null}"#, "lacks model.context_length"),
        (r#"{"model": {"vocab_size": null}}"#, "lacks model.vocab_size"),
        (r#"{"model": {"vocab_size": -3}}"#, "model.vocab_size is -3"),
        (r#"{"model": {"vocab_size": 1e30}}"#, "model.vocab_size is 1e"),
        (r#"{"model": {"vocab_size": 385}}"#, "gives 384 logits, but the config's vocab_size is 385"),
        (r#"{"model": {"context_length": "long"}}"#, r#"model.context_length is "long""#),
        (r#"{"model": {"context_length": 0}}"#, "model.context_length is 0"),
        (r#"{"model": {"eos_token_id": [2, 2.5]}}"#, "model.eos_token_id is 2.5"),
        (r#"{"model": {"encoder": {}}}"#, "has model.encoder"),
        (r#"{"model": {"embedding": {}}}"#, "lacks model.embedding.filename"),
        (
            r#"{"model": {"embedding": {"filename": "model.onnx", "inputs": {"input_ids": "x"}}}}"#,
            r#"model.onnx: it lacks the input "x""#,
        ),
        (r#"{"model": {"decoder": {"inputs": {"block_table": "blocks"}}}}"#, "a paged cache"),
        (r#"{"model": {"decoder": {"filename": "../llama-dml-fp16/model.onnx"}}}"#, "outside the folder"),
        (r#"{"model": {"decoder": {"filename": "absent.onnx"}}}"#, "absent.onnx: there is no such file"),
        (r#"{"model": {"decoder": {"filename": "tokenizer.json"}}}"#, "tokenizer.json"),
        (r#"{"model": {"decoder": {"inputs": {"past_key_names": "k", "past_value_names": "v"}}}}"#, "keeps no state"),
        (r#"{"model": {"decoder": {"num_hidden_layers": 1}}}"#, r#"its input "past_key_values.1.key""#),
        (r#"{"model": {"decoder": {"head_size": null}}}"#, "the config lacks head_size"),
        (r#"{"model": {"decoder": {"inputs": {"input_ids": "ids"}}}}"#, r#"lacks the input "ids""#),
        (r#"{"model": {"decoder": {"inputs": {"input_ids": 7}}}}"#, "model.decoder.inputs.input_ids is 7"),
        (r#"{"search": {"temperature": NaN}}"#, r#"search.temperature is "NaN""#),
        (r#"{"search": 5}"#, "search is 5"),
        (r#"{"search": {"num_beams": 4}}"#, "num_beams is 4"),
        (r#"{"search": {"top_p": "high"}}"#, r#"search.top_p is "high""#),
        (r#"{"search": {"typical_p": 0.5}}"#, "typical_p is not supported"),
        ("{", "overlay"),
    ];
    for (overlay, words) in cases {
        assert_refused(open(overlay), words);
    }
}

#[test]
fn sizes_that_only_a_run_can_refute_fail_that_run() {
    let model = Arc::new(open(r#"{"model": {"decoder": {"head_size": 8}}}"#).unwrap());
    assert_refused(
        Generator::new(&model, model.search()).unwrap().append_tokens(&PROMPT),
        "model.onnx: GroupQueryAttention",
    );
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    assert_refused(Config::read(scratch.path()), "genai_config.json");
    let whole = fs::read(folder().join("genai_config.json")).unwrap();
    fs::write(scratch.path().join("genai_config.json"), &whole[..whole.len() / 2]).unwrap();
    assert_refused(Config::read(scratch.path()), "genai_config.json: it is damaged");
    fs::write(scratch.path().join("genai_config.json"), whole).unwrap();
    fs::copy(folder().join("model.onnx"), scratch.path().join("model.onnx")).unwrap();
    assert_refused(Model::open(scratch.path(), &Options::default()), "model.onnx.data");
}

#[test]
fn what_is_meant_for_other_runtimes_is_ignored() {
    let overlay = r#"{
        "model": {"decoder": {"session_options": {"provider_options": [{"cuda": {"enable_cuda_graph": "1"}}]}}},
        "search": {"length_penalty": Infinity, "early_stopping": false, "top_k": null, "max_length": 0}
    }"#;
    assert_eq!(open(overlay).unwrap().search(), LLAMA.search());
}

#[test]
fn a_refused_option_is_named_and_changes_nothing() {
    let mut search = LLAMA.search();
    let wrong = [
        ("num_beams", 2.0),
        ("num_return_sequences", 2.0),
        ("length_penalty", 0.5),
        ("batch_size", 0.0),
        ("max_length", 0.0),
        ("min_length", -1.0),
        ("top_k", 2.5),
        ("top_p", 1.5),
        ("temperature", f64::NAN),
        ("repetition_penalty", 0.0),
        ("do_sample", 2.0),
        ("random_seed", f64::INFINITY),
        ("mirostat", 1.0),
    ];
    wrong.into_iter().for_each(|(name, value)| assert_refused(search.set(name, value), name));
    assert_eq!(search, LLAMA.search());
    for (name, value) in [("num_beams", 1.0), ("random_seed", -7.0), ("random_seed", -1.0), ("top_p", 0.5)] {
        search.set(name, value).unwrap();
        assert_eq!(search.get(name).unwrap(), value);
    }
    assert_refused(Generator::new(&LLAMA, Search { top_p: -1.0, ..search }), "top_p");
    assert_refused(Generator::new(&LLAMA, up_to(513)), "context_length is 512");
}
