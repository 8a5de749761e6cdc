//! Kernels in which some threads share a row: they reduce it, once or more, and then store their results.
//!
//! A short row stays in registers. Each pass over a longer one computes its elements afresh, from cache.

use std::collections::HashSet;

use vonnx_ir::DType;
use vonnx_ir::primitive::{Function, Op, PrimitiveId, View};
use vonnx_ir::schedule::Rows;
use vonnx_ir::symbolic::Dim;

use super::team::{Combiner, Team};
use super::{Frame, Standalone, Variant, lanes};
use crate::generated::emitter::Emitter;
use crate::generated::index::Index;
use crate::generated::types::scalar;
use crate::generated::{Request, Source, is_immediate};

/// A thread's turns along its row are unrolled, so that their loads overlap, up to this many operations.
const MOST_UNROLLED: u64 = 640;
const USUAL_TURNS: u64 = 4;
const MOST_TURNS: u64 = 8;
const REGISTERS_PER_TURN: u64 = 16;
/// Fewer neighbouring rows do not fill a line of memory.
const FEWEST_INTERLEAVED: i64 = 8;

#[derive(Debug)]
pub(super) struct RowPlan {
    rows: Rows,
    count: Dim,
    /// In an order in which they can be computed.
    reductions: Vec<PrimitiveId>,
    /// A row's elements lie apart in memory, so it is neighbouring rows that load well together.
    is_strided: bool,
    /// It is strided, many rows are neighbours, and each has one result. Neighbouring threads take neighbouring rows.
    interleaves: bool,
    /// For each element, over all passes.
    operations: u64,
    /// About how many loop iterations one element takes, over all passes.
    iterations: u64,
}

impl RowPlan {
    pub fn new(source: Source, part: usize) -> Option<RowPlan> {
        let group = source.group(part);
        let rows = group.rows.clone()?;
        let members = group.inlined.iter().copied().chain([source.kernel.root]);
        let reductions: Vec<_> = members.filter(|&id| matches!(source.primitive(id).op, Op::Reduce { .. })).collect();
        let first = source.primitive(*reductions.first()?);
        let runs = first.op.operands()[0].layout().runs();
        let is_strided = runs.last().is_some_and(|(_, stride)| *stride != 1);
        let is_line =
            |(size, stride): &(Dim, Dim)| *stride == 1 && size.fixed().is_none_or(|size| size >= FEWEST_INTERLEAVED);
        let interleaves = is_strided && rows.root_is_reduced && runs.iter().any(is_line);
        let operations = (reductions.len() * (group.inlined.len() + 1)) as u64;
        let inner: u64 = group.inlined.iter().chain([&source.kernel.root]).map(|&id| iterations(source, id)).sum();
        // A function is computed for one reduction, and perhaps again for the result.
        let iterations = reductions.len() as u64 + 1 + 2 * inner;
        Some(RowPlan { rows, count: first.count.clone(), reductions, is_strided, interleaves, operations, iterations })
    }

    /// One of few sizes, so that changing shapes compile few shaders.
    pub fn threads_per_row(&self, request: Request) -> Result<u64, String> {
        let rows_per_unit = request.size(&self.count) / u64::from(request.source.target.capabilities.compute_units);
        let length = request.size(&self.rows.length);
        let fewest_rows = if length <= 64 { 32 } else { 512 } * if self.interleaves { 16 } else { 1 };
        let suits_one_thread = self.is_strided && length <= 2048 && rows_per_unit >= fewest_rows;
        let fastest = if length <= 16 || suits_one_thread {
            1
        } else if self.interleaves {
            if length <= 256 || rows_per_unit >= 256 { 16 } else { 64 }
        } else if rows_per_unit >= 16 && self.rows.length.fixed().is_some() {
            // Combining costs each thread the same however little it holds. Within 32, it needs no barrier.
            let holding = length.div_ceil(4 * USUAL_TURNS).next_power_of_two();
            holding.clamp(4, if length <= 4 * 32 * MOST_TURNS { 32 } else { 256 })
        } else if length <= 256 || (length <= 4096 && rows_per_unit >= 16) {
            32
        } else {
            256
        };
        let ends = |threads: u64| length.div_ceil(threads) * self.iterations <= request.source.target.max_iterations();
        let threads = [fastest, 32, 256].into_iter().find(|&threads| threads >= fastest && ends(threads));
        threads.ok_or_else(|| format!("its rows of {length} elements need longer loops than this driver runs"))
    }

