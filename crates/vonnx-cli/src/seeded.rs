//! Stand-ins for the inputs that `bench`, `explain` and `tune` are not given.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use fastrand::Rng;
use vonnx::{DType, Dim, Element, ErrorKind, Tensor, TensorInfo, bf16, f16};

use crate::genai_dims;
use crate::inputs::Inputs;
use crate::model::ModelArguments;

#[derive(Args)]
pub struct SeededArguments {
    /// The size of a named dimension in inputs that are made up; may be repeated [default: 1]
    #[arg(short, long = "dim", value_name = "NAME=SIZE", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,

    /// The whole shape of an input that is made up, such as x=1,3,224,224; may be repeated
    #[arg(long = "shape", value_name = "INPUT=SIZES", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
}

impl SeededArguments {
    /// Adds every input that the model needs and `given` lacks.
    pub fn complete(&self, model: &ModelArguments, inputs: &[TensorInfo], mut given: Inputs) -> Result<Inputs> {
        let declared = |name: &str| inputs.iter().find(|input| input.name == name);
        let mut names: Vec<_> = inputs.iter().flat_map(named_axes).map(|(_, name)| name).collect();
        names.sort_unstable();
        names.dedup();
        for (name, _) in &self.dims {
            let known = if names.is_empty() { "none; use --shape".to_owned() } else { names.join(", ") };
            ensure!(
                names.contains(&name.as_str()),
                "--dim {name}: no input has that dimension; the model names {known}"
            );
        }
        for (name, _) in &self.shapes {
            let known = || inputs.iter().map(|input| input.name.as_str()).collect::<Vec<_>>().join(", ");
            ensure!(declared(name).is_some(), "--shape {name}: the model has no such input; it has {}", known());
        }

        let mut sizes = HashMap::new();
        let chosen_shapes = self.shapes.iter().map(|(name, shape)| (name.as_str(), shape.as_slice()));
        for (name, shape) in given.iter().map(|(name, tensor)| (name, tensor.shape())).chain(chosen_shapes) {
            let axes = declared(name).into_iter().flat_map(named_axes);
            sizes.extend(axes.filter_map(|(axis, name)| Some((name, *shape.get(axis)?))));
        }
        sizes.extend(self.dims.iter().map(|(name, size)| (name.as_str(), *size)));
        genai_dims::complete(&vonnx::locate(&model.model)?, &mut sizes);

        let mut rng = Rng::with_seed(0);
        for input in inputs.iter().filter(|input| !input.has_default) {
            if given.iter().all(|(name, _)| name != input.name) {
                let tensor = self.shape_of(input, &sizes).and_then(|shape| make(input, shape, &mut rng));
                given.0.push((input.name.clone(), tensor.with_context(|| format!("cannot make up {input}"))?));
            }
        }
        Ok(given)
    }

    /// The sizes for a generator or a pipeline, which makes its own inputs.
    pub fn sizes<const N: usize>(&self, names: [&str; N]) -> Result<[Option<usize>; N]> {
        let known = names.join(", ");
        ensure!(self.shapes.is_empty(), "--shape is for an ONNX file; this folder takes --dim with {known}");
        if let Some((name, _)) = self.dims.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            bail!("--dim {name} is not a size of this folder, which has {known}; or name one of its ONNX files");
        }
        Ok(names.map(|name| self.dims.iter().rfind(|(given, _)| given == name).map(|(_, size)| *size)))
    }

    /// A model whose shapes do not fit together has most often been run with sizes that were left at 1.
    pub fn advise(&self, error: vonnx::Error, declared: &[TensorInfo], inputs: &Inputs) -> anyhow::Error {
        let mut ones = Vec::new();
        for (name, tensor) in inputs.iter() {
            let axes = declared.iter().filter(|input| input.name == name).flat_map(named_axes);
            ones.extend(axes.filter(|&(axis, _)| tensor.shape().get(axis) == Some(&1)).map(|(_, name)| name));
        }
        ones.retain(|name| self.dims.iter().all(|(chosen, _)| chosen != name));
        ones.sort_unstable();
        ones.dedup();
        if error.kind() != ErrorKind::Model || ones.is_empty() {
            return error.into();
        }
        anyhow!("{error}; if inputs were made up, use --dim to set the sizes that were 1: {}", ones.join(", "))
    }

    fn shape_of(&self, input: &TensorInfo, sizes: &HashMap<&str, usize>) -> Result<Vec<usize>> {
        if let Some((_, shape)) = self.shapes.iter().rfind(|(name, _)| *name == input.name) {
            return Ok(shape.clone());
        }
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => *size,
            Dim::Named(name) => sizes.get(name.as_str()).copied().unwrap_or(1),
            _ => 1,
        };
        Ok(input.shape.as_ref().context("the model gives it no shape; use --shape")?.iter().map(size).collect())
    }
}

fn named_axes(input: &TensorInfo) -> impl Iterator<Item = (usize, &str)> {
    input.shape.iter().flatten().enumerate().filter_map(|(axis, dim)| match dim {
        Dim::Named(name) => Some((axis, name.as_str())),
        _ => None,
    })
}

/// Wide integers and bools are 1: as indices, masks and lengths, random values would be out of range.
fn make(input: &TensorInfo, shape: Vec<usize>, rng: &mut Rng) -> Result<Tensor> {
    let mut uniform = || rng.f32() * 2.0 - 1.0;
    match input.dtype {
        Some(DType::F16) => filled(shape, || f16::from_f32(uniform())),
        Some(DType::BF16) => filled(shape, || bf16::from_f32(uniform())),
        Some(DType::F32) => filled(shape, uniform),
        Some(DType::F64) => filled(shape, || f64::from(uniform())),
        Some(DType::I8) => filled(shape, || rng.i8(..)),
        Some(DType::U8) => filled(shape, || rng.u8(..)),
        Some(DType::I16) => filled(shape, || 1i16),
        Some(DType::U16) => filled(shape, || 1u16),
        Some(DType::I32) => filled(shape, || 1i32),
        Some(DType::U32) => filled(shape, || 1u32),
        Some(DType::I64) => filled(shape, || 1i64),
        Some(DType::U64) => filled(shape, || 1u64),
        Some(DType::Bool) => filled(shape, || true),
        _ => bail!("there is no stand-in for its type"),
    }
}

fn filled<T: Element>(shape: Vec<usize>, element: impl FnMut() -> T) -> Result<Tensor> {
    let mut elements = Vec::new();
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.filter(|&count| elements.try_reserve_exact(count).is_ok());
    let count = count.with_context(|| format!("shape {shape:?} does not fit in memory"))?;
    elements.extend(std::iter::repeat_with(element).take(count));
    Ok(Tensor::from_vec(shape, elements)?)
}

fn parse_dim(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.to_owned(), size.parse().ok()?)));
    parsed.ok_or("expected a name and a size, such as batch=8")
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    let sizes = |list: &str| list.split_terminator(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(name, list)| Some((name.to_owned(), sizes(list)?)));
    parsed.ok_or("expected an input's name and its sizes, such as x=1,3,224,224")
}
