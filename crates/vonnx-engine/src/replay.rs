//! Repeats a run with other data in its host inputs.
//!
//! A decoder has two tensors a layer going in and out. Checking them and finding their program takes the host longer
//! than all else that a token needs, and gives the same answer each time.

use std::cell::RefCell;
use std::sync::Arc;

use vonnx_gpu::{Binding, Spares};
use vonnx_ir::builder::Slots;
use vonnx_ir::trace::Start;
use vonnx_ir::{DType, HostTensor};

use crate::aliases::Route;
use crate::program::Program;
use crate::slots::RunSlots;
use crate::traced::Trace;
use crate::{Executable, Result, Tensor};

/// It keeps the run's buffers alive, its scratch included.
pub struct Replay {
    trace: Arc<Trace>,
    program: Arc<Program>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The inputs whose contents chose the program.
    steering: Vec<usize>,
    spares: Spares,
}

impl Executable {
    /// Prepares to repeat a run that took `inputs` and gave `outputs`, unless the host has work within that run.
    pub fn replayable(&self, inputs: Vec<Tensor>, outputs: Vec<Tensor>) -> Result<Option<Replay>> {
        if self.calls.is_some() {
            return Ok(None);
        }
        let watched = Watched { run: RunSlots::new(self, inputs.clone()), read: RefCell::default() };
        let (trace, symbols) = self.traces.select(self, &Start::Model, &watched)?;
        let steering = watched.read.into_inner();
        if trace.stage.next.is_some() || steering.iter().any(|&slot| matches!(inputs[slot], Tensor::Device(_))) {
            return Ok(None);
        }
        let buffers = outputs.iter().enumerate().filter_map(|(index, output)| match output {
            Tensor::Device(tensor) => Some((index, tensor.buffer())),
            Tensor::Host(_) => None,
        });
        let routes = trace.aliases.routes(|slot| inputs.get(slot), buffers);
        if routes.contains(&Route::Detour) {
            return Ok(None);
        }
        let in_place: Vec<usize> = (0..routes.len()).filter(|&index| routes[index] == Route::InPlace).collect();
        let program = self.traces.program(self, &trace, &symbols, &in_place)?;
        Ok(Some(Replay { trace, program, inputs, outputs, steering, spares: Spares::default() }))
    }

    /// Runs one of its own replays with some inputs replaced, and returns the bytes of the outputs on the host.
    /// The others are written where they were. It does nothing and gives `None` if the inputs need another program.
    pub fn replay(&self, replay: &mut Replay, changes: Vec<(usize, Tensor)>) -> Result<Option<Vec<Vec<u8>>>> {
        if !changes.iter().all(|(index, tensor)| replay.allows(*index, tensor)) {
            return Ok(None);
        }
        changes.into_iter().for_each(|(index, tensor)| replay.inputs[index] = tensor);
        let room =
            |output: &Tensor| if let Tensor::Host(host) = output { Some(vec![0; host.data().len()]) } else { None };
        let mut results: Vec<Vec<u8>> = replay.outputs.iter().filter_map(room).collect();
        let mut rooms = results.iter_mut();
        let bindings = replay.outputs.iter().map(|output| match output {
            Tensor::Host(_) => Binding::HostOut(rooms.next().expect("each has room")),
            Tensor::Device(tensor) => Binding::Device(tensor.buffer()),
        });
        let seed = self.seeds.next();
        let outcome = replay.program.run(
            &self.context,
            |slot| replay.inputs.get(slot),
            seed.as_flattened(),
            bindings,
            false,
            &mut replay.spares,
        )?;
        replay.trace.check_flag(outcome.error_flag)?;
        Ok(Some(results))
    }
}

impl Replay {
    fn allows(&self, index: usize, tensor: &Tensor) -> bool {
        let (Some(Tensor::Host(old)), Tensor::Host(new)) = (self.inputs.get(index), tensor) else { return false };
        (old.dtype(), old.shape()) == (new.dtype(), new.shape()) && (!self.steering.contains(&index) || old == new)
    }
}

/// Notes whose contents are read.
struct Watched<'a> {
    run: RunSlots<'a>,
    read: RefCell<Vec<usize>>,
}

impl Slots for Watched<'_> {
    fn dtype(&self, slot: usize) -> DType {
        self.run.dtype(slot)
    }

    fn shape(&self, slot: usize) -> &[usize] {
        self.run.shape(slot)
    }

    fn contents(&self, slot: usize) -> Result<HostTensor, String> {
        self.read.borrow_mut().push(slot);
        self.run.contents(slot)
    }
}
