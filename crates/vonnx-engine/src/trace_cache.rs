//! All of a session's traces and their recordings, within one budget.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use vonnx_ir::builder::Slots;
use vonnx_ir::trace::{Start, Widening};

use crate::cache::{Budget, Footprint, Recent, Usage};
use crate::program::{Outline, Program};
use crate::traced::Trace;
use crate::{Error, Executable, Result};

/// The latest trace at each point, and its latest recording, come on top. So a model of any size can run steadily.
const BUDGET_BYTES: usize = 64 << 20;
/// A run tries them in turn. Most models need two or three: a first step and later ones, or the branches of an If.
const MAX_AT_ONE_POINT: usize = 16;

pub(crate) struct TraceCache {
    points: Mutex<HashMap<Start, Arc<Recent<Trace>>>>,
    widening: RwLock<Arc<Widening>>,
    budget: Budget,
}

impl TraceCache {
    pub fn new() -> TraceCache {
        TraceCache { points: Mutex::default(), widening: RwLock::default(), budget: Budget::new(BUDGET_BYTES) }
    }

    /// The trace for this run, made now if none accepts it, and the values of its symbols.
    pub fn select(&self, executable: &Executable, from: &Start, slots: &dyn Slots) -> Result<(Arc<Trace>, Vec<i64>)> {
        let fresh = || Arc::new(Recent::new(MAX_AT_ONE_POINT));
        let (known, mut symbols) = (self.points.lock().entry(from.clone()).or_insert_with(fresh).clone(), None);
        let accepts = |trace: &Trace| {
            symbols = trace.stage.accepts(slots).map_err(Error::Other)?;
            Ok(symbols.is_some())
        };
        let trace = known.get(&self.budget, accepts, || {
            let refusing = known.entries();
            if refusing.len() == MAX_AT_ONE_POINT {
                Arc::make_mut(&mut self.widening.write()).learn(refusing.iter().map(|(each, _)| &each.stage), slots);
            }
            let widening = self.widening.read().clone();
            Trace::new(executable, from, &widening, slots)
        })?;
        self.sweep();
        let symbols = symbols.map_or_else(|| trace.stage.accepts(slots).map_err(Error::Other), |all| Ok(Some(all)))?;
        Ok((trace, symbols.ok_or_else(|| Error::internal("a trace refuses its own run"))?))
    }

    /// `in_place` lists the exports that lie on their sources.
    pub fn program(
        &self,
        executable: &Executable,
        trace: &Trace,
        symbols: &[i64],
        in_place: &[usize],
    ) -> Result<Arc<Program>> {
        let accepts = |program: &Program| Ok(program.symbols == symbols && program.in_place == in_place);
        let make = || Program::new(Outline::new(executable, trace, symbols, in_place)?, executable);
        trace.programs.get(&self.budget, accepts, make).inspect(|_| self.sweep())
    }

    /// Makes every stage choose its kernels again.
    pub fn forget_programs(&self) {
        self.all().iter().flat_map(|point| point.entries()).for_each(|(trace, _)| trace.programs.clear());
    }

    fn all(&self) -> Vec<Arc<Recent<Trace>>> {
        self.points.lock().values().cloned().collect()
    }

    fn sweep(&self) {
        let Some(cutoff) = self.budget.cutoff(|| self.droppable()) else { return };
        for point in self.all() {
            point.sweep(cutoff);
            point.entries().iter().for_each(|(trace, _)| trace.programs.sweep(cutoff));
        }
    }

    /// A trace's latest recording goes only with the trace.
    fn droppable(&self) -> Vec<Usage> {
        let mut usages = Vec::new();
        for (age, (trace, used)) in self.all().iter().flat_map(|point| point.entries().into_iter().enumerate()) {
            let mut programs = trace.programs.entries().into_iter().map(|(program, used)| (used, program.bytes()));
            let latest = programs.next().map_or(0, |(_, bytes)| bytes);
            usages.extend(programs.chain((age > 0).then(|| (used, trace.bytes() + latest))));
        }
        usages
    }
}
