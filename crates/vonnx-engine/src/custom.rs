//! The user's own operators, which record their own Vulkan commands between two stages.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{Binding, Buffer, CustomCommands, CustomContext, Recording, Region, Step};
use vonnx_ir::{Attribute, Custom, CustomTypes, DType, Graph, Node};

use crate::{Context, DeviceTensor, Error, Result, Tensor};

/// A tensor's type and shape.
pub type Signature = (DType, Vec<usize>);

/// One run of a custom node.
pub struct CustomCall<'a> {
    pub node: &'a Node,
    pub inputs: &'a [Signature],
    pub outputs: &'a [Signature],
    /// Its reads are the inputs, and its writes the outputs.
    pub commands: &'a CustomContext<'a>,
    /// Takes what the commands use, and drops it once the device has finished with them.
    pub keep: &'a dyn Fn(Box<dyn Send>),
}

/// What an operator leaves behind when it records.
#[derive(Default)]
struct Leftovers {
    kept: Vec<Box<dyn Send>>,
    failure: Option<String>,
}

/// # Safety
/// `record` must keep the contract of [`CustomCommands::new`].
pub unsafe trait CustomOperator: fmt::Debug + Send + Sync {
    fn runs(&self, node: &Node) -> bool;

    /// Whether each tensor must start a `VkBuffer` that holds nothing else.
    fn needs_whole_buffers(&self) -> bool;

    fn output_types(&self, node: &Node, inputs: &[DType]) -> Result<Vec<DType>, String>;

    fn output_shapes(&self, node: &Node, inputs: &[Signature]) -> Result<Vec<Vec<usize>>, String>;

    fn record(&self, call: &CustomCall) -> Result<(), String>;
}

impl Context {
    /// Marks the nodes, in subgraphs too, that the session's custom operators run.
    pub fn assign_custom_operators(&self, graph: &mut Graph) {
        for node in &mut graph.nodes {
            if let Some(index) = self.custom_operators.iter().rposition(|operator| operator.runs(node)) {
                let operator = self.custom_operators[index].clone();
                let types = CustomTypes(Arc::new(move |node, inputs| {
                    one_for_each_output(node, operator.output_types(node, inputs)?, "types")
                }));
                // To ONNX, an empty name at the end is the same as none.
                while node.inputs.pop_if(|input| input.is_none()).is_some() {}
                node.custom = Some(Custom { index, types });
            }
            for attribute in node.attributes.values_mut() {
                if let Attribute::Graph(subgraph) = attribute {
                    self.assign_custom_operators(subgraph);
                }
            }
        }
    }

    /// A context for tensors, which may outlive their session and must not keep its operators.
    pub fn without_custom_operators(mut self) -> Context {
        self.custom_operators = Arc::default();
        self
    }
}

fn one_for_each_output<T>(node: &Node, given: Vec<T>, what: &str) -> Result<Vec<T>, String> {
    match (node.outputs.len(), given.len()) {
        (outputs, count) if outputs == count => Ok(given),
        (outputs, count) => Err(format!("it has {outputs} outputs, but its operator gave {count} {what}")),
    }
}

pub(crate) fn run(node: &Node, arguments: Vec<Tensor>, context: &Context) -> Result<Vec<Tensor>> {
    let custom = node.custom.as_ref().expect("the node is custom");
    let operator = context.custom_operators[custom.index].clone();
    let failed = |cause: String| Error::Model(format!("{}: {cause}", node.describe()));
    let inputs: Vec<Signature> = arguments.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect();
    let dtypes = custom.types.0(node, &inputs.iter().map(|input| input.0).collect::<Vec<_>>()).map_err(failed)?;
    let shapes = operator.output_shapes(node, &inputs).and_then(|shapes| one_for_each_output(node, shapes, "shapes"));
    let outputs: Vec<Signature> = dtypes.into_iter().zip(shapes.map_err(failed)?).collect();
    let allocate = |(dtype, shape): &Signature| {
        // Even the sizes of an empty tensor become signed dimensions.
        let bytes = dtype.bytes_for(shape).filter(|_| shape.iter().all(|&size| i64::try_from(size).is_ok()));
        let bytes = bytes.ok_or_else(|| failed(format!("the size of {shape:?} overflows")))?;
        DeviceTensor::new(*dtype, shape.clone(), context.allocator.alloc(bytes as u64)?)
    };
    let results: Vec<DeviceTensor> = outputs.iter().map(allocate).collect::<Result<_>>()?;
    if results.iter().all(|result| result.buffer().is_empty()) {
        return Ok(results.into_iter().map(Tensor::Device).collect());
    }

    let mut buffers = Vec::new();
    for tensor in &arguments {
        buffers.push(on_device(tensor, operator.needs_whole_buffers(), context)?);
    }
    buffers.extend(results.iter().map(|result| result.buffer().clone()));
    let region = |(slot, buffer): (u32, &Buffer)| Region { slot, offset: 0, len: buffer.len() };
    let mut reads: Vec<Region> = (0..).zip(&buffers).map(region).collect();
    let writes = reads.split_off(arguments.len());
    let leftovers = Arc::new(Mutex::new(Leftovers::default()));
    let (owned_node, left) = (node.clone(), leftovers.clone());
    let record = move |commands: &CustomContext| {
        let keep = &|resource| left.lock().kept.push(resource);
        let call = CustomCall { node: &owned_node, inputs: &inputs, outputs: &outputs, commands, keep };
        operator.record(&call).inspect_err(|cause| left.lock().failure = Some(cause.clone()))
    };
    // SAFETY: the operator's implementation vouches for its commands, and the regions are its tensors.
    let step = Step { custom: Some(unsafe { CustomCommands::new(record) }), reads, writes, ..Step::default() };
    let mut bindings: Vec<Binding> = buffers.iter().map(Binding::Device).collect();
    let recording = Recording::new(&context.device, Vec::new(), vec![step])?;
    let outcome = recording.run(&context.stream, &context.allocator, &mut bindings, false);
    outcome.map_err(|error| leftovers.lock().failure.take().map_or(Error::Gpu(error), failed))?;
    Ok(results.into_iter().map(Tensor::Device).collect())
}

/// The tensor's own buffer if that will do, or else a copy from the session's allocator.
fn on_device(tensor: &Tensor, must_be_whole: bool, context: &Context) -> Result<Buffer> {
    let is_whole = |buffer: &Buffer| context.allocator.owns(buffer) && buffer.raw().offset == 0;
    match tensor {
        Tensor::Device(tensor) if !must_be_whole || is_whole(tensor.buffer()) => Ok(tensor.buffer().clone()),
        Tensor::Device(tensor) => {
            let copy = context.allocator.alloc(tensor.buffer().len())?;
            context.stream.copy(tensor.buffer(), &copy)?;
            Ok(copy)
        }
        Tensor::Host(tensor) => {
            Ok(DeviceTensor::upload(context, tensor.dtype(), tensor.shape().to_vec(), tensor.data())?.buffer().clone())
        }
    }
}
