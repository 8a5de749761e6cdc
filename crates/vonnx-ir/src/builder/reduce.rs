//! Reductions, and the normalisations that are built from them.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Element, Function, Layout, Op, Reduction, View};
use crate::symbolic::{Dim, product};

/// A row longer than this is reduced in two steps, as one workgroup would be slow and its sum inexact.
const LONGEST_ROW: i64 = 1 << 17;
const PART_LENGTH: i64 = 1 << 13;
/// A workgroup takes several neighbouring columns, so long ones make too few workgroups. From this length on, a first
/// step gives each thread a short run of its own column.
const LONG_COLUMN: i64 = 4096;
const RUN_LENGTH: i64 = 16;
const FEWEST_COLUMNS: i64 = 16;

impl Builder<'_> {
    /// Reduces along `axes`, which stay with size 1. Widen 16-bit floats first, lest a stored sum overflow.
    pub fn reduce(&self, reduction: Reduction, x: &View, axes: &[usize]) -> Result<View> {
        let (inner, outer): (Vec<usize>, Vec<usize>) =
            self.memory_order(x).iter().partition(|axis| axes.contains(axis));
        let mut shape = x.shape().to_vec();
        inner.iter().for_each(|&axis| shape[axis] = Dim::ONE);
        let length = product(inner.iter().map(|&axis| &x.shape()[axis]));
        if length == 1 {
            return Ok(x.clone());
        }
        let (layout, rows) = (Layout::ordered(&shape, &outer), product(&shape));
        let source = x.select(&[outer, inner].concat());
        let identity = reduction.identity(x.dtype);
        // A kernel for empty rows would divide by 0 for addresses, which lavapipe loads from even in a loop of no turns.
        if self.equal(&length, 0) {
            return self.expand(&self.literal(x.dtype, &[], vec![identity]), &shape);
        }
        if let Some(elements) = self.fold_reduce(reduction, &source, &length) {
            return Ok(self.push(Op::Literal(elements.into()), x.dtype, rows, layout));
        }
        let (source, length) = match self.columns(&source, &rows, &length) {
            Some(columns) => {
                let runs = (&length - 1).floor_div(&RUN_LENGTH.into()) + 1;
                let mut padding = vec![[Dim::ZERO, Dim::ZERO]; 3];
                padding[1][1] = &runs * RUN_LENGTH - &length;
                let padded = self.pad(&columns, &padding, self.literal(x.dtype, &[], vec![identity]))?;
                let cut = self.unflatten(&padded, 1, &[runs, RUN_LENGTH.into()])?;
                let totals = self.reduce(reduction, &self.reduce(reduction, &cut, &[2])?, &[1])?;
                return Ok(self.dense(&totals).with_layout(layout));
            }
            None if self.at_most(&length, LONGEST_ROW) => (source, length),
            None => {
                let parts = (&length - 1).floor_div(&PART_LENGTH.into()) + 1;
                let padding = [[Dim::ZERO, Dim::ZERO], [Dim::ZERO, &parts * PART_LENGTH - &length]];
                let matrix = self.reshape(&source, &[rows.clone(), length])?;
                let padded = self.pad(&matrix, &padding, self.literal(x.dtype, &[], vec![identity]))?;
                let cut = self.reshape(&padded, &[&rows * &parts, PART_LENGTH.into()])?;
                (self.reduce(reduction, &cut, &[1])?, parts)
            }
        };
        Ok(self.push(Op::Reduce { reduction, source, length }, x.dtype, rows, layout))
    }

    pub fn sum(&self, x: &View, axes: &[usize]) -> Result<View> {
        self.reduce(Reduction::Sum, x, axes)
    }

    pub fn mean(&self, x: &View, axes: &[usize]) -> Result<View> {
        self.div(self.sum(x, axes)?, product(axes.iter().map(|&axis| &x.shape()[axis])))
    }

    /// The index along `axis` of the greatest or least element, the first or the last among equals, as int64.
    ///
    /// As in ONNX Runtime's loop, a NaN never replaces the best so far, and is never replaced if it comes first.
    pub fn arg_extreme(&self, extreme: Reduction, x: &View, axis: usize, last: bool) -> Result<View> {
        let index = self.coordinate(x.shape(), axis);
        let found = if x.dtype.is_float() {
            let is_skipped = self.and(self.unary(Function::IsNan, x), self.lt(0, &index)?)?;
            let rivals = self.select(&is_skipped, self.literal(x.dtype, &[], vec![extreme.identity(x.dtype)]), x)?;
            self.or(self.eq(x, self.reduce(extreme, &rivals, &[axis])?)?, self.unary(Function::IsNan, &rivals))?
        } else {
            self.eq(x, self.reduce(extreme, x, &[axis])?)?
        };
        let (pick, otherwise) = if last { (Reduction::Max, Dim::ZERO) } else { (Reduction::Min, &x.shape()[axis] - 1) };
        let candidates = self.select(&found, index, otherwise)?;
        Ok(self.cast(&self.reduce(pick, &candidates, &[axis])?, DType::I64))
    }

    pub fn softmax(&self, x: &View, axes: &[usize]) -> Result<View> {
        let wide = self.widen(x);
        let weights = self.unary(Function::Exp, &self.sub(&wide, self.reduce(Reduction::Max, &wide, axes)?)?);
        Ok(self.narrow(&self.div(&weights, self.sum(&weights, axes)?)?, x.dtype))
    }

    /// The mean along `axes`, the reciprocal of the standard deviation, and `x` scaled by them. Widen `x` first.
    pub fn standardize(&self, x: &View, axes: &[usize], epsilon: f64) -> Result<[View; 3]> {
        let mean = self.mean(x, axes)?;
        let centred = self.sub(x, &mean)?;
        let scale = self.inverse_rms(&centred, axes, epsilon)?;
        Ok([mean, scale.clone(), self.mul(centred, scale)?])
    }

    /// One over the root of the mean square plus `epsilon`.
    pub fn inverse_rms(&self, x: &View, axes: &[usize], epsilon: f64) -> Result<View> {
        self.div(1.0, self.unary(Function::Sqrt, &self.add(self.mean(&self.mul(x, x)?, axes)?, epsilon)?))
    }

    /// The rows as the columns of `[blocks, length, columns]`, if they are long and lie that way in memory.
    fn columns(&self, source: &View, rows: &Dim, length: &Dim) -> Option<View> {
        let [outer @ .., (columns, one), (own_length, step)] = &source.layout.runs()[..] else { return None };
        let (blocks, spacing) = outer.first().cloned().unwrap_or((Dim::ONE, Dim::ZERO));
        let is_laid_out = *one == 1 && own_length == length && &blocks * columns == *rows && outer.len() <= 1;
        let is_large = self.typical(length) >= LONG_COLUMN && self.typical(columns) >= FEWEST_COLUMNS;
        let (shape, strides) = (vec![blocks, length.clone(), columns.clone()], vec![spacing, step.clone(), Dim::ONE]);
        (is_laid_out && is_large).then(|| source.with_layout(Layout::new(shape, strides, source.layout.offset.clone())))
    }

    fn fold_reduce(&self, reduction: Reduction, source: &View, length: &Dim) -> Option<Vec<Element>> {
        let (elements, dtype) = (self.elements(source)?, source.dtype);
        let combine = |a: Element, b: &Element| self.fold(reduction.function(), dtype, dtype, &[&a, b]);
        let length = length.fixed().filter(|&length| length > 0 && !dtype.is_float())?;
        elements.chunks(length as usize).map(|row| row[1..].iter().try_fold(row[0].clone(), combine)).collect()
    }
}
