//! Checks a run's inputs against what the model declares. Tracing relies on that.

use vonnx_ir::trace::Script;
use vonnx_ir::{DeclaredDim, Value};

use crate::{Error, Result, Tensor};

pub(crate) fn check(script: &Script, given: &[Tensor]) -> Result<()> {
    let declared = &script.inputs;
    if given.len() != declared.len() {
        return Err(Error::Invalid(format!("the model takes {} inputs, but got {}", declared.len(), given.len())));
    }
    for (Value { name, dtype, shape, .. }, tensor) in declared.iter().zip(given) {
        if let Some(dtype) = dtype.filter(|&dtype| dtype != tensor.dtype()) {
            let found = tensor.dtype();
            return Err(Error::Invalid(format!(
                "input {name:?} is {found}, but the model expects {dtype}; convert it"
            )));
        }
        if let Some(shape) = shape.as_ref().filter(|shape| !script.shapes_are_hints && !fits(shape, tensor.shape())) {
            let (found, expected) = (tensor.shape(), shape.iter().map(describe).collect::<Vec<_>>().join(", "));
            let message =
                format!("input {name:?} has the shape {found:?}, but the model expects [{expected}]; reshape it");
            return Err(Error::Invalid(message));
        }
    }
    Ok(())
}

fn fits(declared: &[DeclaredDim], shape: &[usize]) -> bool {
    let differs =
        |(declared, size): (&DeclaredDim, &usize)| matches!(declared, DeclaredDim::Fixed(fixed) if fixed != size);
    declared.len() == shape.len() && !declared.iter().zip(shape).any(differs)
}

fn describe(dim: &DeclaredDim) -> String {
    match dim {
        DeclaredDim::Fixed(size) => size.to_string(),
        DeclaredDim::Named(name) => name.clone(),
        DeclaredDim::Unknown => "?".to_owned(),
    }
}
