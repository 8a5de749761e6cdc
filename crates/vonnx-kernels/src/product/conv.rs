//! A convolution, and how it becomes a product whose left matrix is implicit.

use vonnx_ir::DType;

use super::problem::{Loads, check_input};
use super::{Gemm, Product};
use crate::matrix::{Access, check_span, chunk_length, count, has_narrow_offsets, span};
use crate::{Matrix, Rectifier};

/// A two-dimensional convolution; pairs are (height, width). The result is dense: `[batch, height, width, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    /// As in a [`Gemm`].
    pub dtype: DType,
    pub batch: u64,
    pub in_size: [u64; 2],
    /// The size to which the input is first enlarged: index `i` reads `i * in_size / upsampled_size`.
    pub upsampled_size: Option<[u64; 2]>,
    pub out_size: [u64; 2],
    pub in_channels: u64,
    pub out_channels: u64,
    pub groups: u64,
    pub kernel: [u64; 2],
    pub strides: [u64; 2],
    pub dilations: [u64; 2],
    /// Top and left. Whatever lies outside the input is zero.
    pub pads: [u64; 2],
    pub input_offset: u64,
    /// Of the image, row, column and channel, in operand 0.
    pub input_strides: [u64; 4],
    /// K x `out_channels`, in operand 1. K runs over filter rows, filter columns and the channels of a group.
    pub weights: Matrix,
    pub planes: Option<Planes>,
    /// The kernel's last column reads only the first half of the channels, which are a multiple of 8.
    pub ends_halfway: bool,
    /// Its four groups all read the same channels, which count four times among `in_channels`. Group `2 y + x` has its
    /// windows `y` pixels further down and `x` further across, so both pads are at least 1.
    pub is_phased: bool,
    /// For images of floats.
    pub rectifier: Option<Rectifier>,
}

/// A third axis. `batch` then counts volumes, whose results follow each other plane by plane. A group's channels in K
/// are repeated for each plane under the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planes {
    pub in_size: u64,
    pub out_size: u64,
    pub kernel: u64,
    pub stride: u64,
    pub dilation: u64,
    pub pad: u64,
    pub input_stride: u64,
}

impl Planes {
    const ONE: Planes = Planes { in_size: 1, out_size: 1, kernel: 1, stride: 1, dilation: 1, pad: 0, input_stride: 0 };
}

impl Conv {
    pub fn product(&self) -> Result<Product, String> {
        let Conv { dtype, groups, in_channels, out_channels, weights, .. } = *self;
        check_input("a convolution's input", dtype)?;
        if groups == 0 || in_channels % groups != 0 || out_channels % groups != 0 {
            return Err(format!(
                "{groups} groups do not divide {in_channels} input and {out_channels} output channels"
            ));
        }
        let (channels, n) = (in_channels / groups, out_channels / groups);
        let planes = self.planes.unwrap_or(Planes::ONE);
        let m = count(
            "the number of a convolution's pixels",
            &[self.batch, planes.out_size, self.out_size[0], self.out_size[1]],
        )?;
        let k =
            count("the size of a convolution's filter", &[self.kernel[0], self.kernel[1], planes.kernel, channels])?;
        count("the number of a convolution's filters", &[out_channels])?;
        self.check_coordinates()?;
        weights.check_span("the filter", k, out_channels)?;
        if let Some(gemm) = self.pointwise() {
            return gemm.product();
        }
        let channel_stride = self.input_strides[3];
        let [images, planes, rows, cols] = self.pixel_axes();
        let group_stride = if self.is_phased { 0 } else { channels * channel_stride };
        check_span(
            "a convolution's input",
            &[images, planes, rows, cols, (groups, group_stride), (channels, channel_stride)],
        )?;
        let a = Matrix {
            offset: self.input_offset,
            batch_strides: [0, group_stride],
            row_stride: 0,
            col_stride: channel_stride,
        };
        let b = Matrix { batch_strides: [0, n * weights.col_stride], ..weights };
        let batch = [1, groups];
        // A chunk of a patch must not cross from one pixel to the next.
        let a_loads = match self.pixel_access(chunk_length(dtype), channels) {
            Access::Whole => Loads { along_k: true, access: Access::Whole },
            _ => Loads::GATHER,
        };
        Ok(Product { patches: Some(*self), a_loads, ..Product::of(Gemm { dtype, batch, m, n, k, a, b }) })
    }

