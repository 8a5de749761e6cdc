//! Ends a stage early, and hands on what later ones may read.

use std::collections::HashMap;
use std::sync::Arc;

use super::imports::{positions_slot, settled_slot, value_slot};
use super::stage::{Argument, Export, Invocation, Place, Point, Resume, Stage};
use super::tracer::Tracer;
use crate::builder::{Builder, Result, Slots, Symbol};
use crate::container::Container;
use crate::primitive::{Carried, Form, Op, Primitive, PrimitiveId, Source, View};
use crate::{DType, ValueId};

/// A tensor that a stage puts in a slot for later ones.
#[derive(Debug)]
pub struct Handover {
    pub slot: usize,
    /// All the elements that it looks into.
    pub data: Argument,
    /// No stage that starts at this instruction or later reads it.
    pub lifetime: usize,
    form: Arc<Form>,
    /// The stage's symbol for each of the form's.
    symbols: Vec<usize>,
}

impl Stage {
    /// One of its handovers in this run. `stage` is how many stages came before it.
    pub fn carried(&self, handover: &Handover, symbols: &[i64], stage: usize, slots: &dyn Slots) -> Carried {
        let source = |&own: &usize| match self.symbols[own] {
            Symbol::Carried { slot, index } => slots.carried(slot).expect("the stage accepted it").sources[index],
            _ => Source::Symbol { stage, index: own },
        };
        let memory = match handover.data.place {
            Place::Slot(slot) => slots.carried(slot).map_or(Some(Source::Given { stage, slot }), |from| from.memory),
            Place::Export(index) => Some(Source::Export { stage, index }),
            Place::Weight(_) | Place::Literal(_) => None,
        };
        Carried {
            form: handover.form.clone(),
            symbols: handover.symbols.iter().map(|&own| symbols[own]).collect(),
            sources: handover.symbols.iter().map(source).collect(),
            memory,
        }
    }
}

impl Tracer<'_> {
    /// Ends the stage with the current node's inputs in memory, and goes on after the node.
    pub(super) fn invoke(mut self) -> Result<Stage> {
        let (script, instruction) = (self.script, self.instruction);
        let (body, mut exporter) = (script.bodies.get(&instruction), Exporter::default());
        let is_custom = script.instructions[instruction].node.custom.is_some();
        let mut argument = |&id: &ValueId| {
            let view = self.view(id)?;
            let whole = self.whole(&view, |_, _| true)?.id;
            let container = Container::of_rank(view.rank());
            if let Some(container) = container.filter(|_| is_custom) {
                bail!("it reads {}, but takes only tensors", container.describe());
            }
            // The host reads trip counts, conditions, positions and sequences, and a body may read other integers.
            let is_awaited = !is_custom && (container.is_some() || !view.dtype.is_float());
            let place = exporter.data(&self.builder, whole, is_awaited).place;
            Ok(Argument { place, dtype: view.dtype, shape: view.shape().to_vec() })
        };
        let inputs = script.instructions[instruction].node.inputs.iter();
        let arguments = inputs.map(|id| id.as_ref().map(&mut argument).transpose()).collect::<Result<_>>()?;
        self.instruction = body.map_or(instruction + 1, |body| body.instructions.end);
        Ok(self.hand_over(exporter, Some(Invocation { instruction, arguments })))
    }

    /// Ends the stage before the current instruction, which is going to read `awaited` on the host.
    pub(super) fn suspend(self, awaited: &[View]) -> Stage {
        let mut exporter = Exporter::default();
        awaited.iter().for_each(|view| drop(exporter.data(&self.builder, view.id, true)));
        self.hand_over(exporter, None)
    }

    fn hand_over(self, mut exporter: Exporter, invocation: Option<Invocation>) -> Stage {
        let (b, lifetime) = (&self.builder, |id: &ValueId| self.script.lifetimes[id.0]);
        let mut live: Vec<_> = self.values.iter().chain(&self.imported).collect();
        live.retain(|(id, _)| lifetime(id) > self.instruction);
        live.sort_by_key(|(id, _)| **id);
        let (settled, counted, mut handovers) = (b.settled.take(), b.counted.take(), Vec::new());
        let mut hand = |slot, view, lifetime| handovers.push(exporter.handover(b, slot, view, lifetime));
        for (id, view) in live {
            if !self.imported.contains_key(id) {
                hand(value_slot(*id), view, lifetime(id));
            }
            if let Some([_, positions]) = counted.iter().find(|[flags, _]| flags == view) {
                hand(positions_slot(*id), positions, lifetime(id));
            }
        }
        for (index, view) in settled.iter().flat_map(|(_, views)| views).enumerate() {
            hand(settled_slot(index), view, self.instruction + 1);
        }
        let point = Point {
            body: self.body,
            instruction: self.instruction,
            invoked: invocation.as_ref().map(|invocation| invocation.instruction),
            settled: settled.iter().map(|(request, views)| (*request, views.len())).collect(),
        };
        self.into_stage(exporter.exports, Some(Resume { point, handovers, invocation }))
    }
}

#[derive(Default)]
struct Exporter {
    exports: Vec<Export>,
    indices: HashMap<PrimitiveId, usize>,
}

impl Exporter {
    /// A primitive's elements, which become an export if the stage computes them.
    fn data(&mut self, b: &Builder, id: PrimitiveId, is_awaited: bool) -> Argument {
        let Primitive { op, dtype, count, .. } = &b.primitives.borrow()[id.0];
        let (dtype, shape) = (if dtype.bits() < 8 { DType::U8 } else { *dtype }, vec![count.clone()]);
        let place = match op {
            Op::Input(slot) => Place::Slot(*slot),
            Op::Weight(index) => Place::Weight(*index),
            Op::Literal(elements) => Place::Literal(elements.clone()),
            _ => Place::Export(*self.indices.entry(id).or_insert_with(|| {
                self.exports.push(Export { id, dtype, shape: shape.clone(), is_awaited });
                self.exports.len() - 1
            })),
        };
        Argument { place, dtype, shape }
    }

    fn handover(&mut self, b: &Builder, slot: usize, view: &View, lifetime: usize) -> Handover {
        let data = self.data(b, view.id, false);
        let constant = match &data.place {
            Place::Weight(index) => Some(Op::Weight(*index)),
            Place::Literal(elements) => Some(Op::Literal(elements.clone())),
            Place::Slot(_) | Place::Export(_) => None,
        };
        let form = Form { constant, dtype: view.dtype, count: data.shape[0].clone(), layout: view.layout.clone() };
        let mut symbols = Vec::new();
        let form = form.renamed(&mut |own| {
            symbols.iter().position(|&known| known == own).unwrap_or_else(|| {
                symbols.push(own);
                symbols.len() - 1
            })
        });
        Handover { slot, data, lifetime, form: Arc::new(form), symbols }
    }
}
