//! Sessions on a given device, with given operators, and with outputs in given places.

use std::sync::Arc;

use vonnx_engine::{Context, DeviceTensor, Place};

use super::buffer::view;
use super::operator::Registered;
use super::{Buffer, CustomOperator, Device};
use crate::{Error, Result, Session, SessionOptions, Tensor};

impl SessionOptions {
    /// Runs on this device, which may be your own. Loading fails if another option names a different one.
    pub fn device(mut self, device: &Device) -> Self {
        self.devices.push(device.clone());
        self
    }

    /// Runs the nodes of this domain and name with `operator`, on its device.
    ///
    /// It replaces a built-in or earlier operator of that name, but not a function that the model defines.
    /// It is dropped with the last of these options and their sessions.
    pub fn custom_operator(self, domain: &str, name: &str, operator: impl CustomOperator) -> Self {
        let mut options = self.device(operator.device());
        options.engine.custom_operators.push(Arc::new(Registered {
            domain: if domain == "ai.onnx" { "" } else { domain }.to_owned(),
            name: name.to_owned(),
            needs_whole_buffers: operator.needs_whole_buffers(),
            operator,
        }));
        options
    }

    pub(crate) fn context(&self) -> Result<Context> {
        let Some((chosen, others)) = self.devices.split_first() else {
            return Context::new(&self.engine).map_err(Error::from_engine);
        };
        let device = &chosen.0.device;
        let is_other_id = self.engine.device_id.is_some_and(|id| id != device.info().index);
        if is_other_id || others.iter().any(|other| other != chosen) {
            return Err(Error::invalid(
                "the options device_id and device and the custom operators name different devices",
            ));
        }
        Context::on(device.clone(), &self.engine).map_err(Error::from_engine)
    }
}

impl Session {
    /// The Vulkan device that runs it.
    pub fn vulkan_device(&self) -> Device {
        Device(self.context.clone())
    }

    /// A copy of any tensor in this session's own memory. Use it to keep what a wrapped [`Buffer`] holds now.
    pub fn copy(&self, tensor: &Tensor) -> Result<Tensor> {
        let len = tensor.dtype().to_ir().bytes_for(tensor.shape()).expect("a tensor's size is checked as it is made");
        let buffer = self.context.allocator.alloc(len as u64).map_err(Error::from_gpu)?;
        tensor.copy_to(&buffer, &self.context)?;
        view(tensor.dtype(), tensor.shape().to_vec(), buffer, &self.context)
    }

    /// Runs as [`Session::run_on_device`] does, but writes the named outputs to the fronts of your buffers.
    ///
    /// It returns every output, the named ones as views of their buffers.
    ///
    /// An output may start exactly where an input does. It then replaces that input, with the result that separate
    /// buffers would give; a key/value cache gets only its new rows written. Any other overlap is an error.
    pub fn run_into<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl IntoIterator<Item = (&'a str, &'a Buffer)>,
    ) -> Result<Vec<Tensor>> {
        let (inputs, places) = (self.arrange(inputs)?, self.arrange_places(outputs)?);
        let mut taken = Vec::new();
        for (input, tensor) in self.inputs().iter().zip(&inputs) {
            if let vonnx_engine::Tensor::Device(tensor) = tensor {
                taken.push(("input", &input.name, tensor.buffer().clone()));
            }
        }
        let results = self.executable.run(inputs, &mut |index, dtype, shape| {
            let Some(buffer) = places[index] else { return Ok(Place::Device) };
            let name = &self.outputs()[index].name;
            let refuse = |cause: String| vonnx_engine::Error::Invalid(format!("output {name:?}: {cause}"));
            let tensor = DeviceTensor::new(dtype, shape.to_vec(), vonnx_gpu::Buffer::clone(&buffer.range));
            let front = tensor.map_err(|error| refuse(error.to_string()))?.buffer().clone();
            let replaces =
                |role: &str, other: &vonnx_gpu::Buffer| role == "input" && other.address() == front.address();
            let clash = taken.iter().find(|(role, _, other)| other.overlaps(&front) && !replaces(role, other));
            if let Some((role, other, _)) = clash {
                return Err(refuse(format!("its buffer overlaps {role} {other:?}")));
            }
            taken.push(("output", name, front.clone()));
            Ok(Place::Into(front))
        });
        let results = results.map_err(Error::from_engine)?;
        Ok(results.into_iter().map(|tensor| Tensor::from_engine(tensor, &self.context)).collect())
    }

    /// Puts named buffers in the order of the model's outputs.
    fn arrange_places<'a>(
        &self,
        given: impl IntoIterator<Item = (&'a str, &'a Buffer)>,
    ) -> Result<Vec<Option<&'a Buffer>>> {
        let mut places = vec![None; self.outputs().len()];
        for (name, buffer) in given {
            let Some(index) = self.outputs().iter().position(|output| output.name == name) else {
                let names: Vec<_> = self.outputs().iter().map(|output| &output.name).collect();
                return Err(Error::invalid(format!("the model has no output {name:?}; its outputs are {names:?}")));
            };
            if !Arc::ptr_eq(buffer.range.device(), &self.context.device) {
                return Err(Error::invalid(format!(
                    "output {name:?}: its buffer is on another device than the session"
                )));
            }
            if places[index].replace(buffer).is_some() {
                return Err(Error::invalid(format!("output {name:?} is given twice")));
            }
        }
        Ok(places)
    }
}
