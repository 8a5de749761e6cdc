//! Custom operators whose callbacks are in C.

use std::ffi::{c_char, c_void};

use vonnx::interop::{self, CustomOperator, Device, Node, Operand, OperatorError};
use vonnx::{DType, SessionOptions};

use super::arguments::{Growing, read_struct, required, text};
use super::call::{Call, Phase};
use super::error::{Status, guard};
use super::tensor::TensorInfo;

type Callback = unsafe extern "C" fn(*mut c_void, &mut Call) -> Status;
pub type Release = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
#[derive(Clone, Copy)]
struct Description {
    domain: *const c_char,
    name: *const c_char,
    device: *const Device,
    needs_whole_buffers: i32,
    context: *mut c_void,
    output_types: Option<Callback>,
    output_shapes: Option<Callback>,
    record: Option<Callback>,
    release: Option<Release>,
}

/// Something of the caller's, which is released when this is dropped.
pub struct Foreign {
    pub pointer: *mut c_void,
    pub release: Option<Release>,
}

// SAFETY: the header says that callbacks are called on any thread, and on several at once.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: the header's contract.
        self.release.inspect(|release| unsafe { release(self.pointer) });
    }
}

struct Operator {
    needs_whole_buffers: bool,
    output_types: Callback,
    output_shapes: Callback,
    record: Callback,
    /// Before `device`, so that the caller destroys its pipelines while that is still open.
    context: Foreign,
    device: Device,
}

impl Operator {
    fn call(&self, callback: Callback, node: Node, inputs: Vec<TensorInfo>, phase: Phase) -> Result<(), OperatorError> {
        // SAFETY: the header's contract.
        let status = unsafe { callback(self.context.pointer, &mut Call::new(node, inputs, phase)) };
        status.map_or(Ok(()), |error| Err(error.message.to_string_lossy().into()))
    }
}

// SAFETY: the header asks the same of `record`.
unsafe impl CustomOperator for Operator {
    fn device(&self) -> &Device {
        &self.device
    }

    fn needs_whole_buffers(&self) -> bool {
        self.needs_whole_buffers
    }

    fn output_types(&self, node: Node, inputs: &[DType]) -> Result<Vec<DType>, OperatorError> {
        let (inputs, mut dtypes) = (inputs.iter().copied().map(TensorInfo::of_type), vec![None; node.output_count()]);
        self.call(self.output_types, node, inputs.collect(), Phase::Types(&mut dtypes))?;
        all_set(dtypes, "type")
    }

    fn output_shapes(&self, node: Node, inputs: &[Operand]) -> Result<Vec<Vec<usize>>, OperatorError> {
        let inputs = inputs.iter().map(|input| TensorInfo::new(input.dtype, &input.shape, None));
        let mut shapes = vec![None; node.output_count()];
        self.call(self.output_shapes, node, inputs.collect(), Phase::Shapes(&mut shapes))?;
        all_set(shapes, "shape")
    }

    fn record(&self, call: &interop::Call) -> Result<(), OperatorError> {
        let inputs = call.inputs.iter().zip(call.input_buffers);
        let inputs = inputs.map(|(input, range)| TensorInfo::new(input.dtype, &input.shape, Some(range)));
        self.call(self.record, call.node, inputs.collect(), Phase::Record(call))
    }
}

fn all_set<T>(answers: Vec<Option<T>>, what: &str) -> Result<Vec<T>, OperatorError> {
    let unset = |index| format!("its operator set no {what} for output {index}").into();
    answers.into_iter().enumerate().map(|(index, answer)| answer.ok_or_else(|| unset(index))).collect()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_options_add_operator(
    options: Option<&mut SessionOptions>,
    custom: *const Growing<Description>,
) -> Status {
    guard(|| {
        let options = required(options, "options")?;
        // SAFETY: the header's contract.
        let (given, domain, name, device) = unsafe {
            let given = read_struct(custom, "the operator")?;
            let domain = text(given.domain, "the operator's domain")?;
            (given, domain, text(given.name, "the operator's name")?, given.device.as_ref())
        };
        let operator = Operator {
            device: required(device, "the operator's device")?.clone(),
            needs_whole_buffers: given.needs_whole_buffers != 0,
            output_types: required(given.output_types, "the operator's output_types")?,
            output_shapes: required(given.output_shapes, "the operator's output_shapes")?,
            record: required(given.record, "the operator's record")?,
            // Last, since a refusal must not release it.
            context: Foreign { pointer: given.context, release: given.release },
        };
        *options = std::mem::take(options).custom_operator(domain, name, operator);
        Ok(())
    })
}
