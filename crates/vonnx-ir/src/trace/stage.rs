//! The result of tracing.

use std::sync::Arc;

use crate::builder::{Slots, Symbol};
use crate::primitive::{Element, Function, Op, Primitive, PrimitiveId, View};
use crate::symbolic::{Dim, Guard};
use crate::{DType, ValueId};

/// Work that needs nothing from the host once it has started.
#[derive(Debug)]
pub struct Stage {
    pub primitives: Vec<Primitive>,
    /// The outputs of the model or the body in the last stage. In the others, what later stages read, which takes the next slots.
    pub exports: Vec<Export>,
    /// The message for each code of the error flag, from 1 on.
    pub failures: Vec<String>,
    /// The values of all symbols so far, with none below 2, for estimates.
    pub typical_symbols: Vec<i64>,
    pub next: Option<Resume>,
    /// These follow the symbols of earlier stages.
    pub(super) symbols: Vec<Symbol>,
    pub(super) guards: Vec<Guard>,
    pub(super) named_twins: Vec<usize>,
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

/// Where the next stage starts.
#[derive(Debug)]
pub struct Resume {
    /// The loop whose body it is in.
    pub(super) body: Option<usize>,
    pub(super) instruction: usize,
    pub(super) slots: usize,
    pub(super) primitives: Vec<Primitive>,
    pub(super) values: Vec<(ValueId, View)>,
    pub(super) settled: Vec<(usize, Vec<View>)>,
    pub(super) counted: Vec<[View; 2]>,
    /// The slots that later stages may read.
    pub live_slots: Vec<usize>,
    /// What the engine is to run before the next stage. Its results, one for each output, take the next slots.
    pub invocation: Option<Invocation>,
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
    Weight(usize),
    Literal(Arc<[Element]>),
}

impl Stage {
    /// The primitive whose memory holds this one's elements.
    pub fn home(&self, id: PrimitiveId) -> PrimitiveId {
        if let Op::Updated { draft, .. } = &self.primitives[id.0].op { draft.id } else { id }
    }

    /// The slot that an export's memory starts as an exact copy of.
    pub fn copied_input(&self, export: &Export) -> Option<usize> {
        let copy = &self.primitives[self.home(export.id).0];
        let Op::Map(Function::Copy, sources) = &copy.op else { return None };
        let (view, source) = (&sources[0], &self.primitives[sources[0].id.0]);
        let is_exact = view.layout.is_dense() && (source.dtype, &source.count) == (copy.dtype, &copy.count);
        if let (Op::Input(slot), true) = (&source.op, is_exact) { Some(*slot) } else { None }
    }

    /// Whether it is right for this run. If so, its symbols' values are appended to those of earlier stages.
    pub fn accepts(&self, symbols: &mut Vec<i64>, slots: &dyn Slots) -> Result<bool, String> {
        let earlier = symbols.len();
        for symbol in &self.symbols {
            let Some(value) = symbol.value(slots)? else { break };
            symbols.push(value);
        }
        let is_complete = symbols.len() == earlier + self.symbols.len();
        let accepts = is_complete && self.guards.iter().all(|guard| guard.holds(symbols));
        if !accepts {
            symbols.truncate(earlier);
        }
        Ok(accepts)
    }
}
