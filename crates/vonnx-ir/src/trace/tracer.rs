//! Walks a script and lowers each instruction.

use std::collections::{HashMap, HashSet};

use super::Widening;
use super::imports::{Importer, positions_slot, settled_slot, value_slot};
use super::packing::dims;
use super::script::{Action, Script};
use super::stage::{Export, Point, Resume, Stage};
use super::weights::Constant;
use crate::builder::packing::packed_size;
use crate::builder::{Builder, Result, Slots, Stop, Symbol};
use crate::container::Container;
use crate::import::limits::MAX_RANK;
use crate::ops::Call;
use crate::ops::Operator;
use crate::patterns::{rectifier_into_conv, squeeze_and_excite};
use crate::primitive::{Function, Layout, Op, Primitive, PrimitiveId, View};
use crate::symbolic::{Dim, product};
use crate::{DType, DeclaredDim, Value, ValueId};

pub(super) struct Tracer<'a> {
    pub script: &'a Script,
    /// The loop whose body is traced.
    pub body: Option<usize>,
    pub builder: Builder<'a>,
    /// What the stage is given or makes.
    pub values: HashMap<ValueId, View>,
    /// What it has read from earlier stages.
    pub imported: HashMap<ValueId, View>,
    pub instruction: usize,
    slots: &'a dyn Slots,
    widening: &'a Widening,
    importer: Importer,
    /// The stage starts the model.
    is_first: bool,
    equal_by_name: Vec<usize>,
    answers: Vec<(usize, Vec<bool>)>,
}

