//! The operators that passes and text generation add to a graph. Only an [internal](Node::is_internal) node can be one.

use super::prelude::*;
use crate::primitive::{Candidates, Routine};

/// On an internal Conv, Gemm or MatMul of f16: its result is the sums in f32.
pub(crate) const UNROUNDED: &str = "unrounded";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Centre", 1..=2, |_| Ok(vec![DType::F16]), super::quantize::centre),
    operator(
        "Convert",
        1..=1,
        |site| Ok(vec![target(site)?]),
        |b, call| Ok(vec![b.narrow(call.input(0), target(call)?)]),
    ),
    super::convolution::SUM,
    operator("LastRow", 2..=2, |site| site.expect([1], BOOL).map(|()| vec![site.dtype(0)]), last_row),
    super::normalization::SHIFT_AND_SCALE,
    super::sequences::SPLIT_PART,
    operator("SampleToken", 4..=4, sample_types, sample),
];

/// Convert is a Cast between floats that rounds only if its result is stored.
fn target(node: &Node) -> Result<DType> {
    super::call::required(node.dtype_attribute("to")?, "to")
}

impl Call<'_> {
    /// What `multiply` makes of two operands, as the node wants it.
    pub(super) fn multiply(
        &self,
        b: &Builder,
        [left, right]: [&View; 2],
        multiply: impl Fn(&View, &View) -> Result<View>,
    ) -> Result<View> {
        if self.is_internal && self.flag(UNROUNDED, false)? {
            b.unrounded(left, right, multiply)
        } else {
            multiply(left, right)
        }
    }
}

/// The last row of each matrix if the second input is true, and otherwise no rows.
fn last_row(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let Some(axis) = x.rank().checked_sub(2) else { return Ok(vec![x.clone()]) };
    let rows = &x.shape()[axis];
    Ok(vec![if b.equal(b.read_dim(call.input(1))?, 0) {
        // Nothing reads the input then, so it is not computed.
        b.full(x.dtype, &[&x.shape()[..axis], &[Dim::ZERO], &x.shape()[axis + 1..]].concat(), 0)?
    } else if b.equal(rows, 1) {
        x.clone()
    } else {
        b.slice(x, axis, &(rows - 1), &Dim::ONE, 1)?
    }])
}

fn sample_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], SHORT_FLOAT).and(site.expect([3], INTEGER))?;
    ensure!((site.dtype(1), site.dtype(2)) == (DType::U32, DType::F32), "it needs uint32 marks and float32 settings");
    Ok(vec![DType::I32])
}

/// [`Routine::Sample`] along the last axis of the logits. The last input is the greatest top-k, where 0 is no limit.
fn sample(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (logits, marks, settings) = (call.input_of_rank(0, 1)?, call.input(1), call.input(2));
    let (size, outer) = logits.shape().split_last().expect("it has an axis");
    let rows = product(outer);
    ensure!(b.below(0, size) && b.at_most(size, 1 << 20), "it takes 1 to 2^20 logits, but has {}", b.hint(size));
    let fits = marks.rank() == 2 && b.equal(&marks.shape()[0], &rows);
    ensure!(
        fits && b.equal_shapes(settings.shape(), &[rows.clone(), 7.into()]),
        "its marks and settings do not fit logits of shape {:?}",
        b.hints(logits.shape())
    );
    let readable = if logits.dtype == DType::BF16 { b.widen(logits) } else { logits.clone() };
    let matrix = b.reshape(&readable, &[rows.clone(), size.clone()])?;
    let top_k = b.read_dim(call.input(3))?;
    let candidates = if b.equal(&top_k, 1) {
        Candidates::Best
    } else if b.below(0, &top_k) && b.at_most(&top_k, i64::from(Candidates::FEW)) {
        Candidates::Few
    } else {
        Candidates::Any
    };
    Ok(vec![b.routine(Routine::Sample(candidates), &[&matrix, marks, settings], DType::I32, &[rows])])
}
