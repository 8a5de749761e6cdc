//! Compiles a model's kernels before its first run, if it declares the sizes of all its inputs.

use vonnx_ir::builder::DeclaredInputs;
use vonnx_ir::import::limits::MAX_RANK;
use vonnx_ir::trace::Start;
use vonnx_ir::{DType, DeclaredDim, Value};

use crate::Executable;
use crate::program::Outline;

/// It needs no weights. Whatever fails here is left to the first run, which reports it.
pub(crate) fn compile_first_stage(executable: &Executable) -> Option<()> {
    let largest = executable.context.allocator.largest();
    let inputs = executable.script.inputs.iter().map(|input| declared(input, largest)).collect::<Option<_>>()?;
    let (trace, symbols) = executable.traces.select(executable, &Start::Model, &DeclaredInputs(inputs)).ok()?;
    let outline = Outline::new(executable, &trace, &symbols, &[]).ok()?;
    executable.context.device.pipelines(&outline.shaders()).ok().map(drop)
}

/// Its type and shape, if they are fixed and a run could be given such a tensor.
fn declared(input: &Value, largest: u64) -> Option<(DType, Vec<usize>)> {
    let (dtype, shape) =
        (input.dtype?, input.shape.as_ref()?.iter().map(DeclaredDim::fixed).collect::<Option<Vec<_>>>()?);
    (shape.len() <= MAX_RANK && (1..=largest).contains(&(dtype.bytes_for(&shape)? as u64))).then_some((dtype, shape))
}
