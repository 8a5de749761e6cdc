//! What a product's right matrix may be beyond plain floats: quantised, one of a pair, or picked from several.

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
    pub picks: Option<Picks>,
}

/// Each batch picks one of several matrices, whose dense columns follow each other and run along K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Picks {
    /// The operand with an int32 for each batch. A batch whose pick is no matrix is skipped.
    pub operand: usize,
    pub matrices: u64,
    /// Those of one matrix.
    pub stored_columns: u64,
    /// The product's first column among them, and that of a pair's second matrix.
    pub first: [u64; 2],
    /// How far apart its columns are.
    pub step: u32,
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
        let has_zero_points =
            |blocks: Blocks| !matches!(blocks.zero_points, ZeroPoints::Middle | ZeroPoints::Minifloat);
        self.blocks.map_or(1, |blocks| 2 + usize::from(has_zero_points(blocks)))
    }

    /// How many columns a kernel may reach, in a product with `n`.
    pub(crate) fn reach(&self, n: u64) -> u64 {
        self.picks.map_or(n, |picks| picks.matrices * picks.stored_columns)
    }

    /// What `picks.glsl` needs.
    pub(crate) fn column_step(&self) -> u32 {
        self.picks.map_or(0, |picks| picks.step)
    }

    /// Pushes the arguments of `picks.glsl`.
    pub(crate) fn push_picks(&self, args: &mut Args) {
        if let Some(Picks { operand: index, matrices, stored_columns, first: [first, second], .. }) = self.picks {
            args.pointer(operand(index), 0);
            for value in [matrices, stored_columns, first, second] {
                args.u32(value as u32);
            }
        }
    }

    /// The bytes from one column to the next, in each of a matrix's operands.
    pub fn column_bytes(&self, gemm: &Gemm) -> [u64; 3] {
        let Some(blocks) = self.blocks else { return [gemm.b.col_stride * element_bytes(gemm.dtype), 0, 0] };
        let (count, bits) = (blocks.count(gemm.k), u64::from(blocks.bits));
        let zero_points = match blocks.zero_points {
            ZeroPoints::Middle | ZeroPoints::Minifloat => 0,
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