impl<'a> Tracer<'a> {
    pub fn new(script: &'a Script, widening: &'a Widening, builder: Builder<'a>, slots: &'a dyn Slots) -> Tracer<'a> {
        let (body, values, imported, instruction, importer, is_first, equal_by_name, answers) = Default::default();
        Tracer {
            script,
            body,
            builder,
            values,
            imported,
            instruction,
            slots,
            widening,
            importer,
            is_first,
            equal_by_name,
            answers,
        }
    }

    /// Starts the model or a body. `equal` maps symbols to earlier ones that are to stand in for them.
    pub fn start(mut self, body: Option<usize>, equal: &HashMap<usize, usize>) -> Result<Tracer<'a>, String> {
        let (b, script, slots) = (&self.builder, self.script, self.slots);
        let (mut by_name, mut by_symbol) = (HashMap::<&str, Dim>::new(), HashMap::<usize, Dim>::new());
        let inner = body.map(|body| &script.bodies[&body]);
        let (ids, instruction) =
            inner.map_or((&script.input_ids, 0), |body| (&body.input_ids, body.instructions.start));
        // What a body declares is not checked, and often holds only for the first iteration.
        let undeclared = Value::default();
        for (slot, id) in ids.iter().enumerate() {
            let (input, sizes) = (if inner.is_some() { &undeclared } else { &script.inputs[slot] }, slots.shape(slot));
            if input.shape.is_none() || script.shapes_are_hints {
                b.specialize(&b.bind(Symbol::Rank { slot }, sizes.len() as i64));
            }
            if let Some(container) = given_container(b, slots, slot).map_err(Stop::into_cause)? {
                self.values.insert(*id, container);
                continue;
            }
            let mut shape = Vec::new();
            for (axis, &size) in sizes.iter().enumerate() {
                let declared = input.shape.as_ref().filter(|dims| dims.len() == sizes.len()).map(|dims| &dims[axis]);
                if declared == Some(&DeclaredDim::Fixed(size)) {
                    if script.shapes_are_hints {
                        b.specialize(&b.bind(Symbol::Size { slot, axis }, size as i64));
                    }
                    shape.push(Dim::from(size as i64));
                    continue;
                }
                let own = b.bind(Symbol::Size { slot, axis }, size as i64);
                let index = own.as_symbol().expect("it is a new symbol");
                let mut dim = equal.get(&index).map_or(own.clone(), |earlier| by_symbol[earlier].clone());
                if let Some(DeclaredDim::Named(name)) = declared {
                    let namesake = by_name.entry(name).or_insert(dim.clone());
                    if *namesake != dim && b.hint(namesake) == size as i64 {
                        dim = namesake.clone();
                        self.equal_by_name.push(index);
                    }
                }
                b.equal(&own, &dim);
                by_symbol.insert(index, dim.clone());
                shape.push(dim);
            }
            let view = given(b, Op::Input(slot), slots.dtype(slot), &shape);
            self.values.insert(*id, view.map_err(|stop| format!("input {:?}: {}", input.name, stop.into_cause()))?);
        }
        Ok(Tracer { body, instruction, is_first: body.is_none(), ..self })
    }

    pub fn resume(mut self, point: &Point) -> Result<Tracer<'a>, String> {
        let mut settled = (0..).map(|index| self.importer.import(&self.builder, self.slots, settled_slot(index), None));
        for &(request, count) in &point.settled {
            let views = settled.by_ref().take(count).collect::<Option<_>>().expect("the last stage handed them over");
            self.builder.settled.borrow_mut().push((request, views));
        }
        if let Some(invoked) = point.invoked {
            self.take_results(&self.script.instructions[invoked].node).map_err(Stop::into_cause)?;
        }
        Ok(Tracer { body: point.body, instruction: point.instruction, ..self })
    }

    /// Gives the outputs of a node that the engine has run their slots, and sizes of their own.
    fn take_results(&mut self, node: &crate::Node) -> Result<()> {
        let b = &self.builder;
        for (slot, id) in node.outputs.iter().enumerate().filter_map(|(slot, id)| Some((slot, (*id)?))) {
            let sizes = self.slots.shape(slot);
            b.specialize(&b.bind(Symbol::Rank { slot }, sizes.len() as i64));
            if let Some(container) = given_container(b, self.slots, slot)? {
                self.values.insert(id, container);
                continue;
            }
            let size = |(axis, &size): (usize, &usize)| b.bind(Symbol::Size { slot, axis }, size as i64);
            let shape: Vec<Dim> = sizes.iter().enumerate().map(size).collect();
            self.values.insert(id, given(b, Op::Input(slot), self.slots.dtype(slot), &shape)?);
        }
        Ok(())
    }

    pub fn run(mut self) -> Result<Stage, String> {
        let (script, mut has_forked) = (self.script, false);
        let end = self.body.map_or(script.instructions.len(), |body| script.bodies[&body].instructions.end);
        while let Some(instruction) = script.instructions[..end].get(self.instruction) {
            self.builder.start_instruction(self.instruction);
            let failed = |cause: String| format!("{}: {cause}", instruction.node.describe());
            if let Action::Invoke = instruction.action {
                return self.invoke().map_err(|stop| failed(stop.into_cause()));
            }
            if self.widening.forks.contains(&self.instruction) && std::mem::replace(&mut has_forked, true) {
                let inputs = instruction.node.inputs.iter().flatten().filter_map(|id| self.values.get(id));
                let integers: Vec<View> = inputs.filter(|view| !view.dtype.is_float()).cloned().collect();
                return Ok(self.suspend(&integers));
            }
            match self.step() {
                Ok(next) => self.instruction = next,
                Err(Stop::Invalid(cause)) => return Err(failed(cause)),
                Err(Stop::Needs(request, views)) => {
                    self.builder.settled.borrow_mut().push((request, views.clone()));
                    return Ok(self.suspend(&views));
                }
            }
            self.builder.settled.take();
        }
        self.builder.start_instruction(self.body.unwrap_or(end));
        let exports = self.export_outputs().map_err(Stop::into_cause)?;
        Ok(self.into_stage(exports, None))
    }

    /// Lowers one instruction and returns the next.
    fn step(&mut self) -> Result<usize> {
        let instruction = &self.script.instructions[self.instruction];
        let views = instruction.node.inputs.iter().map(|id| id.map(|id| self.view(id)).transpose());
        let call = Call { node: &instruction.node, views: views.collect::<Result<_>>()? };
        let b = &self.builder;
        b.take_answers();
        let (results, next) = match instruction.action {
            Action::Lower(operator) if operator.takes_containers => ((operator.lower)(b, &call)?, self.instruction + 1),
            Action::Lower(operator) => (lower_tensors(b, operator, &call)?, self.instruction + 1),
            Action::Invoke => unreachable!("it has ended the stage"),
            Action::Skip => (Vec::new(), self.instruction + 1),
            Action::Yield { resume } => (call.all_inputs(), resume),
            Action::Branch { otherwise } => {
                let is_false = b.equal(b.read_dim(call.input(0))?, 0);
                (Vec::new(), if is_false { otherwise } else { self.instruction + 1 })
            }
        };
        // Other answers in a first stage follow from the inputs' sizes, and a cut would only cost fusions and replays.
        let (answers, may_cut) =
            (b.take_answers(), !self.is_first || matches!(instruction.action, Action::Branch { .. }));
        self.answers.extend((may_cut && !answers.is_empty()).then_some((self.instruction, answers)));
        let outputs = instruction.node.outputs.iter().zip(results);
        self.values.extend(outputs.filter_map(|(id, view)| Some(((*id)?, b.abbreviate_view(view)))));
        Ok(next)
    }

    pub fn view(&mut self, id: ValueId) -> Result<View> {
        match (self.values.get(&id).or(self.imported.get(&id)), &self.script.constants[id.0]) {
            (Some(view), _) => Ok(view.clone()),
            (None, Some(constant)) => constant_view(&self.builder, constant),
            (None, None) => self.import(id),
        }
    }

    fn import(&mut self, id: ValueId) -> Result<View> {
        let (b, loose_sizes) = (&self.builder, self.widening.loose.get(&value_slot(id)).map(Vec::as_slice));
        let Some(view) = self.importer.import(b, self.slots, value_slot(id), loose_sizes) else {
            bail!("it reads a value that nothing produces")
        };
        let positions = self.importer.import(b, self.slots, positions_slot(id), None);
        b.counted.borrow_mut().extend(positions.map(|positions| [view.clone(), positions]));
        self.imported.insert(id, view.clone());
        Ok(view)
    }

    /// Each output is the whole of a computed primitive of its own, which is then written straight to its place.
    fn export_outputs(&mut self) -> Result<Vec<Export>> {
        let (mut exports, mut exported) = (Vec::new(), HashSet::new());
        let ids = self.body.map_or(&self.script.output_ids, |body| &self.script.bodies[&body].output_ids);
        for (index, id) in ids.iter().enumerate() {
            let view = self.view(*id)?;
            if let (None, Some(Value { name, dtype, .. })) = (self.body, self.script.outputs.get(index)) {
                ensure!(*dtype == Some(view.dtype), "output {name:?} is {}, against its declaration", view.dtype);
                if let Some(container) = Container::of_rank(view.rank()) {
                    bail!("output {name:?} is {}, but vonnx gives only tensors", container.describe());
                }
            }
            let id = self.whole(&view, |id, op| !op.is_given() && !exported.contains(&id))?.id;
            exported.insert(id);
            exports.push(Export { id, dtype: view.dtype, shape: view.shape().to_vec(), is_awaited: false });
        }
        Ok(exports)
    }

    /// A primitive whose bytes are those of the tensor outside a trace: its own if that `is_usable`, or else a copy.
    pub fn whole(&self, view: &View, is_usable: impl Fn(PrimitiveId, &Op) -> bool) -> Result<View> {
        let b = &self.builder;
        let view = if view.dtype.bits() < 8 { b.pack_bytes(view)? } else { view.clone() };
        let Primitive { op, count, .. } = b.primitives.borrow()[view.id.0].clone();
        if view.layout.is_dense() && view.count() == count && is_usable(view.id, &op) {
            return Ok(view);
        }
        let id = b.push_distinct(Op::Map(Function::Copy, vec![view.clone()]), view.dtype, view.count());
        Ok(View { id, dtype: view.dtype, layout: Layout::row_major(view.shape()) })
    }

    pub fn into_stage(self, exports: Vec<Export>, next: Option<Resume>) -> Stage {
        let (b, instructions) = (self.builder, &self.script.instructions);
        let describe = |(origin, cause): (usize, String)| format!("{}: {cause}", instructions[origin].node.describe());
        if b.features.fuses {
            squeeze_and_excite::rewrite_all(&b);
            rectifier_into_conv::rewrite_all(&b, exports.iter().map(|export| export.id));
        }
        let mut stage = Stage {
            primitives: b.primitives.take(),
            exports,
            homes: HashMap::new(),
            misses: b.misses.take(),
            failures: b.checks.take().into_iter().map(describe).collect(),
            typical_symbols: b.shapes.typical_symbols(),
            next,
            symbols: b.symbols.take(),
            guards: b.shapes.into_guards(),
            imports: self.importer.imports,
            equal_by_name: self.equal_by_name,
            answers: self.answers,
        };
        if b.features.fuses {
            stage.assemble_in_place();
        }
        stage
    }
}

