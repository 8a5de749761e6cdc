//! The threads that share a row, and how they combine their results.

use vonnx_ir::DType;
use vonnx_ir::primitive::Reduction;

use crate::generated::emitter::Emitter;
use crate::generated::functions::expression;
use crate::generated::magnitude::{Magnitude, shorter_form};
use crate::generated::types::scalar;

/// How many partial results a thread reads from shared memory in one step.
const FAN_IN: u64 = 8;

/// How a reduction takes in one more element.
#[derive(Clone, Copy)]
pub(super) struct Combiner {
    pub reduction: Reduction,
    pub dtype: DType,
    /// Of the elements.
    pub magnitude: Magnitude,
}

impl Combiner {
    pub fn accumulate(self, emitter: &mut Emitter, total: &str, element: String) {
        let (function, operands) = (self.reduction.function(), [total.to_owned(), element]);
        let of_total = if self.magnitude == Magnitude::Any { Magnitude::Any } else { Magnitude::Moderate };
        let combined = shorter_form(function, &[of_total, self.magnitude], &operands)
            .unwrap_or_else(|| expression(function, self.dtype, self.dtype, &operands));
        emitter.line(&format!("{total} = {combined};"));
    }
}

pub(super) struct Team {
    pub size: u64,
    /// In the workgroup.
    pub threads: u64,
    /// From one member's thread to the next.
    spacing: u64,
    /// Present if they exchange values by shuffles.
    pub subgroup_size: Option<u32>,
}

impl Team {
    /// With `interleaves`, neighbouring threads belong to neighbouring teams.
    pub fn new(emitter: &Emitter, size: u64, interleaves: bool) -> Team {
        let capabilities = &emitter.request.source.target.capabilities;
        let subgroup_size = (size > 1 && capabilities.subgroup_shuffle).then_some(capabilities.subgroup_size);
        let (threads, spacing) = if interleaves && size > 1 { (256, 256 / size) } else { (size.max(128), 1) };
        Team { size, threads, spacing, subgroup_size }
    }

    /// Declares `thread`, its `team` in the workgroup, and which `member` of that it is.
    pub fn declare(&self, emitter: &mut Emitter) {
        let by_subgroup = |size| format!("gl_SubgroupID * {size}u + gl_SubgroupInvocationID");
        let thread = self.subgroup_size.map_or("gl_LocalInvocationIndex".to_owned(), by_subgroup);
        let Team { size, spacing, .. } = self;
        let team = if *spacing > 1 { format!("thread % {spacing}u") } else { format!("thread / {size}u") };
        emitter.line(&format!("uint thread = {thread}, team = {team}, member = thread / {spacing}u % {size}u;"));
    }

    /// Leaves the whole team's results in each member's `totals`, the same bit for bit.
    pub fn combine(&self, emitter: &mut Emitter, combiner: Combiner, totals: &[String]) {
        let (dtype, end) = (combiner.dtype, self.size * self.spacing);
        // Shuffling wider types is an optional feature.
        let shuffled = self.subgroup_size.filter(|_| dtype.bits() <= 32).map_or(1, u64::from).min(end);
        let mut done = self.spacing;
        while done < shuffled {
            for total in totals {
                let other = emitter.variable(scalar(dtype), &format!("subgroupShuffleXor({total}, {done}u)"));
                combiner.accumulate(emitter, total, other);
            }
            done *= 2;
        }
        while done < end {
            let (fan, partials) = (FAN_IN.min(end / done), format!("partial_{}", scalar(dtype)));
            emitter.declare(format!("shared {} {partials}[{}][{}];", scalar(dtype), totals.len(), self.threads));
            for (lane, total) in totals.iter().enumerate() {
                emitter.line(&format!("{partials}[{lane}][thread] = {total};"));
            }
            emitter.line("barrier();");
            let first = format!("(thread & ~{}u)", done * fan - self.spacing);
            for (lane, total) in totals.iter().enumerate() {
                let partial = |index: u64| format!("{partials}[{lane}][{first} + {}u]", index * done);
                emitter.line(&format!("{total} = {};", partial(0)));
                (1..fan).for_each(|index| combiner.accumulate(emitter, total, partial(index)));
            }
            emitter.line("barrier();");
            done *= fan;
        }
    }
}
