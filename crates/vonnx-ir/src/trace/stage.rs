//! The result of tracing.

use std::collections::HashMap;
use std::sync::Arc;

use super::Handover;
use super::imports::Import;
use crate::DType;
use crate::builder::{Slots, Symbol};
use crate::primitive::{Element, Function, Op, Primitive, PrimitiveId};
use crate::symbolic::{Dim, Guard};

/// Work that needs nothing from the host once it has started.
#[derive(Debug)]
pub struct Stage {
    pub primitives: Vec<Primitive>,
    /// The outputs of the model or the body in the last stage. In the others, what later stages read.
    pub exports: Vec<Export>,
    /// For each of the assemblies that fill one memory between them, the first of those.
    pub homes: HashMap<PrimitiveId, PrimitiveId>,
    /// The message for each code of the error flag, from 1 on.
    pub failures: Vec<String>,
    /// The patterns that did not apply, each with its instruction.
    pub misses: Vec<(usize, crate::Miss)>,
    /// The values of its symbols when it was traced, with none below 2, for estimates.
    pub typical_symbols: Vec<i64>,
    pub next: Option<Resume>,
    /// By slot.
    pub(super) imports: Vec<(usize, Import)>,
    pub(super) symbols: Vec<Symbol>,
    pub(super) guards: Vec<Guard>,
    /// The symbols that the model gives the name of an earlier one.
    pub(super) equal_by_name: Vec<usize>,
    /// The answers behind the guards of each instruction before which the stage could be cut.
    pub(super) answers: Vec<(usize, Vec<bool>)>,
}

/// A primitive whose elements outlive their stage.
#[derive(Debug)]
pub struct Export {
    pub id: PrimitiveId,
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// The next stage was waiting to read it.
    pub is_awaited: bool,
}

/// What comes between a stage and the next.
#[derive(Debug)]
pub struct Resume {
    pub point: Point,
    pub handovers: Vec<Handover>,
    /// What the engine is to run before the next stage. Its results, one for each output, take the first slots.
    pub invocation: Option<Invocation>,
}

/// A place in a script at which stages start, whatever path led there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    /// The loop whose body it is in.
    pub(super) body: Option<usize>,
    pub instruction: usize,
    /// The instruction whose results the stage is given.
    pub(super) invoked: Option<usize>,
    /// The number of each request that the instruction has had answered, and how many tensors it asked for.
    pub(super) settled: Vec<(usize, usize)>,
}

/// A node that the engine runs between two stages.
#[derive(Debug)]
pub struct Invocation {
    pub instruction: usize,
    /// One for each input of the node.
    pub arguments: Vec<Option<Argument>>,
}

/// A dense tensor that fills its place.
#[derive(Debug)]
pub struct Argument {
    pub place: Place,
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

#[derive(Clone, Debug)]
pub enum Place {
    Slot(usize),
    Export(usize),
    Weight(usize),
    Literal(Arc<[Element]>),
}

impl Stage {
    /// The primitive whose memory holds this one's elements.
    pub fn home(&self, id: PrimitiveId) -> PrimitiveId {
        match &self.primitives[id.0].op {
            Op::Updated { target, .. } => target.id,
            Op::Assemble(_) => self.homes.get(&id).copied().unwrap_or(id),
            _ => id,
        }
    }

    /// The slot that an export's memory starts as an exact copy of.
    pub fn copied_input(&self, export: &Export) -> Option<usize> {
        let copy = &self.primitives[self.home(export.id).0];
        let Op::Map(Function::Copy, sources) = &copy.op else { return None };
        let (view, source) = (&sources[0], &self.primitives[sources[0].id.0]);
        let is_exact = view.layout.is_dense() && (source.dtype, &source.count) == (copy.dtype, &copy.count);
        if let (Op::Input(slot), true) = (&source.op, is_exact) { Some(*slot) } else { None }
    }

    /// The values of its symbols, if it is right for this run.
    pub fn accepts(&self, slots: &dyn Slots) -> Result<Option<Vec<i64>>, String> {
        if !self
            .imports
            .iter()
            .all(|(slot, import)| slots.carried(*slot).is_some_and(|given| import.accepts(given, slots)))
        {
            return Ok(None);
        }
        let mut symbols = Vec::with_capacity(self.symbols.len());
        for symbol in &self.symbols {
            let Some(value) = symbol.value(&symbols, slots)? else { return Ok(None) };
            symbols.push(value);
        }
        Ok(self.guards.iter().all(|guard| guard.holds(&symbols)).then_some(symbols))
    }
}
