//! Finds copies and gathers that only move whole rows, as window partitions and rolls do. A norm can run inside those.

use crate::primitive::{Function, Layout, Op, Primitive, PrimitiveId, View};
use crate::symbolic::Dim;

/// More than a roll along three axes and a partition take.
const MOST_MOVES: usize = 6;

/// How many such primitives lead from `root` to `source`, if each takes as many rows of `length` from the next.
/// `is_free` says whether an index reads no memory.
pub(super) fn count(
    primitives: &[Primitive],
    [root, source]: [PrimitiveId; 2],
    length: &Dim,
    is_free: impl Fn(&View) -> bool,
) -> Option<usize> {
    let is_whole_rows = |size: &Dim| size.exact_div(length).is_some();
    let keeps_rows = |layout: &Layout| {
        let runs = layout.runs();
        runs.split_last().is_some_and(|((size, step), outer)| {
            *step == 1 && outer.iter().map(|(_, stride)| stride).chain([size, &layout.offset]).all(is_whole_rows)
        })
    };
    let is_one_for_a_row =
        |index: &View| index.layout.runs().last().is_some_and(|(size, step)| *step == 0 && is_whole_rows(size));
    let before = |id: &PrimitiveId| {
        let (view, picks) = match &primitives[id.0].op {
            Op::Map(Function::Copy, operands) => (&operands[0], &[][..]),
            Op::Take { source, picks } => (source, &picks[..]),
            _ => return None,
        };
        let picks_rows = picks
            .iter()
            .all(|pick| is_whole_rows(&pick.stride) && is_one_for_a_row(&pick.index) && is_free(&pick.index));
        let is_as_long = primitives[view.id.0].count == primitives[id.0].count;
        (is_as_long && keeps_rows(&view.layout) && picks_rows).then_some(view.id)
    };
    std::iter::successors(Some(root), before).take(MOST_MOVES + 1).position(|id| id == source)
}
