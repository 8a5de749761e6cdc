//! Streams weights to the device, packing them on the way.

use vonnx_gpu::{Buffer, in_parallel};
use vonnx_ir::Features;
use vonnx_ir::trace::{Loader, Packing, Script, Weight};
use vonnx_ir::{DType, HostTensor};
use vonnx_kernels::{WeightOrder, weight_order};

use crate::{Context, Executable, Place, Result, Tensor};

/// Lines that are gathered together. In a transposition they share cache lines of the source.
const LINES_AT_ONCE: usize = 32;
/// One core packs about 1 GB/s, so this much is worth a thread.
const BYTES_PER_THREAD: usize = 256 << 10;

impl Loader for Context {
    fn features(&self) -> Features {
        self.features()
    }

    fn sums_innermost(&self, dtype: DType) -> bool {
        weight_order(&self.target, dtype) == WeightOrder::KContiguous
    }

    fn evaluate(&self, script: Script, weights: Vec<Weight>) -> Option<Vec<HostTensor>> {
        let run = |executable: Executable| executable.run(Vec::new(), &mut |_, _, _| Ok(Place::Host));
        let results = Executable::from_script(script, weights, self).and_then(run);
        let results = results.inspect_err(|error| tracing::debug!("constants are left to each run: {error}")).ok()?;
        results.into_iter().map(|result| if let Tensor::Host(tensor) = result { Some(tensor) } else { None }).collect()
    }
}

pub(crate) fn upload(weight: Weight, context: &Context) -> Result<Buffer> {
    vonnx_gpu::ensure_not_cancelled()?;
    let tensor = weight.elements();
    let Some(packing) = weight.packing.filter(|packing| !packing.changes_nothing()) else {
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

fn upload_packed<const BYTES: usize>(tensor: &HostTensor, packing: &Packing, context: &Context) -> Result<Buffer> {
    let (elements, _) = tensor.data().as_chunks::<BYTES>();
    let [starts, steps] = packing.positions();
    let line_bytes = packing.pitch * BYTES;
    let buffer = context.allocator.alloc((packing.lines * line_bytes) as u64)?;
    let pack = |(share, starts): (&mut [u8], &[usize])| {
        // Staging memory may be write-combined, so lines are put together here and then copied in order.
        let mut block = vec![[0; BYTES]; packing.pitch * LINES_AT_ONCE.min(starts.len())];
        for (lines, starts) in share.chunks_mut(line_bytes * LINES_AT_ONCE).zip(starts.chunks(LINES_AT_ONCE)) {
            for (tile, steps) in steps.chunks(LINES_AT_ONCE).enumerate() {
                for (line, start) in block.chunks_mut(packing.pitch).zip(starts) {
                    let targets = line[tile * LINES_AT_ONCE..].iter_mut();
                    targets.zip(steps).for_each(|(target, step)| *target = elements[start + step]);
                }
            }
            lines.copy_from_slice(&block.as_flattened()[..lines.len()]);
        }
    };
    let lines_each = BYTES_PER_THREAD.div_ceil(line_bytes).next_multiple_of(LINES_AT_ONCE);
    context.stream.upload_with(&buffer, line_bytes, |offset, chunk| {
        let starts = &starts[offset as usize / line_bytes..][..chunk.len() / line_bytes];
        in_parallel(chunk.chunks_mut(lines_each * line_bytes).zip(starts.chunks(lines_each)), pack);
    })?;
    Ok(buffer)
}
