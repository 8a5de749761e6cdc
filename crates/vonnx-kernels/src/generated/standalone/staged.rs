//! Transposing kernels whose operand is a gather, as DeBERTa's bias is.
//!
//! A gather loads single elements, so a patch of threads would touch many lines with each load. Here a workgroup computes
//! a tile of it in its own order, and turns that round in shared memory.

use vonnx_ir::primitive::{Op, View};
use vonnx_ir::symbolic::Dim;

use super::transposing::{Transposition, reaches};
use super::{ELEMENTWISE_THREADS, Frame, Standalone, Variant, lanes};
use crate::generated::Source;
use crate::generated::emitter::Emitter;
use crate::generated::index::Index;
use crate::generated::types::scalar;

const SIDE: u64 = 64;
/// How many functions may come between the gather and its reader.
const MOST_STEPS: usize = 4;

impl Transposition {
    pub(super) fn suits_staging(&self, source: Source) -> bool {
        let fills = |size: &Dim| reaches(size, SIDE as i64);
        let fits = 4 * SIDE * (SIDE + 1) <= source.target.capabilities.shared_bytes.into();
        let is_float = scalar(self.operand.dtype()) == "float";
        fits && is_float && fills(&self.rows) && fills(&self.columns) && gathers(source, &self.operand, MOST_STEPS)
    }

    pub(super) fn emit_staged(&self, group: &Standalone, emitter: &mut Emitter, variant: Variant) -> Frame {
        let counts =
            [&self.rows, &self.columns].map(|size| (size + (SIDE as i64 - 1)).floor_div(&(SIDE as i64).into()));
        let (index_type, outer) = (emitter.index_type(), emitter.size(&self.outer));
        let (strip, tile_column) = (emitter.quotient("workgroup", &counts[1]), emitter.modulo("workgroup", &counts[1]));
        let (matrix, tile_row) = (emitter.quotient(&strip, &counts[0]), emitter.modulo(&strip, &counts[0]));
        emitter.declare(format!("shared float tile[{SIDE}][{}];", SIDE + 1));
        emitter.line(&format!(
            "{index_type} outer = {matrix}, top = {tile_row} * {SIDE}u, left = {tile_column} * {SIDE}u;"
        ));
        emitter.line(&format!("if (outer >= {outer}) return;"));
        let (down, across) = (Axis { start: "top", size: &self.rows }, Axis { start: "left", size: &self.columns });

        let mut stores = Vec::new();
        for run in runs(emitter, variant, down, across) {
            for (lane, row) in run.elements.into_iter().enumerate() {
                let value = emitter.read(&self.operand, &self.position(row, run.line.clone()));
                stores.push(format!("tile[{}][{} + {lane}u] = {value};", run.in_tile[0], run.in_tile[1]));
            }
        }
        stores.iter().for_each(|store| emitter.line(store));
        emitter.line("barrier();");

        // No store comes between the loads, which can then all overlap.
        let mut finished = Vec::new();
        for run in runs(emitter, variant, across, down) {
            let positions =
                Vec::from_iter(run.elements.into_iter().map(|column| self.position(run.line.clone(), column)));
            for (lane, position) in positions.iter().enumerate() {
                let staged =
                    emitter.variable("float", &format!("tile[{} + {lane}u][{}]", run.clamped[1], run.clamped[0]));
                emitter.assume(&self.operand, position, staged);
            }
            finished.push((run.exists, group.results(emitter, positions.into_iter())));
        }
        for (exists, results) in finished {
            let outside = emitter.scope.clone();
            emitter.line(&format!("if ({exists}) {{"));
            group.store(emitter, &results);
            emitter.line("}");
            emitter.scope = outside;
        }
        Frame {
            name: "transposing a gather".to_owned(),
            threads: ELEMENTWISE_THREADS,
            subgroup_size: None,
            items: &self.outer * &counts[0] * &counts[1],
            items_per_workgroup: 1,
        }
    }
}

/// Whether the kernel computes `view` from elements that it picks one by one.
fn gathers(source: Source, view: &View, steps: usize) -> bool {
    let varies = |index: &View| index.layout().runs().last().is_some_and(|(_, stride)| *stride != 0);
    match &source.primitive(view.id()).op {
        _ if source.stored[view.id().0] => false,
        Op::Take { picks, .. } => picks.iter().any(|pick| varies(&pick.index)),
        Op::Map(_, operands) if steps > 0 => {
            operands.iter().any(|x| x.layout().is_dense() && gathers(source, x, steps - 1))
        }
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct Axis<'a> {
    /// The variable that holds the tile's first index.
    start: &'a str,
    size: &'a Dim,
}

/// Neighbouring elements that one thread takes. Past the matrix's edge they repeat it.
struct Run {
    line: Index,
    elements: Vec<Index>,
    /// Its line and its first element, counted from the tile's corner.
    in_tile: [String; 2],
    /// The same for what it repeats.
    clamped: [String; 2],
    exists: String,
}

/// A thread's share of the tile, when neighbouring threads lie `along` one axis.
fn runs(emitter: &mut Emitter, variant: Variant, along: Axis, lines: Axis) -> Vec<Run> {
    let lanes = lanes(emitter, variant.quads, along.size);
    let (index_type, width) = (emitter.index_type(), lanes.len() as u64);
    let (threads, [length, count]) = (SIDE / width, [along.size, lines.size].map(|size| emitter.size(size)));
    let own = emitter.bind("uint", format!("gl_LocalInvocationIndex % {threads}u * {width}u"));
    let first = emitter.bind(index_type, format!("min({} + {own}, {length} - {width}u)", along.start));
    let run = |skipped: u64| {
        let own_line = emitter.bind("uint", format!("gl_LocalInvocationIndex / {threads}u + {skipped}u"));
        let line = emitter.bind(index_type, format!("min({} + {own_line}, {count} - 1u)", lines.start));
        Run {
            exists: format!("{first} == {} + {own} && {line} == {} + {own_line}", along.start, lines.start),
            line: Index::variable(&line, None, lines.size),
            elements: lanes.iter().map(|&lane| Index::variable(&first, lane, along.size)).collect(),
            clamped: [format!("uint({line} - {})", lines.start), format!("uint({first} - {})", along.start)],
            in_tile: [own_line, own.clone()],
        }
    };
    (0..SIDE).step_by((ELEMENTWISE_THREADS / threads) as usize).map(run).collect()
}
