//! How a model runs at given shapes.

use std::time::Duration;

/// What [`Session::explain`](crate::Session::explain) found. Kernel names and plans may change between versions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The run's submissions to the GPU, in order. A size that depends on data ends one and starts the next.
    pub segments: Vec<Segment>,
    /// The memory that the model's weights take.
    pub weight_bytes: u64,
    /// The part of `weight_bytes` that is in host memory, because the GPU has no room for it.
    pub spilled_bytes: u64,
    /// The fusions that nearly applied. They may be why a model is slow.
    pub near_misses: Vec<NearMiss>,
}

/// A fusion that vonnx recognised but could not make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NearMiss {
    /// What it would have made, such as `attention`.
    pub fusion: String,
    /// Why it did not.
    pub reason: String,
    /// The node where it was, as messages describe it.
    pub node: String,
}

/// Work that is planned and submitted together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Segment {
    /// Its steps, in the order recorded.
    pub steps: Vec<Step>,
    /// How many barriers part them.
    pub barriers: usize,
    /// The GPU memory that it borrows for intermediate results.
    pub scratch_bytes: u64,
    /// The most bytes of intermediate results alive at once, which is the floor for `scratch_bytes`.
    pub live_peak_bytes: u64,
    /// An SVG picture of the intermediate results' places over time.
    pub memory_svg: String,
    /// Its primitives and kernels as text, for people to read. The notation may change between versions.
    pub ir: String,
}

/// One kernel, computing one or more of the model's nodes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The kernel and its variant.
    pub kernel: String,
    /// The name of the last node that it computes.
    pub node: String,
    /// The operators of the nodes that it computes.
    pub operators: Vec<String>,
    /// The patterns recognised among them, such as `LayerNorm`, `Gelu` and `Attention`.
    pub fusions: Vec<String>,
    /// How many dispatches it takes.
    pub dispatches: usize,
    /// Its time on the GPU, from timestamp queries.
    pub gpu_time: Duration,
}

impl Report {
    /// The steps of every segment, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.segments.iter().flat_map(|segment| &segment.steps)
    }

    /// The dispatches of every step.
    pub fn dispatches(&self) -> usize {
        self.steps().map(|step| step.dispatches).sum()
    }

    /// The most scratch memory that any segment borrows.
    pub fn scratch_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.scratch_bytes).max().unwrap_or(0)
    }

    /// The most bytes of intermediate results alive at once in any segment.
    pub fn live_peak_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.live_peak_bytes).max().unwrap_or(0)
    }

    pub(crate) fn from_engine(report: vonnx_engine::Report) -> Report {
        let step = |step: vonnx_engine::KernelReport| Step {
            kernel: step.kernel,
            node: step.name,
            operators: step.nodes,
            fusions: step.fusions.into_iter().map(String::from).collect(),
            dispatches: step.dispatches,
            gpu_time: Duration::from_nanos(step.gpu_nanos),
        };
        let segment = |segment: vonnx_engine::StageReport| Segment {
            steps: segment.kernels.into_iter().map(step).collect(),
            barriers: segment.barriers,
            scratch_bytes: segment.scratch_bytes,
            live_peak_bytes: segment.live_peak_bytes,
            memory_svg: segment.memory_svg,
            ir: segment.ir,
        };
        let miss = |(node, miss): (String, vonnx_ir::Miss)| NearMiss {
            fusion: miss.rewrite.into(),
            reason: miss.reason,
            node,
        };
        let of_segments = report.stages.iter().flat_map(|segment| segment.misses.clone());
        let near_misses = report.misses.into_iter().chain(of_segments).map(miss).collect();
        Report {
            segments: report.stages.into_iter().map(segment).collect(),
            weight_bytes: report.weight_bytes,
            spilled_bytes: report.spilled_bytes,
            near_misses,
        }
    }
}
