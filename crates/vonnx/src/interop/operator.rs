//! Operators that record their own commands.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use vonnx_engine::{CustomCall, Signature};
use vonnx_gpu::RawBuffer;
use vonnx_gpu::ash::vk::Handle;

use super::{BufferRange, Device, Node};
use crate::DType;

/// Why an operator declines a node or fails a run. vonnx reports it with the node's name.
pub type OperatorError = Box<dyn std::error::Error + Send + Sync>;

/// An operator of your own, for [`SessionOptions::custom_operator`](crate::SessionOptions::custom_operator).
///
/// Its methods are called on the threads that load and run the session, perhaps several at once.
/// An error or a panic fails only that load or run.
///
/// # Safety
/// [`record`](CustomOperator::record) records only valid compute and transfer commands for
/// [`device`](CustomOperator::device), and leaves the command buffer recording. Of vonnx's memory, the commands read only
/// the inputs and outputs and write only the outputs. All else that they use lives until they are done: see [`Call::keep`].
pub unsafe trait CustomOperator: Send + Sync + 'static {
    /// The device that its pipelines belong to, which is always the same. A session with this operator runs there.
    fn device(&self) -> &Device;

    /// Whether each input and output must start a `VkBuffer` that holds nothing else, as binding by descriptor often
    /// needs. The session then uses the [bucketized](crate::AllocatorKind::Bucketized) allocator.
    fn needs_whole_buffers(&self) -> bool {
        false
    }

    /// One type for each of the node's outputs, always the same for the same arguments.
    /// An error while the model loads makes the node [unsupported](crate::ErrorKind::Unsupported).
    fn output_types(&self, node: Node<'_>, inputs: &[DType]) -> Result<Vec<DType>, OperatorError>;

    /// One shape for each of the node's outputs. Each run asks.
    fn output_shapes(&self, node: Node<'_>, inputs: &[Operand]) -> Result<Vec<Vec<usize>>, OperatorError>;

    /// Records commands that write every byte of the outputs. Each run asks, unless all outputs are empty.
    ///
    /// The inputs are ready, and vonnx orders later work after the commands. Barriers between them are yours to add.
    fn record(&self, call: &Call<'_>) -> Result<(), OperatorError>;
}

/// The type and shape of an input or an output, which is dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
}

/// One run of a custom node. The buffers differ from run to run.
pub struct Call<'a> {
    /// The node.
    pub node: Node<'a>,
    /// The `VkCommandBuffer` to record into. It is a primary one, with nothing bound.
    pub command_buffer: u64,
    /// The node's inputs.
    pub inputs: &'a [Operand],
    /// Where each input is. Even an empty one has a valid `VkBuffer`.
    pub input_buffers: &'a [BufferRange],
    /// The node's outputs.
    pub outputs: &'a [Operand],
    /// Where each output goes.
    pub output_buffers: &'a [BufferRange],
    keep: &'a dyn Fn(Box<dyn Send>),
}

impl Call<'_> {
    /// Holds something that the commands use, such as a descriptor pool, and drops it when they are done or have failed.
    pub fn keep(&self, resource: impl Send + 'static) {
        (self.keep)(Box::new(resource));
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("node", &self.node)
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

/// An operator under its name, as the engine calls it.
pub(super) struct Registered<O> {
    pub domain: String,
    pub name: String,
    pub needs_whole_buffers: bool,
    pub operator: O,
}

// SAFETY: the public trait makes the same promises, and the options put the session on the operator's device.
unsafe impl<O: CustomOperator> vonnx_engine::CustomOperator for Registered<O> {
    fn runs(&self, node: &vonnx_ir::Node) -> bool {
        node.domain == self.domain && node.op_type == self.name
    }

    fn needs_whole_buffers(&self) -> bool {
        self.needs_whole_buffers
    }

    fn output_types(&self, node: &vonnx_ir::Node, inputs: &[vonnx_ir::DType]) -> Result<Vec<vonnx_ir::DType>, String> {
        let inputs: Vec<DType> = inputs.iter().copied().map(DType::from_ir).collect();
        let dtypes = guarded(|| self.operator.output_types(Node(node), &inputs))?;
        Ok(dtypes.into_iter().map(DType::to_ir).collect())
    }

    fn output_shapes(&self, node: &vonnx_ir::Node, inputs: &[Signature]) -> Result<Vec<Vec<usize>>, String> {
        guarded(|| self.operator.output_shapes(Node(node), &operands(inputs)))
    }

    fn record(&self, call: &CustomCall) -> Result<(), String> {
        let ranges = |buffers: &[RawBuffer]| buffers.iter().map(BufferRange::from_gpu).collect::<Vec<_>>();
        guarded(|| {
            self.operator.record(&Call {
                node: Node(call.node),
                command_buffer: call.commands.command_buffer.as_raw(),
                inputs: &operands(call.inputs),
                input_buffers: &ranges(call.commands.reads),
                outputs: &operands(call.outputs),
                output_buffers: &ranges(call.commands.writes),
                keep: call.keep,
            })
        })
    }
}

impl<O> fmt::Debug for Registered<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.domain, self.name)
    }
}

fn operands(signatures: &[Signature]) -> Vec<Operand> {
    signatures.iter().map(|(dtype, shape)| Operand { dtype: DType::from_ir(*dtype), shape: shape.clone() }).collect()
}

fn guarded<T>(callback: impl FnOnce() -> Result<T, OperatorError>) -> Result<T, String> {
    let outcome = catch_unwind(AssertUnwindSafe(callback)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("its operator panicked: {}", message.unwrap_or("no message"))
    })?;
    outcome.map_err(|error| error.to_string())
}
