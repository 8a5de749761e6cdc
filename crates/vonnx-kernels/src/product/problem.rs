//! What is to be multiplied: a batch of M x K by K x N products.

use vonnx_ir::DType;

use super::chained::Feeder;
use super::{Conv, Family, Tile};
use crate::matrix::{Access, check_float, chunk_length, count, has_narrow_offsets};
use crate::{Matrix, Rectifier, Right};

/// A batch of matrix products. The result is dense: `[batch[0], batch[1], m, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemm {
    /// F16, BF16, F32, or I8 for [bytes](Product::of_bytes) of either sign.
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
    /// A is this product's result, and `a` is its left matrix.
    pub(super) feeder: Option<Feeder>,
    /// Unless 0, each of its groups stands for several of so many channels.
    pub(super) diagonal: u32,
    pub(super) a_loads: Loads,
    pub(super) b_loads: Loads,
    /// With a pair, `n` counts the columns of both matrices.
    pub(super) right: Right,
    /// The offset and the pitch of a result that is some columns of a wider matrix.
    pub(super) place: Option<[u64; 2]>,
    /// How many products like it, itself included, are expected to run at once.
    pub(super) together: u32,
    /// Of A and of B, if those are bytes.
    pub(super) bytes: Option<[Bytes; 2]>,
    /// Its floats are integers, whose products must be added as they are.
    pub(super) is_exact: bool,
    pub(super) stores_integers: bool,
    pub(super) has_constant_b: bool,
    pub(super) has_other_sizes: bool,
    pub(super) is_scattered: bool,
    pub(super) runs_backward: bool,
}

/// How a matrix of bytes is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    pub is_unsigned: bool,
    /// The operand, the offset, and in B the stride from one of the result's columns to the next.
    /// Without them, the middle of the range stands for zero. In A it always does, and this only pads the images.
    pub zero_points: Option<(usize, u64, u64)>,
    /// In place of A's, where the host knows it.
    pub known_padding: Option<u8>,
}

impl Bytes {
    pub(super) fn padding(&self) -> u8 {
        self.known_padding.unwrap_or(if self.is_unsigned { 128 } else { 0 })
    }

    pub(super) fn pads_with_zeros(&self) -> bool {
        self.zero_points.is_none() && self.known_padding.is_none()
    }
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
        let has_batches = self.batch != [1, 1] && right.picks.is_none();
        if right != Right::default() && (has_batches || (right.second.is_some() && !self.n.is_multiple_of(8))) {
            return Err("a quantised or paired product has no batches, and a pair's columns come in eights".to_owned());
        }
        let mut product = Product { right, ..self.product()? };
        let reach = count("the number of the right matrices' columns", &[right.reach(self.n)])?;
        if right.picks.is_some() {
            // Its batches stay apart.
            let access = self.b.transposed().row_access(chunk_length(self.dtype), [1, 1], reach, self.k);
            product = Product { right, b_loads: Loads { along_k: true, access }, ..Product::of(*self) };
            right.blocks.map_or_else(|| self.b.check_span("the matrices of all experts", self.k, reach), |_| Ok(()))?;
        }
        product.n = count("the number of columns of a pair of products", &[self.n, product.matrices()])?;
        if let Some(blocks) = right.blocks {
            count("the number of a quantised matrix's blocks", &[reach, blocks.count(self.k)])?;
            product.b_loads = Loads { along_k: true, access: Access::Whole };
        }
        Ok(product)
    }

    pub fn product(&self) -> Result<Product, String> {
        let Gemm { dtype, mut batch, mut m, n, k, mut a, b } = *self;
        check_input("a matrix product's input", dtype)?;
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
        Ok(Product::of(Gemm { dtype, batch, m, n, k, a, b }))
    }
}

impl Product {
    /// Its sizes must have been checked.
    pub(super) fn of(Gemm { dtype, batch, m, n, k, a, b }: Gemm) -> Product {
        let (a_loads, b_loads) = (Loads::of(a, dtype, batch, m, k), Loads::of(b.transposed(), dtype, batch, n, k));
        Product {
            dtype,
            batch,
            m,
            n,
            k,
            a,
            b,
            patches: None,
            feeder: None,
            diagonal: 0,
            a_loads,
            b_loads,
            right: Right::default(),
            place: None,
            together: 1,
            bytes: (dtype == DType::I8).then(Default::default),
            is_exact: false,
            stores_integers: false,
            has_constant_b: false,
            has_other_sizes: true,
            is_scattered: false,
            runs_backward: false,
        }
    }

