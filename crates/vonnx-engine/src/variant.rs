//! A traced stage with its kernels, and the cache of them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use vonnx_ir::builder::Slots;
use vonnx_ir::schedule::Schedule;
use vonnx_ir::trace::{Stage, Start};
use vonnx_kernels::generated::{Generator, Source};

use crate::aliases::Aliases;
use crate::cache::Recent;
use crate::program::{Outline, Program};
use crate::{Context, Error, Executable, Result};

/// Real models need two or three: a first step and later ones, or the branches of an If.
const MAX_VARIANTS: usize = 16;
/// A program that is dropped is cheap to make again: it needs no trace and no new shader.
const MAX_PROGRAMS: usize = 32;

static TRACES: AtomicU64 = AtomicU64::new(0);

/// How many stages the process has traced. Tests use it to show that a new shape needs none.
pub fn traces() -> u64 {
    TRACES.load(Ordering::Relaxed)
}

pub(crate) struct Variant {
    pub stage: Stage,
    pub schedule: Schedule,
    /// One for each kernel of the schedule.
    pub generators: Vec<Generator>,
    /// For each kernel, the first whose dispatches it shares.
    pub twins: Vec<usize>,
    pub aliases: Aliases,
    pub programs: Recent<Program>,
    /// The stages that have followed this one.
    pub next: Variants,
}

/// The traces that start at one point of a model.
pub(crate) struct Variants(Recent<Variant>);

impl Default for Variants {
    fn default() -> Variants {
        Variants(Recent::new(MAX_VARIANTS))
    }
}

impl Variants {
    /// The variant for this run, traced now if none accepts it. Appends the values of its symbols.
    pub fn select(
        &self,
        executable: &Executable,
        from: Start,
        symbols: &mut Vec<i64>,
        slots: &dyn Slots,
    ) -> Result<Arc<Variant>> {
        let symbols = std::cell::RefCell::new(symbols);
        let accepts = |variant: &Variant| variant.stage.accepts(&mut symbols.borrow_mut(), slots).map_err(Error::Other);
        self.0.get(accepts, || {
            let variant = Variant::trace(executable, from, &symbols.borrow(), slots)?;
            if accepts(&variant)? { Ok(variant) } else { Err(Error::internal("a trace refuses its own run")) }
        })
    }

    /// Makes these stages, and all that follow them, choose their kernels again.
    pub fn forget_programs(&self) {
        let mut variants = self.0.entries();
        while let Some(variant) = variants.pop() {
            variant.programs.clear();
            variants.extend(variant.next.0.entries());
        }
    }
}

impl Variant {
    fn trace(executable: &Executable, from: Start, symbols: &[i64], slots: &dyn Slots) -> Result<Variant> {
        let context = &executable.context;
        // Models are untrusted, and a check that some operator lacks must not take the host program down.
        let traced =
            catch_unwind(AssertUnwindSafe(|| executable.script.trace(from, symbols, context.features(), slots)));
        let stage = traced.map_err(|_| Error::internal("lowering a node panicked"))?.map_err(Error::Model)?;
        TRACES.fetch_add(1, Ordering::Relaxed);
        let schedule = Schedule::new(&stage, context.features().fuses);
        let (programs, next) = (Recent::new(MAX_PROGRAMS), Variants::default());
        let twins = schedule.twins(&stage.primitives);
        let mut variant =
            Variant { stage, schedule, generators: Vec::new(), twins, aliases: Aliases::default(), programs, next };
        let kernels = 0..variant.schedule.kernels.len();
        variant.generators = kernels.map(|kernel| Generator::new(variant.source(kernel, context))).collect();
        variant.aliases = Aliases::new(&variant.stage, &variant.generators);
        tracing::debug!(
            "traced {} primitives into {} kernels",
            variant.stage.primitives.len(),
            variant.generators.len()
        );
        Ok(variant)
    }

    pub fn source<'a>(&'a self, kernel: usize, context: &'a Context) -> Source<'a> {
        let Schedule { kernels, stored } = &self.schedule;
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

    /// `in_place` lists the exports that lie on their sources.
    pub fn program(&self, executable: &Executable, symbols: &[i64], in_place: &[usize]) -> Result<Arc<Program>> {
        let make = || Program::new(Outline::new(executable, self, symbols, in_place)?, executable);
        self.programs.get(|program| Ok(program.symbols == symbols && program.in_place == in_place), make)
    }
}
