//! A traced stage with its kernels.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use vonnx_ir::builder::Slots;
use vonnx_ir::schedule::Schedule;
use vonnx_ir::trace::{Stage, Start, Widening};
use vonnx_kernels::generated::{Generator, Source};

use crate::aliases::Aliases;
use crate::cache::{Footprint, Recent};
use crate::program::Program;
use crate::{Context, Error, Executable, Result};

/// A run tries them in turn. One that is dropped is cheap to make again: it needs no trace and no new shader.
const MAX_PROGRAMS: usize = 32;

const BYTES_PER_PRIMITIVE: usize = 1 << 10;
/// Mostly its source text.
const BYTES_PER_SHADER: usize = 8 << 10;

static TRACES: AtomicU64 = AtomicU64::new(0);

/// How many stages the process has traced. Tests use it to show that a new shape needs none.
pub fn traces() -> u64 {
    TRACES.load(Ordering::Relaxed)
}

pub(crate) struct Trace {
    pub stage: Stage,
    pub schedule: Schedule,
    /// One for each kernel of the schedule.
    pub generators: Vec<Generator>,
    /// For each kernel, the first whose dispatches it shares.
    pub originals: Vec<usize>,
    pub aliases: Aliases,
    pub programs: Recent<Program>,
}

impl Footprint for Trace {
    fn bytes(&self) -> usize {
        let own = self.schedule.kernels.iter().enumerate().filter(|(index, _)| self.originals[*index] == *index);
        let shaders: usize = own.map(|(_, kernel)| kernel.groups.len()).sum();
        (1 + self.stage.primitives.len()) * BYTES_PER_PRIMITIVE + shaders * BYTES_PER_SHADER
    }
}

impl Trace {
    pub fn new(executable: &Executable, from: &Start, widening: &Widening, slots: &dyn Slots) -> Result<Trace> {
        let context = &executable.context;
        // Models are untrusted, and a check that some operator lacks must not take the host program down.
        let traced = catch_unwind(AssertUnwindSafe(|| {
            executable.script.trace(from.clone(), widening, context.features(), slots)
        }));
        let stage = traced.map_err(|_| Error::internal("lowering a node panicked"))?.map_err(Error::Model)?;
        TRACES.fetch_add(1, Ordering::Relaxed);
        let schedule = Schedule::new(&stage, context.features().fuses, vonnx_kernels::chain_limits(&context.target));
        let programs = Recent::new(MAX_PROGRAMS);
        let originals = schedule.originals(&stage.primitives);
        let mut trace =
            Trace { stage, schedule, generators: Vec::new(), originals, aliases: Aliases::default(), programs };
        let kernels = 0..trace.schedule.kernels.len();
        trace.generators = kernels.map(|kernel| Generator::new(trace.source(kernel, context))).collect();
        trace.aliases = Aliases::new(&trace.stage, &trace.generators);
        tracing::debug!("traced {} primitives into {} kernels", trace.stage.primitives.len(), trace.generators.len());
        Ok(trace)
    }

    pub fn source<'a>(&'a self, kernel: usize, context: &'a Context) -> Source<'a> {
        let Schedule { kernels, stored, .. } = &self.schedule;
        Source { primitives: &self.stage.primitives, stored, kernel: &kernels[kernel], target: &context.target }
    }

    /// The failure that a run's kernels have flagged, if any.
    pub fn check_flag(&self, error_flag: u32) -> Result<()> {
        if error_flag == 0 {
            return Ok(());
        }
        let failure = self.stage.failures.get((!error_flag as usize).wrapping_sub(1));
        Err(failure.cloned().map_or(Error::internal("a kernel raised an unknown error"), Error::Invalid))
    }
}
