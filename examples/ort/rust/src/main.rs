//! Runs a BERT-like encoder on vonnx through the `ort` crate, and prints the first token's hidden state.
//!
//! `cargo run -- libonnxruntime.so libvonnx_ort.so minilm.onnx 101 7592 2088 102`

use ort::session::Session;
use ort::value::Tensor;

const PROVIDER: &str = "VulkanExecutionProvider";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [runtime, plugin, model, ids @ ..] = &arguments[..] else {
        return Err("usage: vonnx-in-ort RUNTIME PLUGIN MODEL TOKEN_ID...".into());
    };
    let environment = ort::init_from(runtime)?.build()?;
    environment.register_ep_library(PROVIDER, plugin)?;

    // This takes the place of `with_execution_providers([ep::DirectML::default().build()])`.
    // The provider lists its fastest device first.
    let device = environment.devices().find(|device| device.ep().is_ok_and(|name| name == PROVIDER));
    let options = [(format!("{PROVIDER}.performance_preference"), "high_performance".to_owned())];
    let mut session = Session::builder(&environment)?
        .with_disable_cpu_fallback()?
        .with_devices([device.ok_or("there is no Vulkan device")?], Some(&options))?
        .commit_from_file(model)?;

    let ids: Vec<i64> = ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
    let length = ids.len();
    let outputs = session.run(ort::inputs! {
        "input_ids" => Tensor::from_array(([1, length], ids))?,
        "attention_mask" => Tensor::from_array(([1, length], vec![1i64; length]))?,
        "token_type_ids" => Tensor::from_array(([1, length], vec![0i64; length]))?,
    })?;
    let (shape, hidden) = outputs["last_hidden_state"].try_extract_tensor::<f32>()?;
    for value in &hidden[..shape[2] as usize] {
        println!("{value}");
    }
    Ok(())
}
