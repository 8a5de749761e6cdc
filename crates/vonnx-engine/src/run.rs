//! One run of a model or of a loop's body, stage by stage.

use bytes::Bytes;
use vonnx_gpu::{Binding, Buffer, Readback, Spares};
use vonnx_ir::import::limits::MAX_RANK;
use vonnx_ir::symbolic::Dim;
use vonnx_ir::trace::{Export, Start};
use vonnx_ir::{DType, HostTensor};

use crate::aliases::Route;
use crate::host_memory::HostBlock;
use crate::program::Outline;
use crate::sequences::Sequences;
use crate::slots::RunSlots;
use crate::tensor::Placer;
use crate::traced::Trace;
use crate::{DeviceTensor, Error, Executable, Place, Result, StageReport, Tensor, custom, loops};

/// A result that the next stage waits for comes back with its own stage if it is this small.
pub(crate) const MAX_AWAITED_BYTES: usize = 4096;

pub(crate) struct Run<'a> {
    executable: &'a Executable,
    slots: RunSlots<'a>,
    sequences: &'a Sequences,
    reports: Option<&'a mut Vec<StageReport>>,
}

/// The memory for an export, before its stage has run.
enum Destination {
    Host(DType, Vec<usize>, HostBlock),
    Staging(DType, Vec<usize>, Readback),
    Device(DeviceTensor),
    Outbound(DeviceTensor),
}

impl Destination {
    fn buffer(&self) -> Option<&Buffer> {
        if let Destination::Device(tensor) | Destination::Outbound(tensor) = self {
            Some(tensor.buffer())
        } else {
            None
        }
    }
}

