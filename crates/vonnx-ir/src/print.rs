//! A stage and its kernels as text, for `vonnx explain --ir` and for snapshots. docs/cli.md explains the notation.

use std::collections::HashMap;
use std::fmt::Write;

use crate::primitive::{
    Append, Attention, Element, Factor, Layout, Masking, Op, Patches, Picks, PrimitiveId, Product, Rectifier, RmsNorm,
    View,
};
use crate::schedule::Schedule;
use crate::symbolic::Dim;
use crate::trace::{Script, Stage};

/// A longer literal is cut off.
const MOST_ELEMENTS: usize = 8;

/// `label` names what runs the kernel with this index, where a device has chosen.
pub fn stage<'a>(script: &Script, stage: &Stage, schedule: &Schedule, label: impl Fn(usize) -> &'a str) -> String {
    let mut printer = Printer { stage, numbers: HashMap::new(), text: String::new() };
    for (index, kernel) in schedule.kernels.iter().enumerate() {
        let mut members: Vec<PrimitiveId> = kernel.members().collect();
        members.sort();
        members.dedup();
        for view in members.iter().flat_map(|id| stage.primitives[id.0].op.operands()) {
            printer.declare(view.id(), &members);
        }
        let node = script.instructions.get(stage.primitives[kernel.root.0].origin);
        let node = node.map_or("an output".to_owned(), |instruction| instruction.node.describe());
        let label = Some(label(index)).filter(|label| !label.is_empty());
        let label = label.map_or(String::new(), |label| format!(", as {label}"));
        printer.line(format!("kernel for {node}{label}"));
        members.into_iter().for_each(|id| printer.define(id, "  "));
    }
    for export in &stage.exports {
        printer.declare(export.id, &[]);
        printer.line(format!("export {}{}", printer.name(export.id), dims(&export.shape)));
    }
    printer.text
}

struct Printer<'a> {
    stage: &'a Stage,
    /// Primitives are numbered as they are printed, so that those which nothing reads leave no trace.
    numbers: HashMap<PrimitiveId, usize>,
    text: String,
}

