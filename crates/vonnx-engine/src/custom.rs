//! The user's own operators, which record their own Vulkan commands between two stages.

use std::fmt;
use std::sync::Arc;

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
                let types = CustomTypes(Arc::new(move |node, inputs| operator.output_types(node, inputs)));
                node.custom = Some(Custom { index, types });
            }
            for attribute in node.attributes.values_mut() {
                if let Attribute::Graph(subgraph) = attribute {
                    self.assign_custom_operators(subgraph);
                }
            }
        }
    }
}

pub(crate) fn run(node: &Node, arguments: Vec<Tensor>, context: &Context) -> Result<Vec<Tensor>> {
    let operator = context.custom_operators[node.custom.as_ref().expect("the node is custom").index].clone();
    let failed = |cause: String| Error::Model(format!("{}: {cause}", node.describe()));
    let inputs: Vec<Signature> = arguments.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect();
    let dtypes =
        operator.output_types(node, &inputs.iter().map(|input| input.0).collect::<Vec<_>>()).map_err(failed)?;
    let shapes = operator.output_shapes(node, &inputs).map_err(failed)?;
    if [dtypes.len(), shapes.len()] != [node.outputs.len(); 2] {
        let (count, dtypes, shapes) = (node.outputs.len(), dtypes.len(), shapes.len());
        return Err(failed(format!(
            "it has {count} outputs, but its operator gave {dtypes} types and {shapes} shapes"
        )));
    }
    let outputs: Vec<Signature> = dtypes.into_iter().zip(shapes).collect();
    let allocate = |(dtype, shape): &Signature| {
        let bytes = dtype.bytes_for(shape).ok_or_else(|| failed(format!("the size of {shape:?} overflows")))?;
        DeviceTensor::new(*dtype, shape.clone(), context.allocator.alloc(bytes as u64)?)
    };
    let results: Vec<DeviceTensor> = outputs.iter().map(allocate).collect::<Result<_>>()?;

    let mut buffers = Vec::new();
    for tensor in &arguments {
        buffers.push(on_device(tensor, operator.needs_whole_buffers(), context)?);
    }
    buffers.extend(results.iter().map(|result| result.buffer().clone()));
    let region = |(slot, buffer): (u32, &Buffer)| Region { slot, offset: 0, len: buffer.len() };
    let mut reads: Vec<Region> = (0..).zip(&buffers).map(region).collect();
    let writes = reads.split_off(arguments.len());
    let owned_node = node.clone();
    let record = move |commands: &CustomContext| {
        let call = CustomCall { node: &owned_node, inputs: &inputs, outputs: &outputs, commands };
        operator.record(&call).map_err(|cause| format!("{}: {cause}", owned_node.describe()))
    };
    // SAFETY: the operator's implementation vouches for its commands, and the regions are its tensors.
    let step = Step { custom: Some(unsafe { CustomCommands::new(record) }), reads, writes, ..Step::default() };
    let mut bindings: Vec<Binding> = buffers.iter().map(Binding::Device).collect();
    Recording::new(&context.device, Vec::new(), vec![step])?.run(
        &context.stream,
        &context.allocator,
        &mut bindings,
        false,
    )?;
    Ok(results.into_iter().map(Tensor::Device).collect())
}

/// The tensor's own buffer if that will do, or else a copy from the session's allocator.
fn on_device(tensor: &Tensor, must_be_whole: bool, context: &Context) -> Result<Buffer> {
    match tensor {
        Tensor::Device(tensor) if !must_be_whole || context.allocator.owns(tensor.buffer()) => {
            Ok(tensor.buffer().clone())
        }
        Tensor::Device(tensor) => {
            let copy = context.allocator.alloc(tensor.buffer().len())?;
            context.stream.copy(tensor.buffer(), &copy)?;
            Ok(copy)
        }
        Tensor::Host(tensor) => {
            let copy = context.allocator.alloc(tensor.data().len() as u64)?;
            context.stream.upload(&copy, tensor.data())?;
            Ok(copy)
        }
    }
}
