//! Reads the contents of tensors while tracing, for operators whose shapes depend on them.

use super::fold::positions;
use super::formula::Formula;
use super::{Builder, Result, Stop};
use crate::HostTensor;
use crate::primitive::{Carried, Element, Function, Layout, Op, View};
use crate::symbolic::{Dim, Guard};

/// The most elements that one tensor may give to the host.
const MAX_READ: i64 = 1 << 16;

/// The most that the host works out for itself.
const MAX_COMPUTED: i64 = 16;

/// Larger values are markers such as "to the end", which are better kept fixed.
const MAX_SYMBOLIC: i64 = 1 << 40;

/// The tensors of a run: what the stage is given, and what earlier stages have left.
pub trait Slots {
    fn dtype(&self, slot: usize) -> crate::DType;

    fn shape(&self, slot: usize) -> &[usize];

    /// The contents, fetched from the device if need be.
    fn contents(&self, slot: usize) -> Result<HostTensor, String>;

    /// What an earlier stage has put in a slot.
    fn carried(&self, _slot: usize) -> Option<&Carried> {
        None
    }
}

/// Inputs of which only the types and shapes are known.
pub struct DeclaredInputs(pub Vec<(crate::DType, Vec<usize>)>);

impl Slots for DeclaredInputs {
    fn dtype(&self, slot: usize) -> crate::DType {
        self.0[slot].0
    }

    fn shape(&self, slot: usize) -> &[usize] {
        &self.0[slot].1
    }

    fn contents(&self, _: usize) -> Result<HostTensor, String> {
        Err("no input has been given yet".into())
    }
}

/// Where a symbol gets its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symbol {
    Rank {
        slot: usize,
    },
    Size {
        slot: usize,
        axis: usize,
    },
    /// An integer, or the bits of a float. A negative integer is complemented, as symbols are never negative.
    Element {
        slot: usize,
        position: usize,
        complemented: bool,
    },
    /// An integer that the host works out, likewise.
    Computed {
        formula: Formula,
        complemented: bool,
    },
    /// One of a carried tensor's own symbols.
    Carried {
        slot: usize,
        index: usize,
    },
    /// One of the numbers that place a carried tensor in its memory.
    Placement {
        slot: usize,
        index: usize,
    },
    /// An expression in earlier symbols.
    Derived(Dim),
}

impl Symbol {
    /// A derived value below this has not saturated.
    pub(super) const DERIVED_LIMIT: i64 = 1 << 62;

    /// `None` if this run has no such axis or element, or the value is one that no symbol can have.
    pub fn value(&self, earlier: &[i64], slots: &dyn Slots) -> Result<Option<i64>, String> {
        Ok(match *self {
            Symbol::Rank { slot } => Some(slots.shape(slot).len() as i64),
            Symbol::Size { slot, axis } => slots.shape(slot).get(axis).map(|&size| size as i64),
            Symbol::Carried { slot, index } => slots.carried(slot).map(|carried| carried.symbols[index]),
            Symbol::Placement { slot, index } => {
                slots.carried(slot).and_then(|carried| carried.placement().nth(index)).filter(|&number| number >= 0)
            }
            Symbol::Derived(ref dim) => {
                Some(dim.eval(earlier)).filter(|value| (0..Self::DERIVED_LIMIT).contains(value))
            }
            Symbol::Computed { ref formula, complemented } => {
                let value = formula.value(earlier, slots)?.map(|value| if complemented { !value } else { value });
                value.filter(|value| (0..=MAX_SYMBOLIC).contains(value))
            }
            Symbol::Element { slot, position, complemented } => {
                let tensor = slots.contents(slot)?;
                tensor.bits_at(position).map(|bits| {
                    let value = Element::from_bits(tensor.dtype(), bits).to_bits(tensor.dtype(), &[]) as i64;
                    if complemented { !value } else { value }
                })
            }
        })
    }
}

