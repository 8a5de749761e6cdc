//! Convolutions of large kernels over few channels, as in the first layer of a network for pictures.
//!
//! Their patches would be gathered an element at a time. With zeros among its channels, and with neighbouring pixels
//! joined where the stride allows, the image loads in whole chunks. That is worth a copy and some idle products.

use super::convolution::CHUNK;
use super::{Builder, Result, Window};
use crate::primitive::{Patches, View};
use crate::symbolic::Dim;

/// With fewer taps, storing the result takes longer than gathering the patches.
const FEWEST_TAPS: i64 = 25;

impl Builder<'_> {
    /// As [`conv`](Self::conv), if it is of that kind.
    pub(super) fn conv_of_few_channels(
        &self,
        x: &View,
        weights: &View,
        groups: i64,
        windows: &[Window],
    ) -> Result<Option<View>> {
        let ([down, across], [batch, _, height, width]) = (windows, x.shape()) else { return Ok(None) };
        let (Some(channels), Some(rows), Some(taps)) =
            (weights.shape()[1].fixed(), down.size.fixed(), across.size.fixed())
        else {
            return Ok(None);
        };
        if channels >= 2 * CHUNK {
            return Ok(None);
        }
        // Patches that lie side by side, as a vision transformer's do, are each one joined pixel.
        let joined = match (across.stride, across.dilation) {
            (stride, 1) if stride == taps => stride,
            (stride, 1) if stride % 2 == 0 => 2,
            _ => 1,
        };
        let padded = (channels..).find(|padded| padded * joined % CHUNK == 0).expect("a multiple of a chunk suits");
        let (wide_taps, is_large) = ((taps + joined - 1) / joined, taps >= across.stride && rows * taps >= FEWEST_TAPS);
        let suits = groups == 1 && x.dtype.bits() == 16 && channels % CHUNK != 0 && padded <= 4 * channels;
        if !(self.features.matrix_units && is_large && suits) {
            return Ok(None);
        }
        let stride = across.stride / joined;
        let wide = Window { size: wide_taps.into(), stride, before: Dim::ZERO, ..across.clone() };
        let wide_width = wide.reach();
        let join = |view: &View, amounts: [Dim; 2], shape: [Dim; 4]| {
            let none = || [Dim::ZERO, Dim::ZERO];
            let last = self.pad(
                &self.move_axis(view, 1, 3),
                &[none(), none(), amounts, [Dim::ZERO, (padded - channels).into()]],
                0,
            )?;
            self.reshape(&self.row_major(&last), &shape).map(|whole| self.move_axis(&whole, 3, 1))
        };
        let (depth, after) = (Dim::from(joined * padded), &wide_width * joined - &across.before - width);
        let images =
            join(x, [across.before.clone(), after], [batch.clone(), height.clone(), wide_width, depth.clone()])?;
        let shape = [weights.shape()[0].clone(), rows.into(), wide_taps.into(), depth];
        let filters = join(weights, [Dim::ZERO, (wide_taps * joined - taps).into()], shape)?;
        // A weight of zero would not keep a NaN in the pixel after the last tap out of the result.
        let ends_halfway = taps % joined != 0;
        let multiply = |images: &View, patches, filters: &View, shape: &[Dim]| {
            Ok(self.plain_product(images, Some(Patches { ends_halfway, ..patches }), filters, shape))
        };
        self.flat_conv(&images, &filters, 1, &[down.clone(), wide], multiply).map(Some)
    }
}
