//! What is to be multiplied: a GEMM or a convolution, each reduced to a batch of M x K by K x N products.

use vonnx_ir::DType;

use super::{Family, Tile};
use crate::matrix::{Access, check_float, check_span, chunk_length, count};
use crate::{Matrix, Right};

/// A batch of matrix products. The result is dense: `[batch[0], batch[1], m, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemm {
    /// F16 or F32.
    pub dtype: DType,
    pub batch: [u64; 2],
    pub m: u64,
    pub n: u64,
    pub k: u64,
    /// M x K, in operand 0.
    pub a: Matrix,
    /// K x N, in operand 1.
    pub b: Matrix,
}

/// A two-dimensional convolution; pairs are (height, width). The result is dense: `[batch, height, width, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    /// F16 or F32.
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
}

/// A checked GEMM or convolution, as the kernels see it.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub(super) dtype: DType,
    pub(super) batch: [u64; 2],
    pub(super) m: u64,
    pub(super) n: u64,
    pub(super) k: u64,
    pub(super) a: Matrix,
    pub(super) b: Matrix,
    /// The rows of A are this convolution's patches, and the batches are its groups.
    pub(super) patches: Option<Conv>,
    pub(super) a_loads: Loads,
    pub(super) b_loads: Loads,
    /// With a pair, `n` counts the columns of both matrices.
    pub(super) right: Right,
    /// The offset and the pitch of a result that is some columns of a wider matrix.
    pub(super) place: Option<[u64; 2]>,
    /// How many products like it, itself included, are expected to run at once.
    pub(super) together: u32,
}

/// How an operand is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Loads {
    /// Chunks run along K, rather than along M or N.
    pub along_k: bool,
    pub access: Access,
}

impl Loads {
    pub const GATHER: Loads = Loads { along_k: true, access: Access::Gather };

    /// For a matrix of `lines` x `k`.
    fn of(matrix: Matrix, dtype: DType, batch: [u64; 2], lines: u64, k: u64) -> Loads {
        let along_k = lines == 1 || matrix.row_stride != 1 || (matrix.col_stride == 1 && k > 1);
        let (matrix, rows, cols) = if along_k { (matrix, lines, k) } else { (matrix.transposed(), k, lines) };
        Loads { along_k, access: matrix.row_access(chunk_length(dtype), batch, rows, cols) }
    }
}

impl Gemm {
    pub fn product_with(&self, right: Right) -> Result<Product, String> {
        if right != Right::default() && (self.batch != [1, 1] || (right.second.is_some() && !self.n.is_multiple_of(8)))
        {
            return Err("a quantised or paired product has no batches, and a pair's columns come in eights".to_owned());
        }
        let mut product = Product { right, ..self.product()? };
        product.n = count("the number of columns of a pair of products", &[self.n, product.matrices()])?;
        if let Some(blocks) = right.blocks {
            count("the number of a quantised matrix's blocks", &[self.n, blocks.count(self.k)])?;
            product.b_loads = Loads { along_k: true, access: Access::Whole };
        }
        Ok(product)
    }

    pub fn product(&self) -> Result<Product, String> {
        let Gemm { dtype, mut batch, mut m, n, k, mut a, b } = *self;
        check_float("a matrix product's input", dtype)?;
        count("the number of rows of a matrix product", &[batch[0], batch[1], m])?;
        count("the number of columns of a matrix product", &[n])?;
        count("the length of a matrix product's sums", &[k])?;
        a.check_span("the left matrix", m, k)?;
        b.check_span("the right matrix", k, n)?;
        // Batches that share B, and whose rows of A are evenly spaced, fill tiles better as one tall matrix.
        for axis in [1, 0] {
            let row_stride = if m == 1 { a.batch_strides[axis] } else { a.row_stride };
            let even = b.batch_strides[axis] == 0 && a.batch_strides[axis] == m * row_stride;
            let tall = Matrix { row_stride, ..a };
            if even && tall.check_span("", m * batch[axis], k).is_ok() {
                (a, m, batch[axis]) = (tall, m * batch[axis], 1);
            } else if batch[axis] > 1 {
                break;
            }
        }
        let (a_loads, b_loads) = (Loads::of(a, dtype, batch, m, k), Loads::of(b.transposed(), dtype, batch, n, k));
        Ok(Product {
            dtype,
            batch,
            m,
            n,
            k,
            a,
            b,
            patches: None,
            a_loads,
            b_loads,
            right: Right::default(),
            place: None,
            together: 1,
        })
    }
}

