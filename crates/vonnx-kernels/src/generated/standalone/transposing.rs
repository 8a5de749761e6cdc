//! Elementwise kernels that read a tensor across its order in memory.
//!
//! Neighbouring threads take a patch of positions instead of a run, so that loads and stores both use whole lines.

use vonnx_ir::primitive::{Op, View};
use vonnx_ir::symbolic::{Dim, product};

use super::{ELEMENTWISE_THREADS, Frame, Standalone, Variant, lanes};
use crate::generated::Source;
use crate::generated::emitter::Emitter;
use crate::generated::index::Index;

/// The threads of a patch along the result's rows, and along the operand's.
const PATCH: [u64; 2] = [8, 4];
/// Along shorter axes, a plain run of threads uses all that it loads.
const SHORTEST: [i64; 2] = [32, 8];
/// A thread with more operations than this for each element takes 4 elements rather than 4 x 4.
const MOST_INLINED_IN_BLOCKS: usize = 24;

/// The result as `[outer, rows, columns]`, where an operand is contiguous from one row to the next.
#[derive(Debug)]
pub(super) struct Transposition {
    pub operand: View,
    pub outer: Dim,
    pub rows: Dim,
    pub columns: Dim,
}

impl Transposition {
    /// `count` is that of the part's results.
    pub fn find(source: Source, part: usize, count: &Dim) -> Option<Transposition> {
        let of_root = match &source.primitive(source.kernel.root).op {
            Op::Assemble(parts) => vec![&parts[part].0],
            other => other.operands(),
        };
        let inlined = source.group(part).inlined.iter().flat_map(|&id| source.primitive(id).op.operands());
        of_root.into_iter().chain(inlined).filter(|view| view.count() == *count).find_map(Transposition::of)
    }

    fn of(view: &View) -> Option<Transposition> {
        let (sizes, strides): (Vec<Dim>, Vec<Dim>) = view.layout().runs().into_iter().unzip();
        strides.last().filter(|stride| stride.fixed().is_none_or(|stride| stride.abs() > 1))?;
        let at = strides.iter().position(|stride| *stride == 1)?;
        let (outer, rows, columns) = (product(&sizes[..at]), sizes[at].clone(), product(&sizes[at + 1..]));
        let is_long = reaches(&columns, SHORTEST[0]) && reaches(&rows, SHORTEST[1]);
        is_long.then(|| Transposition { operand: view.clone(), outer, rows, columns })
    }

    /// Within the matrix that the variable `outer` numbers.
    pub fn position(&self, row: Index, column: Index) -> Index {
        column.plus(row.plus(Index::variable("outer", None, &self.outer), &self.rows), &self.columns)
    }

    pub fn emit(&self, group: &Standalone, emitter: &mut Emitter, variant: Variant) -> Frame {
        let is_short = emitter.request.source.group(group.part).inlined.len() <= MOST_INLINED_IN_BLOCKS;
        if is_short && self.suits_staging(emitter.request.source) {
            return self.emit_staged(group, emitter, variant);
        }
        let column_lanes = lanes(emitter, variant.quads, &self.columns);
        let row_lanes = lanes(emitter, variant.quads && is_short, &self.rows);
        let (width, height, [across, down]) = (column_lanes.len() as u64, row_lanes.len() as u64, PATCH);
        let patches = |size: &Dim, each: u64| (size + (each as i64 - 1)).floor_div(&(each as i64).into());
        let counts = [patches(&self.rows, down * height), patches(&self.columns, across * width)];
        let [outer, rows, columns] = [&self.outer, &self.rows, &self.columns].map(|size| emitter.size(size));
        let (index_type, threads) = (emitter.index_type(), across * down);
        let each = ELEMENTWISE_THREADS / threads;
        emitter.line(&format!("uint member = gl_LocalInvocationIndex % {threads}u;"));
        emitter.line(&format!("{index_type} at = workgroup * {each}u + gl_LocalInvocationIndex / {threads}u;"));
        let (strip, patch_row) = (emitter.quotient("at", &counts[0]), emitter.modulo("at", &counts[0]));
        let (matrix, patch_column) = (emitter.quotient(&strip, &counts[1]), emitter.modulo(&strip, &counts[1]));
        for line in [
            format!("{index_type} row = ({patch_row} * {down}u + member / {across}u) * {height}u;"),
            format!("{index_type} column = ({patch_column} * {across}u + member % {across}u) * {width}u;"),
            format!("{index_type} outer = {matrix};"),
            format!("if (outer >= {outer} || row >= {rows} || column >= {columns}) return;"),
        ] {
            emitter.line(&line);
        }
        // No store comes between the loads, which can then all overlap.
        let mut results = Vec::new();
        for &lane in &row_lanes {
            let row = Index::variable("row", lane, &self.rows);
            let position = |&lane| self.position(row.clone(), Index::variable("column", lane, &self.columns));
            results.push(group.results(emitter, column_lanes.iter().map(position)));
        }
        results.iter().for_each(|row| group.store(emitter, row));
        Frame {
            name: format!("transposing x{}", width * height),
            threads: ELEMENTWISE_THREADS,
            subgroup_size: None,
            items: &self.outer * &counts[0] * &counts[1],
            items_per_workgroup: each,
        }
    }
}

/// A size that varies counts as long enough.
pub(super) fn reaches(size: &Dim, least: i64) -> bool {
    size.fixed().is_none_or(|size| size >= least)
}
