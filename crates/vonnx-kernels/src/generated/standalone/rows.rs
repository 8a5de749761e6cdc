//! Kernels in which some threads share a row: they reduce it, once or more, and then store their results.
//!
//! Each pass computes the row's elements afresh, from cache, so a row may have any length.

use std::collections::HashSet;

use vonnx_ir::DType;
use vonnx_ir::primitive::{Function, Op, PrimitiveId, Reduction, View};
use vonnx_ir::schedule::Rows;
use vonnx_ir::symbolic::Dim;

use super::{Frame, Standalone, Variant, lanes};
use crate::generated::emitter::Emitter;
use crate::generated::functions::expression;
use crate::generated::index::Index;
use crate::generated::magnitude::{Magnitude, shorter_form};
use crate::generated::types::scalar;
use crate::generated::{Request, Source, is_immediate};

/// How many partial results a thread reads from shared memory in one step.
const FAN_IN: u64 = 8;
/// A thread's own row is unrolled, so that its loads overlap, if that makes no more operations than this.
const MOST_UNROLLED: i64 = 640;

#[derive(Debug)]
pub(super) struct RowPlan {
    rows: Rows,
    count: Dim,
    /// In an order in which they can be computed.
    reductions: Vec<PrimitiveId>,
    /// A row's elements lie apart in memory, so it is neighbouring rows that load well together.
    is_strided: bool,
    is_short: bool,
    /// About how many loop iterations one element takes, over all passes.
    iterations: u64,
}

impl RowPlan {
    pub fn new(source: Source, part: usize) -> Option<RowPlan> {
        let group = source.group(part);
        let rows = group.rows.clone()?;
        let members = group.inlined.iter().copied().chain([source.kernel.root]);
        let reductions: Vec<_> = members.filter(|&id| matches!(source.primitive(id).op, Op::Reduce { .. })).collect();
        let first = source.primitive(reductions[0]);
        let is_strided = first.op.operands()[0].layout().runs().last().is_some_and(|(_, stride)| *stride != 1);
        let operations = (reductions.len() * (group.inlined.len() + 1)) as i64;
        let is_short = rows.length.fixed().is_some_and(|length| length <= MOST_UNROLLED / operations);
        let inner: u64 = group.inlined.iter().chain([&source.kernel.root]).map(|&id| iterations(source, id)).sum();
        // A function is computed for one reduction, and perhaps again for the result.
        let iterations = reductions.len() as u64 + 1 + 2 * inner;
        Some(RowPlan { rows, count: first.count.clone(), reductions, is_strided, is_short, iterations })
    }

    /// One of three sizes, so that changing shapes compile few shaders.
    pub fn threads_per_row(&self, request: Request) -> Result<u64, String> {
        let rows_per_unit = request.size(&self.count) / u64::from(request.source.target.capabilities.compute_units);
        let length = request.size(&self.rows.length);
        let suits_one_thread =
            self.is_strided && length <= 2048 && rows_per_unit >= if length <= 64 { 32 } else { 512 };
        let fastest = if length <= 16 || suits_one_thread {
            1
        } else if length <= 256 || (length <= 4096 && rows_per_unit >= 16) {
            32
        } else {
            256
        };
        let ends = |threads: u64| length.div_ceil(threads) * self.iterations <= request.source.target.max_iterations();
        let threads = [1, 32, 256].into_iter().find(|&threads| threads >= fastest && ends(threads));
        threads.ok_or_else(|| format!("its rows of {length} elements need longer loops than this driver runs"))
    }