impl Printer<'_> {
    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").expect("a string accepts any write");
    }

    /// Prints a primitive that no kernel computes, before its first reader.
    fn declare(&mut self, id: PrimitiveId, members: &[PrimitiveId]) {
        if !self.numbers.contains_key(&id) && members.binary_search(&id).is_err() && self.scalar(id).is_none() {
            self.define(id, "");
        }
    }

    fn define(&mut self, id: PrimitiveId, indent: &str) {
        let (primitive, next) = (&self.stage.primitives[id.0], self.numbers.len());
        let number = *self.numbers.entry(id).or_insert(next);
        let op = self.op(&primitive.op);
        let home = self.stage.homes.get(&id).filter(|home| **home != id);
        let home = home.map_or(String::new(), |home| format!(" in {}", self.name(*home)));
        self.line(format!("{indent}%{number}: {}[{}] = {op}{home}", primitive.dtype, primitive.count));
    }

    /// A single value, which is printed where it is read.
    fn scalar(&self, id: PrimitiveId) -> Option<&Element> {
        let Op::Literal(elements) = &self.stage.primitives[id.0].op else { return None };
        if let [only] = &elements[..] { Some(only) } else { None }
    }

    fn name(&self, id: PrimitiveId) -> String {
        let numbered = || self.numbers.get(&id).map_or("%?".to_owned(), |number| format!("%{number}"));
        self.scalar(id).map_or_else(numbered, element)
    }

    fn view(&self, view: &View) -> String {
        let name = self.name(view.id());
        if self.scalar(view.id()).is_some() { name } else { name + &layout(view.layout()) }
    }

    /// Leaves out the shape of a whole tensor, for readers that go element by element.
    fn flat(&self, view: &View) -> String {
        let is_whole = view.layout().is_dense() && view.count() == self.stage.primitives[view.id().0].count;
        if is_whole { self.name(view.id()) } else { self.view(view) }
    }

    fn views<'v>(&self, views: impl IntoIterator<Item = &'v View>) -> String {
        join(views.into_iter().map(|view| self.view(view)))
    }

    fn op(&self, op: &Op) -> String {
        match op {
            Op::Input(slot) => format!("input {slot}"),
            Op::Weight(_) => "weight".to_owned(),
            Op::Literal(elements) => {
                let rest = (elements.len() > MOST_ELEMENTS).then(|| "...".to_owned());
                format!("[{}]", join(elements.iter().take(MOST_ELEMENTS).map(element).chain(rest)))
            }
            Op::Iota => "Iota".to_owned(),
            Op::Map(function, operands) => format!("{function:?}({})", join(operands.iter().map(|x| self.flat(x)))),
            Op::Take { source, picks } => {
                let picks = picks
                    .iter()
                    .map(|pick| format!("{} below {} times {}", self.flat(&pick.index), pick.extent, pick.stride));
                format!("Take({}, {})", self.view(source), join(picks))
            }
            Op::Reduce { reduction, source, length } => format!("{reduction:?}({}, each {length})", self.flat(source)),
            Op::Assemble(parts) => {
                let parts = parts.iter().map(|(part, place)| format!("{} at {}", self.flat(part), layout(place)));
                format!("Assemble({})", join(parts))
            }
            Op::Product(product) => self.product(product),
            Op::Attention(attention) => self.attention(attention),
            Op::GroupNorm { source, each, epsilon } => {
                format!("GroupNorm({}, each {each}, epsilon {:?})", self.view(source), f32::from_bits(*epsilon))
            }
            Op::Excitation(excitation) => {
                let layers = excitation.layers.iter().map(|layer| {
                    let bias = layer.bias.as_ref().map_or(String::new(), |bias| format!(" plus {}", self.flat(bias)));
                    let gated = if layer.is_self_gated { "times " } else { "" };
                    format!("{}{bias} {gated}{:?}", self.view(&layer.weights), layer.activation.curve)
                });
                format!("Excitation({} over {}, {})", self.view(&excitation.source), excitation.pixels, join(layers))
            }
            Op::Routine(routine, operands) => format!("{routine:?}({})", self.views(operands)),
            Op::Append(append) => self.append(append),
            Op::Updated { target, by } => format!("Updated({}, by {})", self.flat(target), self.flat(by)),
        }
    }

    /// Without the batch axes, if there is only one matrix.
    fn matrices(&self, view: &View) -> String {
        let is_single = view.rank() == 4 && view.shape()[..2] == [Dim::ONE, Dim::ONE];
        if is_single { self.view(&view.select(&[2, 3])) } else { self.view(view) }
    }

    fn normalised(&self, view: &View, norm: Option<&RmsNorm>) -> String {
        let Some(RmsNorm { gain, epsilon }) = norm else { return self.matrices(view) };
        format!("RmsNorm({}, {}, epsilon {:?})", self.matrices(view), self.flat(gain), f32::from_bits(*epsilon))
    }

    fn product(&self, Product { left, patches, prologue, right, picks }: &Product) -> String {
        let zero = |word: &str, factor: &Factor| {
            factor.zero_points.as_ref().map_or(String::new(), |zero| format!(" {word} {}", self.view(zero)))
        };
        let left = match patches {
            Some(patches) => self.patches(&left.values, patches),
            None => self.normalised(&left.values, prologue.as_ref()),
        } + &zero("padded with", left);
        let right = match right.format.blocks() {
            Some(blocks) => format!("{blocks}({})", self.views(right.views())),
            None => self.matrices(&right.values) + &zero("less", right),
        };
        let picks = picks.as_deref().map(|Picks { index, matrices, first, step, columns }| {
            format!("picks {} of {matrices}, columns {columns} by {step} from {first}", self.flat(index))
        });
        format!("Product({})", join([left, right].into_iter().chain(picks)))
    }

    fn patches(&self, images: &View, conv: &Patches) -> String {
        let parts = [
            Some(self.view(images)),
            conv.rectifier.map(|rectifier| match rectifier {
                Rectifier::Relu => "rectified".to_owned(),
                Rectifier::Leaky(slope) => format!("rectified with slope {:?}", f32::from_bits(slope)),
            }),
            conv.upsampled_size.as_ref().map(|size| format!("upsampled to {}", dims(size))),
            Some(format!("kernel {}", dims(&conv.kernel))),
            (conv.strides != [1, 1]).then(|| format!("strides {:?}", conv.strides)),
            (conv.dilations != [1, 1]).then(|| format!("dilations {:?}", conv.dilations)),
            Some(format!("pads {}", dims(&conv.pads))),
            conv.planes.as_ref().map(|deep| format!("{} planes by {} from {}", deep.size, deep.stride, -&deep.before)),
            (conv.groups != 1).then(|| format!("{} {}", conv.groups, if conv.is_phased { "phases" } else { "groups" })),
        ];
        format!("Patches({})", join(parts.into_iter().flatten()))
    }

    fn attention(&self, attention: &Attention) -> String {
        let parts = [
            Some(self.views([&attention.query, &attention.key, &attention.value])),
            Some(format!("scale {:?}", f32::from_bits(attention.scale))),
            attention.softcap.map(|cap| format!("cap {:?}", f32::from_bits(cap))),
            attention.mask.as_ref().map(|mask| format!("mask {}", self.view(mask))),
            match attention.masking {
                Masking::Adds => None,
                Masking::AddsOrFills(fill) => Some(format!("AddsOrFills({:?})", f32::from_bits(fill))),
                other => Some(format!("{other:?}")),
            },
            attention.causal_offset.as_ref().map(|offset| format!("causal from {offset}")),
            attention.window.map(|size| format!("window {size}")),
            attention.bounds.as_ref().map(|bounds| format!("bounds {}", self.flat(bounds))),
            attention.sinks.as_ref().map(|sinks| format!("sinks {}", self.flat(sinks))),
            attention.zero_when_all_masked.then(|| "zero when all masked".to_owned()),
            attention.zero_when_nan.then(|| "zero when NaN".to_owned()),
        ];
        format!("Attention({})", join(parts.into_iter().flatten()))
    }

    fn append(&self, append: &Append) -> String {
        let norm = |index: usize| append.norms.as_ref().and_then(|norms| norms.get(index));
        let decode = append.decode.as_ref();
        let parts = [
            Some(join(append.new.iter().enumerate().map(|(index, view)| self.normalised(view, norm(index))))),
            Some(format!("caches {}", self.views(&append.caches))),
            Some(format!("bounds {}", self.flat(&append.bounds))),
            append.rotation.as_ref().map(|rotation| format!("rotated by {}", self.view(&rotation.angles))),
            append.rotation.as_ref().filter(|rotation| rotation.interleaved).map(|_| "interleaved".to_owned()),
            decode.map(|decode| format!("attends with scale {:?}", f32::from_bits(decode.scale))),
            decode.and_then(|decode| decode.softcap).map(|cap| format!("cap {:?}", f32::from_bits(cap))),
            decode.and_then(|decode| decode.window).map(|size| format!("window {size}")),
            decode.and_then(|decode| decode.sinks.as_ref()).map(|sinks| format!("sinks {}", self.flat(sinks))),
        ];
        format!("Append({})", join(parts.into_iter().flatten()))
    }
}

fn element(element: &Element) -> String {
    match element {
        Element::Int(dim) => dim.to_string(),
        Element::Float(bits) => match f64::from_bits(*bits) {
            value if f64::from(value as f32) == value => format!("{:?}", value as f32),
            value => format!("{value:?}"),
        },
    }
}

fn layout(layout: &Layout) -> String {
    let shape = join(layout.shape.iter().map(Dim::to_string));
    let is_row_major = layout.strides == Layout::row_major(&layout.shape).strides;
    let strides = (!is_row_major).then(|| format!(" by {}", join(layout.strides.iter().map(Dim::to_string))));
    let offset = (layout.offset != 0).then(|| format!(" from {}", layout.offset));
    format!("[{shape}{}{}]", strides.unwrap_or_default(), offset.unwrap_or_default())
}

fn dims(dims: &[Dim]) -> String {
    format!("[{}]", join(dims.iter().map(Dim::to_string)))
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
