//! Walks a script and lowers each instruction.

use std::collections::HashMap;

use super::script::{Action, Script};
use super::stage::{Argument, Export, Invocation, Place, Resume, Stage};
use super::weights::Constant;
use crate::builder::{Builder, Result, Slots, Stop, Symbol};
use crate::import::limits::MAX_RANK;
use crate::ops::Call;
use crate::primitive::{Function, Layout, Op, Primitive, PrimitiveId, View};
use crate::symbolic::{Dim, product};
use crate::{DType, DeclaredDim, Value, ValueId};

pub(super) struct Tracer<'a> {
    script: &'a Script,
    /// The loop whose body is traced.
    body: Option<usize>,
    builder: Builder<'a>,
    values: HashMap<ValueId, View>,
    instruction: usize,
    slots: usize,
    named_twins: Vec<usize>,
}

impl<'a> Tracer<'a> {
    /// `twins` maps symbols to earlier ones that are to stand in for them.
    pub fn start(
        script: &'a Script,
        body: Option<usize>,
        builder: Builder<'a>,
        slots: &dyn Slots,
        twins: &HashMap<usize, usize>,
    ) -> Result<Tracer<'a>, String> {
        let (b, mut values, mut named_twins) = (&builder, HashMap::new(), Vec::new());
        let (mut by_name, mut by_symbol) = (HashMap::<&str, Dim>::new(), HashMap::<usize, Dim>::new());
        let inner = body.map(|body| &script.bodies[&body]);
        let (ids, instruction) =
            inner.map_or((&script.input_ids, 0), |body| (&body.input_ids, body.instructions.start));
        // What a body declares is not checked, and often holds only for the first iteration.
        let undeclared = Value::default();
        for (slot, id) in ids.iter().enumerate() {
            let (input, sizes) = (if inner.is_some() { &undeclared } else { &script.inputs[slot] }, slots.shape(slot));
            if input.shape.is_none() {
                b.specialize(&b.bind(Symbol::Rank { slot }, sizes.len() as i64));
            }
            let mut shape = Vec::new();
            for (axis, &size) in sizes.iter().enumerate() {
                let declared = input.shape.as_ref().and_then(|shape| shape.get(axis));
                if let Some(DeclaredDim::Fixed(_)) = declared {
                    shape.push(Dim::from(size as i64));
                    continue;
                }
                let own = b.bind(Symbol::Size { slot, axis }, size as i64);
                let index = own.as_symbol().expect("it is a new symbol");
                let mut dim = twins.get(&index).map_or(own.clone(), |earlier| by_symbol[earlier].clone());
                if let Some(DeclaredDim::Named(name)) = declared {
                    let namesake = by_name.entry(name).or_insert(dim.clone());
                    if *namesake != dim && b.hint(namesake) == size as i64 {
                        dim = namesake.clone();
                        named_twins.push(index);
                    }
                }
                b.equal(&own, &dim);
                by_symbol.insert(index, dim.clone());
                shape.push(dim);
            }
            let view = given(b, Op::Input(slot), slots.dtype(slot), &shape);
            values.insert(*id, view.map_err(|stop| format!("input {:?}: {}", input.name, stop.into_cause()))?);
        }
        Ok(Tracer { script, body, builder, values, instruction, slots: ids.len(), named_twins })
    }

    pub fn resume(
        script: &'a Script,
        builder: Builder<'a>,
        slots: &dyn Slots,
        from: &Resume,
    ) -> Result<Tracer<'a>, String> {
        builder.primitives.replace(from.primitives.clone());
        builder.settled.replace(from.settled.clone());
        builder.counted.replace(from.counted.clone());
        let (values, body, instruction) = (from.values.iter().cloned().collect(), from.body, from.instruction);
        let mut tracer =
            Tracer { script, body, builder, values, instruction, slots: from.slots, named_twins: Vec::new() };
        if let Some(invocation) = &from.invocation {
            tracer.take_results(&script.instructions[invocation.instruction].node, slots).map_err(Stop::into_cause)?;
        }
        Ok(tracer)
    }

    /// Gives the outputs of a node that the engine has run their slots, and sizes of their own.
    fn take_results(&mut self, node: &crate::Node, slots: &dyn Slots) -> Result<()> {
        let b = &self.builder;
        for (slot, id) in (self.slots..).zip(&node.outputs).filter_map(|(slot, id)| Some((slot, (*id)?))) {
            let sizes = slots.shape(slot);
            b.specialize(&b.bind(Symbol::Rank { slot }, sizes.len() as i64));
            let size = |(axis, &size): (usize, &usize)| b.bind(Symbol::Size { slot, axis }, size as i64);
            let shape: Vec<Dim> = sizes.iter().enumerate().map(size).collect();
            self.values.insert(id, given(b, Op::Input(slot), slots.dtype(slot), &shape)?);
        }
        self.slots += node.outputs.len();
        Ok(())
    }

    pub fn run(mut self) -> Result<Stage, String> {
        let script = self.script;
        let end = self.body.map_or(script.instructions.len(), |body| script.bodies[&body].instructions.end);
        while let Some(instruction) = script.instructions[..end].get(self.instruction) {
            self.builder.start_instruction(self.instruction);
            let failed = |cause: String| format!("{}: {cause}", instruction.node.describe());
            if let Action::Invoke = instruction.action {
                return self.invoke().map_err(|stop| failed(stop.into_cause()));
            }
            match self.step() {
                Ok(next) => self.instruction = next,
                Err(Stop::Invalid(cause)) => return Err(failed(cause)),
                Err(Stop::Needs(request, views)) => {
                    let awaited: Vec<PrimitiveId> = views.iter().map(View::id).collect();
                    self.builder.settled.borrow_mut().push((request, views));
                    let (exports, resume) = self.suspend(&mut [], &awaited);
                    return Ok(self.into_stage(exports, Some(resume)));
                }
            }
            self.builder.settled.take();
        }
        self.builder.start_instruction(self.body.unwrap_or(end));
        let exports = self.export_outputs().map_err(Stop::into_cause)?;
        Ok(self.into_stage(exports, None))
    }

    /// Ends the stage with the current node's inputs in memory, and goes on after the node.
    fn invoke(mut self) -> Result<Stage> {
        let (instruction, node) = (self.instruction, &self.script.instructions[self.instruction].node);
        let views: Vec<View> = node.inputs.iter().flatten().map(|&id| self.view(id)).collect::<Result<_>>()?;
        let mut whole: Vec<View> = views.iter().map(|view| self.whole(view, |_, _| true)).collect::<Result<_>>()?;
        let body = self.script.bodies.get(&instruction);
        // A loop reads its trip count and condition on the host, and its body may do so with other integers.
        let awaited: Vec<_> =
            whole.iter().filter(|view| body.is_some() && !view.dtype.is_float()).map(View::id).collect();
        self.instruction = body.map_or(instruction + 1, |body| body.instructions.end);
        let (exports, mut resume) = self.suspend(&mut whole, &awaited);
        let mut arguments = views.iter().zip(whole).map(|(view, whole)| {
            let place = match resume.primitives[whole.id.0].op {
                Op::Input(slot) => Place::Slot(slot),
                Op::Weight(index) => Place::Weight(index),
                Op::Literal(ref elements) => Place::Literal(elements.clone()),
                _ => unreachable!("what is computed has become an input"),
            };
            Argument { place, dtype: view.dtype, shape: view.shape().to_vec() }
        });
        let arguments = node.inputs.iter().map(|id| id.and_then(|_| arguments.next())).collect();
        resume.live_slots.extend((resume.slots..).take(node.outputs.len()));
        resume.invocation = Some(Invocation { instruction, arguments });
        Ok(self.into_stage(exports, Some(resume)))
    }

    /// Lowers one instruction and returns the next.
    fn step(&mut self) -> Result<usize> {
        let instruction = &self.script.instructions[self.instruction];
        let views = instruction.node.inputs.iter().map(|id| id.map(|id| self.view(id)).transpose());
        let call = Call { node: &instruction.node, views: views.collect::<Result<_>>()? };
        let (results, next) = match instruction.action {
            Action::Lower(operator) => ((operator.lower)(&self.builder, &call)?, self.instruction + 1),
            Action::Invoke => unreachable!("it has ended the stage"),
            Action::Skip => (Vec::new(), self.instruction + 1),
            Action::Yield { resume } => (call.all_inputs(), resume),
            Action::Branch { otherwise } => {
                let is_false = self.builder.equal(self.builder.read_dim(call.input(0))?, 0);
                (Vec::new(), if is_false { otherwise } else { self.instruction + 1 })
            }
        };
        let rank = results.iter().map(View::rank).max().unwrap_or(0);
        ensure!(rank <= MAX_RANK, "its result's rank is {rank}, and the limit is {MAX_RANK}");
        self.values.extend(instruction.node.outputs.iter().zip(results).filter_map(|(id, view)| Some(((*id)?, view))));
        Ok(next)
    }

    fn view(&self, id: ValueId) -> Result<View> {
        match (self.values.get(&id), &self.script.constants[id.0]) {
            (Some(view), _) => Ok(view.clone()),
            (None, Some(constant)) => constant_view(&self.builder, constant),
            (None, None) => bail!("it reads a value that nothing produces"),
        }
    }

    /// Each output is the whole of a computed primitive of its own, which is then written straight to its place.
    fn export_outputs(&self) -> Result<Vec<Export>> {
        let mut exports: Vec<Export> = Vec::new();
        let ids = self.body.map_or(&self.script.output_ids, |body| &self.script.bodies[&body].output_ids);
        for (index, id) in ids.iter().enumerate() {
            let view = self.view(*id)?;
            if let (None, Some(Value { name, dtype, .. })) = (self.body, self.script.outputs.get(index)) {
                ensure!(*dtype == Some(view.dtype), "output {name:?} is {}, against its declaration", view.dtype);
            }
            let id = self.whole(&view, |id, op| !op.is_given() && exports.iter().all(|export| export.id != id))?.id;
            exports.push(Export { id, dtype: view.dtype, shape: view.shape().to_vec(), is_awaited: false });
        }
        Ok(exports)
    }

    /// A primitive whose bytes are those of the tensor outside a trace: its own if that `is_usable`, or else a copy.
    fn whole(&self, view: &View, is_usable: impl Fn(PrimitiveId, &Op) -> bool) -> Result<View> {
        let b = &self.builder;
        let view = if view.dtype.bits() == 4 { b.pack_nibbles(view)? } else { view.clone() };
        let Primitive { op, count, .. } = b.primitives.borrow()[view.id.0].clone();
        if view.layout.is_dense() && view.count() == count && is_usable(view.id, &op) {
            return Ok(view);
        }
        let id = b.push_distinct(Op::Map(Function::Copy, vec![view.clone()]), view.dtype, view.count());
        Ok(View { id, dtype: view.dtype, layout: Layout::row_major(view.shape()) })
    }

    /// Ends the stage before the current instruction. What is computed and still needed, or in `also`, becomes an input.
    fn suspend(&self, also: &mut [View], awaited: &[PrimitiveId]) -> (Vec<Export>, Resume) {
        let mut values: Vec<(ValueId, View)> = self.values.iter().map(|(id, view)| (*id, view.clone())).collect();
        values.retain(|(id, _)| self.script.lifetimes[id.0] > self.instruction);
        values.sort_by_key(|(id, _)| *id);
        let (mut settled, mut counted) = (self.builder.settled.take(), self.builder.counted.take());
        counted.retain(|[flags, _]| values.iter().any(|(_, view)| view.id == flags.id));

        let (mut primitives, mut exports, mut renamed) = (Vec::new(), Vec::new(), HashMap::new());
        let mut carry = |view: &mut View| {
            view.id = *renamed.entry(view.id).or_insert_with_key(|&id| {
                let mut primitive = self.builder.primitives.borrow()[id.0].clone();
                if !primitive.op.is_given() {
                    primitive.op = Op::Input(self.slots + exports.len());
                    let dtype = if primitive.dtype.bits() == 4 { DType::U8 } else { primitive.dtype };
                    let shape = vec![primitive.count.clone()];
                    exports.push(Export { id, dtype, shape, is_awaited: awaited.contains(&id) });
                }
                primitives.push(primitive);
                PrimitiveId(primitives.len() - 1)
            });
            if let Op::Input(slot) = primitives[view.id.0].op { Some(slot) } else { None }
        };
        let live = values.iter_mut().map(|(_, view)| view).chain(settled.iter_mut().flat_map(|(_, views)| views));
        let live_slots = live.chain(counted.as_flattened_mut()).filter_map(&mut carry).collect();
        for view in also {
            carry(view);
        }
        let (body, instruction, slots) = (self.body, self.instruction, self.slots + exports.len());
        (
            exports,
            Resume { body, instruction, slots, primitives, values, settled, counted, live_slots, invocation: None },
        )
    }

    fn into_stage(self, exports: Vec<Export>, next: Option<Resume>) -> Stage {
        let (b, instructions) = (self.builder, &self.script.instructions);
        let describe = |(origin, cause): (usize, String)| format!("{}: {cause}", instructions[origin].node.describe());
        Stage {
            primitives: b.primitives.take(),
            exports,
            failures: b.checks.take().into_iter().map(describe).collect(),
            typical_symbols: b.shapes.typical_symbols(),
            next,
            symbols: b.symbols.take(),
            guards: b.shapes.into_guards(),
            named_twins: self.named_twins,
        }
    }
}

