//! Checks a run's inputs against what the model declares. Tracing relies on that.

use vonnx_ir::import::limits::MAX_RANK;
use vonnx_ir::passes::GrowingMask;
use vonnx_ir::trace::Script;
use vonnx_ir::{DeclaredDim, HostTensor, Value};

use crate::{Error, Result, Tensor};

/// A mask is lengthened to a power of two, and at least to this.
const SHORTEST_MASK: usize = 256;

/// Checks the inputs, and lengthens a mask that grows with each step, so that many steps share a recording.
pub(crate) fn prepare(script: &Script, mut given: Vec<Tensor>) -> Result<Vec<Tensor>> {
    check(script, &given)?;
    if let Some((index, mask)) =
        script.growing_mask.as_ref().and_then(|found| Some((found.mask, lengthened(found, &given)?)))
    {
        given[index] = Tensor::Host(mask);
    }
    Ok(given)
}

fn lengthened(found: &GrowingMask, given: &[Tensor]) -> Option<HostTensor> {
    let (Tensor::Host(mask), &[batch, length]) = (&given[found.mask], given[found.mask].shape()) else { return None };
    let room = found.caches.iter().map(|&cache| given[cache].shape().get(2).copied()).min()??;
    let wanted = length.checked_next_power_of_two()?.max(SHORTEST_MASK).min(room);
    // A prompt's length does not come again, and a mask that is too short for the tokens must stay an error.
    let is_tokens = |(index, other): (usize, &Tensor)| {
        index != found.mask && matches!(*other.shape(), [_, tokens] | [_, tokens, _] if tokens >= length)
    };
    if wanted <= length || mask.data().is_empty() || mask.dtype().bits() < 8 || given.iter().enumerate().any(is_tokens)
    {
        return None;
    }
    let element = mask.dtype().bits() / 8;
    let mut bytes = vec![0; batch * wanted * element];
    for (longer, row) in bytes.chunks_mut(wanted * element).zip(mask.data().chunks(length * element)) {
        longer[..row.len()].copy_from_slice(row);
    }
    HostTensor::new(mask.dtype(), vec![batch, wanted], bytes.into()).ok()
}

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
        if let Some(rank) = tensor.excessive_rank() {
            return Err(Error::Invalid(format!("input {name:?} has rank {rank}, and the limit is {MAX_RANK}")));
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
