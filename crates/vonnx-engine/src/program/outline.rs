//! A stage at one set of sizes: its dispatches, its buffers, and the plan that orders and places them.

use std::sync::Arc;

use vonnx_gpu::Shader;
use vonnx_ir::primitive::{Op, PrimitiveId};
use vonnx_kernels::generated::element_bytes;
use vonnx_kernels::{Launch, Launches, Preparation, Prepares, operand};
use vonnx_plan::{Buffer, Home, Plan, Step};

use crate::traced::Trace;
use crate::{Error, Executable, Result};

/// Kernels load 16 bytes at a time.
const LITERAL_ALIGNMENT: usize = 16;

// A rough model of time, for spreading steps over streams.
const DISPATCH_NANOS: u64 = 2000;
const BYTES_PER_NANO: u64 = 500;

/// A step of this much work takes far longer than a barrier.
const LONG_STEP: u64 = 1 << 32;
const UNCACHED_BYTES: u64 = 32 << 20;

/// Where a buffer's bytes come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Weight(usize),
    /// An index into [`Outline::prepared`].
    Prepared(usize),
    Slot(usize),
    Export(usize),
    /// At this offset among the literals.
    Literal(u64),
    Scratch,
}

/// One phase of a kernel: dispatches that need the phase before, but not each other. It is a step of the plan.
#[derive(Clone, Copy)]
pub(crate) struct Phase {
    pub kernel: usize,
    /// An index into [`Outline::launches`].
    source: usize,
    index: usize,
    /// Where the buffers that its slots stand for start in [`Outline::slots`].
    pub slots: usize,
    pub picks_weights: bool,
}

pub(crate) struct Outline {
    pub symbols: Vec<i64>,
    /// The exports that lie on the inputs that they start as copies of.
    pub in_place: Vec<usize>,
    pub buffers: Vec<Buffer>,
    pub origins: Vec<Origin>,
    /// The primitive that each buffer holds, or whose workspace it is.
    pub owners: Vec<PrimitiveId>,
    pub steps: Vec<Step>,
    pub phases: Vec<Phase>,
    /// Duplicate kernels share theirs.
    launches: Vec<Launches>,
    /// The weights that are kept in a prepared form, each with what makes that.
    pub prepared: Vec<(usize, Arc<Preparation>)>,
    /// For each of `launches`, the work of its main phase and of each other one.
    estimates: Vec<[vonnx_gpu::Work; 2]>,
    pub slots: Vec<usize>,
    /// For each of `launches`, the slots of the tables that it only looks up, with the work of that.
    lookups: Vec<Vec<(usize, u64)>>,
    pub literals: Vec<u8>,
    pub exports: usize,
    pub plan: Plan,
}

