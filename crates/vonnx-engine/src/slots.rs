//! The tensors of a run between its stages.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use vonnx_ir::builder::Slots;
use vonnx_ir::primitive::Carried;
use vonnx_ir::trace::{self, Argument, Resume, Stage};
use vonnx_ir::{DType, HostTensor};

use crate::run::sizes;
use crate::{DeviceTensor, Error, Executable, Result, Tensor};

/// A tensor, and its contents once the host has asked for them.
struct Held {
    tensor: Tensor,
    fetched: OnceCell<HostTensor>,
}

/// What an earlier stage has left.
struct Left {
    held: Rc<Held>,
    carried: Carried,
    lifetime: usize,
}

pub(crate) struct RunSlots<'a> {
    executable: &'a Executable,
    given: Vec<Rc<Held>>,
    left: HashMap<usize, Left>,
    stages_run: usize,
    /// Why the last download failed. Tracing passes on only the text.
    pub failed_fetch: RefCell<Option<Error>>,
}

fn hold(tensor: Tensor) -> Rc<Held> {
    Rc::new(Held { tensor, fetched: OnceCell::new() })
}

impl<'a> RunSlots<'a> {
    pub fn new(executable: &'a Executable, inputs: Vec<Tensor>) -> RunSlots<'a> {
        let given = inputs.into_iter().map(hold).collect();
        RunSlots { executable, given, left: HashMap::new(), stages_run: 0, failed_fetch: RefCell::default() }
    }

    pub fn tensor(&self, slot: usize) -> Option<&Tensor> {
        self.held(slot).map(|held| &held.tensor)
    }

    /// Puts tensors in the first slots, for the next stage.
    pub fn give(&mut self, tensors: Vec<Tensor>) {
        self.given = tensors.into_iter().map(hold).collect();
    }

    /// Keeps what a stage that has run hands over, drops what no later one reads, and returns the arguments of the
    /// invocation that follows it.
    pub fn advance(
        &mut self,
        stage: &Stage,
        resume: &Resume,
        symbols: &[i64],
        exports: Vec<Tensor>,
    ) -> Result<Vec<Option<Tensor>>> {
        let exports: Vec<_> = exports.into_iter().map(hold).collect();
        let argument = |argument: &Argument| {
            self.resolve(argument, symbols, &exports)?.tensor.viewed_as(argument.dtype, sizes(&argument.shape, symbols))
        };
        let arguments = resume.invocation.iter().flat_map(|invocation| &invocation.arguments);
        let arguments = arguments.map(|each| each.as_ref().map(argument).transpose()).collect::<Result<_>>()?;
        let mut left = Vec::with_capacity(resume.handovers.len());
        for handover in &resume.handovers {
            let held = self.resolve(&handover.data, symbols, &exports)?;
            let carried = stage.carried(handover, symbols, self.stages_run, self);
            left.push((handover.slot, Left { held, carried, lifetime: handover.lifetime }));
        }
        self.left.retain(|_, left| left.lifetime > resume.point.instruction);
        self.left.extend(left);
        self.given.clear();
        self.stages_run += 1;
        Ok(arguments)
    }

    fn resolve(
        &self,
        Argument { place, dtype, shape }: &Argument,
        symbols: &[i64],
        exports: &[Rc<Held>],
    ) -> Result<Rc<Held>> {
        Ok(match place {
            trace::Place::Slot(slot) => self.filled(*slot).clone(),
            trace::Place::Export(index) => exports[*index].clone(),
            trace::Place::Weight(index) => {
                let buffer = self.executable.weights[*index].buffer();
                hold(Tensor::Device(DeviceTensor::new(*dtype, sizes(shape, symbols), buffer)?))
            }
            trace::Place::Literal(elements) => {
                let data: Vec<u8> = elements.iter().flat_map(|each| each.to_bytes(*dtype, symbols)).collect();
                hold(Tensor::Host(
                    HostTensor::new(*dtype, sizes(shape, symbols), data.into()).map_err(Error::internal)?,
                ))
            }
        })
    }

    fn held(&self, slot: usize) -> Option<&Rc<Held>> {
        self.given.get(slot).or_else(|| Some(&self.left.get(&slot)?.held))
    }

    fn filled(&self, slot: usize) -> &Rc<Held> {
        self.held(slot).expect("a slot is kept while a stage may read it")
    }
}

impl Slots for RunSlots<'_> {
    fn dtype(&self, slot: usize) -> DType {
        self.filled(slot).tensor.dtype()
    }

    fn shape(&self, slot: usize) -> &[usize] {
        self.filled(slot).tensor.shape()
    }

    fn contents(&self, slot: usize) -> Result<HostTensor, String> {
        let held = self.filled(slot);
        let tensor = match (&held.tensor, held.fetched.get()) {
            (Tensor::Host(known), _) | (_, Some(known)) => return Ok(known.clone()),
            (Tensor::Device(tensor), None) => tensor,
        };
        let fetched = tensor.download(&self.executable.context.stream);
        let fetched = fetched.map_err(|error| self.failed_fetch.borrow_mut().insert(error).to_string())?;
        Ok(held.fetched.get_or_init(|| fetched).clone())
    }

    fn carried(&self, slot: usize) -> Option<&Carried> {
        self.left.get(&slot).map(|left| &left.carried)
    }
}
