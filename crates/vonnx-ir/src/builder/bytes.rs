//! Products of 8-bit integers on the kernels for bytes.

use super::{Builder, Result, Window};
use crate::DType;
use crate::primitive::{Factor, Op, Patches, Product, View};
use crate::symbolic::{Dim, product};

/// Those kernels load this many neighbours along K at once, and so need a multiple of it.
const RUN: i64 = 16;

/// Whether a weight with this many channels innermost in its sums is worth keeping as bytes, where they have kernels.
pub(crate) fn suits_byte_kernels(channels: usize) -> bool {
    channels > 0 && channels.is_multiple_of(RUN as usize)
}

impl Builder<'_> {
    /// As [`exact_matmul`](Self::exact_matmul), for operands whose shapes fit, if the kernels can take them.
    pub(super) fn byte_matmul(&self, a: &Factor, b: &Factor) -> Result<Option<View>> {
        let (x, weights) = (&a.values, &b.values);
        let is_layer = weights.rank() == 2 && self.is_packed_bytes(weights, 0);
        let Some(zero_points) = is_layer.then(|| self.byte_zero_points(a, b, 1)).flatten() else { return Ok(None) };
        let outer = &x.shape()[..x.rank() - 1];
        let rows = self.reshape(x, &[Dim::ONE, Dim::ONE, product(outer), weights.shape()[0].clone()])?;
        let shape = [outer, &weights.shape()[1..]].concat();
        self.byte_product([&rows, &self.along(weights, 2, 4)], zero_points, None, &shape).map(Some)
    }

    /// The same for [`exact_conv`](Self::exact_conv).
    pub(super) fn byte_conv(
        &self,
        x: &Factor,
        weights: &Factor,
        groups: i64,
        windows: &[Window],
    ) -> Result<Option<View>> {
        let is_layer = self.is_packed_bytes(&weights.values, 1) && self.is_flat_conv(&x.values, windows);
        let Some(zero_points) = is_layer.then(|| self.byte_zero_points(x, weights, 0)).flatten() else {
            return Ok(None);
        };
        let multiply = |images: &View, patches, filters: &View, shape: &[Dim]| {
            self.byte_product([images, filters], zero_points, Some(patches), shape)
        };
        self.flat_conv(&x.values, &weights.values, groups, windows, multiply).map(Some)
    }

    /// Whether it is a weight that was stored as bytes with this axis innermost.
    fn is_packed_bytes(&self, weights: &View, axis: usize) -> bool {
        let strides = &weights.layout.strides;
        let starts = (0..weights.rank())
            .filter(|&other| other != axis && weights.shape()[other] != 1)
            .map(|other| &strides[other]);
        let is_aligned = |size: &Dim| size.fixed().is_some_and(|size| size >= 0 && size % RUN == 0);
        self.features.multiplies_bytes
            && matches!(self.op(weights), Op::Weight(_))
            && strides[axis] == 1
            && weights.count() != 0
            && starts.chain([&weights.shape()[axis], &weights.layout.offset]).all(is_aligned)
    }

    /// In the form that a [`Product`] holds, if they have it. `kept` is the weights' axis of output channels.
    fn byte_zero_points(&self, x: &Factor, weights: &Factor, kept: usize) -> Option<[Option<View>; 2]> {
        let given = |factor: &Factor| {
            let middle = factor.values.dtype.middle_byte().into();
            let zero = || factor.zero_points.clone().unwrap_or_else(|| self.numbers(factor.values.dtype, &[0.0]));
            (self.known_zero_point(factor) != Some(middle)).then(zero)
        };
        let by_column = |zero: View| {
            let spread = self.expand(&zero, weights.values.shape()).ok()?;
            let is_even = |axis: usize| axis == kept || spread.layout.strides[axis] == 0 || spread.shape()[axis] == 1;
            (0..spread.rank()).all(is_even).then(|| self.forward_strided(&spread.select(&[kept])))
        };
        let single = |zero: View| (zero.count() == 1).then(|| self.scalar(&zero).ok()).flatten();
        Some([
            given(x).map_or(Some(None), |zero| single(zero).map(Some))?,
            given(weights).map_or(Some(None), |zero| by_column(zero).map(Some))?,
        ])
    }

    /// `sum (a - za) (b - zb)` is `sum (a - middle) (b - zb)` less `(za - middle) sum (b - zb)`, whose sum follows from
    /// the weights alone.
    fn byte_product(
        &self,
        [left, right]: [&View; 2],
        [left_zero, right_zero]: [Option<View>; 2],
        patches: Option<Patches>,
        shape: &[Dim],
    ) -> Result<View> {
        let padding = left_zero.clone().filter(|_| patches.as_ref().is_some_and(|patches| !patches.is_pointwise(left)));
        let product = Product {
            left: Factor::int8(&self.dense(left), padding),
            patches: patches.map(Box::new),
            prologue: None,
            right: Factor::int8(right, right_zero.clone()),
            picks: None,
        };
        let sums = self.push_dense(Op::Product(Box::new(product)), DType::I32, shape);
        let Some(left_zero) = left_zero else { return Ok(sums) };
        let mut totals = self.column_totals(right)?;
        if let Some(zero) = right_zero {
            totals = self.sub(totals, self.mul(self.less_middle(&zero)?, &right.shape()[2])?)?;
        }
        self.sub(sums, self.mul(totals, self.less_middle(&left_zero)?)?)
    }

    /// Of `[1, 1, k, n]` bytes less their middle.
    fn column_totals(&self, weights: &View) -> Result<View> {
        let count = self.primitives.borrow()[weights.id.0].count.clone();
        let is_by_lines = weights.layout.select(&[3, 2]).is_dense() && weights.count() == count;
        let stored = self.line_totals.borrow().get(&weights.id).cloned();
        match stored.filter(|totals| is_by_lines && totals.count() == weights.shape()[3]) {
            Some(totals) => Ok(totals),
            None => self.flatten(&self.sum(&self.less_middle(weights)?, &[2])?),
        }
    }

    fn less_middle(&self, bytes: &View) -> Result<View> {
        let (wide, middle) = (self.cast(bytes, DType::I32), i64::from(bytes.dtype.middle_byte()));
        if middle == 0 { Ok(wide) } else { self.sub(wide, middle) }
    }
}
