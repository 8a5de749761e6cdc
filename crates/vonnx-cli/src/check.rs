//! `vonnx check`. It needs ONNX Runtime, so this only finds the model and its inputs, and Python does the rest.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use crate::Checker;
use crate::inputs::InputArguments;
use crate::model::ModelArguments;
use crate::seeded::SeededArguments;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    seeded: SeededArguments,

    #[command(flatten)]
    model: ModelArguments,
}

pub fn main(arguments: &Arguments, checker: Option<Checker>) -> Result<()> {
    let checker = checker.context(
        "`vonnx check` compares with ONNX Runtime, so it needs the Python package.\n\
         Run `pip install '.[check]'` in vonnx's source folder, and use the vonnx command that it installs.",
    )?;
    let arrays = arguments.inputs.read()?;
    let (path, declared) = arguments.model.find()?;
    let inputs = arguments.seeded.complete(&arguments.model, &declared, arrays.name_for(&declared)?)?;
    let describe = |(name, tensor): (&str, &vonnx::Tensor)| {
        let dtype = tensor.dtype().to_string();
        json!({ "name": name, "dtype": dtype, "shape": tensor.shape() })
    };
    let header = json!({
        "model": path.to_str().with_context(|| format!("{} is not named in UTF-8", path.display()))?,
        "options": arguments.model.provider_options(),
        "inputs": inputs.iter().map(describe).collect::<Vec<_>>(),
    });
    let mut request = format!("{header}\n").into_bytes();
    for (_, tensor) in inputs.iter() {
        request.extend_from_slice(&tensor.bytes()?);
    }
    checker(&request);
    Ok(())
}
