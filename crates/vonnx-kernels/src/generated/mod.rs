//! Shaders that are generated from primitives: elementwise chains, row kernels, and the epilogues of products.

mod emitter;
mod epilogue;
mod fields;
mod functions;
mod index;
mod inverse_root;
mod loads_ahead;
mod magnitude;
mod map;
mod products;
mod smooth_step;
mod standalone;
mod tuned;
mod types;
mod work;

use std::collections::HashMap;

use vonnx_ir::builder::MAX_COUNT;
use vonnx_ir::primitive::{Op, Primitive, PrimitiveId};
use vonnx_ir::schedule::{Group, Kernel};
use vonnx_ir::symbolic::Dim;

pub use crate::matrix::element_bytes;
use crate::{Launches, Target};
use epilogue::Epilogues;
use standalone::Standalone;

/// From this many elements on, indices take 64 bits. The margin covers threads past the end.
const WIDE_FROM: i64 = (1 << 31) - (1 << 20);

/// What a kernel is generated from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub primitives: &'a [Primitive],
    pub stored: &'a [bool],
    pub kernel: &'a Kernel,
    pub target: &'a Target,
}

/// One kernel of a schedule, which makes its launches for any sizes and keeps the few shaders that they need.
#[derive(Debug)]
pub struct Generator {
    /// The primitive behind each [`operand`](crate::operand) slot.
    pub operands: Vec<PrimitiveId>,
    /// The first slot of each.
    slots: HashMap<PrimitiveId, usize>,
    /// Every count of elements that its indices run over.
    counts: Vec<Dim>,
    /// What a tuned kernel computes: the first group, or nothing.
    anchor: Option<(PrimitiveId, Epilogues)>,
    /// The other groups.
    parts: Vec<Standalone>,
}

/// What a generator's parts need to make launches for one set of sizes.
#[derive(Clone, Copy)]
struct Request<'a> {
    source: Source<'a>,
    slots: &'a HashMap<PrimitiveId, usize>,
    symbols: &'a [i64],
    wide: bool,
}

impl Generator {
    pub fn new(source: Source) -> Generator {
        let Source { primitives, stored, kernel, .. } = source;
        let Group { anchor, partner, feeder, .. } = kernel.groups[0];
        let views = |id: PrimitiveId| primitives[id.0].op.operands();
        // A tuned kernel's operands come first, in its own order.
        let products = anchor.into_iter().chain(partner.filter(|&partner| Some(partner) != anchor));
        let mut operands: Vec<PrimitiveId> = products.flat_map(views).map(|view| view.id()).collect();
        if let Some([left, right]) = feeder.map(|id| [0, 1].map(|index| views(id)[index].id())) {
            operands[0] = left;
            operands.push(right);
        }
        let mut counts = vec![primitives[kernel.root.0].count.clone()];
        let mut slots: HashMap<_, _> = operands.iter().enumerate().rev().map(|(slot, &id)| (id, slot)).collect();
        for view in kernel.members().flat_map(views) {
            let primitive = &primitives[view.id().0];
            counts.extend([view.count(), primitive.count.clone()]);
            if stored[view.id().0] && !is_immediate(primitive) && !slots.contains_key(&view.id()) {
                slots.insert(view.id(), operands.len());
                operands.push(view.id());
            }
        }
        counts.sort();
        counts.dedup();
        let parts = (usize::from(anchor.is_some())..kernel.groups.len()).map(|part| Standalone::new(source, part));
        let anchor = anchor.map(|anchor| (anchor, Epilogues::default()));
        Generator { operands, slots, counts, anchor, parts: parts.collect() }
    }

    /// The dispatches for these values of the symbols. There are none if the result is empty.
    pub fn launches(&self, source: Source, symbols: &[i64]) -> Result<Launches, String> {
        if source.primitives[source.kernel.root.0].count.eval(symbols) == 0 {
            return Ok(Launches::default());
        }
        let largest = self.counts.iter().map(|count| count.eval(symbols)).max().unwrap_or(0);
        if largest >= MAX_COUNT {
            return Err(format!("a tensor of {largest} elements or more is too large"));
        }
        let request = Request { source, slots: &self.slots, symbols, wide: largest >= WIDE_FROM };
        let launches = standalone::launch_all(&self.parts, request)?;
        let Some((anchor, epilogues)) = &self.anchor else {
            let label = if self.parts.len() > 1 { "concat" } else { launches[0].shader.name() }.to_owned();
            return Ok(Launches { phases: vec![launches], label, ..Launches::default() });
        };
        let mut tuned = tuned::launches(request, *anchor, epilogues)?;
        if let Some(last) = tuned.phases.last_mut().filter(|_| !launches.is_empty()) {
            last.extend(launches);
            tuned.label += " into concat";
        }
        Ok(tuned)
    }
}

impl<'a> Source<'a> {
    /// Whether every phase of the kernel uses the result's memory, and not only the last.
    pub fn works_in_result(&self) -> bool {
        matches!(&self.primitive(self.kernel.root).op, Op::Routine(routine, _) if crate::routine::works_in_result(routine))
    }

    fn primitive(&self, id: PrimitiveId) -> &'a Primitive {
        &self.primitives[id.0]
    }

    fn group(&self, part: usize) -> &'a Group {
        &self.kernel.groups[part]
    }
}

impl Request<'_> {
    fn size(&self, dim: &Dim) -> u64 {
        dim.eval(self.symbols) as u64
    }
}

/// Whether a shader gets it as a constant or an argument instead of loading it.
fn is_immediate(primitive: &Primitive) -> bool {
    matches!(&primitive.op, Op::Literal(elements) if elements.len() == 1)
}
