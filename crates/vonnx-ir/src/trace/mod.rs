//! Lowers a model to primitives, guided by one run.
//!
//! Sizes stay symbolic. Where lowering must decide something about them, it follows the run at hand and leaves a
//! guard, so a trace serves every run that passes its guards. Where it needs the contents of a computed tensor, the
//! [`Stage`] ends, and tracing resumes when that stage has run.

mod folding;
mod handover;
mod imports;
mod in_place;
mod loops;
mod packing;
mod repeats;
mod script;
mod sequences;
mod stage;
mod tracer;
mod weights;
mod widening;

use std::collections::HashMap;

pub use handover::Handover;
pub use loops::Body;
pub use packing::Packing;
pub use script::{Instruction, Script};
pub use stage::{Argument, Export, Invocation, Place, Point, Resume, Stage};
pub use weights::{Weight, WeightForm};
pub use widening::Widening;

use crate::Features;
use crate::builder::{Builder, Slots, Symbol};
use crate::symbolic::{Dim, Guard};
use crate::{DType, HostTensor};
use tracer::Tracer;

/// What making a script needs from the engine.
pub trait Loader {
    fn features(&self) -> Features;

    /// Whether products of a type are fastest with the summed axes of a weight innermost.
    fn sums_innermost(&self, dtype: DType) -> bool;

    /// The form in which what looks like this tensor is on the device already, for another part of the model.
    fn stored_form(&self, _tensor: &HostTensor) -> Option<WeightForm> {
        None
    }

    /// The outputs of a script that has no inputs, if it runs.
    fn evaluate(&self, script: Script, weights: Vec<Weight>) -> Option<Vec<HostTensor>>;
}

/// Where a trace begins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    Model,
    /// The body of the loop at this instruction.
    Body(usize),
    /// Where an earlier stage ended.
    After(Point),
}

impl Script {
    /// Traces one stage.
    pub fn trace(
        &self,
        from: Start,
        widening: &Widening,
        features: Features,
        slots: &dyn Slots,
    ) -> Result<Stage, String> {
        let tracer = || Tracer::new(self, widening, Builder::new(features, slots, crate::patterns::rewrite), slots);
        let body = match from {
            Start::Model => None,
            Start::Body(instruction) => Some(instruction),
            Start::After(point) => return tracer().resume(&point)?.run(),
        };
        let attempt = |equal: &_| tracer().start(body, equal)?.run();
        let stage = attempt(&HashMap::new())?;
        // Sizes that had to be equal make better kernels as one symbol.
        let equal = equal_sizes(&stage);
        if equal.is_empty() { Ok(stage) } else { attempt(&equal) }
    }
}

/// Maps each input size that a guard ties to an earlier one to that one, unless their names tied them already.
fn equal_sizes(stage: &Stage) -> HashMap<usize, usize> {
    let size = |dim: &Dim| dim.as_symbol().filter(|&at| matches!(stage.symbols[at], Symbol::Size { .. }));
    let pair = |guard: &Guard| match guard {
        Guard::Equal(a, b) => size(a).zip(size(b)).map(|(a, b)| (a.max(b), a.min(b))),
        _ => None,
    };
    stage.guards.iter().filter_map(pair).filter(|(later, _)| !stage.equal_by_name.contains(later)).collect()
}
