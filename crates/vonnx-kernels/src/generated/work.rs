//! Estimates a kernel's work, by which long runs are cut into short submissions. A factor of a few does not matter.

use vonnx_gpu::Work;
use vonnx_ir::primitive::{Op, PrimitiveId, Routine, View};

use super::{Source, element_bytes};

// In the time of one multiply-add.
const BYTE: f64 = 16.0;
const ELEMENTWISE: f64 = 4.0;

impl Source<'_> {
    /// The work of the main one of the kernel's `phases`, and of each other one.
    pub fn work(&self, symbols: &[i64], phases: usize) -> [Work; 2] {
        let sizes = Sizes { source: *self, symbols };
        let result = Work::exactly((sizes.bytes(self.kernel.root, f64::INFINITY) * BYTE) as u64);
        let all = self.kernel.members().map(|id| sizes.work(id)).fold(result, Work::plus);
        match self.primitive(self.kernel.groups[0].anchor.unwrap_or(self.kernel.root)).op {
            Op::Routine(..) | Op::Excitation(_) => [all.share(1, phases as u64); 2],
            _ => [all, result],
        }
    }

    /// If the kernel only looks up elements of `table`, the work of reading those.
    pub fn lookup_work(&self, symbols: &[i64], table: PrimitiveId) -> Option<u64> {
        self.kernel.members().find(|&id| matches!(self.primitive(id).op, Op::Take { .. }))?;
        let sizes = Sizes { source: *self, symbols };
        let readers =
            self.kernel.members().filter(|&id| self.primitive(id).op.operands().iter().any(|view| view.id() == table));
        let taken = |id| matches!(self.primitive(id).op, Op::Take { .. }).then(|| sizes.bytes(table, sizes.count(id)));
        readers.map(taken).sum::<Option<f64>>().filter(|&bytes| bytes > 0.0).map(|bytes| (bytes * BYTE) as u64)
    }

    /// Whether the kernel reads only those of its weights that its data picks.
    pub fn picks_weights(&self) -> bool {
        let anchor = self.kernel.groups[0].anchor.and_then(|id| self.primitive(id).op.as_product());
        anchor.is_some_and(|product| product.picks.is_some())
    }
}

struct Sizes<'a> {
    source: Source<'a>,
    symbols: &'a [i64],
}

impl Sizes<'_> {
    fn work(&self, id: PrimitiveId) -> Work {
        let op = &self.source.primitive(id).op;
        let (count, is_loaded) = (self.count(id), |view: &&View| self.source.stored[view.id().0]);
        let read = |view: &View| self.bytes(view.id(), self.viewed(view)) * self.share_read(op, view);
        let bytes: f64 = match op {
            // Most are these, and each new shape asks again.
            Op::Map(_, operands) => operands.iter().filter(is_loaded).map(|view| self.bytes(view.id(), count)).sum(),
            _ => op.operands().into_iter().filter(is_loaded).map(read).sum(),
        };
        let most = (self.operations(op, count) + bytes * BYTE) as u64;
        let may_stop_early = match op {
            Op::Attention(attention) => attention.bounds.is_some() || attention.window.is_some(),
            _ => matches!(op, Op::Append(_) | Op::Updated { .. } | Op::Routine(Routine::Suppress, _)),
        };
        Work { least: if may_stop_early { 0 } else { most }, most }
    }

    /// How much of an operand is read, or how often. Each batch reads the matrix that it picks.
    fn share_read(&self, op: &Op, operand: &View) -> f64 {
        let picking = op.as_product().filter(|product| product.right.views().any(|view| view == operand));
        let Some((product, picks)) = picking.and_then(|product| Some((product, product.picks.as_ref()?))) else {
            return 1.0;
        };
        self.viewed(&picks.index) * picks.columns.eval(self.symbols) as f64
            / product.stored_columns().eval(self.symbols) as f64
    }

    /// For a result of `count` elements.
    fn operations(&self, op: &Op, count: f64) -> f64 {
        match op {
            Op::Product(product) => {
                let is_grouped = product.patches.as_ref().is_some_and(|patches| patches.groups > 1);
                let cost = if is_grouped { ELEMENTWISE } else { self.product_cost(&product.left.values) };
                count * product.depth().eval(self.symbols) as f64 * cost
            }
            Op::Attention(attention) => {
                let (query, value) = (&attention.query, &attention.value);
                let scores = count / self.size(value, 3) * self.size(value, 2);
                scores * ((self.size(query, 3) + self.size(value, 3)) * self.product_cost(query) + 4.0 * ELEMENTWISE)
            }
            Op::Append(append) if append.decode.is_some() => 2.0 * count * self.size(&append.caches[0], 2),
            Op::Reduce { source, .. } => self.viewed(source) * ELEMENTWISE,
            Op::Excitation(excitation) => {
                (self.viewed(&excitation.source) + 2.0 * count * self.size(&excitation.layers[0].weights, 1))
                    * ELEMENTWISE
            }
            Op::Routine(routine, operands) => {
                let (first, last_size) = (&operands[0], |view: &View| self.size(view, view.rank() - 1));
                let operations = match routine {
                    Routine::Sort | Routine::Search => self.viewed(first).max(count) * last_size(first).log2().powi(2),
                    Routine::Determinant | Routine::SchurComplement | Routine::Recur(_) => {
                        self.viewed(first) * last_size(first)
                    }
                    Routine::LinearAttention(_) => count * last_size(first) * ELEMENTWISE / BYTE,
                    Routine::Suppress => count * last_size(&operands[1]),
                    _ => operands.iter().map(|view| self.viewed(view)).sum(),
                };
                operations * BYTE
            }
            Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Updated { .. } | Op::Append(_) => count * ELEMENTWISE,
            Op::Iota | Op::Map(..) | Op::Take { .. } | Op::Assemble(_) | Op::GroupNorm { .. } => count * ELEMENTWISE,
        }
    }

    fn product_cost(&self, input: &View) -> f64 {
        let target = self.source.target;
        target.fragment(input.dtype()).map_or(1.0, |_| 1.0 / f64::from(target.profile().matrix_speedup))
    }

    /// Of at most `elements` of a primitive.
    fn bytes(&self, id: PrimitiveId, elements: f64) -> f64 {
        self.count(id).min(elements) * element_bytes(self.source.primitive(id).dtype) as f64
    }

    fn count(&self, id: PrimitiveId) -> f64 {
        self.source.primitive(id).count.eval(self.symbols) as f64
    }

    fn viewed(&self, view: &View) -> f64 {
        (0..view.rank()).map(|axis| self.size(view, axis)).product()
    }

    fn size(&self, view: &View, axis: usize) -> f64 {
        view.shape()[axis].eval(self.symbols) as f64
    }
}
