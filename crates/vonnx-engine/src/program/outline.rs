//! A stage at one set of sizes: its dispatches, its buffers, and the plan that orders and places them.

use vonnx_ir::primitive::{Op, PrimitiveId};
use vonnx_kernels::Launch;
use vonnx_kernels::generated::element_bytes;
use vonnx_plan::{Buffer, Home, Plan, Step};

use crate::variant::Variant;
use crate::{Error, Executable, Result};

/// Kernels load 16 bytes at a time.
const LITERAL_ALIGNMENT: usize = 16;

// A rough model of time, for spreading steps over streams.
const DISPATCH_NANOS: u64 = 2000;
const BYTES_PER_NANO: u64 = 500;

/// Where a buffer's bytes come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Weight(usize),
    Slot(usize),
    Export(usize),
    /// At this offset among the literals.
    Literal(u64),
    Scratch,
}

/// The dispatches of one step. Their slots stand for `buffers`.
pub(crate) struct Work {
    pub kernel: usize,
    pub launches: Vec<Launch>,
    pub buffers: Vec<usize>,
}

pub(crate) struct Outline {
    pub symbols: Vec<i64>,
    pub buffers: Vec<Buffer>,
    pub origins: Vec<Origin>,
    /// The primitive that each buffer holds, or whose workspace it is.
    pub owners: Vec<PrimitiveId>,
    pub steps: Vec<Step>,
    pub work: Vec<Work>,
    /// The name of each kernel's variant.
    pub labels: Vec<String>,
    pub literals: Vec<u8>,
    pub exports: usize,
    pub plan: Plan,
}

impl Outline {
    pub fn new(executable: &Executable, variant: &Variant, symbols: &[i64]) -> Result<Outline> {
        let (stage, context) = (&variant.stage, &executable.context);
        let mut outline = Outline {
            symbols: symbols.to_vec(),
            buffers: Vec::new(),
            origins: Vec::new(),
            owners: Vec::new(),
            steps: Vec::new(),
            work: Vec::new(),
            labels: Vec::new(),
            literals: Vec::new(),
            exports: stage.exports.len(),
            plan: Plan::default(),
        };
        let mut known = vec![None; stage.primitives.len()];
        for (index, export) in stage.exports.iter().enumerate() {
            known[export.id.0] = Some(outline.add_primitive(variant, export.id, Some(Origin::Export(index))));
        }
        for (kernel, generator) in variant.generators.iter().enumerate() {
            let root = variant.schedule.kernels[kernel].root;
            let node = &executable.script.instructions.get(stage.primitives[root.0].origin).map(|found| &found.node);
            let failed =
                |cause: String| Error::Model(node.map_or(String::new(), |node| node.describe() + ": ") + &cause);
            let launches = generator.launches(variant.source(kernel, context), symbols).map_err(failed)?;
            let mut buffer_of =
                |id: &PrimitiveId| *known[id.0].get_or_insert_with(|| outline.add_primitive(variant, *id, None));
            let (result, operands) = (buffer_of(&root), generator.operands.iter().map(buffer_of).collect::<Vec<_>>());
            let workspace = outline.add_buffer(root, launches.workspace_bytes, Origin::Scratch);
            let works_in_result = variant.source(kernel, context).works_in_result();
            outline.add_steps(kernel, launches.stages, [result, workspace], &operands, works_in_result);
            outline.labels.push(launches.label);
        }
        let streams = context.stream.options().lanes;
        outline.plan = vonnx_plan::plan(&outline.buffers, &outline.steps, streams).map_err(Error::internal)?;
        if cfg!(debug_assertions) || context.device.is_audited() {
            vonnx_plan::verify(&outline.buffers, &outline.steps, &outline.plan).map_err(Error::internal)?;
        }
        Ok(outline)
    }

    fn add_primitive(&mut self, variant: &Variant, id: PrimitiveId, origin: Option<Origin>) -> usize {
        let primitive = &variant.stage.primitives[id.0];
        let bytes = element_bytes(primitive.dtype);
        let origin = origin.unwrap_or_else(|| match &primitive.op {
            Op::Weight(index) => Origin::Weight(*index),
            Op::Input(slot) => Origin::Slot(*slot),
            Op::Literal(elements) => {
                let offset = self.literals.len().next_multiple_of(LITERAL_ALIGNMENT);
                self.literals.resize(offset, 0);
                for element in elements.iter() {
                    let bits = element.to_bits(primitive.dtype, &self.symbols);
                    self.literals.extend_from_slice(&bits.to_le_bytes()[..bytes as usize]);
                }
                Origin::Literal(offset as u64)
            }
            _ => Origin::Scratch,
        });
        self.add_buffer(id, (primitive.count.eval(&self.symbols) as u64).saturating_mul(bytes), origin)
    }

    fn add_buffer(&mut self, owner: PrimitiveId, size: u64, origin: Origin) -> usize {
        let home = match origin {
            Origin::Weight(_) => Home::Weight,
            Origin::Slot(_) | Origin::Literal(_) => Home::Input,
            Origin::Export(_) => Home::Output,
            Origin::Scratch => Home::Scratch,
        };
        self.buffers.push(Buffer { size, home });
        self.origins.push(origin);
        self.owners.push(owner);
        self.buffers.len() - 1
    }

    /// Each stage but the last writes the workspace, and each but the first reads it.
    /// With `works_in_result`, each writes both the workspace and the result, and each but the first reads both.
    fn add_steps(
        &mut self,
        kernel: usize,
        stages: Vec<Vec<Launch>>,
        [result, workspace]: [usize; 2],
        operands: &[usize],
        works_in_result: bool,
    ) {
        let count = stages.len();
        let carriers: &[usize] = if works_in_result { &[result, workspace] } else { &[workspace] };
        for (index, launches) in stages.into_iter().enumerate() {
            let mut reads: Vec<usize> =
                operands.iter().chain(if index > 0 { carriers } else { &[] }).copied().collect();
            let mut writes = if index + 1 == count && !works_in_result { vec![result] } else { carriers.to_vec() };
            reads.retain(|&buffer| self.buffers[buffer].size > 0);
            writes.retain(|&buffer| self.buffers[buffer].size > 0);
            let traffic = reads.iter().chain(&writes).map(|&buffer| self.buffers[buffer].size / BYTES_PER_NANO);
            self.steps.push(Step {
                cost: traffic.fold(DISPATCH_NANOS, u64::saturating_add),
                reads,
                writes,
                in_place: None,
            });
            self.work.push(Work { kernel, launches, buffers: [&[result, workspace], operands].concat() });
        }
    }
}