    pub fn emit(&self, group: &Standalone, emitter: &mut Emitter, variant: Variant) -> Frame {
        let team = Team::new(emitter, variant.threads_per_row);
        let lanes_take_rows = team.size == 1 && self.is_strided && self.rows.root_is_reduced;
        let row_lanes = lanes(emitter, variant.quads && lanes_take_rows, &self.count);
        let column_lanes = lanes(emitter, variant.quads && !lanes_take_rows, &self.rows.length);
        let (index_type, count, length) =
            (emitter.index_type(), emitter.size(&self.count), emitter.size(&self.rows.length));
        let (teams, rows_each, step) = (team.threads / team.size, row_lanes.len() as u64, column_lanes.len() as u64);
        emitter.line(&format!("uint thread = {}, member = thread % {}u;", team.thread_index(), team.size));
        emitter.line(&format!("{index_type} row = (workgroup * {teams}u + thread / {}u) * {rows_each}u;", team.size));
        // Threads past the end go over the first row again, as they must reach every barrier.
        emitter.line(&format!("bool exists = row < {count};"));
        emitter.line(if team.size == 1 { "if (!exists) return;" } else { "if (!exists) row = 0u;" });

        let rows: Vec<Index> = row_lanes.iter().map(|&lane| Index::variable("row", lane, &self.count)).collect();
        let columns = || column_lanes.iter().map(|&lane| Index::variable("column", lane, &self.rows.length));
        let each_column = |emitter: &mut Emitter, body: &dyn Fn(&mut Emitter)| {
            let outer = emitter.scope.clone();
            let stride = team.size * step;
            let profile = emitter.request.source.target.profile();
            let (hint, first) = match team.size == 1 && self.is_short && profile.unrolls {
                true => ("[[unroll]] ", "0u".to_owned()),
                false => ("", format!("member * {step}u")),
            };
            emitter.line(&format!("{hint}for ({index_type} next = {first}; next < {length}; next += {stride}u) {{"));
            let clamps = profile.workarounds.loads_after_loops;
            let column = if clamps { format!("min(next, {length} - {step}u)") } else { "next".to_owned() };
            emitter.line(&format!("{index_type} column = {column};"));
            body(emitter);
            emitter.line("}");
            emitter.scope = outer;
        };
        for &id in &self.reductions {
            let primitive = emitter.request.source.primitive(id);
            let (Op::Reduce { reduction, source, .. }, dtype) = (&primitive.op, primitive.dtype) else { continue };
            let combiner =
                Combiner { reduction: *reduction, dtype, magnitude: emitter.request.source.magnitude(source.id()) };
            let identity = emitter.constant(dtype, &reduction.identity(dtype));
            let totals: Vec<String> = rows.iter().map(|_| emitter.variable(scalar(dtype), &identity)).collect();
            each_column(emitter, &|emitter| {
                for (lane, (row, total)) in rows.iter().zip(&totals).enumerate() {
                    emitter.lane = lane;
                    for column in columns() {
                        let element = emitter.read(source, &column.plus(row.clone(), &self.rows.length));
                        combiner.accumulate(emitter, total, element);
                    }
                }
            });
            team.combine(emitter, combiner, &totals[0]);
            emitter.results.insert(id, totals);
            self.hoist(group, emitter, &rows);
        }

        if self.rows.root_is_reduced {
            emitter.line("if (!exists || member != 0u) return;");
            group.emit_results(emitter, rows.iter().cloned());
        } else {
            emitter.line("if (!exists) return;");
            let positions = || columns().map(|column| column.plus(rows[0].clone(), &self.rows.length));
            each_column(emitter, &|emitter| group.emit_results(emitter, positions()));
        }
        Frame {
            name: format!("rows by {} x{}", team.size, rows_each * step),
            threads: team.threads,
            subgroup_size: team.subgroup_size,
            items: self.count.clone(),
            items_per_workgroup: teams * rows_each,
        }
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

/// How a reduction takes in one more element.
#[derive(Clone, Copy)]
struct Combiner {
    reduction: Reduction,
    dtype: DType,
    /// Of the elements.
    magnitude: Magnitude,
}

impl Combiner {
    fn accumulate(self, emitter: &mut Emitter, total: &str, element: String) {
        let (function, operands) = (self.reduction.function(), [total.to_owned(), element]);
        let of_total = if self.magnitude == Magnitude::Any { Magnitude::Any } else { Magnitude::Moderate };
        let combined = shorter_form(function, &[of_total, self.magnitude], &operands)
            .unwrap_or_else(|| expression(function, self.dtype, self.dtype, &operands));
        emitter.line(&format!("{total} = {combined};"));
    }
}

/// The threads that share a row.
struct Team {
    size: u64,
    /// In the workgroup.
    threads: u64,
    /// Present if they exchange values by shuffles.
    subgroup_size: Option<u32>,
}

impl Team {
    fn new(emitter: &Emitter, size: u64) -> Team {
        let capabilities = &emitter.request.source.target.capabilities;
        let subgroup_size = (size > 1 && capabilities.subgroup_shuffle).then_some(capabilities.subgroup_size);
        Team { size, threads: size.max(128), subgroup_size }
    }

    fn thread_index(&self) -> String {
        let by_subgroup = |size| format!("gl_SubgroupID * {size}u + gl_SubgroupInvocationID");
        self.subgroup_size.map_or("gl_LocalInvocationIndex".to_owned(), by_subgroup)
    }

    /// Leaves the whole team's result in each member's `total`, the same bit for bit.
    fn combine(&self, emitter: &mut Emitter, combiner: Combiner, total: &str) {
        let dtype = combiner.dtype;
        // Shuffling wider types is an optional feature.
        let shuffled = self.subgroup_size.filter(|_| dtype.bits() <= 32).map_or(1, u64::from).min(self.size);
        let mut done = 1;
        while done < shuffled {
            let other = emitter.variable(scalar(dtype), &format!("subgroupShuffleXor({total}, {done}u)"));
            combiner.accumulate(emitter, total, other);
            done *= 2;
        }
        while done < self.size {
            let (fan, partials) = (FAN_IN.min(self.size / done), format!("partial_{}", scalar(dtype)));
            emitter.declare(format!("shared {} {partials}[{}];", scalar(dtype), self.threads));
            let partial = |index: u64| format!("{partials}[(thread & ~{}u) + {}u]", done * fan - 1, index * done);
            emitter.line(&format!("{partials}[thread] = {total}; barrier(); {total} = {};", partial(0)));
            (1..fan).for_each(|index| combiner.accumulate(emitter, total, partial(index)));
            emitter.line("barrier();");
            done *= fan;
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
