//! Running sums and products, the determinant, which is one of pivots, and the inverse, which shares its kernel.

use super::call::axis;
use super::prelude::*;
use crate::primitive::Routine;

pub(super) const OPERATORS: &[Operator] = &[
    operator("CumProd", 2..=2, cumulative_types, |b, call| cumulative(b, call, true)),
    operator("CumSum", 2..=2, cumulative_types, |b, call| cumulative(b, call, false)),
    operator("Det", 1..=1, floats, determinant),
    operator("Inverse", 1..=1, floats, inverse).domain(MICROSOFT),
    operator("LogCumSumExp", 1..=1, floats, log_cumulative_sum_exp).since(29),
];

fn cumulative_types(site: &Site) -> Result<Vec<DType>> {
    site.flag("reverse", false).and(site.flag("exclusive", false)).and(site.expect([0], NUMBER)).and(rearranged(site))
}

fn cumulative(b: &Builder, call: &Call, multiplies: bool) -> Result<Vec<View>> {
    let (x, is_reversed) = (call.input(0), call.flag("reverse", false)?);
    let axis = axis(b.specialize(&b.read_dim(call.input(1))?), x.rank())?;
    let size = &x.shape()[axis];
    let oriented = |x: &View| if is_reversed { b.slice(x, axis, &(size - 1), size, -1) } else { Ok(x.clone()) };
    let mut terms = oriented(x)?;
    if call.flag("exclusive", false)? {
        let mut shift = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
        shift[axis] = [Dim::ONE, Dim::from(-1)];
        terms = b.pad(&terms, &shift, i64::from(multiplies))?;
    }
    Ok(vec![oriented(&b.scan(&terms, axis, multiplies)?)?])
}

/// Each round doubles how far back an element has summed. One shift for a whole row would lose its small prefixes.
fn log_cumulative_sum_exp(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (axis, mut sums, mut reach) = (call.axis("axis", 0)?, b.widen(call.input(0)), 1);
    while b.below(reach, &sums.shape()[axis]) {
        let mut shift = vec![[Dim::ZERO, Dim::ZERO]; sums.rank()];
        shift[axis] = [reach, -reach].map(Dim::from);
        let earlier = b.pad(&sums, &shift, f64::NEG_INFINITY)?;
        // Equal infinities have no difference.
        let gap = b.select(&b.eq(&sums, &earlier)?, 0, b.unary(Function::Abs, &b.sub(&sums, &earlier)?))?;
        let excess = b.unary(Function::Log1p, &b.unary(Function::Exp, &b.unary(Function::Neg, &gap)));
        sums = b.unary(Function::Store, &b.add(b.max(&sums, earlier)?, excess)?);
        reach = reach.saturating_mul(2);
    }
    Ok(vec![b.narrow(&sums, call.input(0).dtype())])
}

/// The input as a list of widened square matrices.
fn square_matrices(b: &Builder, call: &Call) -> Result<View> {
    let x = call.input_of_rank(0, 2)?;
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    ensure!(b.equal(&sides[0], &sides[1]), "its matrices of {:?} are not square", b.hints(sides));
    b.reshape(&b.widen(x), &[&[product(batch)], sides].concat())
}

fn determinant(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, matrices) = (call.input(0), square_matrices(b, call)?);
    let batch = &x.shape()[..x.rank() - 2];
    if b.equal(&matrices.shape()[1], 0) {
        return Ok(vec![b.full(x.dtype(), batch, 1)?]);
    }
    Ok(vec![b.narrow(&b.routine(Routine::Determinant, &[&matrices], matrices.dtype(), batch), x.dtype())])
}

/// The inverse of `A` is the Schur complement of `A` in `[[A, I], [-I, 0]]`.
fn inverse(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, matrices) = (call.input(0), square_matrices(b, call)?);
    if b.equal(x.count(), 0) {
        return Ok(vec![x.clone()]);
    }
    let (shape, dtype) = (matrices.shape(), matrices.dtype());
    let identity = b.expand(&b.cast(&b.eq(b.coordinate(shape, 1), b.coordinate(shape, 2))?, dtype), shape)?;
    let lower = b.concat(&[b.unary(Function::Neg, &identity), b.full(dtype, shape, 0)?], 2)?;
    let bordered = b.concat(&[b.concat(&[matrices.clone(), identity], 2)?, lower], 1)?;
    Ok(vec![b.narrow(&b.routine(Routine::SchurComplement, &[&bordered], dtype, x.shape()), x.dtype())])
}
