//! Convolutions, which are products whose rows are patches.

use super::{Builder, Result, Window};
use crate::format::Format;
use crate::primitive::{Patches, View};
use crate::symbolic::{Dim, product};

/// With fewer channels, a convolution gathers single elements in any layout, so moving them last would not pay.
const CHANNELS_WORTH_MOVING: i64 = 8;

/// The kernels load this many channels of 16 bits at once.
pub(crate) const CHUNK: i64 = 8;

impl Builder<'_> {
    /// Convolves `[batch, channels, ..]` with `[output channels, channels in a group, ..]`, with zeros outside.
    pub fn conv(&self, x: &View, weights: &View, groups: i64, windows: &[Window]) -> Result<View> {
        let shapes = || format!("input {:?} and weights {:?}", self.hints(x.shape()), self.hints(weights.shape()));
        ensure!(x.dtype == weights.dtype, "the input is {}, but the weights are {}", x.dtype, weights.dtype);
        ensure!(x.rank() == windows.len() + 2 && weights.rank() == x.rank(), "the ranks of {} differ", shapes());
        let (channels, outputs) = (&x.shape()[1], &weights.shape()[0]);
        let sizes: Vec<Dim> = windows.iter().map(|window| window.size.clone()).collect();
        let fits = groups > 0
            && self.equal(channels, &weights.shape()[1] * groups)
            && self.equal(outputs, outputs.floor_div(&groups.into()) * groups)
            && self.equal_shapes(&sizes, &weights.shape()[2..]);
        ensure!(fits, "{} do not fit a kernel of {:?} in {groups} groups", shapes(), self.hints(&sizes));
        let mut shape = vec![x.shape()[0].clone(), outputs.clone()];
        shape.extend(windows.iter().map(|window| window.count.clone()));
        self.check_shape(&shape)?;

        if x.shape()[1..].iter().chain(&sizes).any(|size| self.equal(size, 0)) {
            return self.full(x.dtype, &shape, 0);
        }
        match windows {
            _ if Format::plain(x.dtype).is_none() => {}
            _ if self.is_flat_conv(x, windows) => return self.float_conv(x, weights, groups, windows),
            [deep, flat @ ..] if flat.len() == 2 && windows.iter().all(|window| self.at_most(0, &window.before)) => {
                if self.hint(&weights.shape()[1]) % CHUNK == 0 {
                    return self.volume_conv(x, weights, groups, deep, flat);
                }
                return self.conv_by_planes(x, weights, groups, deep, flat);
            }
            _ => {}
        }
        self.reshape(&self.conv_by_patches(x, weights, groups, windows)?, &shape)
    }

    /// Whether it has one axis or two, something to read, and no negative padding.
    pub(super) fn is_flat_conv(&self, x: &View, windows: &[Window]) -> bool {
        matches!(windows.len(), 1 | 2)
            && windows.iter().all(|window| self.at_most(0, &window.before))
            && !x.shape()[1..].iter().any(|size| self.equal(size, 0))
    }

    fn float_conv(&self, x: &View, weights: &View, groups: i64, windows: &[Window]) -> Result<View> {
        if let Some(result) = self.conv_of_few_channels(x, weights, groups, windows)? {
            return Ok(result);
        }
        self.flat_conv(x, weights, groups, windows, |images, patches, filters, shape| {
            Ok(self.rewritten(self.plain_product(images, Some(patches), filters, shape)))
        })
    }

    /// `multiply` makes the product of images, their patches and a matrix of filters, in the shape that it is given.
    pub(super) fn flat_conv(
        &self,
        x: &View,
        weights: &View,
        groups: i64,
        windows: &[Window],
        multiply: impl FnOnce(&View, Patches, &View, &[Dim]) -> Result<View>,
    ) -> Result<View> {
        if let [along] = windows {
            let flat = Window { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO, count: Dim::ONE };
            let [x, weights] = [x, weights].map(|view| self.unsqueeze(view, 2));
            return self.squeeze(&self.flat_conv(&x, &weights, groups, &[flat, along.clone()], multiply)?, &[2]);
        }
        let images = self.loadable_images(&self.move_axis(x, 1, 3));
        let outputs = &weights.shape()[0];
        let matrix = [outputs.clone(), product(&weights.shape()[1..])];
        let weights = self.forward_strided(&self.reshape(&self.move_axis(weights, 1, 3), &matrix)?).select(&[1, 0]);
        let shape = [x.shape()[0].clone(), windows[0].count.clone(), windows[1].count.clone(), outputs.clone()];
        let patches = flat_patches(groups, windows);
        Ok(self.move_axis(&multiply(&images, patches, &self.along(&weights, 2, 4), &shape)?, 3, 1))
    }

    /// `[batch, .., channels]`, in a layout from which patches load quickly.
    pub(crate) fn loadable_images(&self, images: &View) -> View {
        let (images, last) = (self.forward_strided(images), images.rank() - 1);
        let is_slow = images.layout.strides[last] != 1 && self.hint(&images.shape()[last]) >= CHANNELS_WORTH_MOVING;
        if is_slow { self.row_major(&images) } else { images }
    }

    fn volume_conv(&self, x: &View, weights: &View, groups: i64, deep: &Window, flat: &[Window]) -> Result<View> {
        let (volumes, outputs) = (self.loadable_images(&self.move_axis(x, 1, 4)), &weights.shape()[0]);
        let filters =
            self.reshape(&weights.select(&[0, 3, 4, 2, 1]), &[outputs.clone(), product(&weights.shape()[1..])])?;
        let filters = self.along(&self.forward_strided(&filters).select(&[1, 0]), 2, 4);
        let shape = [&x.shape()[0], &deep.count, &flat[0].count, &flat[1].count, outputs].map(Dim::clone);
        let patches = Patches { planes: Some(deep.clone()), ..flat_patches(groups, flat) };
        Ok(self.move_axis(&self.plain_product(&volumes, Some(patches), &filters, &shape), 4, 1))
    }

    /// A volume of few channels, copied to a batch of images whose channels hold all the planes under a window.
    fn conv_by_planes(&self, x: &View, weights: &View, groups: i64, deep: &Window, flat: &[Window]) -> Result<View> {
        let [batch, _, _, height, width] = std::array::from_fn(|axis| x.shape()[axis].clone());
        let [outputs, each, depth, rows, columns] = std::array::from_fn(|axis| weights.shape()[axis].clone());
        let split = self.reshape(x, &[&[batch.clone(), groups.into(), each.clone()], &x.shape()[2..]].concat())?;
        let planes = self.windows(&self.move_axis(&split, 3, 5), std::slice::from_ref(deep), 0)?;
        let images = [&batch * &deep.count, height, width, &depth * &each * groups];
        let images = self.reshape(&planes.select(&[0, 5, 3, 4, 1, 6, 2]), &images)?;
        let filters = self.reshape(&weights.select(&[0, 3, 4, 2, 1]), &[outputs, rows, columns, depth * each])?;
        let [images, filters] = [images, filters].map(|view| self.move_axis(&view, 3, 1));
        let result = self.float_conv(&images, &filters, groups, flat)?;
        let shape = [&[batch, deep.count.clone()], &result.shape()[1..]].concat();
        Ok(self.move_axis(&self.reshape(&result, &shape)?, 2, 1))
    }

    /// Any rank and type, as `[batch, groups, outputs in a group, positions]`.
    fn conv_by_patches(&self, x: &View, weights: &View, groups: i64, windows: &[Window]) -> Result<View> {
        let (rank, depth) = (windows.len(), product(&weights.shape()[1..]));
        let order: Vec<usize> = (0..2).chain(2 + rank..2 + 2 * rank).chain(2..2 + rank).collect();
        let patches = self.windows(x, windows, 0)?.select(&order);
        let positions = product(windows.iter().map(|window| &window.count));
        let patches = self.reshape(&patches, &[x.shape()[0].clone(), groups.into(), depth.clone(), positions])?;
        let per_group = weights.shape()[0].floor_div(&groups.into());
        self.matmul(&self.reshape(weights, &[groups.into(), per_group, depth])?, &patches)
    }
}

pub(super) fn flat_patches(groups: i64, windows: &[Window]) -> Patches {
    let windows = [&windows[0], &windows[1]];
    Patches {
        upsampled_size: None,
        groups,
        out_size: windows.map(|window| window.count.clone()),
        kernel: windows.map(|window| window.size.clone()),
        strides: windows.map(|window| window.stride),
        dilations: windows.map(|window| window.dilation),
        pads: windows.map(|window| window.before.clone()),
        planes: None,
        ends_halfway: false,
        is_phased: false,
        rectifier: None,
    }
}