    /// Coordinates in the padding wrap around, so they must stay well inside 32 bits.
    fn check_coordinates(&self) -> Result<(), String> {
        if let Some(Planes { in_size, out_size, kernel, stride, dilation, pad, .. }) = self.planes {
            let reaches = [[in_size, 1], [pad.max(1), 1], [out_size, stride], [kernel, dilation]];
            reaches.iter().try_for_each(|reach| count("a convolution's reach in depth", reach).map(drop))?;
        }
        for axis in 0..2 {
            count("the size of a convolution's input", &[self.in_size[axis]])?;
            let [fractions, per_element] = self.subdivision(axis);
            count("the size of a convolution's upsampled input", &[self.in_size[axis], per_element])?;
            count("a convolution's padding", &[self.pads[axis].max(1), fractions])?;
            count("the reach of a convolution's strides", &[self.out_size[axis], self.strides[axis], fractions])?;
            count("the reach of a convolution's filter", &[self.kernel[axis], self.dilations[axis], fractions])?;
        }
        Ok(())
    }

    /// A kernel's coordinates count fractions of a pixel: how many a pixel has after upsampling, and how many before.
    pub(super) fn subdivision(&self, axis: usize) -> [u64; 2] {
        let (old, new) = (self.in_size[axis], self.upsampled_size.unwrap_or(self.in_size)[axis]);
        if new.is_multiple_of(old) { [1, new / old] } else { [old, new] }
    }

    /// Whether a dilation has brought much padding above and below it. The size of an image does not count, as a
    /// new one would then need another shader.
    pub(super) fn has_tall_padding(&self) -> bool {
        self.dilations[0] >= 4 && self.pads[0] >= 4 && self.upsampled_size.is_none()
    }

    /// Whether it has up to three taps along each axis, each of whole steps, and bytes that 32 bits can count from
    /// the corner of its first patch.
    pub(super) fn has_whole_taps(&self, step: u64) -> bool {
        let planes = self.planes.unwrap_or(Planes::ONE);
        let [images, deep, down, across] = self.pixel_axes();
        let padded = |(size, stride): (u64, u64), pad: u64| (size + pad, stride);
        let axes = [images, padded(deep, planes.pad), padded(down, self.pads[0]), padded(across, self.pads[1])];
        let is_plain = self.upsampled_size.is_none() && !self.ends_halfway;
        is_plain
            && self.kernel.into_iter().chain([planes.kernel]).all(|taps| taps <= 3)
            && (self.in_channels / self.groups).is_multiple_of(step)
            && has_narrow_offsets(self.dtype, &[span(&axes).saturating_add(self.in_channels)])
    }

    /// The images that its result has.
    pub(super) fn images(&self) -> u64 {
        self.batch * self.planes.map_or(1, |planes| planes.out_size)
    }

    fn pixel_axes(&self) -> [(u64, u64); 4] {
        let planes = self.planes.unwrap_or(Planes::ONE);
        let [image, row, col, _] = self.input_strides;
        [(self.batch, image), (planes.in_size, planes.input_stride), (self.in_size[0], row), (self.in_size[1], col)]
    }

    /// How runs of `channels` channels are loaded, `unit` at a time.
    pub(super) fn pixel_access(&self, unit: u64, channels: u64) -> Access {
        Access::of(unit, self.input_offset, (channels, self.input_strides[3]), &self.pixel_axes())
    }

    /// The same as a GEMM, if each patch is one pixel and an image's pixels are evenly spaced.
    fn pointwise(&self) -> Option<Gemm> {
        let [image, row, col, channel] = self.input_strides;
        let [height, width] = self.in_size;
        let pixel_stride = if width == 1 { row } else { col };
        let plain = self.kernel == [1, 1] && self.strides == [1, 1] && self.pads == [0, 0] && self.groups == 1;
        let keeps_size = self.out_size == self.in_size
            && self.upsampled_size.is_none()
            && self.planes.is_none()
            && self.rectifier.is_none()
            && !self.ends_halfway;
        (plain && keeps_size && (height == 1 || row == width * pixel_stride)).then_some(Gemm {
            dtype: self.dtype,
            batch: [1, self.batch],
            m: height * width,
            n: self.out_channels,
            k: self.in_channels,
            a: Matrix {
                offset: self.input_offset,
                batch_strides: [0, image],
                row_stride: pixel_stride,
                col_stride: channel,
            },
            b: Matrix { batch_strides: [0, 0], ..self.weights },
        })
    }
}
