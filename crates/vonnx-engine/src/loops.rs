//! Runs a loop's body again and again. Only counters and conditions come to the host.

use vonnx_gpu::Buffer;
use vonnx_ir::container::Container;
use vonnx_ir::primitive::Element;
use vonnx_ir::trace::Start;
use vonnx_ir::{DType, DeclaredDim, HostTensor, Value};

use crate::run::{MAX_AWAITED_BYTES, Run};
use crate::sequences::Sequences;
use crate::{Context, DeviceTensor, Error, Executable, Place, Result, StageReport, Tensor};

/// A kernel's result must start at a multiple of this.
pub(crate) const RESULT_ALIGNMENT: u64 = 16;
/// A stack starts with room for at most this many bytes, or for one iteration, and then doubles.
const FIRST_STACK_BYTES: u64 = 1 << 20;

/// Runs the loop at an instruction. `reports` gets the stages of the first iteration.
pub(crate) fn run(
    executable: &Executable,
    instruction: usize,
    arguments: Vec<Option<Tensor>>,
    sequences: &Sequences,
    mut reports: Option<&mut Vec<StageReport>>,
) -> Result<Vec<Tensor>> {
    let (script, context) = (&executable.script, &executable.context);
    let body = &script.bodies[&instruction];
    let failed = |cause: String| Error::Model(format!("{}: {cause}", script.instructions[instruction].node.describe()));
    let scalar = |tensor: &Tensor, name: &str| {
        let not_scalar = || failed(format!("its {name} has the shape {:?}, but must be one element", tensor.shape()));
        only_element(tensor, context)?.ok_or_else(not_scalar)
    };
    let most = arguments[0].as_ref().map_or(Ok(i64::MAX), |most| scalar(most, "trip count"))?.max(0) as u64;
    let mut goes_on = arguments[1].as_ref().map_or(Ok(1), |condition| scalar(condition, "condition"))? != 0;
    let tensors = arguments.into_iter().skip(2).flatten().map(|tensor| resident(tensor, context));
    let mut carried: Vec<Tensor> = tensors.collect::<Result<_>>()?;
    let captured = carried.split_off(body.carried);

    let mut stacks: Vec<Option<Stack>> = body.stacked.iter().map(|_| None).collect();
    let (mut iteration, mark) = (0, sequences.mark());
    while goes_on && iteration < most {
        vonnx_gpu::ensure_not_cancelled()?;
        let counter = HostTensor::new(DType::I64, body.counter_shape.clone(), iteration.to_le_bytes().to_vec().into());
        let counter = Tensor::Host(counter.map_err(Error::internal)?);
        let inputs = [counter].into_iter().chain(carried).chain(captured.iter().cloned()).collect();
        let mut place = |index: usize, dtype: DType, shape: &[usize]| {
            let Some(stack) = index.checked_sub(body.carried).and_then(|index| stacks.get_mut(index)) else {
                return Ok(if may_steer(dtype, shape) { Place::Host } else { Place::Device });
            };
            let stack = match stack {
                Some(stack) => stack,
                None => stack.insert(Stack::new(dtype, shape, most, context)?),
            };
            if stack.shape != shape {
                let (name, first) = (&body.stacked[index - body.carried].name, &stack.shape);
                return Err(failed(format!("its scan output {name:?} changes its shape from {first:?} to {shape:?}")));
            }
            let part = stack.grow(most, context)?;
            Ok(if part.len().is_multiple_of(RESULT_ALIGNMENT) { Place::Into(part) } else { Place::Device })
        };
        carried =
            Run::new(executable, inputs, sequences, reports.take()).finish(Start::Body(instruction), &mut place)?;
        if let Some(condition) = carried.pop_if(|_| body.may_stop) {
            goes_on = scalar(&condition, "condition")? != 0;
        }
        for (part, stack) in carried.drain(body.carried..).zip(&stacks) {
            // Where the kernel wrote in place, this copies nothing.
            if let (Tensor::Device(part), Some(stack)) = (part, stack) {
                context.stream.copy(part.buffer(), &stack.top()?)?;
            }
        }
        sequences.sweep(mark, &carried, context)?;
        iteration += 1;
    }
    let finish = |(stack, declared): (Option<Stack>, &Value)| match stack {
        Some(stack) => stack.into_tensor(),
        None => empty_stack(declared).map_err(failed),
    };
    carried.into_iter().map(Ok).chain(stacks.into_iter().zip(&body.stacked).map(finish)).collect()
}