    /// The same, for bytes that are unsigned or have zero points. Both matrices must run along K in aligned chunks of
    /// 16. The sums are int32, and wrap.
    pub fn of_bytes(self, bytes: [Bytes; 2]) -> Product {
        Product { bytes: self.bytes.and(Some(bytes)), ..self }
    }

    /// The same, for floats that are integers. Its sums are exact up to 2^24.
    pub fn exact(self) -> Product {
        Product { is_exact: true, ..self }
    }

    /// The same, for an epilogue whose results are of this type.
    pub fn storing(self, output: DType) -> Product {
        Product { stores_integers: output.is_integer(), ..self }
    }

    /// The same, for a B that is or is not the same part of a weight at every size.
    pub fn by_constant(self, has_constant_b: bool) -> Product {
        Product { has_constant_b, ..self }
    }

    /// The same, in a model that may or may not run at other sizes, which its shaders should then serve too.
    pub fn resizable(self, has_other_sizes: bool) -> Product {
        Product { has_other_sizes, ..self }
    }

    /// The same, writing its rows `pitch` elements apart from `offset` on. Both are multiples of 8.
    pub fn within(self, offset: u64, pitch: u64) -> Product {
        Product { place: Some([offset, pitch]), ..self }
    }

    /// The same, for an epilogue that says where each run of 8 results goes.
    pub fn scattered(self) -> Product {
        Product { is_scattered: true, ..self }
    }

    /// The same, perhaps with its first workgroup on its last tile.
    pub fn backward(self, runs_backward: bool) -> Product {
        Product { runs_backward, ..self }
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

    pub(super) fn rectifier(&self) -> Option<Rectifier> {
        self.patches?.rectifier
    }

    pub(super) fn matrices(&self) -> u64 {
        1 + u64::from(self.right.second.is_some())
    }

    /// The floats that one split leaves in the workspace.
    pub(super) fn partial_sums(&self) -> u64 {
        self.batches() * self.m * self.n.next_multiple_of(4)
    }

    pub(super) fn has_narrow_offsets(&self) -> bool {
        has_narrow_offsets(self.dtype, &[self.a.span(self.m, self.k), self.b.span(self.k, self.n)])
    }

    /// Whether each group has few outputs, and as many inputs or only one.
    pub(super) fn is_depthwise(&self) -> bool {
        let is_small = 8u64.is_multiple_of(self.n);
        self.patches.is_some_and(|conv| {
            let has_inputs = [conv.out_channels, conv.groups].contains(&conv.in_channels);
            conv.groups > 1 && !conv.is_phased && has_inputs && is_small && conv.planes.is_none()
        })
    }

    /// The product in the form that the kernel of `tile` takes.
    pub(super) fn seen_by(&self, tile: &Tile) -> Product {
        match (tile.family, &self.patches) {
            (Family::Depthwise | Family::Toeplitz, Some(conv)) => {
                let n = conv.out_channels;
                let b_access = self.b.row_access(4, [1, 1], self.k, n).whole_or_gather();
                let access = if conv.in_channels == n { conv.pixel_access(4, n) } else { Access::Gather };
                let a_loads = Loads { along_k: false, access: access.whole_or_gather() };
                Product { batch: [1, 1], n, a_loads, b_loads: Loads { along_k: false, access: b_access }, ..*self }
            }
            (Family::Diagonal, _) => self.on_diagonal(tile).unwrap_or(*self),
            (Family::Precut, _) => Product { b_loads: Loads { along_k: true, access: Access::Whole }, ..*self },
            (Family::Direct, _) => Product { a_loads: Loads::GATHER, b_loads: Loads::GATHER, ..*self },
            (Family::Matvec, _) if !self.a_loads.along_k => Product { a_loads: Loads::GATHER, ..*self },
            _ => *self,
        }
    }
}

pub(super) fn check_input(name: &str, dtype: DType) -> Result<(), String> {
    if dtype == DType::I8 { Ok(()) } else { check_float(name, dtype) }
}