    fn walk(&self, emitter: &Emitter, team: &Team, lanes: Vec<Option<usize>>) -> Walk {
        let (profile, length) = (emitter.request.source.target.profile(), self.rows.length.clone());
        let stride = team.size * lanes.len() as u64;
        let by_registers = (u64::from(profile.product.most_registers) / REGISTERS_PER_TURN).clamp(2, MOST_TURNS);
        let most = if profile.unrolls { by_registers } else { 2 }.min(MOST_UNROLLED / self.operations).max(1);
        let is_short = length.fixed().is_some_and(|length| length as u64 <= MOST_UNROLLED / self.operations);
        let (turns, looping) = match length.fixed().map(|length| (length as u64).div_ceil(stride)) {
            Some(_) if team.size == 1 && is_short && profile.unrolls => (1, Some("[[unroll]] ")),
            Some(all) if all <= most && team.size > 1 => (all, None),
            _ => (if self.interleaves && team.size > 1 { most } else { 1 }, Some("")),
        };
        Walk { length, lanes, stride, turns, looping }
    }

    pub fn emit(&self, group: &Standalone, emitter: &mut Emitter, variant: Variant) -> Frame {
        let team = Team::new(emitter, variant.threads_per_row, self.interleaves);
        let lanes_take_rows = self.interleaves || (team.size == 1 && self.is_strided && self.rows.root_is_reduced);
        let row_lanes = lanes(emitter, variant.quads && lanes_take_rows, &self.count);
        let column_lanes = lanes(emitter, variant.quads && !lanes_take_rows, &self.rows.length);
        let (index_type, count) = (emitter.index_type(), emitter.size(&self.count));
        let (teams, rows_each, step) = (team.threads / team.size, row_lanes.len() as u64, column_lanes.len() as u64);
        team.declare(emitter);
        emitter.line(&format!("{index_type} row = (workgroup * {teams}u + team) * {rows_each}u;"));
        // Threads past the end go over the first row again, as they must reach every barrier.
        emitter.line(&format!("bool exists = row < {count};"));
        emitter.line(if team.size == 1 { "if (!exists) return;" } else { "if (!exists) row = 0u;" });

        let rows: Vec<Index> = row_lanes.iter().map(|&lane| Index::variable("row", lane, &self.count)).collect();
        let reduced: Vec<Index> = rows.iter().map(|row| self.before_moves(emitter, row)).collect();
        let walk = self.walk(emitter, &team, column_lanes);
        for &id in &self.reductions {
            let primitive = emitter.request.source.primitive(id);
            let (Op::Reduce { reduction, source, .. }, dtype) = (&primitive.op, primitive.dtype) else { continue };
            let combiner =
                Combiner { reduction: *reduction, dtype, magnitude: emitter.request.source.magnitude(source.id()) };
            let identity = emitter.constant(dtype, &reduction.identity(dtype));
            let totals: Vec<String> = rows.iter().map(|_| emitter.variable(scalar(dtype), &identity)).collect();
            walk.each_turn(emitter, |emitter, columns, exists| {
                for (lane, (row, total)) in reduced.iter().zip(&totals).enumerate() {
                    emitter.lane = lane;
                    for column in columns {
                        let mut element = emitter.read(source, &column.clone().plus(row.clone(), &self.rows.length));
                        if let Some(exists) = exists {
                            element = emitter.bind(scalar(dtype), format!("{exists} ? {element} : {identity}"));
                        }
                        combiner.accumulate(emitter, total, element);
                    }
                }
            });
            team.combine(emitter, combiner, &totals);
            emitter.results.insert(id, totals);
            self.hoist(group, emitter, &reduced);
        }

        if self.rows.root_is_reduced {
            emitter.line("if (!exists || member != 0u) return;");
            group.emit_results(emitter, rows.iter().cloned());
        } else {
            emitter.line("if (!exists) return;");
            walk.each_turn(emitter, |emitter, columns, exists| {
                let (outer, position) =
                    (emitter.scope.clone(), |at: &Index| at.clone().plus(rows[0].clone(), &walk.length));
                emitter.line(&format!("if ({}) {{", exists.unwrap_or("true")));
                group.emit_results(emitter, columns.iter().map(position));
                emitter.line("}");
                emitter.scope = outer;
            });
        }
        Frame {
            name: format!("rows by {} x{}", team.size, rows_each * step),
            threads: team.threads,
            subgroup_size: team.subgroup_size,
            items: self.count.clone(),
            items_per_workgroup: teams * rows_each,
        }
    }

