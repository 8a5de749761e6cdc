//! A model that is ready to run.

use parking_lot::Mutex;
use vonnx_gpu::side_by_side;
use vonnx_ir::trace::{Script, Start, Weight};
use vonnx_ir::{Graph, Value, ops};

use crate::host_memory::HostMemory;
use crate::program::PreparedWeights;
use crate::proofs::Unproved;
use crate::run::Run;
use crate::seeds::Seeds;
use crate::sequences::Sequences;
use crate::sharing::bytes_by_place;
use crate::tensor::Placer;
use crate::trace_cache::TraceCache;
use crate::{Call, Context, Error, Place, Report, Result, Tensor, ahead, inputs, weights};

/// With this many elements of weights, the compiler has time to work while they are uploaded.
const LONG_UPLOAD: usize = 1 << 21;

/// Any number of threads may run it at once.
pub struct Executable {
    pub(crate) script: Script,
    pub(crate) weights: Vec<vonnx_gpu::Weight>,
    pub(crate) prepared: PreparedWeights,
    pub(crate) traces: TraceCache,
    pub(crate) seeds: Seeds,
    pub(crate) host_memory: HostMemory,
    pub(crate) context: Context,
    /// Its runs, while they are noted for tuning.
    pub(crate) calls: Option<Mutex<Vec<Call>>>,
}

impl Executable {
    /// Packs and uploads the weights, and keeps none of the graph's memory.
    pub fn new(mut graph: Graph, context: &Context) -> Result<Executable> {
        if let Some((node, reason)) = ops::infer_types(&mut graph, &context.features()).first() {
            return Err(Error::Model(format!("vonnx cannot run {node}: {reason}")));
        }
        let (script, weights) = Script::new(graph, context).map_err(Error::Model)?;
        Executable::from_script(script, weights, context)
    }

    pub(crate) fn from_script(script: Script, weights: Vec<Weight>, context: &Context) -> Result<Executable> {
        let is_large = weights.iter().map(|weight| weight.source().count()).sum::<usize>() >= LONG_UPLOAD;
        let bytes = weights.iter().map(Weight::source).filter_map(|tensor| tensor.dtype().bytes_for(tensor.shape()));
        let keeps_prepared = PreparedWeights::have_room(&context.allocator, bytes.sum::<usize>() as u64);
        let mut executable = Executable {
            script,
            weights: Vec::new(),
            prepared: PreparedWeights::default(),
            traces: TraceCache::new(),
            seeds: Seeds::new(),
            host_memory: HostMemory::default(),
            context: context.for_executable(Unproved::Presume, keeps_prepared)?,
            calls: None,
        };
        let load = || -> Result<_> {
            Ok((context.for_executable(Unproved::Try, keeps_prepared)?, weights::upload_all(weights, context)?))
        };
        let (proved, weights) =
            if is_large { side_by_side(load, || ahead::compile_first_stage(&executable)).0 } else { load() }?;
        if proved.target.capabilities != executable.context.target.capabilities {
            executable.traces = TraceCache::new();
        }
        Ok(Executable { weights, context: proved, ..executable })
    }

    pub fn inputs(&self) -> &[Value] {
        &self.script.inputs
    }

    pub fn outputs(&self) -> &[Value] {
        &self.script.outputs
    }

    /// Runs to the end. `place` is asked once where each output is to go.
    pub fn run(&self, inputs: Vec<Tensor>, place: &mut Placer) -> Result<Vec<Tensor>> {
        let inputs = inputs::prepare(&self.script, inputs)?;
        let mut run = |inputs| {
            Run::new(self, inputs, &Sequences::default(), None)
                .finish(Start::Model, place)
                .inspect(|_| self.context.warn_of_spills())
        };
        let Some(calls) = &self.calls else { return run(inputs) };
        let outputs = run(inputs.clone())?;
        calls.lock().push(Call { inputs, outputs: outputs.clone() });
        Ok(outputs)
    }

    /// Runs once, and reports each kernel with its time, and the plan for memory.
    pub fn inspect(&self, inputs: Vec<Tensor>) -> Result<Report> {
        Ok(self.run_inspected(inputs, &mut |_, _, _| Ok(Place::Device))?.1)
    }

    /// Both [`run`](Self::run) and [`inspect`](Self::inspect).
    pub fn run_inspected(&self, inputs: Vec<Tensor>, place: &mut Placer) -> Result<(Vec<Tensor>, Report)> {
        let inputs = inputs::prepare(&self.script, inputs)?;
        let mut stages = Vec::new();
        let outputs = Run::new(self, inputs, &Sequences::default(), Some(&mut stages)).finish(Start::Model, place)?;
        self.context.warn_of_spills();
        let [on_gpu, spilled_bytes] = bytes_by_place(&[self.weights.clone(), self.prepared.alive()].concat());
        let weight_bytes = on_gpu + spilled_bytes;
        Ok((outputs, Report { stages, weight_bytes, spilled_bytes, misses: self.script.misses.clone() }))
    }
}