impl Conv {
    pub fn product(&self) -> Result<Product, String> {
        let Conv { dtype, groups, in_channels, out_channels, weights, .. } = *self;
        check_float("a convolution's input", dtype)?;
        if groups == 0 || in_channels % groups != 0 || out_channels % groups != 0 {
            return Err(format!(
                "{groups} groups do not divide {in_channels} input and {out_channels} output channels"
            ));
        }
        let (channels, n) = (in_channels / groups, out_channels / groups);
        let m = count("the number of a convolution's pixels", &[self.batch, self.out_size[0], self.out_size[1]])?;
        let k = count("the size of a convolution's filter", &[self.kernel[0], self.kernel[1], channels])?;
        count("the number of a convolution's filters", &[out_channels])?;
        self.check_coordinates()?;
        weights.check_span("the filter", k, out_channels)?;
        if let Some(gemm) = self.pointwise() {
            return gemm.product();
        }
        let channel_stride = self.input_strides[3];
        let [images, rows, cols] = self.pixel_axes();
        check_span("a convolution's input", &[images, rows, cols, (in_channels, channel_stride)])?;
        let a = Matrix {
            offset: self.input_offset,
            batch_strides: [0, channels * channel_stride],
            row_stride: 0,
            col_stride: channel_stride,
        };
        let b = Matrix { batch_strides: [0, n * weights.col_stride], ..weights };
        let batch = [1, groups];
        // A chunk of a patch must not cross from one pixel to the next.
        let a_loads = match self.pixel_access(channels) {
            Access::Whole => Loads { along_k: true, access: Access::Whole },
            _ => Loads::GATHER,
        };
        let b_loads = Loads::of(b.transposed(), dtype, batch, n, k);
        Ok(Product {
            dtype,
            batch,
            m,
            n,
            k,
            a,
            b,
            patches: Some(*self),
            a_loads,
            b_loads,
            right: Right::default(),
            place: None,
            together: 1,
        })
    }

    /// Coordinates in the padding wrap around, so they must stay well inside 32 bits.
    fn check_coordinates(&self) -> Result<(), String> {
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

    fn pixel_axes(&self) -> [(u64, u64); 3] {
        let [image, row, col, _] = self.input_strides;
        [(self.batch, image), (self.in_size[0], row), (self.in_size[1], col)]
    }

    /// How runs of `channels` channels are loaded.
    fn pixel_access(&self, channels: u64) -> Access {
        Access::of(chunk_length(self.dtype), self.input_offset, (channels, self.input_strides[3]), &self.pixel_axes())
    }

    /// The same as a GEMM, if each patch is one pixel and an image's pixels are evenly spaced.
    fn pointwise(&self) -> Option<Gemm> {
        let [image, row, col, channel] = self.input_strides;
        let [height, width] = self.in_size;
        let pixel_stride = if width == 1 { row } else { col };
        let plain = self.kernel == [1, 1] && self.strides == [1, 1] && self.pads == [0, 0] && self.groups == 1;
        let keeps_size = self.out_size == self.in_size && self.upsampled_size.is_none();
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

impl Product {
    /// The same, writing its rows `pitch` elements apart from `offset` on. Both are multiples of 8.
    pub fn within(self, offset: u64, pitch: u64) -> Product {
        Product { place: Some([offset, pitch]), ..self }
    }

    /// The same, as one of `count` alike that no barrier parts. Larger tiles and fewer splits then fill the device.
    pub fn one_of(self, count: u32) -> Product {
        Product { together: count.max(1), ..self }
    }

    /// The number of products, and M, N and K.
    pub fn sizes(&self) -> [u64; 4] {
        [self.batches(), self.m, self.n, self.k]
    }

    pub(super) fn batches(&self) -> u64 {
        self.batch[0] * self.batch[1]
    }

    pub(super) fn matrices(&self) -> u64 {
        1 + u64::from(self.right.second.is_some())
    }

    /// The floats that one split leaves in the workspace.
    pub(super) fn partial_sums(&self) -> u64 {
        self.batches() * self.m * self.n.next_multiple_of(4)
    }

    pub(super) fn is_depthwise(&self) -> bool {
        self.patches.is_some_and(|conv| conv.groups > 1 && conv.groups == conv.in_channels && self.n == 1)
    }

    /// The product in the form that the kernel of `tile` takes.
    pub(super) fn seen_by(&self, tile: &Tile) -> Product {
        match (tile.family, &self.patches) {
            (Family::Depthwise, Some(conv)) => {
                let n = conv.groups;
                let b_access = self.b.row_access(chunk_length(self.dtype), [1, 1], self.k, n);
                let a_loads = Loads { along_k: false, access: conv.pixel_access(n) };
                Product { batch: [1, 1], n, a_loads, b_loads: Loads { along_k: false, access: b_access }, ..*self }
            }
            (Family::Direct, _) => Product { a_loads: Loads::GATHER, b_loads: Loads::GATHER, ..*self },
            (Family::Matvec, _) if !self.a_loads.along_k => Product { a_loads: Loads::GATHER, ..*self },
            _ => *self,
        }
    }
}
