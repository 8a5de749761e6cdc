//! Lets the host work out a few integers from a stage's inputs, where reading them from the GPU would end the stage.
//!
//! Unlike a size, a formula is opaque to tracing, so its minima and maxima need no guards.

use std::collections::HashMap;

use super::fold::{fold_integers, positions};
use super::{Builder, Slots};
use crate::DType;
use crate::primitive::{Element, Function, Layout, Op, PrimitiveId, View};
use crate::symbolic::Dim;

/// The host evaluates a formula in every run.
const MOST_STEPS: usize = 64;
/// An input that is on the GPU is downloaded whole.
const LARGEST_INPUT: i64 = 1 << 12;

/// Steps that refer to earlier ones by their numbers. The last gives the value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Size(Dim),
    /// The position is moved on by each pick: an index, the extent to which that is clamped, and a stride.
    Load {
        slot: usize,
        position: Dim,
        picks: Vec<(usize, Dim, Dim)>,
    },
    Apply(Function, DType, Vec<usize>),
}

impl Formula {
    /// Its value, if that is a size which tracing knows already.
    pub(super) fn as_size(&self) -> Option<&Dim> {
        if let Some(Step::Size(dim)) = self.0.last() { Some(dim) } else { None }
    }

    /// `None` if a check fails or something is divided by zero, which is then left to the GPU.
    pub(super) fn value(&self, symbols: &[i64], slots: &dyn Slots) -> Result<Option<i64>, String> {
        let mut values: Vec<i64> = Vec::with_capacity(self.0.len());
        for step in &self.0 {
            let value = match step {
                Step::Size(dim) => Some(dim.eval(symbols)),
                Step::Load { slot, position, picks } => {
                    let moved = |at: i64, (index, extent, stride): &(usize, Dim, Dim)| {
                        let index = values[*index].min(extent.eval(symbols).saturating_sub(1)).max(0);
                        at.saturating_add(index.saturating_mul(stride.eval(symbols)))
                    };
                    let (tensor, at) = (slots.contents(*slot)?, picks.iter().fold(position.eval(symbols), moved));
                    let bits =
                        usize::try_from(at).ok().filter(|&at| at < tensor.count()).and_then(|at| tensor.bits_at(at));
                    bits.and_then(|bits| Element::from_bits(tensor.dtype(), bits).as_dim()?.fixed())
                }
                Step::Apply(Function::Select, _, x) => Some(values[x[if values[x[0]] == 0 { 2 } else { 1 }]]),
                Step::Apply(Function::Check(_), _, x) => (values[x[1]] != 0).then_some(values[x[0]]),
                Step::Apply(function, dtype, x) => {
                    fold_integers(*function, *dtype, values[x[0]], values[x[x.len() - 1]])
                        .and_then(|result| result.as_dim()?.fixed())
                }
            };
            let Some(value) = value else { return Ok(None) };
            values.push(value);
        }
        Ok(values.pop())
    }
}

impl Builder<'_> {
    /// For one element of a primitive, if that follows from a few integers that the stage is given.
    pub(super) fn formula(&self, id: PrimitiveId, position: usize) -> Option<Formula> {
        let mut writer = Writer { b: self, steps: Vec::new(), known: HashMap::new(), visits: 0 };
        let last = writer.element(id, (position as i64).into())?;
        writer.steps.truncate(last + 1);
        Some(Formula(writer.steps))
    }
}

struct Writer<'a> {
    b: &'a Builder<'a>,
    steps: Vec<Step>,
    known: HashMap<(PrimitiveId, Dim), usize>,
    visits: usize,
}

impl Writer<'_> {
    fn add(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn read(&mut self, view: &View, position: i64) -> Option<usize> {
        self.element(view.id, locate(&view.layout, position)?)
    }

    fn element(&mut self, id: PrimitiveId, position: Dim) -> Option<usize> {
        if let Some(step) = self.known.get(&(id, position.clone())) {
            return Some(*step);
        }
        self.visits += 1;
        let b = self.b;
        let primitive = &b.primitives.borrow()[id.0];
        let dtype = primitive.dtype;
        let is_integer = dtype == DType::Bool || (dtype.is_integer() && dtype != DType::U64 && dtype.bits() >= 8);
        (is_integer && self.visits <= MOST_STEPS).then_some(())?;
        let step = match &primitive.op {
            Op::Input(_) => self.load(id, position.clone(), Vec::new())?,
            Op::Literal(elements) => self.add(Step::Size(elements.get(position.fixed()? as usize)?.as_dim()?.clone())),
            Op::Iota => self.add(Step::Size(position.clone())),
            Op::Map(function, operands) => {
                let operands = operands.iter().map(|view| self.read(view, position.fixed()?)).collect::<Option<_>>()?;
                self.add(Step::Apply(*function, dtype, operands))
            }
            Op::Take { source, picks } => {
                let at = position.fixed()?;
                let picks = picks
                    .iter()
                    .map(|pick| Some((self.read(&pick.index, at)?, pick.extent.clone(), pick.stride.clone())));
                let picks = picks.collect::<Option<_>>()?;
                self.load(source.id, locate(&source.layout, at)?, picks)?
            }
            Op::Reduce { reduction, source, length } => {
                let length = length.fixed().filter(|&length| length <= MOST_STEPS as i64)?;
                let first = position.fixed()? * length;
                (first + 1..first + length).try_fold(self.read(source, first)?, |total, at| {
                    let next = self.read(source, at)?;
                    Some(self.add(Step::Apply(reduction.function(), dtype, vec![total, next])))
                })?
            }
            Op::Assemble(parts) => {
                let wanted = position.fixed()? as usize;
                let find = |(source, place): &'_ (View, Layout)| {
                    let at = positions(place, MOST_STEPS as i64)?.into_iter().position(|at| at == wanted)?;
                    Some((source.clone(), at as i64))
                };
                let (source, at) = parts.iter().take(MOST_STEPS).find_map(find)?;
                self.read(&source, at)?
            }
            _ => return None,
        };
        self.known.insert((id, position), step);
        Some(step)
    }

    fn load(&mut self, id: PrimitiveId, position: Dim, picks: Vec<(usize, Dim, Dim)>) -> Option<usize> {
        let b = self.b;
        let primitive = &b.primitives.borrow()[id.0];
        let Op::Input(slot) = primitive.op else { return None };
        let is_cheap = slot != super::SEED_SLOT && b.hint(&primitive.count) <= LARGEST_INPUT;
        is_cheap.then(|| self.add(Step::Load { slot, position, picks }))
    }
}

/// Where a layout puts the element at a row-major position, if only its outermost size is symbolic.
fn locate(layout: &Layout, mut position: i64) -> Option<Dim> {
    let mut place = layout.offset.clone();
    for (axis, (size, stride)) in layout.runs().into_iter().enumerate().rev() {
        let size = if axis == 0 { i64::MAX } else { size.fixed()? };
        place = place + stride * position.checked_rem(size)?;
        position /= size;
    }
    Some(place)
}
