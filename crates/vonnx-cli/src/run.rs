//! `vonnx run`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use vonnx::{DType, Element, Tensor, bf16, f16};

use crate::inputs::InputArguments;
use crate::model::ModelArguments;
use crate::outputs::OutputArguments;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,

    #[command(flatten)]
    outputs: OutputArguments,

    #[command(flatten)]
    model: ModelArguments,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let arrays = arguments.inputs.read()?;
    let session = arguments.model.load()?;
    let destinations = arguments.outputs.match_with(&session)?;
    let outputs = session.run(arrays.name_for(session.inputs())?.iter())?;
    destinations.write(&outputs)?;

    let mut rows = Vec::new();
    for (info, tensor) in session.outputs().iter().zip(&outputs) {
        rows.push([info.name.clone(), format!("{}{:?}", tensor.dtype(), tensor.shape()), preview(tensor)?]);
    }
    Ok(text::table(out, 0, &rows)?)
}

fn preview(tensor: &Tensor) -> Result<String> {
    fn first<T: Element + std::fmt::Debug>(tensor: &Tensor) -> Result<String> {
        const SHOWN: usize = 6;
        let elements = tensor.to_vec::<T>()?;
        let shown: Vec<_> = elements.iter().take(SHOWN).map(|element| format!("{element:?}")).collect();
        Ok(shown.join(" ") + if elements.len() > SHOWN { " ..." } else { "" })
    }
    match tensor.dtype() {
        DType::F16 => first::<f16>(tensor),
        DType::BF16 => first::<bf16>(tensor),
        DType::F32 => first::<f32>(tensor),
        DType::F64 => first::<f64>(tensor),
        DType::I8 => first::<i8>(tensor),
        DType::I16 => first::<i16>(tensor),
        DType::I32 => first::<i32>(tensor),
        DType::I64 => first::<i64>(tensor),
        DType::U8 => first::<u8>(tensor),
        DType::U16 => first::<u16>(tensor),
        DType::U32 => first::<u32>(tensor),
        DType::U64 => first::<u64>(tensor),
        DType::Bool => first::<bool>(tensor),
        _ => Ok(String::new()),
    }
}