/// One output of each iteration so far, end to end.
struct Stack {
    dtype: DType,
    shape: Vec<usize>,
    part_bytes: u64,
    count: u64,
    buffer: Buffer,
}

impl Stack {
    /// There will be at most `most` parts.
    fn new(dtype: DType, shape: &[usize], most: u64, context: &Context) -> Result<Stack> {
        let part_bytes = dtype.bytes_for(shape).ok_or_else(|| Error::internal("a traced size overflows"))? as u64;
        let room = (FIRST_STACK_BYTES / part_bytes.max(1)).clamp(1, most);
        Ok(Stack {
            dtype,
            shape: shape.to_vec(),
            part_bytes,
            count: 0,
            buffer: context.allocator.alloc(room * part_bytes)?,
        })
    }

    /// Adds a part, and returns its memory.
    fn grow(&mut self, most: u64, context: &Context) -> Result<Buffer> {
        if self.count * self.part_bytes == self.buffer.len() && self.part_bytes > 0 {
            let larger = context.allocator.alloc((2 * self.count).min(most) * self.part_bytes)?;
            context.stream.copy(&self.buffer, &larger)?;
            self.buffer = larger;
        }
        self.count += 1;
        self.top()
    }

    fn top(&self) -> Result<Buffer> {
        Ok(self.buffer.slice((self.count - 1) * self.part_bytes, self.part_bytes)?)
    }

    fn into_tensor(self) -> Result<Tensor> {
        DeviceTensor::new(self.dtype, [&[self.count as usize], &self.shape[..]].concat(), self.buffer)
            .map(Tensor::Device)
    }
}

/// What no iterations give. As in ONNX Runtime, a size that the model leaves open is 0.
fn empty_stack(declared: &Value) -> Result<Tensor, String> {
    let untyped = || format!("it has no iterations, and its body declares no type for {:?}", declared.name);
    let size = |dim: &DeclaredDim| dim.fixed().unwrap_or(0);
    let shape = [0].into_iter().chain(declared.shape.iter().flatten().map(size)).collect();
    HostTensor::new(declared.dtype.ok_or_else(untyped)?, shape, Vec::new().into()).map(Tensor::Host)
}

/// Whether a tensor may be a counter, a condition, a shape or a sequence, which the host would read.
fn may_steer(dtype: DType, shape: &[usize]) -> bool {
    let is_container = Container::of_rank(shape.len()).is_some();
    (is_container || !dtype.is_float()) && dtype.bytes_for(shape).is_some_and(|bytes| bytes <= MAX_AWAITED_BYTES)
}

/// Uploads a tensor once, which every iteration would otherwise do.
fn resident(tensor: Tensor, context: &Context) -> Result<Tensor> {
    match &tensor {
        Tensor::Host(host) if host.data().len() > MAX_AWAITED_BYTES => tensor.to_device(context),
        _ => Ok(tensor),
    }
}

/// The integer in a tensor, if it has exactly one element.
pub(crate) fn only_element(tensor: &Tensor, context: &Context) -> Result<Option<i64>> {
    if tensor.shape().iter().any(|&size| size != 1) {
        return Ok(None);
    }
    let host = tensor.to_host(context)?;
    Ok(host.bits_at(0).and_then(|bits| Element::from_bits(host.dtype(), bits).as_dim()?.fixed()))
}