fn lower_tensors(b: &Builder, operator: &Operator, call: &Call) -> Result<Vec<View>> {
    if let Some(container) = call.views.iter().flatten().find_map(|view| Container::of_rank(view.rank())) {
        bail!("it reads {}, but takes only tensors", container.describe());
    }
    let results = (operator.lower)(b, call)?;
    let rank = results.iter().map(View::rank).max().unwrap_or(0);
    ensure!(rank <= MAX_RANK, "its result's rank is {rank}, and the limit is {MAX_RANK}");
    Ok(results)
}

/// What a slot holds, if that is a container. The trace must be tied to the slot's rank, which then settles its sizes.
fn given_container(b: &Builder, slots: &dyn Slots, slot: usize) -> Result<Option<View>> {
    let Some(container) = Container::of_rank(slots.shape(slot).len()) else { return Ok(None) };
    given(b, Op::Input(slot), slots.dtype(slot), &dims(&container.shape())).map(Some)
}

fn constant_view(b: &Builder, constant: &Constant) -> Result<View> {
    match constant {
        Constant::Host(tensor) => Ok(b.constant(tensor)),
        Constant::Repeated(smaller, shape) => b.expand(&constant_view(b, smaller)?, shape),
        Constant::Weight { index, dtype, layout, .. } if dtype.bits() < 8 => {
            given(b, Op::Weight(*index), *dtype, &layout.shape)
        }
        Constant::Weight { index, dtype, shape, count, layout, centred_on, line_totals } => {
            let flat = |dtype| b.push_dense(Op::Weight(*index), dtype, &[(*count as i64).into()]);
            let flat = match *centred_on {
                Some(zero) => b.uncentre(&flat(DType::F16), zero, *dtype)?,
                None => flat(*dtype),
            };
            if let Some((index, lines)) = *line_totals {
                let totals = b.push_dense(Op::Weight(index), DType::I32, &dims(&[lines]));
                b.line_totals.borrow_mut().insert(flat.id, totals);
            }
            b.reshape(&flat.with_layout(layout.clone()), shape)
        }
    }
}

/// A dense tensor from outside the trace.
fn given(b: &Builder, op: Op, dtype: DType, shape: &[Dim]) -> Result<View> {
    b.check_shape(shape)?;
    if dtype.bits() >= 8 {
        return Ok(b.push_dense(op, dtype, shape));
    }
    let bytes = b.push_dense(op, DType::U8, &[packed_size(dtype, &product(shape))]);
    b.unpack_bytes(&bytes, dtype, shape)
}
