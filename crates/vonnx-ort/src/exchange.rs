//! Hands a partition's inputs from ORT to the engine, and its outputs back.

use std::time::Instant;

use bytes::Bytes;
use vonnx_engine::{DeviceTensor, Executable, Place, Tensor};
use vonnx_ir::{DType, HostTensor, container};

use crate::memory::{Contents, Reader, Span, Storage, current_run};
use crate::ort::sys::{OrtKernelContext, OrtValue};
use crate::profiler::Profile;
use crate::split::Split;
use crate::{Error, Result, counters};

/// Kernels load this many bytes at a time. ORT's own offsets are multiples of it, but a caller may bind any.
const KERNEL_ALIGNMENT: usize = 16;

pub fn run(
    executable: &Executable,
    input_places: &[usize],
    adapter: usize,
    split: &Split,
    kernel: &OrtKernelContext,
    profile: Option<&Profile>,
) -> Result<()> {
    let mut spans = Vec::new();
    let inputs = executable.inputs().iter().zip(input_places).map(|(declared, &index)| {
        let (value, name) = (kernel.input(index)?, declared.name.as_str());
        if let Some(dtype) = declared.dtype.filter(|_| declared.shape.is_none())
            && value.is_none()?
        {
            return Ok(Tensor::Host(container::nothing(dtype)));
        }
        let reader = if split.is_output(name) { Reader::OfOutput } else { Reader::OfInput };
        let tensor = Storage::of(value).and_then(|storage| {
            spans.extend(storage.span().map(|span| (name, span.clone())));
            input(value, contents(storage, adapter, reader)?)
        });
        tensor.map_err(|cause| error!("input {name:?}: {cause}"))
    });
    let inputs = inputs.collect::<Result<_>>()?;

    let failed = |index: usize, cause: Error| error!("output {:?}: {cause}", executable.outputs()[index].name);
    let mut to_deliver = Vec::new();
    let mut placer = |index: usize, dtype: DType, shape: &[usize]| {
        let placed = output_storage(kernel, index, dtype, shape).and_then(|storage| {
            let name = &executable.outputs()[index].name;
            storage.span().map_or(Ok(()), |span| split.before_writing(name, span, &spans))?;
            place(storage, adapter)
        });
        let (place, later) = placed.map_err(|cause| failed(index, cause))?;
        to_deliver.extend(later.map(|storage| (index, storage)));
        Ok(place)
    };
    let outputs = match profile {
        None => executable.run(inputs, &mut placer)?,
        Some(profile) => {
            let started = Instant::now();
            let (outputs, report) = executable.run_inspected(inputs, &mut placer)?;
            profile.add(started, report);
            outputs
        }
    };
    to_deliver
        .into_iter()
        .try_for_each(|(index, to)| deliver(&outputs[index], to).map_err(|cause| failed(index, cause)))
}

fn input(value: &OrtValue, contents: Contents) -> Result<Tensor> {
    let (dtype, shape) = value.dtype_and_shape()?;
    Ok(match contents {
        Contents::Host(bytes) => {
            counters::HOST_BYTES.add(bytes.len());
            Tensor::Host(HostTensor::new(dtype, shape, bytes).map_err(Error::Other)?)
        }
        Contents::Device(buffer) => Tensor::Device(DeviceTensor::new(dtype, shape, buffer)?),
    })
}

fn contents(storage: Storage, adapter: usize, reader: Reader) -> Result<Contents> {
    Ok(match storage {
        Storage::Host(host) => Contents::Host(Bytes::copy_from_slice(host.bytes())),
        Storage::Device(span) if span.adapter() != adapter => {
            Contents::Host(span.to_bytes(span.contents_for(reader)?)?)
        }
        Storage::Device(span) => match span.contents_for(reader)? {
            Contents::Device(buffer) if !is_aligned(&span) => Contents::Device(span.duplicate(&buffer)?),
            contents => contents,
        },
    })
}

/// Says where the engine is to write an output, and gives `storage` back if the result must then be copied there.
fn place(storage: Storage, adapter: usize) -> Result<(Place, Option<Storage>)> {
    let span = match storage {
        Storage::Device(span) if span.adapter() == adapter => span,
        storage => return Ok((Place::Host, Some(storage))),
    };
    let goes_to_host = current_run::goes_to_host(&span);
    Ok(if goes_to_host && span.len() <= current_run::SMALL_BYTES {
        (Place::Staging, Some(Storage::Device(span)))
    } else if !is_aligned(&span) {
        (Place::Device, Some(Storage::Device(span)))
    } else if goes_to_host {
        (Place::Outbound(span.overwrite()?), None)
    } else {
        (Place::Into(span.overwrite()?), None)
    })
}

fn is_aligned(span: &Span) -> bool {
    span.offset().is_multiple_of(KERNEL_ALIGNMENT)
}

fn output_storage<'a>(
    kernel: &'a OrtKernelContext,
    index: usize,
    dtype: DType,
    shape: &[usize],
) -> Result<Storage<'a>> {
    let value = kernel.output(index, &shape.iter().map(|&dim| dim as i64).collect::<Vec<_>>())?;
    let (bound_dtype, bound_shape) = value.dtype_and_shape()?;
    if (bound_dtype, &bound_shape[..]) != (dtype, shape) {
        return Err(error!("the result is {dtype} {shape:?}, but its tensor is {bound_dtype} {bound_shape:?}"));
    }
    Storage::of(value)
}

fn deliver(result: &Tensor, storage: Storage) -> Result<()> {
    match (result, storage) {
        (Tensor::Host(tensor), Storage::Device(span)) => {
            counters::HOST_BYTES.add(span.len());
            current_run::write(&span, tensor.data(), || tensor.data().clone())
        }
        // SAFETY: the storage is an output of this kernel.
        (Tensor::Host(tensor), Storage::Host(mut host)) => unsafe { host.fill(&tensor.data()[..]) },
        (Tensor::Device(tensor), Storage::Device(span)) => span.copy_from(tensor.buffer()),
        (Tensor::Device(_), Storage::Host(_)) => unreachable!("the engine was asked for a host tensor"),
    }
}
