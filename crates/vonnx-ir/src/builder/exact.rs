//! Exact products of 8-bit integers. Those that the kernels for bytes cannot take are computed by the kernels for floats.
//!
//! An 8-bit value less its zero point is exact in f16, and the kernels sum in f32, where integers are exact up to 2^24.
//! A longer sum is cut into parts that stay below that, and the parts are added as integers.

use super::products::split_batch;
use super::{Builder, Result, Window};
use crate::DType;
use crate::format::Format;
use crate::primitive::{Factor, Op, View};
use crate::symbolic::{Dim, product};

const LARGEST_EXACT_SUM: i64 = 1 << 24;

/// The kernels load this many f16 values at once.
const PART_ALIGNMENT: i64 = 8;

impl Builder<'_> {
    /// Integers of 8 bits less their zero points, as f16.
    pub(super) fn centre(&self, integers: &Factor) -> Result<View> {
        let (x, known) = (&integers.values, self.known_zero_point(integers));
        let mut values = self.cast(x, DType::F32);
        if let Some(zero_points) = &integers.zero_points {
            let zero_points = self.expand(&self.cast(zero_points, DType::F32), x.shape())?;
            values = if known == Some(0) { values } else { self.sub(values, zero_points)? };
        }
        let stored = known.and_then(|zero| self.stored_centred(x, zero));
        Ok(stored.unwrap_or_else(|| self.narrow(&values, DType::F16)))
    }

    /// The integers of a whole weight that holds them less `zero`. Centring them again costs nothing.
    pub(crate) fn uncentre(&self, stored: &View, zero: i64, dtype: DType) -> Result<View> {
        Ok(self.cast(&self.add(self.widen(stored), zero)?, dtype))
    }

    /// The same view of the weight that [`uncentre`](Self::uncentre) made `x` of.
    fn stored_centred(&self, x: &View, zero: i64) -> Option<View> {
        let first_operand = |view: &View| self.op(view).operands().first().map(|&operand| operand.clone());
        let stored = std::iter::successors(Some(x.clone()), first_operand).nth(3)?;
        let is_weight = stored.dtype == DType::F16 && matches!(self.op(&stored), Op::Weight(_));
        // Equal primitives are one, so making it again shows whether it was made so.
        (is_weight && self.uncentre(&stored, zero, x.dtype).ok()?.id == x.id)
            .then(|| stored.with_layout(x.layout.clone()))
    }

    pub(super) fn known_zero_point(&self, integers: &Factor) -> Option<i64> {
        integers.zero_points.as_ref().map_or(Some(0), |zero| Some(self.uniform_value(zero)? as i64))
    }

    /// How many products one sum in f32 may take.
    fn most_terms(&self, factors: [&Factor; 2]) -> i64 {
        let largest = |integers: &Factor| {
            let (low, high) = integers.values.dtype.integer_range();
            self.known_zero_point(integers).map_or(high - low, |zero| (high - zero).max(zero - low))
        };
        LARGEST_EXACT_SUM / (largest(factors[0]) * largest(factors[1]))
    }

    /// The matrix product as int32, as in NumPy.
    pub fn exact_matmul(&self, a: &Factor, b: &Factor) -> Result<View> {
        // This checks the shapes. It costs nothing unless it is used.
        let in_floats = self.matmul_in_parts(&self.centre(a)?, &self.centre(b)?, self.most_terms([a, b]))?;
        Ok(self.byte_matmul(a, b)?.unwrap_or(in_floats))
    }

    /// Like [`conv`](Self::conv), with an int32 result.
    pub fn exact_conv(&self, x: &Factor, weights: &Factor, groups: i64, windows: &[Window]) -> Result<View> {
        let in_floats = self.conv_in_parts(x, weights, groups, windows)?;
        Ok(self.byte_conv(x, weights, groups, windows)?.unwrap_or(in_floats))
    }

    fn conv_in_parts(&self, x: &Factor, weights: &Factor, groups: i64, windows: &[Window]) -> Result<View> {
        let (most, x, weights) = (self.most_terms([x, weights]), &self.centre(x)?, &self.centre(weights)?);
        // This checks the shapes. It costs nothing unless it is used.
        let whole = self.exact(x, weights, |x, weights| self.conv(x, weights, groups, windows))?;
        let (depth, taps) = (&weights.shape()[1], &weights.shape()[2..]);
        if self.at_most(depth * product(taps), most) {
            return Ok(whole);
        }
        let (batch, groups_dim) = (x.shape()[0].clone(), Dim::from(groups));
        let per_group = weights.shape()[0].floor_div(&groups_dim);
        let channels_per_part = most / self.specialize(&product(taps));
        if channels_per_part == 0 {
            let (rank, terms) = (windows.len(), depth * product(taps));
            let order: Vec<usize> = (0..2).chain(2 + rank..2 + 2 * rank).chain(2..2 + rank).collect();
            let shape = [batch, groups_dim.clone(), terms.clone(), product(&whole.shape()[2..])];
            let patches = self.reshape(&self.windows(x, windows, 0)?.select(&order), &shape)?;
            let weights = self.reshape(weights, &[groups_dim, per_group, terms])?;
            return self.reshape(&self.matmul_in_parts(&weights, &patches, most)?, whole.shape());
        }

        // Each part of a group's channels becomes a group of its own, with a copy of the group's outputs.
        let x = self.cut(&self.unflatten(x, 1, &[groups_dim.clone(), depth.clone()])?, 2, channels_per_part)?;
        let weights = self.unflatten(weights, 0, &[groups_dim.clone(), per_group.clone()])?;
        let weights = self.move_axis(&self.cut(&weights, 2, channels_per_part)?, 2, 1);
        let parts = self.specialize(&x.shape()[2]);
        let x = self.reshape(&x, &[&[batch, product(&x.shape()[1..4])], &x.shape()[4..]].concat())?;
        let weights = self.reshape(&weights, &[&[product(&weights.shape()[..3])], &weights.shape()[3..]].concat())?;
        let partial = self.exact(&x, &weights, |x, weights| self.conv(x, weights, groups * parts, windows))?;
        let total = self.sum(&self.unflatten(&partial, 1, &[groups_dim, parts.into(), per_group])?, &[2])?;
        self.reshape(&total, whole.shape())
    }

    /// Replaces one axis with several.
    pub fn unflatten(&self, x: &View, axis: usize, sizes: &[Dim]) -> Result<View> {
        self.reshape(x, &[&x.shape()[..axis], sizes, &x.shape()[axis + 1..]].concat())
    }

    fn matmul_in_parts(&self, a: &View, b: &View, most: i64) -> Result<View> {
        // This checks the shapes. It costs nothing unless it is used.
        let whole = self.exact(a, b, |a, b| self.matmul(a, b))?;
        let depth = &a.shape()[a.rank() - 1];
        if self.at_most(depth, most) {
            return Ok(whole);
        }
        let b = if b.rank() == 1 { self.unsqueeze(b, 1) } else { b.clone() };
        let a = match a.rank() == 1 || split_batch(&b).0.is_empty() {
            true => self.reshape(a, &[product(&a.shape()[..a.rank() - 1]), depth.clone()])?,
            false => a.clone(),
        };
        // A fixed depth is cut more evenly than a symbolic one, so both operands must state theirs alike.
        let depth = [depth.fixed().map_or(b.shape()[b.rank() - 2].clone(), Dim::from)];
        let (a, b) = (self.unflatten(&a, a.rank() - 1, &depth)?, self.unflatten(&b, b.rank() - 2, &depth)?);
        let a = self.move_axis(&self.cut(&a, a.rank() - 1, most)?, a.rank() - 1, a.rank() - 2);
        let partial = self.exact(&a, &self.cut(&b, b.rank() - 2, most)?, |a, b| self.matmul(a, b))?;
        self.reshape(&self.sum(&partial, &[partial.rank() - 3])?, whole.shape())
    }

    /// Replaces an axis with two: parts, and at most `most` elements in each. Zeros fill the last part.
    fn cut(&self, x: &View, axis: usize, most: i64) -> Result<View> {
        let alignment = if most < PART_ALIGNMENT { 1 } else { PART_ALIGNMENT };
        let (size, most) = (&x.shape()[axis], most / alignment * alignment);
        let parts = (size + (most - 1)).floor_div(&most.into());
        let evenly = |(size, parts): (i64, i64)| (size + parts * alignment - 1) / (parts * alignment) * alignment;
        let length = size.fixed().zip(parts.fixed()).map_or(most, evenly);
        let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
        amounts[axis][1] = &parts * length - size;
        self.unflatten(&self.pad(x, &amounts, 0)?, axis, &[parts, length.into()])
    }

    /// A product of f16 operands as int32.
    fn exact(&self, a: &View, b: &View, multiply: impl Fn(&View, &View) -> Result<View>) -> Result<View> {
        Ok(self.cast(&self.unrounded(a, b, multiply)?, Format::Int8.traits().accumulator))
    }

    /// A product of f16 operands as its sums in f32, which are never rounded to f16.
    pub fn unrounded(&self, a: &View, b: &View, multiply: impl Fn(&View, &View) -> Result<View>) -> Result<View> {
        let rounded = multiply(a, b)?;
        let primitive = self.primitives.borrow()[rounded.id.0].clone();
        match primitive.op.as_product().map(|product| product.right.format.traits().accumulator) {
            Some(accumulator) => Ok(self.push(primitive.op, accumulator, primitive.count, rounded.layout)),
            None => multiply(&self.widen(a), &self.widen(b)),
        }
    }
}
