//! Matrix products and convolutions.

use super::attention::Provenance;
use super::{Builder, Result, Window};
use crate::DType;
use crate::primitive::{Conv, Op, View};
use crate::symbolic::{Dim, product};

/// With fewer channels, a convolution gathers single elements in any layout, so moving them last would not pay.
const CHANNELS_WORTH_MOVING: i64 = 8;

impl Builder<'_> {
    /// The matrix product, as in NumPy.
    pub fn matmul(&self, a: &View, b: &View) -> Result<View> {
        let shapes = || format!("{:?} and {:?}", self.hints(a.shape()), self.hints(b.shape()));
        ensure!(a.dtype == b.dtype, "its operands must have one type, but are {} and {}", a.dtype, b.dtype);
        match (a.rank(), b.rank()) {
            (0, _) | (_, 0) => bail!("the shapes {} cannot be multiplied: one is a scalar", shapes()),
            (_, 1) => return self.squeeze(&self.matmul(a, &self.unsqueeze(b, 1))?, &[a.rank() - 1]),
            (1, _) => return self.squeeze(&self.matmul(&self.unsqueeze(a, 0), b)?, &[b.rank() - 2]),
            _ => {}
        }
        let ((a_batch, a_matrix), (b_batch, b_matrix)) = (split_batch(a), split_batch(b));
        ensure!(self.equal(&a_matrix[1], &b_matrix[0]), "the shapes {} cannot be multiplied", shapes());
        let batch = self.broadcast_shape(&[a_batch, b_batch])?;
        let shape = [&batch[..], &[a_matrix[0].clone(), b_matrix[1].clone()]].concat();
        self.check_shape(&shape)?;
        let a = self.expand(a, &[&batch, a_matrix].concat())?;
        let b = self.expand(b, &[&batch, b_matrix].concat())?;
        if let Some(fused) = self.match_attention(&a, &b)? {
            return Ok(fused);
        }
        let result = match a.dtype {
            _ if self.equal(&a_matrix[1], 0) => return self.full(a.dtype, &shape, 0),
            DType::F16 | DType::F32 => self.push_dense(self.with_norm(self.tiled_product(&a, &b)?), a.dtype, &shape),
            DType::BF16 => return Ok(self.narrow(&self.matmul(&self.widen(&a), &self.widen(&b))?, a.dtype)),
            _ => {
                let inner = a.rank() - 1;
                let terms = self.mul(self.unsqueeze(&a, inner + 1), self.unsqueeze(&b, inner - 1))?;
                return self.squeeze(&self.sum(&terms, &[inner])?, &[inner]);
            }
        };
        self.remember(&result, || Provenance::MatMul(a, b));
        Ok(result)
    }

    /// Brings operands with the same batch axes to the two that the kernels take.
    fn tiled_product(&self, a: &View, b: &View) -> Result<Op> {
        let (a, b) = (self.forward_strided(a), self.forward_strided(b));
        let ((batch, a_matrix), (_, b_matrix)) = (split_batch(&a), split_batch(&b));
        let shaped = |outer: [Dim; 2], matrix: &[Dim]| [&outer[..], matrix].concat();
        if b.layout.strides[..batch.len()].iter().all(|stride| *stride == 0) {
            let rows = product(batch) * &a_matrix[0];
            let stacked = self.reshape(&a, &shaped([Dim::ONE, Dim::ONE], &[rows, a_matrix[1].clone()]))?;
            return Ok(Op::MatMul(stacked, self.along(&b.select(&[batch.len(), batch.len() + 1]), 2, 4)));
        }
        let cut = |at: usize| [product(&batch[..at]), product(&batch[at..])];
        let is_free = |at: &usize| {
            a.layout.reshape(&shaped(cut(*at), a_matrix)).and(b.layout.reshape(&shaped(cut(*at), b_matrix))).is_some()
        };
        let outer = cut((0..batch.len()).find(is_free).unwrap_or(0));
        Ok(Op::MatMul(self.reshape(&a, &shaped(outer.clone(), a_matrix))?, self.reshape(&b, &shaped(outer, b_matrix))?))
    }

    /// The tuned kernels take no negative strides.
    pub(super) fn forward_strided(&self, x: &View) -> View {
        if x.layout.strides.iter().all(|stride| self.at_most(0, stride)) { x.clone() } else { self.row_major(x) }
    }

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

        let is_tiled = matches!(x.dtype, DType::F16 | DType::F32) && windows.iter().all(|w| self.at_most(0, &w.before));
        match windows {
            _ if x.shape()[1..].iter().chain(&sizes).any(|size| self.equal(size, 0)) => self.full(x.dtype, &shape, 0),
            _ if x.dtype == DType::BF16 => {
                Ok(self.narrow(&self.conv(&self.widen(x), &self.widen(weights), groups, windows)?, x.dtype))
            }
            [along] if is_tiled => {
                let flat = Window { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO, count: Dim::ONE };
                let [x, weights] = [x, weights].map(|view| self.unsqueeze(view, 2));
                self.squeeze(&self.tiled_conv(&x, &weights, groups, [&flat, along])?, &[2])
            }
            [down, across] if is_tiled => self.tiled_conv(x, weights, groups, [down, across]),
            [deep, down, across] if is_tiled => self.conv_by_planes(x, weights, groups, deep, [down, across]),
            _ => self.reshape(&self.conv_by_patches(x, weights, groups, windows)?, &shape),
        }
    }

    fn tiled_conv(&self, x: &View, weights: &View, groups: i64, windows: [&Window; 2]) -> Result<View> {
        let smaller = self.smaller_images(x, windows);
        let mut input = self.forward_strided(&self.move_axis(smaller.as_ref().unwrap_or(x), 1, 3));
        if input.layout.strides[3] != 1 && self.hint(&x.shape()[1]) >= CHANNELS_WORTH_MOVING {
            input = self.row_major(&input);
        }
        let outputs = &weights.shape()[0];
        let matrix = [outputs.clone(), product(&weights.shape()[1..])];
        let weights = self.forward_strided(&self.reshape(&self.move_axis(weights, 1, 3), &matrix)?).select(&[1, 0]);
        let out_size = windows.map(|window| window.count.clone());
        let shape = [x.shape()[0].clone(), out_size[0].clone(), out_size[1].clone(), outputs.clone()];
        let conv = Conv {
            input,
            upsampled_size: smaller.map(|_| [2, 3].map(|axis| x.shape()[axis].clone())),
            weights,
            groups,
            out_size,
            kernel: windows.map(|window| window.size.clone()),
            strides: windows.map(|window| window.stride),
            dilations: windows.map(|window| window.dilation),
            pads: windows.map(|window| window.before.clone()),
        };
        Ok(self.move_axis(&self.push_dense(Op::Conv(Box::new(conv)), x.dtype, &shape), 3, 1))
    }

    /// A volume, as a batch of images whose channels hold all the planes under a window.
    fn conv_by_planes(&self, x: &View, weights: &View, groups: i64, deep: &Window, flat: [&Window; 2]) -> Result<View> {
        let [batch, _, _, height, width] = std::array::from_fn(|axis| x.shape()[axis].clone());
        let [outputs, each, depth, rows, columns] = std::array::from_fn(|axis| weights.shape()[axis].clone());
        let split = self.reshape(x, &[&[batch.clone(), groups.into(), each.clone()], &x.shape()[2..]].concat())?;
        let planes = self.windows(&self.move_axis(&split, 3, 5), std::slice::from_ref(deep), 0)?;
        let images = [&batch * &deep.count, height, width, &depth * &each * groups];
        let images = self.reshape(&planes.select(&[0, 5, 3, 4, 1, 6, 2]), &images)?;
        let filters = self.reshape(&weights.select(&[0, 3, 4, 2, 1]), &[outputs, rows, columns, depth * each])?;
        let [images, filters] = [images, filters].map(|view| self.move_axis(&view, 3, 1));
        let result = self.tiled_conv(&images, &filters, groups, flat)?;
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

/// The batch axes and the last two.
pub(super) fn split_batch(view: &View) -> (&[Dim], &[Dim]) {
    view.shape().split_at(view.rank() - 2)
}
