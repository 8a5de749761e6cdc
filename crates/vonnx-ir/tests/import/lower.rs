//! Takes a graph as far as a first run gets without a device.

use std::cell::RefCell;

use fastrand::Rng;
use vonnx_ir::builder::Slots;
use vonnx_ir::ops;
use vonnx_ir::schedule::{ChainLimits, Schedule};
use vonnx_ir::trace::{Loader, Script, Start};
use vonnx_ir::{DType, DeclaredDim, Graph, HostTensor, Value};

use crate::no_device::NoDevice;

/// No caller could supply a larger input.
const MOST_INPUT_BYTES: usize = 1 << 36;

/// Inputs as the model declares them. Their integers are mostly small, and sometimes extreme.
struct Inputs(Vec<(DType, Vec<usize>)>, RefCell<Rng>);

impl Slots for Inputs {
    fn dtype(&self, slot: usize) -> DType {
        self.0[slot].0
    }

    fn shape(&self, slot: usize) -> &[usize] {
        &self.0[slot].1
    }

    fn contents(&self, slot: usize) -> Result<HostTensor, String> {
        let ((dtype, shape), mut rng) = (&self.0[slot], self.1.borrow_mut());
        let len = dtype.bytes_for(shape).filter(|&len| len <= 1 << 20).ok_or("too large to make up")?;
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let extreme = [1 << rng.u32(16..63), i64::MAX, i64::MIN][rng.usize(..3)];
            let value = if rng.u8(..8) == 0 { extreme } else { rng.i64(-1..5) };
            match dtype {
                DType::F32 => bytes.extend((value as f32).to_le_bytes()),
                _ => bytes.extend(value.to_le_bytes().iter().take(dtype.bytes_for(&[1]).unwrap_or(1))),
            }
        }
        bytes.truncate(len);
        HostTensor::new(*dtype, shape.clone(), bytes.into())
    }
}

/// Traces and schedules the first stage. `None` if the graph is refused on the way.
pub fn lower(mut graph: Graph, rng: &mut Rng) -> Option<Schedule> {
    ops::infer_types(&mut graph, &NoDevice.features()).is_empty().then_some(())?;
    let (script, _) = Script::new(graph, &NoDevice).ok()?;
    let input = |value: &Value| {
        let size = |dim: &DeclaredDim| dim.fixed().unwrap_or_else(|| rng.usize(..4));
        let (dtype, shape): (_, Vec<usize>) = (value.dtype?, value.shape.iter().flatten().map(size).collect());
        dtype.bytes_for(&shape).filter(|&bytes| bytes <= MOST_INPUT_BYTES).map(|_| (dtype, shape))
    };
    let inputs = Inputs(script.inputs.iter().map(input).collect::<Option<_>>()?, RefCell::new(rng.fork()));
    let stage = script.trace(Start::Model, &Default::default(), NoDevice.features(), &inputs).ok()?;
    Some(Schedule::new(&stage, true, Some(ChainLimits { widest: 192, step: 1, fewest_rows: 0 })))
}
