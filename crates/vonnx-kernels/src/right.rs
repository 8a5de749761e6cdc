//! What a product's right matrix may be beyond plain floats: quantised, or one of a pair.

use vonnx_gpu::Args;
use vonnx_ir::format::{Blocks, ZeroPoints};

use crate::matrix::element_bytes;
use crate::{Gemm, operand};

/// The default is one plain matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Right {
    /// Steps in operand 1, scales of the product's type in operand 2, and any zero points in operand 3. The matrix then
    /// has no offset, and its strides play no part.
    pub blocks: Option<Blocks>,
    /// The epilogue then takes a sum from each matrix: a `vec2` for one result, and a `mat2x4` for four.
    /// N is that of either, and a multiple of 8.
    pub second: Option<Second>,
}

/// Where the second matrix of a pair is. It is laid out like the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Second {
    /// In the next N columns of the same operands.
    NextColumns,
    /// In the operands from this one on.
    Operands(usize),
}

impl Right {
    /// How many operands one matrix takes.
    pub fn operands(&self) -> usize {
        self.blocks.map_or(1, |blocks| if blocks.zero_points == ZeroPoints::Middle { 2 } else { 3 })
    }

    /// The bytes from one column to the next, in each of a matrix's operands.
    pub fn column_bytes(&self, gemm: &Gemm) -> [u64; 3] {
        let Some(blocks) = self.blocks else { return [gemm.b.col_stride * element_bytes(gemm.dtype), 0, 0] };
        let (count, bits) = (blocks.count(gemm.k), u64::from(blocks.bits));
        let zero_points = match blocks.zero_points {
            ZeroPoints::Middle => 0,
            ZeroPoints::Packed => (count * bits).div_ceil(8),
            ZeroPoints::F16 => 2 * count,
            ZeroPoints::F32 => 4 * count,
        };
        [count * u64::from(blocks.length) / 8 * bits, count * element_bytes(gemm.dtype), zero_points]
    }

    /// Pushes the addresses of the first matrix's scales and zero points, and of the second's weights, scales and zero
    /// points. What there is not is null.
    pub(crate) fn push_other_pointers(&self, gemm: &Gemm, args: &mut Args) {
        let second = self.second.map(|second| match second {
            Second::NextColumns => (1, gemm.n),
            Second::Operands(first) => (first, 0),
        });
        let (start, column_bytes) = (gemm.b.offset * element_bytes(gemm.dtype), self.column_bytes(gemm));
        for (matrix, parts) in [(Some((1, 0)), 1..3), (second, 0..3)] {
            for part in parts {
                match matrix.filter(|_| part < self.operands()) {
                    Some((first, columns)) => args.pointer(operand(first + part), start + columns * column_bytes[part]),
                    None => args.u64(0),
                };
            }
        }
    }
}