impl Outline {
    pub fn new(executable: &Executable, trace: &Trace, symbols: &[i64], in_place: &[usize]) -> Result<Outline> {
        let (stage, context) = (&trace.stage, &executable.context);
        let kernels = trace.generators.len();
        let mut outline = Outline {
            symbols: symbols.to_vec(),
            in_place: in_place.to_vec(),
            buffers: Vec::with_capacity(3 * kernels),
            origins: Vec::with_capacity(3 * kernels),
            owners: Vec::with_capacity(3 * kernels),
            steps: Vec::with_capacity(kernels),
            phases: Vec::with_capacity(kernels),
            launches: Vec::new(),
            prepared: Vec::new(),
            estimates: Vec::new(),
            lookups: Vec::new(),
            slots: Vec::with_capacity(6 * kernels),
            literals: Vec::new(),
            exports: stage.exports.len(),
            plan: Plan::default(),
        };
        let mut known = vec![None; stage.primitives.len()];
        for (index, export) in stage.exports.iter().enumerate() {
            let home = stage.home(export.id);
            known[home.0] = Some(outline.add_primitive(trace, home, Some(Origin::Export(index)), None));
        }
        // The exports are the first buffers.
        in_place.iter().for_each(|&index| outline.buffers[index].home = Home::State);
        let mut firsts: Vec<Phase> = Vec::with_capacity(kernels);
        // One for each of `launches`.
        let mut preparations = Vec::new();
        for (kernel, generator) in trace.generators.iter().enumerate() {
            let (root, original) = (trace.schedule.kernels[kernel].root, trace.originals[kernel]);
            let earlier = firsts.get(original).copied();
            let source = earlier.map_or(outline.launches.len(), |earlier| earlier.source);
            if earlier.is_none() {
                let instruction = executable.script.instructions.get(stage.primitives[root.0].origin);
                let failed = |cause: String| {
                    Error::Model(instruction.map_or(String::new(), |found| found.node.describe() + ": ") + &cause)
                };
                let mut launches = generator.launches(trace.source(kernel, context), symbols).map_err(failed)?;
                preparations.push(launches.take_preparation(operand(generator.operands.len())).map(Arc::new));
                outline.estimates.push(trace.source(kernel, context).work(symbols, launches.phases.len()));
                let lookup = |(&id, slot): (&PrimitiveId, _)| {
                    Some((slot, trace.source(kernel, context).lookup_work(symbols, id)?))
                };
                outline.lookups.push(generator.operands.iter().zip(operand(0) as usize..).filter_map(lookup).collect());
                outline.launches.push(launches);
            }
            let picks_weights = trace.source(kernel, context).picks_weights();
            let phase = Phase { kernel, source, index: 0, slots: outline.slots.len(), picks_weights };
            for (slot, id) in [Some(&root), None].into_iter().chain(generator.operands.iter().map(Some)).enumerate() {
                let buffer = match id.map(|id| stage.home(*id)) {
                    Some(id) => *known[id.0].get_or_insert_with(|| {
                        let size = earlier.map(|earlier| outline.buffers[outline.slots[earlier.slots + slot]].size);
                        outline.add_primitive(trace, id, None, size)
                    }),
                    None => outline.add_buffer(root, outline.launches[source].workspace_bytes, Origin::Scratch),
                };
                outline.slots.push(buffer);
            }
            if let Some(preparation) = &preparations[source] {
                let Op::Weight(weight) = stage.primitives[stage.home(generator.operands[preparation.operand]).0].op
                else {
                    return Err(Error::internal("a kernel keeps a form of what is no weight"));
                };
                outline.add_prepared(root, weight, preparation.clone());
            }
            firsts.push(phase);
            if outline.buffers[outline.slots[phase.slots]].home == Home::State {
                // This is the copy, whose result is in place already.
                continue;
            }
            let written = stage.primitives[root.0].op.written_operands();
            let written: Vec<usize> = written.iter().filter_map(|view| known[view.id().0]).collect();
            outline.add_steps(phase, trace.source(original, context).works_in_result(), &written);
        }
        let streams = context.stream.options().lanes;
        outline.plan = vonnx_plan::plan(&outline.buffers, &outline.steps, streams).map_err(Error::internal)?;
        // The plan has no room for what no step declares, so a kernel that used it would write over other scratch.
        let mut places = outline.buffers.iter().zip(&outline.plan.offsets);
        if places.any(|(buffer, offset)| buffer.home == Home::Scratch && offset.is_none()) {
            return Err(Error::internal("a kernel has scratch memory that none of its steps declares"));
        }
        outline.part_large_steps();
        if cfg!(debug_assertions) || context.device.is_audited() {
            vonnx_plan::verify(&outline.buffers, &outline.steps, &outline.plan).map_err(Error::internal)?;
        }
        Ok(outline)
    }

    /// Workgroups that start together read the same lines at the same time. Those of a kernel that starts as another
    /// one ends do not, and then may each read from memory whatever is too large to stay in the cache.
    fn part_large_steps(&mut self) {
        for position in 1..self.plan.order.len() {
            let step = self.plan.order[position].step;
            let is_long = self.estimate(&self.phases[step]).least >= LONG_STEP;
            let is_large = |&buffer: &usize| self.buffers[buffer].size >= UNCACHED_BYTES;
            self.plan.order[position].barrier_before |= is_long && self.steps[step].reads.iter().any(is_large);
        }
    }

    pub fn launches(&self, phase: &Phase) -> &[Launch] {
        &self.launches[phase.source].phases[phase.index]
    }

    /// Of each dispatch, in the plan's order, and then of the preparations.
    pub fn shaders(&self) -> Vec<Arc<Shader>> {
        let launches = self.plan.order.iter().flat_map(|scheduled| self.launches(&self.phases[scheduled.step]));
        let preparing = self.prepared.iter().map(|(_, preparation)| &preparation.launch);
        launches.chain(preparing).map(|launch| launch.shader.clone()).collect()
    }

