//! A stage at one set of sizes, recorded so that it can be replayed on any buffers.

mod outline;
mod prepared;

use std::sync::atomic::{AtomicU64, Ordering};

use vonnx_gpu::{Binding, Dispatch, Recording, Region, RunReport, Spares, Step};
use vonnx_ir::builder::SEED_SLOT;

use crate::cache::Footprint;
use crate::{Context, Executable, Result, Tensor};
pub(crate) use outline::Outline;
use outline::{Origin, Phase};
pub(crate) use prepared::PreparedWeights;

/// For the driver's command pool and descriptors.
const BYTES_PER_RECORDING: usize = 64 << 10;
const BYTES_PER_DISPATCH: usize = 1 << 10;

static RECORDINGS: AtomicU64 = AtomicU64::new(0);

/// How many programs the process has recorded, for tests.
pub fn recordings() -> u64 {
    RECORDINGS.load(Ordering::Relaxed)
}

/// Its slots are the weights that it reads, the blocks of scratch, the literals, the exports, and the run's slots that it reads.
pub(crate) struct Program {
    pub symbols: Vec<i64>,
    pub in_place: Vec<usize>,
    recording: Recording,
    scratch_blocks: Vec<u64>,
    literals: Vec<u8>,
    inputs: Vec<usize>,
    dispatches: usize,
}

impl Footprint for Program {
    fn bytes(&self) -> usize {
        BYTES_PER_RECORDING + self.dispatches * BYTES_PER_DISPATCH + self.literals.len()
    }
}

impl Program {
    pub fn new(mut outline: Outline, executable: &Executable) -> Result<Program> {
        RECORDINGS.fetch_add(1, Ordering::Relaxed);
        let device = &executable.context.device;
        let (mut weights, mut inputs) = (Vec::new(), Vec::new());
        let mut used = vec![false; outline.buffers.len()];
        outline.steps.iter().flat_map(|step| &step.reads).for_each(|&buffer| used[buffer] = true);
        // One request, so that whatever is new compiles in parallel.
        let mut pipelines = device.pipelines(&outline.shaders())?.into_iter();
        let prepared = executable.prepared.get(executable, &outline.prepared)?;
        let scratch =
            prepared.len() + outline.origins.iter().filter(|origin| matches!(origin, Origin::Weight(_))).count();
        let blocks = vonnx_plan::split(&outline.buffers, &outline.plan, executable.context.allocator.largest());
        let literals = scratch + blocks.sizes.len();
        let place = |(buffer, origin): (usize, &Origin)| {
            let (slot, offset) = match *origin {
                Origin::Weight(index) => {
                    weights.push(executable.weights[index].clone());
                    (weights.len() - 1, 0)
                }
                Origin::Prepared(index) => {
                    weights.push(prepared[index].clone());
                    (weights.len() - 1, 0)
                }
                Origin::Scratch => (scratch + blocks.places[buffer].0, blocks.places[buffer].1),
                Origin::Literal(offset) => (literals, offset),
                Origin::Export(index) => (literals + 1 + index, 0),
                Origin::Slot(_) if !used[buffer] => (scratch, 0),
                Origin::Slot(slot) => {
                    inputs.push(slot);
                    (literals + outline.exports + inputs.len(), 0)
                }
            };
            Region { slot: slot as u32, offset, len: outline.buffers[buffer].size }
        };
        let regions: Vec<Region> = outline.origins.iter().enumerate().map(place).collect();

        let (order, dispatch_count) = (std::mem::take(&mut outline.plan.order), pipelines.len() - prepared.len());
        let mut dispatches = |phase: &Phase| {
            let bind = |(launch, pipeline): (&vonnx_kernels::Launch, _)| {
                let mut args = launch.args.clone();
                args.relocate(|slot| {
                    let region = regions[outline.slots[phase.slots + slot as usize]];
                    (region.slot, region.offset)
                });
                Dispatch { pipeline, grid: launch.grid, args }
            };
            outline.launches(phase).iter().zip(&mut pipelines).map(bind).collect()
        };
        let touched = |buffers: &[usize]| buffers.iter().map(|&buffer| regions[buffer]).collect();
        let step = |scheduled: vonnx_plan::Scheduled| Step {
            dispatches: dispatches(&outline.phases[scheduled.step]),
            custom: None,
            work: outline.estimate(&outline.phases[scheduled.step]),
            picks_weights: outline.phases[scheduled.step].picks_weights,
            lookups: (outline.lookups(&outline.phases[scheduled.step]))
                .map(|(buffer, work)| (regions[buffer].slot, work))
                .collect(),
            reads: touched(&outline.steps[scheduled.step].reads),
            writes: touched(&outline.steps[scheduled.step].writes),
            lane: scheduled.stream,
            barrier_before: scheduled.barrier_before,
            waits_for: scheduled.waits_for,
        };
        Ok(Program {
            recording: Recording::with_weights(device, weights, order.into_iter().map(step).collect())?,
            scratch_blocks: blocks.sizes,
            symbols: outline.symbols,
            in_place: outline.in_place,
            literals: outline.literals,
            inputs,
            dispatches: dispatch_count,
        })
    }

    pub fn run<'a>(
        &'a self,
        context: &Context,
        tensor_in: impl Fn(usize) -> Option<&'a Tensor>,
        seed: &'a [u8],
        exports: impl Iterator<Item = Binding<'a>>,
        profile: bool,
        spares: &mut Spares,
    ) -> Result<RunReport> {
        let tensor = |slot: usize| match tensor_in(slot).expect("a slot is kept while a stage may read it") {
            Tensor::Host(tensor) => Binding::HostIn(tensor.data()),
            Tensor::Device(tensor) => Binding::Device(tensor.buffer()),
        };
        let input = |&slot: &usize| if slot == SEED_SLOT { Binding::HostIn(seed) } else { tensor(slot) };
        let own = self.scratch_blocks.iter().copied().map(Binding::Scratch).chain([Binding::HostIn(&self.literals)]);
        let mut bindings: Vec<Binding> = own.chain(exports).chain(self.inputs.iter().map(input)).collect();
        Ok(self.recording.run_with(&context.stream, &context.allocator, &mut bindings, profile, spares)?)
    }
}
