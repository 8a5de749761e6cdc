//! What a run did, for `vonnx explain` and profiles.

use std::collections::HashMap;
use std::sync::Arc;

use vonnx_ir::Miss;
use vonnx_ir::primitive::PrimitiveId;
use vonnx_kernels::generated::Source;
use vonnx_kernels::tuning::Problem;

use crate::Executable;
use crate::program::Outline;
use crate::traced::Trace;

#[derive(Clone, Debug)]
pub struct Report {
    pub stages: Vec<StageReport>,
    pub weight_bytes: u64,
    /// The part of `weight_bytes` that is in the host's memory.
    pub spilled_bytes: u64,
    /// The passes that did not apply, each with its node.
    pub misses: Vec<(String, Miss)>,
}

/// One stage.
#[derive(Clone, Debug)]
pub struct StageReport {
    pub kernels: Vec<KernelReport>,
    pub barriers: usize,
    pub scratch_bytes: u64,
    pub live_peak_bytes: u64,
    pub memory_svg: String,
    /// Its primitives and kernels, as text.
    pub ir: String,
    /// The patterns that did not apply, each with its node.
    pub misses: Vec<(String, Miss)>,
}

/// One kernel.
#[derive(Clone, Debug)]
pub struct KernelReport {
    pub kernel: String,
    /// The name of the last node that it computes.
    pub name: String,
    /// The operator of each node that it computes.
    pub nodes: Vec<String>,
    pub fusions: Vec<&'static str>,
    pub dispatches: usize,
    pub gpu_nanos: u64,
    /// What tuning could choose for it.
    pub problem: Option<Arc<Problem>>,
    /// No barrier parts it from some other kernel.
    pub(crate) overlaps: bool,
}

impl StageReport {
    pub(crate) fn new(executable: &Executable, trace: &Trace, outline: &Outline, step_nanos: &[u64]) -> StageReport {
        let (script, primitives, plan) = (&executable.script, &trace.stage.primitives, &outline.plan);
        let mut problems = HashMap::new();
        let survey = |kernel: usize| {
            let (source, generator) = (trace.source(kernel, &executable.context), &trace.generators[kernel]);
            let problem =
                source.target.survey(|target| drop(generator.launches(Source { target, ..source }, &outline.symbols)));
            problem.map(Arc::new)
        };
        let name = |id: &PrimitiveId| {
            script.instructions.get(primitives[id.0].origin).map_or(String::new(), |found| found.node.name.clone())
        };
        let (mut kernels, mut rows) = (Vec::new(), vec![None; trace.generators.len()]);
        for (position, (scheduled, nanos)) in plan.order.iter().zip(step_nanos).enumerate() {
            let phase = &outline.phases[scheduled.step];
            let row = *rows[phase.kernel].get_or_insert_with(|| {
                let kernel = &trace.schedule.kernels[phase.kernel];
                let mut origins: Vec<usize> = kernel.members().map(|id| primitives[id.0].origin).collect();
                origins.sort_unstable();
                origins.dedup();
                let instructions = origins.into_iter().filter_map(|origin| script.instructions.get(origin));
                kernels.push(KernelReport {
                    kernel: outline.label(phase).to_owned(),
                    name: name(&kernel.root),
                    nodes: instructions.map(|instruction| instruction.node.op_type.clone()).collect(),
                    fusions: kernel.names(primitives),
                    dispatches: 0,
                    gpu_nanos: 0,
                    problem: problems
                        .entry(trace.originals[phase.kernel])
                        .or_insert_with(|| survey(phase.kernel))
                        .clone(),
                    overlaps: false,
                });
                kernels.len() - 1
            });
            kernels[row].dispatches += outline.launches(phase).len();
            kernels[row].gpu_nanos += nanos;
            let joins_last = |at: usize| at > 0 && plan.order.get(at).is_some_and(|step| !step.barrier_before);
            kernels[row].overlaps |= joins_last(position) || joins_last(position + 1);
        }
        let names: Vec<String> = outline.owners.iter().map(name).collect();
        let label = |kernel: usize| rows[kernel].map_or("", |row: usize| &kernels[row].kernel);
        let misses = trace.stage.misses.iter().chain(&trace.schedule.misses);
        let located =
            |(origin, miss): &(usize, Miss)| Some((script.instructions.get(*origin)?.node.describe(), miss.clone()));
        StageReport {
            misses: misses.filter_map(located).collect(),
            ir: vonnx_ir::print::stage(script, &trace.stage, &trace.schedule, label),
            kernels,
            barriers: plan.order.iter().filter(|scheduled| scheduled.barrier_before).count(),
            scratch_bytes: plan.scratch_bytes,
            live_peak_bytes: plan.live_peak_bytes,
            memory_svg: vonnx_plan::svg(&outline.buffers, &outline.steps, plan, &names),
        }
    }
}
