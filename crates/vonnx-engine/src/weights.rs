//! Streams weights to the device, packing them on the way.

use vonnx_gpu::in_parallel;
use vonnx_ir::Features;
use vonnx_ir::trace::{Loader, Packing, Script, Start, Weight, WeightForm};
use vonnx_ir::{DType, HostTensor};
use vonnx_kernels::{WeightOrder, weight_order};

use crate::run::Run;
use crate::sharing::{Contents, Fingerprint, Likeness};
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

    fn stored_form(&self, tensor: &HostTensor) -> Option<WeightForm> {
        self.catalogue.form_of(&Likeness::of(tensor)?)
    }

    fn evaluate(&self, script: Script, weights: Vec<Weight>) -> Option<Vec<HostTensor>> {
        let run = |executable: Executable| {
            Run::new(&executable, Vec::new(), &Default::default(), None)
                .finish(Start::Model, &mut |_, _, _| Ok(Place::Host))
        };
        let results = Executable::from_script(script, weights, self).and_then(run);
        let results = results.inspect_err(|error| tracing::debug!("constants are left to each run: {error}")).ok()?;
        results.into_iter().map(|result| if let Tensor::Host(tensor) = result { Some(tensor) } else { None }).collect()
    }
}

/// Weights that an earlier model of the context has uploaded are not stored again.
pub(crate) fn upload_all(weights: Vec<Weight>, context: &Context) -> Result<Vec<vonnx_gpu::Weight>> {
    let (mut fresh, mut forms) = (Vec::new(), Vec::new());
    let upload = |weight: Weight| {
        vonnx_gpu::ensure_not_cancelled()?;
        let (likeness, form) = (Likeness::of(weight.source()), weight.form());
        let (tensor, packing) = (weight.elements(), weight.packing.filter(|packing| !packing.changes_nothing()));
        let contents = match (&packing, tensor.dtype().bits()) {
            (None, _) => Contents::Plain(tensor.data()),
            (Some(packing), 8) => packed::<1>(&tensor, packing),
            (Some(packing), 16) => packed::<2>(&tensor, packing),
            (Some(packing), 32) => packed::<4>(&tensor, packing),
            (Some(packing), _) => packed::<8>(&tensor, packing),
        };
        let fingerprint = Fingerprint::of(tensor.data(), contents.len());
        if let Some(equal) = context.catalogue.find(fingerprint, &contents, &context.stream)? {
            return Ok(equal);
        }
        let buffer = context.allocator.alloc_for_weight(contents.len() as u64)?;
        match contents {
            Contents::Plain(data) => context.stream.upload(&buffer, data)?,
            Contents::Lines { line_bytes, fill, .. } => context.stream.upload_with(&buffer, line_bytes, fill)?,
        }
        let stored = vonnx_gpu::Weight::new(&context.allocator, buffer);
        fresh.push((fingerprint, stored.downgrade()));
        forms.extend(likeness.map(|likeness| (likeness, (form, stored.downgrade()))));
        Ok(stored)
    };
    let stored = weights.into_iter().map(upload).collect::<Result<_>>()?;
    context.catalogue.add(fresh, forms);
    Ok(stored)
}

fn packed<'a, const BYTES: usize>(tensor: &'a HostTensor, packing: &'a Packing) -> Contents<'a> {
    let (elements, _) = tensor.data().as_chunks::<BYTES>();
    let [starts, steps] = packing.positions();
    let line_bytes = packing.pitch * BYTES;
    let pack = move |(share, starts): (&mut [u8], &[usize])| {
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
    let fill = move |offset: u64, chunk: &mut [u8]| {
        let starts = &starts[offset as usize / line_bytes..][..chunk.len() / line_bytes];
        in_parallel(chunk.chunks_mut(lines_each * line_bytes).zip(starts.chunks(lines_each)), &pack);
    };
    Contents::Lines { lines: packing.lines, line_bytes, fill: Box::new(fill) }
}