    pub fn estimate(&self, phase: &Phase) -> vonnx_gpu::Work {
        self.estimates[phase.source][usize::from(phase.index != self.main_phase(phase))]
    }

    fn main_phase(&self, phase: &Phase) -> usize {
        self.launches[phase.source].prepares.map_or(0, |_| 1)
    }

    /// The buffers that a phase only looks up, each with the work of that.
    pub fn lookups(&self, phase: &Phase) -> impl Iterator<Item = (usize, u64)> {
        self.lookups[phase.source].iter().map(|&(slot, work)| (self.slots[phase.slots + slot], work))
    }

    /// The name of the kernel's variant.
    pub fn label(&self, phase: &Phase) -> &str {
        &self.launches[phase.source].label
    }

    /// `size` is given if a duplicate has worked it out.
    fn add_primitive(&mut self, trace: &Trace, id: PrimitiveId, origin: Option<Origin>, size: Option<u64>) -> usize {
        let primitive = &trace.stage.primitives[id.0];
        let bytes = element_bytes(primitive.dtype);
        let origin = origin.unwrap_or_else(|| match &primitive.op {
            Op::Weight(index) => Origin::Weight(*index),
            Op::Input(slot) => Origin::Slot(*slot),
            Op::Literal(elements) => {
                let offset = self.literals.len().next_multiple_of(LITERAL_ALIGNMENT);
                self.literals.resize(offset, 0);
                self.literals.extend(elements.iter().flat_map(|each| each.to_bytes(primitive.dtype, &self.symbols)));
                Origin::Literal(offset as u64)
            }
            _ => Origin::Scratch,
        });
        let size = size.unwrap_or_else(|| (primitive.count.eval(&self.symbols) as u64).saturating_mul(bytes));
        self.add_buffer(id, size, origin)
    }

    /// Adds it as the kernel's last operand.
    fn add_prepared(&mut self, owner: PrimitiveId, weight: usize, preparation: Arc<Preparation>) {
        let buffer = self.add_buffer(owner, preparation.bytes, Origin::Prepared(self.prepared.len()));
        self.prepared.push((weight, preparation));
        self.slots.push(buffer);
    }

    fn add_buffer(&mut self, owner: PrimitiveId, size: u64, origin: Origin) -> usize {
        let home = match origin {
            Origin::Weight(_) | Origin::Prepared(_) => Home::Weight,
            Origin::Slot(_) | Origin::Literal(_) => Home::Input,
            Origin::Export(_) => Home::Output,
            Origin::Scratch => Home::Scratch,
        };
        self.buffers.push(Buffer { size, home });
        self.origins.push(origin);
        self.owners.push(owner);
        self.buffers.len() - 1
    }

    /// Each phase but the last writes the workspace, and each but the first reads it. A lone phase has it to itself.
    /// With `works_in_result`, each writes both the workspace and the result, and each but the first reads both.
    /// Each writes the operands in `written`.
    fn add_steps(&mut self, first: Phase, works_in_result: bool, written: &[usize]) {
        let count = self.launches[first.source].phases.len();
        let [result, workspace, ref operands @ ..] = self.slots[first.slots..] else { unreachable!("it has both") };
        let carriers: &[usize] = if works_in_result { &[result, workspace] } else { &[workspace] };
        for index in 0..count {
            let prepared = self.launches[first.source].prepares.filter(|_| index == 0);
            let operands = prepared.map_or(operands, |Prepares { operand, .. }| &operands[operand..=operand]);
            let mut reads: Vec<usize> =
                operands.iter().chain(if index > 0 { carriers } else { &[] }).copied().collect();
            let own = if index + 1 == count && !works_in_result { std::slice::from_ref(&result) } else { carriers };
            let lone_workspace = (count == 1 && !works_in_result).then_some(&workspace);
            let mut writes: Vec<usize> = own.iter().chain(written).chain(lone_workspace).copied().collect();
            reads.retain(|&buffer| self.buffers[buffer].size > 0);
            writes.retain(|&buffer| self.buffers[buffer].size > 0);
            let traffic = reads.iter().chain(&writes).map(|&buffer| self.buffers[buffer].size / BYTES_PER_NANO);
            self.steps.push(Step { cost: traffic.fold(DISPATCH_NANOS, u64::saturating_add), reads, writes });
            self.phases.push(Phase { index, ..first });
        }
    }
}
