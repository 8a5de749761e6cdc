//! What a run did, for `vonnx explain` and profiles.

use vonnx_ir::primitive::PrimitiveId;
use vonnx_ir::trace::Script;

use crate::program::Outline;
use crate::variant::Variant;

#[derive(Clone, Debug)]
pub struct Report {
    pub segments: Vec<SegmentReport>,
    pub weight_bytes: u64,
}

/// One stage.
#[derive(Clone, Debug)]
pub struct SegmentReport {
    pub steps: Vec<StepReport>,
    pub barriers: usize,
    pub scratch_bytes: u64,
    pub live_peak_bytes: u64,
    pub memory_svg: String,
}

/// One kernel.
#[derive(Clone, Debug)]
pub struct StepReport {
    pub kernel: String,
    /// The name of the last node that it computes.
    pub name: String,
    /// The operator of each node that it computes.
    pub nodes: Vec<String>,
    pub fusions: Vec<&'static str>,
    pub dispatches: usize,
    pub gpu_nanos: u64,
}

impl SegmentReport {
    pub(crate) fn new(script: &Script, variant: &Variant, outline: &Outline, step_nanos: &[u64]) -> SegmentReport {
        let (primitives, plan) = (&variant.stage.primitives, &outline.plan);
        let name = |id: &PrimitiveId| {
            script.instructions.get(primitives[id.0].origin).map_or(String::new(), |found| found.node.name.clone())
        };
        let (mut steps, mut rows) = (Vec::new(), vec![None; variant.generators.len()]);
        for (scheduled, nanos) in plan.order.iter().zip(step_nanos) {
            let work = &outline.work[scheduled.step];
            let row = *rows[work.kernel].get_or_insert_with(|| {
                let kernel = &variant.schedule.kernels[work.kernel];
                let mut origins: Vec<usize> = kernel.members().map(|id| primitives[id.0].origin).collect();
                origins.sort_unstable();
                origins.dedup();
                let instructions = origins.into_iter().filter_map(|origin| script.instructions.get(origin));
                steps.push(StepReport {
                    kernel: outline.label(work).to_owned(),
                    name: name(&kernel.root),
                    nodes: instructions.map(|instruction| instruction.node.op_type.clone()).collect(),
                    fusions: kernel.patterns(primitives),
                    dispatches: 0,
                    gpu_nanos: 0,
                });
                steps.len() - 1
            });
            steps[row].dispatches += outline.launches(work).len();
            steps[row].gpu_nanos += nanos;
        }
        let names: Vec<String> = outline.owners.iter().map(name).collect();
        SegmentReport {
            steps,
            barriers: plan.order.iter().filter(|scheduled| scheduled.barrier_before).count(),
            scratch_bytes: plan.scratch_bytes,
            live_peak_bytes: plan.live_peak_bytes,
            memory_svg: vonnx_plan::svg(&outline.buffers, &outline.steps, plan, &names),
        }
    }
}