impl Builder<'_> {
    pub(crate) fn bind(&self, symbol: Symbol, hint: i64) -> Dim {
        self.symbols.borrow_mut().push(symbol);
        self.add_symbol(hint)
    }

    /// The same tensors, computed already. Unless they are, the stage ends, and the node is lowered again in the next.
    ///
    /// An operator that reads a size from a costly result settles both, so that the result is not computed twice.
    pub fn settle(&self, views: &[View]) -> Result<Vec<View>> {
        let request = self.requests.replace(self.requests.get() + 1);
        if let Some((_, answer)) = self.settled.borrow().iter().find(|(earlier, _)| *earlier == request) {
            return Ok(answer.clone());
        }
        if views.iter().all(|view| matches!(self.op(view), Op::Input(_) | Op::Literal(_))) {
            return Ok(views.to_vec());
        }
        let readable = |view: &View| match self.op(view) {
            Op::Weight(_) => self.push_dense(Op::Map(Function::Copy, vec![view.clone()]), view.dtype, view.shape()),
            _ => view.clone(),
        };
        Err(Stop::Needs(request, views.iter().map(readable).collect()))
    }

    /// The elements of an integer tensor. They stay symbolic, so other values need no new trace.
    pub fn read_dims(&self, view: &View) -> Result<Vec<Dim>> {
        ensure!(!view.dtype.is_float(), "expected integers, but got {}", view.dtype);
        Ok(self.read(view)?.iter().filter_map(Element::as_dim).cloned().collect())
    }

    /// The elements of any tensor. Other values need a new trace.
    pub fn read_floats(&self, view: &View) -> Result<Vec<f64>> {
        let number = |element: Element| match element {
            Element::Int(dim) => self.specialize(&dim) as f64,
            Element::Float(bits) => f64::from_bits(bits),
        };
        Ok(self.read(view)?.into_iter().map(number).collect())
    }

    /// The one element of an integer tensor.
    pub fn read_dim(&self, view: &View) -> Result<Dim> {
        Ok(self.read_dims(&self.scalar(view)?)?.remove(0))
    }

    fn read(&self, view: &View) -> Result<Vec<Element>> {
        let view = match self.settle(std::slice::from_ref(view)) {
            Ok(mut settled) => settled.remove(0),
            Err(needs) => return self.compute(view).ok_or(needs),
        };
        let fix = |dim: &Dim| Dim::from(self.specialize(dim));
        let Layout { shape, strides, offset } = &view.layout;
        let layout = Layout::new(shape.iter().map(fix).collect(), strides.iter().map(fix).collect(), fix(offset));
        let Some(positions) = positions(&layout, MAX_READ) else {
            bail!("a tensor of shape {:?} is too large to decide a shape", layout.shape)
        };
        match self.op(&view) {
            Op::Literal(elements) => Ok(positions.into_iter().map(|position| elements[position].clone()).collect()),
            Op::Input(slot) => {
                let tensor = self.slots.contents(slot).map_err(Stop::Invalid)?;
                Ok(positions.into_iter().map(|position| self.read_element(slot, &tensor, position)).collect())
            }
            _ => unreachable!("a settled tensor is an input or a literal"),
        }
    }

    /// The elements, if the host can work them out from the stage's inputs.
    fn compute(&self, view: &View) -> Option<Vec<Element>> {
        let evaluate = |position: usize| {
            let formula = self.formula(view.id, position)?;
            let value = self.with_hinted_symbols(|symbols| formula.value(symbols, self.slots)).ok()??;
            (value.unsigned_abs() <= MAX_SYMBOLIC as u64).then_some((formula, value))
        };
        let all: Vec<_> = positions(&view.layout, MAX_COMPUTED)?.into_iter().map(evaluate).collect::<Option<_>>()?;
        let bind = |(formula, value): (Formula, i64)| {
            if let Some(known) = formula.as_size() {
                return Element::Int(known.clone());
            }
            let mut computed = self.values_computed.borrow_mut();
            let bound = computed.entry(formula).or_insert_with_key(|formula| {
                let complemented = value < 0;
                let symbol = Symbol::Computed { formula: formula.clone(), complemented };
                Element::Int(if complemented { -&self.bind(symbol, !value) - 1 } else { self.bind(symbol, value) })
            });
            bound.clone()
        };
        Some(all.into_iter().map(bind).collect())
    }

    fn read_element(&self, slot: usize, tensor: &HostTensor, position: usize) -> Element {
        let mut read = self.values_read.borrow_mut();
        let bound = read.entry((slot, position)).or_insert_with(|| {
            let element = Element::from_bits(tensor.dtype(), tensor.bits_at(position).expect("views are in bounds"));
            let value = element.to_bits(tensor.dtype(), &[]) as i64;
            let complemented = value < 0;
            let hint = if complemented { !value } else { value };
            let symbol = self.bind(Symbol::Element { slot, position, complemented }, hint);
            if tensor.dtype().is_float() || hint > MAX_SYMBOLIC {
                self.guard(Guard::Equal(symbol, hint.into()));
                return element;
            }
            self.guard(Guard::AtMost(Dim::ZERO, symbol.clone()));
            self.guard(Guard::AtMost(symbol.clone(), MAX_SYMBOLIC.into()));
            Element::Int(if complemented { -&symbol - 1 } else { symbol })
        });
        bound.clone()
    }
}
