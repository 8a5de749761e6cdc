//! A 3 x 3 convolution of an image that was doubled by its nearest pixels, with 4 products in place of 9.
//!
//! Along an axis, two of a result's three taps meet the same pixel of the small image. So a pixel's first result is a
//! convolution of it and the one before, with the weights `(w0, w1 + w2)`, and its second is one of it and the next, with
//! `(w0 + w1, w2)`. Those are the *phases*. They are the four groups of one product, which writes them interleaved.

use super::convolution::flat_patches;
use super::{Builder, Result, Window};
use crate::DType;
use crate::primitive::{Patches, View};
use crate::symbolic::{Dim, product};

/// With fewer, a convolution waits for memory either way.
const FEWEST_CHANNELS: i64 = 32;
/// With fewer pixels for each filter, summing the weights in each run costs what the products save.
const FEWEST_PIXELS_PER_FILTER: i64 = 2;

impl Builder<'_> {
    /// Images are `[batch, height, width, channels]`, and filters `[1, 1, k, n]`. Both ways are right at any size, so
    /// the sizes of the first run may choose.
    pub(crate) fn suits_phases(&self, small: &View, large: &View, patches: &Patches, filters: &View) -> bool {
        let is_plain = patches.kernel == [3, 3].map(Dim::from)
            && (patches.strides, patches.dilations, patches.groups) == ([1, 1], [1, 1], 1)
            && patches.pads == [Dim::ONE, Dim::ONE];
        let is_doubled = |axis: usize| {
            large.shape()[axis] == &small.shape()[axis] * 2 && patches.out_size[axis - 1] == large.shape()[axis]
        };
        let [pixels, channels, outputs] =
            [&product(&small.shape()[..3]), &small.shape()[3], &filters.shape()[3]].map(|size| self.hint(size));
        is_plain
            && is_doubled(1)
            && is_doubled(2)
            && channels >= FEWEST_CHANNELS
            && pixels >= FEWEST_PIXELS_PER_FILTER * outputs
    }

    pub(crate) fn conv_by_phases(&self, small: &View, filters: &View) -> Result<View> {
        let [batch, height, width, channels] = std::array::from_fn(|axis| small.shape()[axis].clone());
        let (outputs, [two, three]) = (filters.shape()[3].clone(), [2, 3].map(Dim::from));
        let taps = self.reshape(filters, &[three.clone(), three, channels.clone(), outputs.clone()])?;
        // `[phase down, tap down, phase across, tap across, channels, outputs]`
        let summed = self.narrow(&self.sum_taps(&self.sum_taps(&self.widen(&taps), 1)?, 0)?, small.dtype);
        let [depth, columns] = [&channels * 4, &outputs * 4];
        let matrix = match taps.layout.strides[2] == 1 {
            true => self
                .reshape(&self.row_major(&summed.select(&[0, 2, 5, 1, 3, 4])), &[columns.clone(), depth])?
                .select(&[1, 0]),
            false => self.reshape(&self.row_major(&summed.select(&[1, 3, 4, 0, 2, 5])), &[depth, columns.clone()])?,
        };
        let pair =
            |count: &Dim| Window { size: two.clone(), stride: 1, dilation: 1, before: Dim::ONE, count: count.clone() };
        let patches = Patches { is_phased: true, ..flat_patches(4, &[&height, &width].map(pair)) };
        let shape = [batch.clone(), height.clone(), width.clone(), two.clone(), two, outputs.clone()];
        let phases = self.plain_product(small, Some(patches), &self.along(&matrix, 2, 4), &shape);
        self.reshape(&self.row_major(&phases.select(&[0, 1, 3, 2, 4, 5])), &[batch, height * 2, width * 2, outputs])
    }

    /// Replaces an axis of three taps with two axes: phases, and their two taps.
    fn sum_taps(&self, weights: &View, axis: usize) -> Result<View> {
        let rank = weights.rank() + 1;
        let [phase, tap] = [axis, axis + 1].map(|at| self.along(&self.iota(DType::I32, &2.into()), at, rank));
        let weight =
            |index: i64| self.slice(weights, axis, &index.into(), &Dim::ONE, 1).map(|one| self.unsqueeze(&one, axis));
        let outer = self.select(&self.eq(&tap, 0)?, weight(0)?, weight(2)?)?;
        self.select(&self.eq(&tap, &phase)?, &outer, self.add(&outer, weight(1)?)?)
    }
}
