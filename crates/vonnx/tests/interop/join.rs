//! A custom operator that tests can watch and break.

use ash::vk;
use vonnx::DType;
use vonnx::interop::{self, Call, CustomOperator, Operand, OperatorError as Error};

use crate::*;

type Types = dyn Fn(interop::Node, &[DType]) -> Result<Vec<DType>, Error> + Send + Sync;
type Shapes = dyn Fn(&[Operand]) -> Result<Vec<Vec<usize>>, Error> + Send + Sync;
type Watcher = dyn Fn(&Call) -> Result<(), Error> + Send + Sync;

/// Copies its inputs, one after another, into each of its outputs.
pub struct Join {
    pub whole_buffers: bool,
    pub types: Box<Types>,
    pub shapes: Box<Shapes>,
    /// Called after the copies are recorded.
    pub watcher: Box<Watcher>,
    pub functions: ash::Device,
    pub device: Device,
}

impl Join {
    pub fn new(device: &Device) -> Join {
        let count = |input: &Operand| input.shape.iter().product::<usize>();
        Join {
            whole_buffers: false,
            types: Box::new(|_, inputs| Ok(vec![inputs[0]])),
            shapes: Box::new(move |inputs| Ok(vec![vec![inputs.iter().map(count).sum()]])),
            watcher: Box::new(|_| Ok(())),
            functions: butterfly::load_functions(device),
            device: device.clone(),
        }
    }

    pub fn add_to(self, options: SessionOptions) -> SessionOptions {
        options.custom_operator("example", "Join", self)
    }

    /// `y` is its input `x`, twice.
    pub fn graph() -> Graph {
        Graph::default().input("x").node(Node::custom("Join", &["x", "x"], &["y"])).outputs(&["y"])
    }
}

// SAFETY: it records only copies, and checks that they fit.
unsafe impl CustomOperator for Join {
    fn device(&self) -> &Device {
        &self.device
    }

    fn needs_whole_buffers(&self) -> bool {
        self.whole_buffers
    }

    fn output_types(&self, node: interop::Node, inputs: &[DType]) -> Result<Vec<DType>, Error> {
        (self.types)(node, inputs)
    }

    fn output_shapes(&self, _: interop::Node, inputs: &[Operand]) -> Result<Vec<Vec<usize>>, Error> {
        (self.shapes)(inputs)
    }

    fn record(&self, call: &Call) -> Result<(), Error> {
        for to in call.output_buffers {
            assert_eq!(to.len, call.input_buffers.iter().map(|from| from.len).sum::<u64>());
            let mut dst_offset = to.offset;
            for from in call.input_buffers.iter().filter(|from| from.len > 0) {
                let region = vk::BufferCopy { src_offset: from.offset, dst_offset, size: from.len };
                let (from, to) = (Handle::from_raw(from.buffer), Handle::from_raw(to.buffer));
                // SAFETY: the command buffer is recording, and the region lies within both tensors.
                unsafe { self.functions.cmd_copy_buffer(Handle::from_raw(call.command_buffer), from, to, &[region]) };
                dst_offset += region.size;
            }
        }
        (self.watcher)(call)
    }
}
