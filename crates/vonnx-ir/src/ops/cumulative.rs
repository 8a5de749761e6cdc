//! Running sums and products, and the determinant, which is one of pivots.

use super::call::axis;
use super::prelude::*;
use crate::primitive::Routine;

pub(super) const OPERATORS: &[Operator] = &[
    operator("CumProd", 2..=2, cumulative_types, |b, call| cumulative(b, call, true)),
    operator("CumSum", 2..=2, cumulative_types, |b, call| cumulative(b, call, false)),
    operator("Det", 1..=1, floats, determinant),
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

fn determinant(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    ensure!(b.equal(&sides[0], &sides[1]), "its matrices of {:?} are not square", b.hints(sides));
    if b.equal(&sides[0], 0) {
        return Ok(vec![b.full(x.dtype(), batch, 1)?]);
    }
    let matrices = b.reshape(&b.widen(x), &[&[product(batch)], sides].concat())?;
    Ok(vec![b.narrow(&b.routine(Routine::Determinant, &[&matrices], matrices.dtype(), batch), x.dtype())])
}
