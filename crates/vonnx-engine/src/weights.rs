//! Streams weights to the device, packing them on the way.

use vonnx_gpu::Buffer;
use vonnx_ir::HostTensor;
use vonnx_ir::trace::{Packing, Weight};

use crate::{Context, Result};

/// Lines that are gathered together. In a transposition they share cache lines of the source.
const LINES_AT_ONCE: usize = 32;

pub(crate) fn upload(Weight { tensor, packing }: Weight, context: &Context) -> Result<Buffer> {
    let Some(packing) = packing.filter(|packing| !is_packed(&tensor, packing)) else {
        let buffer = context.allocator.alloc(tensor.data().len() as u64)?;
        context.stream.upload(&buffer, tensor.data())?;
        return Ok(buffer);
    };
    match tensor.dtype().bits() {
        8 => upload_packed::<1>(&tensor, &packing, context),
        16 => upload_packed::<2>(&tensor, &packing, context),
        32 => upload_packed::<4>(&tensor, &packing, context),
        _ => upload_packed::<8>(&tensor, &packing, context),
    }
}

fn is_packed(tensor: &HostTensor, packing: &Packing) -> bool {
    let axes = packing.across.iter().chain(&packing.along).filter(|&&axis| tensor.shape()[axis] > 1);
    axes.is_sorted() && packing.lines * packing.pitch == tensor.count()
}

fn upload_packed<const BYTES: usize>(tensor: &HostTensor, packing: &Packing, context: &Context) -> Result<Buffer> {
    let (elements, _) = tensor.data().as_chunks::<BYTES>();
    let (starts, steps) = (positions(tensor.shape(), &packing.across), positions(tensor.shape(), &packing.along));
    let line_bytes = packing.pitch * BYTES;
    let buffer = context.allocator.alloc((packing.lines * line_bytes) as u64)?;
    // Staging memory may be write-combined, so lines are put together here and then copied in order.
    let mut block = vec![[0; BYTES]; packing.pitch * LINES_AT_ONCE.min(packing.lines)];
    context.stream.upload_with(&buffer, line_bytes, |offset, chunk| {
        let starts = starts[offset as usize / line_bytes..].chunks(LINES_AT_ONCE);
        for (lines, starts) in chunk.chunks_mut(line_bytes * LINES_AT_ONCE).zip(starts) {
            for (tile, steps) in steps.chunks(LINES_AT_ONCE).enumerate() {
                for (line, start) in block.chunks_mut(packing.pitch).zip(starts) {
                    let targets = line[tile * LINES_AT_ONCE..].iter_mut();
                    targets.zip(steps).for_each(|(target, step)| *target = elements[start + step]);
                }
            }
            lines.copy_from_slice(&block.as_flattened()[..lines.len()]);
        }
    })?;
    Ok(buffer)
}

/// The row-major position of each combination of indices along some axes, with 0 along the others.
fn positions(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().fold(vec![0], |positions, &axis| {
        let stride: usize = shape[axis + 1..].iter().product();
        positions.iter().flat_map(|start| (0..shape[axis]).map(move |index| start + index * stride)).collect()
    })
}