impl<'a> Run<'a> {
    pub fn new(
        executable: &'a Executable,
        inputs: Vec<Tensor>,
        sequences: &'a Sequences,
        reports: Option<&'a mut Vec<StageReport>>,
    ) -> Run<'a> {
        Run { executable, slots: RunSlots::new(executable, inputs), sequences, reports }
    }

    pub fn finish(mut self, mut start: Start, place: &mut Placer) -> Result<Vec<Tensor>> {
        loop {
            let selected = self.executable.traces.select(self.executable, &start, &self.slots);
            let (trace, symbols) = selected.map_err(|error| self.slots.failed_fetch.take().unwrap_or(error))?;
            let Some(resume) = &trace.stage.next else { return self.run_stage(&trace, &symbols, place) };
            let exports = self.run_stage(&trace, &symbols, &mut |index, dtype, shape| {
                let is_small = dtype.bytes_for(shape).is_some_and(|bytes| bytes <= MAX_AWAITED_BYTES);
                Ok(if trace.stage.exports[index].is_awaited && is_small { Place::Host } else { Place::Device })
            })?;
            let arguments = self.slots.advance(&trace.stage, resume, &symbols, exports)?;
            if let Some(invocation) = &resume.invocation {
                let results = self.invoke(invocation.instruction, arguments)?;
                if let Some(rank) = results.iter().find_map(Tensor::excessive_rank) {
                    let node = self.executable.script.instructions[invocation.instruction].node.describe();
                    return Err(Error::Model(format!(
                        "{node}: its result's rank is {rank}, and the limit is {MAX_RANK}"
                    )));
                }
                self.slots.give(results);
            }
            start = Start::After(resume.point.clone());
        }
    }

    /// Runs a node that is not lowered, and returns a tensor for each of its outputs.
    fn invoke(&mut self, instruction: usize, arguments: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let executable = self.executable;
        if executable.script.bodies.contains_key(&instruction) {
            return loops::run(executable, instruction, arguments, self.sequences, self.reports.as_deref_mut());
        }
        let node = &executable.script.instructions[instruction].node;
        if let Some(&step) = executable.script.sequence_steps.get(&instruction) {
            return self.sequences.step(step, &arguments, &executable.context).map_err(|error| match error {
                Error::Invalid(cause) => Error::Invalid(format!("{}: {cause}", node.describe())),
                other => other,
            });
        }
        custom::run(node, arguments.into_iter().flatten().collect(), &executable.context)
    }

    fn run_stage(&mut self, trace: &Trace, symbols: &[i64], place: &mut Placer) -> Result<Vec<Tensor>> {
        let (executable, stage) = (self.executable, &trace.stage);
        if stage.exports.is_empty() {
            return Ok(Vec::new());
        }
        let mut chosen = Vec::new();
        let prepare = |(index, export): (usize, &Export)| {
            let shape = sizes(&export.shape, symbols);
            byte_count(export.dtype, &shape)?;
            let place = place(index, export.dtype, &shape)?;
            chosen.extend(matches!(place, Place::Into(_) | Place::Outbound(_)).then_some(index));
            self.destination(place, export.dtype, shape)
        };
        let mut destinations: Vec<Destination> =
            stage.exports.iter().enumerate().map(prepare).collect::<Result<_>>()?;
        let buffers = chosen.iter().filter_map(|&index| Some((index, destinations[index].buffer()?)));
        let routes = trace.aliases.routes(|slot| self.slots.tensor(slot), buffers);
        let taking = |route: Route| chosen.iter().copied().filter(|&index| routes[index] == route).collect::<Vec<_>>();
        let (in_place, mut detours) = (taking(Route::InPlace), Vec::new());
        for index in taking(Route::Detour) {
            let export = &stage.exports[index];
            let elsewhere = self.destination(Place::Device, export.dtype, sizes(&export.shape, symbols))?;
            detours.push((index, std::mem::replace(&mut destinations[index], elsewhere)));
        }

        let program = executable.traces.program(executable, trace, symbols, &in_place)?;
        let bindings = destinations.iter_mut().map(|destination| match destination {
            Destination::Host(_, _, block) => Binding::HostOut(block.as_mut_slice()),
            Destination::Staging(_, _, staging) => Binding::Readback(staging),
            Destination::Device(tensor) => Binding::Device(tensor.buffer()),
            Destination::Outbound(tensor) => Binding::Outbound(tensor.buffer()),
        });
        let seed = executable.seeds.next();
        let outcome = program.run(
            &executable.context,
            |slot| self.slots.tensor(slot),
            seed.as_flattened(),
            bindings,
            self.reports.is_some(),
            &mut Spares::default(),
        )?;
        trace.check_flag(outcome.error_flag)?;
        for (index, destination) in detours {
            if let (Some(from), Some(to)) = (destinations[index].buffer(), destination.buffer()) {
                executable.context.stream.copy(from, to)?;
            }
            destinations[index] = destination;
        }
        if let Some(reports) = &mut self.reports {
            let outline = Outline::new(executable, trace, symbols, &in_place)?;
            reports.push(StageReport::new(executable, trace, &outline, &outcome.step_nanos));
        }
        let finish = |destination| match destination {
            Destination::Host(dtype, shape, block) => {
                HostTensor::new(dtype, shape, block.into_bytes()).map(Tensor::Host).map_err(Error::internal)
            }
            Destination::Staging(dtype, shape, staging) => {
                HostTensor::new(dtype, shape, Bytes::from_owner(staging)).map(Tensor::Host).map_err(Error::internal)
            }
            Destination::Device(tensor) | Destination::Outbound(tensor) => Ok(Tensor::Device(tensor)),
        };
        destinations.into_iter().map(finish).collect()
    }

    fn destination(&self, place: Place, dtype: DType, shape: Vec<usize>) -> Result<Destination> {
        let bytes = byte_count(dtype, &shape)?;
        let buffer = match place {
            Place::Host => {
                let block = self.executable.host_memory.take(bytes).ok_or_else(|| no_room(dtype, &shape))?;
                return Ok(Destination::Host(dtype, shape, block));
            }
            Place::Staging => {
                let staging = Readback::new(&self.executable.context.device, bytes as u64)?;
                return Ok(Destination::Staging(dtype, shape, staging));
            }
            Place::Outbound(buffer) => return DeviceTensor::new(dtype, shape, buffer).map(Destination::Outbound),
            Place::Device => self.executable.context.allocator.alloc(bytes as u64)?,
            Place::Into(buffer) => buffer,
        };
        DeviceTensor::new(dtype, shape, buffer).map(Destination::Device)
    }
}

/// A trace checks only the sizes of its first run.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    dtype.bytes_for(shape).filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(|| no_room(dtype, shape))
}

fn no_room(dtype: DType, shape: &[usize]) -> Error {
    Error::Invalid(format!("there is no room for a result of {dtype} and shape {shape:?}"))
}

pub(crate) fn sizes(shape: &[Dim], symbols: &[i64]) -> Vec<usize> {
    shape.iter().map(|size| size.eval(symbols) as usize).collect()
}