    /// The row of the reductions that becomes this row of the result.
    fn before_moves(&self, emitter: &mut Emitter, row: &Index) -> Index {
        if self.rows.moves == 0 {
            return row.clone();
        }
        let (source, length) = (emitter.request.source, &self.rows.length);
        let (mut id, mut start) =
            (source.kernel.root, Index::variable("0u", None, &Dim::ONE).plus(row.clone(), length));
        for _ in 0..self.rows.moves {
            let op = &source.primitive(id).op;
            let (view, picks) = (op.operands()[0], if let Op::Take { picks, .. } = op { &picks[..] } else { &[] });
            (id, start) = (view.id(), emitter.pick(view, picks, &start));
        }
        emitter.divide(&start, length, &self.count)
    }

    /// Computes what follows from the totals alone, such as a norm's scale, once and not in each turn of a later loop.
    fn hoist(&self, group: &Standalone, emitter: &mut Emitter, rows: &[Index]) {
        let source = emitter.request.source;
        let mut constants = HashSet::new();
        for &id in &source.group(group.part).inlined {
            let Op::Map(_, operands) = &source.primitive(id).op else { continue };
            let is_constant = |view: &View| is_immediate(source.primitive(view.id())) || constants.contains(&view.id());
            let is_known = |view: &View| is_constant(view) || emitter.results.contains_key(&view.id());
            if operands.iter().all(is_constant) {
                constants.insert(id);
            } else if operands.iter().all(is_known) && source.primitive(id).count == self.count {
                let of_row = |(lane, row)| {
                    emitter.lane = lane;
                    emitter.element(id, row)
                };
                let values = rows.iter().enumerate().map(of_row).collect();
                emitter.results.insert(id, values);
            }
        }
    }
}

/// How the members of a team step along their row.
struct Walk {
    length: Dim,
    lanes: Vec<Option<usize>>,
    /// The columns that the whole team takes in one turn.
    stride: u64,
    /// How many turns are written out one after another, so that their loads overlap.
    turns: u64,
    /// Unless those turns cover the row: what comes before the loop around them.
    looping: Option<&'static str>,
}

impl Walk {
    /// `body` gets the columns of a turn and, if they may lie past the row's end, the variable that says they do not.
    fn each_turn(&self, emitter: &mut Emitter, body: impl Fn(&mut Emitter, &[Index], Option<&str>)) {
        let (index_type, length, step) = (emitter.index_type(), emitter.size(&self.length), self.lanes.len() as u64);
        let first = if self.stride == step { "0u".to_owned() } else { format!("member * {step}u") };
        let outer = self.looping.map(|hint| {
            let span = self.turns * self.stride;
            emitter.line(&format!("{hint}for ({index_type} next = {first}; next < {length}; next += {span}u) {{"));
            emitter.scope.clone()
        });
        let clamps = outer.is_some() && emitter.request.source.target.profile().workarounds.loads_after_loops;
        for turn in 0..self.turns {
            let start = if outer.is_some() { "next" } else { &first };
            let wanted = emitter.bind(index_type, format!("{start} + {}u", turn * self.stride));
            let is_covered = |length: i64| (turn + 1) * self.stride <= length as u64;
            let is_inside = if outer.is_some() { turn == 0 } else { self.length.fixed().is_some_and(is_covered) };
            let exists = (!is_inside).then(|| emitter.bind("bool", format!("{wanted} < {length}")));
            let column = match is_inside && !clamps {
                true => wanted,
                false => emitter.bind(index_type, format!("min({wanted}, {length} - {step}u)")),
            };
            let columns = Vec::from_iter(self.lanes.iter().map(|&lane| Index::variable(&column, lane, &self.length)));
            body(emitter, &columns, exists.as_deref());
        }
        if let Some(outer) = outer {
            emitter.line("}");
            emitter.scope = outer;
        }
    }
}

/// The most loop iterations within a primitive's function: a series in f64, or a power by squaring.
fn iterations(source: Source, id: PrimitiveId) -> u64 {
    let primitive = source.primitive(id);
    match primitive.op {
        Op::Map(function, _) if function.is_costly() && primitive.dtype == DType::F64 => 20,
        Op::Map(Function::Pow, _) => 8,
        _ => 0,
    }
}
