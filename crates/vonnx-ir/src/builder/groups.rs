//! Normalisation over groups of channels.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, View};
use crate::symbolic::{Dim, product};

/// With fewer pixels, one kernel that reads across memory beats three that read along it.
const FEWEST_PIXELS_IN_PARTS: i64 = 32;
/// From here on there are threads enough with longer parts, which leave less to merge.
const MANY_PIXELS: i64 = 1 << 14;

impl Builder<'_> {
    /// Widened `[batch, channels, ..]` as `[batch, groups, channels in one, ..]`, with mean 0 and variance 1 in each.
    pub fn standardize_groups(&self, x: &View, groups: &Dim, epsilon: f64) -> Result<View> {
        let (batch, channels, pixels) = (&x.shape()[0], &x.shape()[1], product(&x.shape()[2..]));
        let each = if groups == channels { Some(Dim::ONE) } else { self.floor_div(channels, groups) };
        let Some(each) = each.filter(|each| self.equal(each * groups, channels)) else {
            bail!("{} channels do not make {} equal groups", self.hint(channels), self.hint(groups))
        };
        let grouped = self.reshape(x, &[&[batch.clone(), groups.clone(), each.clone()], &x.shape()[2..]].concat())?;
        let has_channels_last = x.layout.strides[1] == 1 && x.dtype != DType::F64;
        if !has_channels_last || !self.at_most(FEWEST_PIXELS_IN_PARTS, &pixels) {
            let [.., standard] =
                self.standardize(&self.widen(&grouped), &Vec::from_iter(2..grouped.rank()), epsilon)?;
            return Ok(standard);
        }

        // A thread for each channel and run of pixels reads memory in order. A second kernel merges what they find.
        let rows =
            self.reshape(&self.move_axis(x, 1, x.rank() - 1), &[batch.clone(), pixels.clone(), channels.clone()])?;
        let length = if self.at_most(MANY_PIXELS, &pixels) { 64 } else { 16 };
        let (parts, counts) = self.moments_of_parts(&rows, length)?;
        let parts = self.reshape(&parts, &[batch.clone(), counts.count(), groups.clone(), each.clone()])?;
        let [means, squares] = self.unpair(&self.row_major(&self.move_axis(&parts, 2, 1)))?;
        let (counts, total) = (self.unsqueeze(&counts, 1), pixels * each);
        let average = |terms: View| self.div(self.sum(&terms, &[2, 3])?, &total);
        let mean = average(self.mul(&means, &counts)?)?;
        let apart = self.sub(means, &mean)?;
        let variance = average(self.add(squares, self.mul(self.mul(&apart, &apart)?, counts)?)?)?;
        let scale = self.div(1, self.unary(Function::Sqrt, &self.add(variance, epsilon)?))?;

        let per_group = self.along(&self.pair_in_memory(&mean, &scale)?.select(&[0, 1]), 0, grouped.rank());
        let [mean, scale] = self.unpair(&per_group)?;
        self.mul(self.sub(self.widen(&grouped), mean)?, scale)
    }

    /// For `[batch, pixels, channels]` cut into runs of `length` pixels: the mean and the sum of squared deviations of
    /// each run and channel, as a pair, and how many pixels each run has.
    fn moments_of_parts(&self, x: &View, length: i64) -> Result<(View, View)> {
        let pixels = &x.shape()[1];
        let cut = [(pixels + (length - 1)).floor_div(&length.into()), length.into()];
        let index = self.reshape(&self.coordinate(&[product(&cut)], 0), &cut)?;
        let starts = self.slice(&index, 1, &Dim::ZERO, &Dim::ONE, 1)?;
        let counts = self.cast(&self.min(self.sub(pixels, starts)?, length)?, DType::F32);

        // Measured from one of its own elements, a short run's variance cannot cancel, so one pass is enough.
        let pivot = self.widen(&self.unsqueeze(&self.slice(x, 1, &Dim::ZERO, &cut[0], length)?, 2));
        let offsets = self.sub(self.widen(&self.take_along(x, 1, &index)?), &pivot)?;
        let offsets = self.select(&self.unsqueeze(&self.lt(index, pixels)?, 2), offsets, 0)?;
        let (sum, squares) = (self.sum(&offsets, &[2])?, self.sum(&self.mul(&offsets, &offsets)?, &[2])?);
        let shift = self.div(&sum, self.unsqueeze(&counts, 2))?;
        let moments = self.pair_in_memory(&self.add(&shift, pivot)?, &self.sub(squares, self.mul(sum, &shift)?)?)?;
        Ok((moments, counts.select(&[0])))
    }

    /// Two f32 in a uint64, as a kernel has only one result.
    fn pair_in_memory(&self, low: &View, high: &View) -> Result<View> {
        let [low, high] = [low, high].map(|half| self.cast(&self.bitcast(half, DType::U32), DType::U64));
        Ok(self.unary(Function::Store, &self.or(low, self.binary(Function::ShiftLeft, high, 32)?)?))
    }

    fn unpair(&self, pair: &View) -> Result<[View; 2]> {
        let halves = [pair.clone(), self.binary(Function::ShiftRight, pair, 32)?];
        Ok(halves.map(|half| self.bitcast(&self.cast(&half, DType::U32), DType::F32)))
    }
}