fn constant_view(b: &Builder, constant: &Constant) -> Result<View> {
    match constant {
        Constant::Host(tensor) => Ok(b.constant(tensor)),
        Constant::Repeated(smaller, shape) => b.expand(&constant_view(b, smaller)?, shape),
        Constant::Weight { index, dtype, layout, .. } if dtype.bits() == 4 => {
            given(b, Op::Weight(*index), *dtype, &layout.shape)
        }
        Constant::Weight { index, dtype, shape, count, layout, centred_on } => {
            let flat = |dtype| b.push_dense(Op::Weight(*index), dtype, &[(*count as i64).into()]);
            let flat = match *centred_on {
                Some(zero) => b.uncentre(&flat(DType::F16), zero, *dtype)?,
                None => flat(*dtype),
            };
            b.reshape(&flat.with_layout(layout.clone()), shape)
        }
    }
}

/// A dense tensor from outside the trace.
fn given(b: &Builder, op: Op, dtype: DType, shape: &[Dim]) -> Result<View> {
    b.check_shape(shape)?;
    if dtype.bits() != 4 {
        return Ok(b.push_dense(op, dtype, shape));
    }
    let bytes = b.push_dense(op, DType::U8, &[(product(shape) + 1).floor_div(&2.into())]);
    b.unpack_nibbles(&bytes, dtype, shape)
}
