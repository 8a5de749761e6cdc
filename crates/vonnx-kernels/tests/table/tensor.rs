//! Seeded operands with NaN wherever a kernel has no business reading.

use fastrand::Rng;
use half::f16;
use vonnx_ir::DType;
use vonnx_kernels::Matrix;

pub fn width(dtype: DType) -> usize {
    dtype.bits() / 8
}

/// The elements in 16 bytes.
pub fn chunk(dtype: DType) -> u64 {
    16 / width(dtype) as u64
}

pub fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).to_f64(),
        DType::I32 => i32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// Sizes that are awkward for a tile of `tile` elements, rounded to multiples of `unit` on the same side of its edge.
/// The first spans more than one tile.
pub fn awkward_sizes(tile: u32, unit: u64) -> [u64; 7] {
    let tile = u64::from(tile);
    [tile + 1, tile.saturating_sub(unit).max(1), 129, 1, 3, 6, 9].map(|size| size.next_multiple_of(unit))
}

pub struct Tensor {
    pub dtype: DType,
    pub values: Vec<f64>,
}

impl Tensor {
    /// Values in (-1, 1) at `offset` plus every combination of `axes`, which are (size, stride).
    pub fn random(rng: &mut Rng, dtype: DType, offset: u64, axes: &[(u64, u64)]) -> Tensor {
        let places = axes.iter().fold(vec![offset], |places, &(size, stride)| {
            places
                .iter()
                .flat_map(|place| (0..if stride == 0 { 1 } else { size }).map(move |index| place + index * stride))
                .collect()
        });
        let mut values = vec![f64::NAN; *places.last().unwrap() as usize + 17];
        for place in places {
            let value = 2.0 * rng.f32() - 1.0;
            values[place as usize] = if dtype == DType::F16 { f16::from_f32(value).to_f64() } else { value.into() };
        }
        Tensor { dtype, values }
    }

    pub fn of_matrix(rng: &mut Rng, dtype: DType, matrix: &Matrix, [outer, inner, rows, cols]: [u64; 4]) -> Tensor {
        let [outer_stride, inner_stride] = matrix.batch_strides;
        let axes = [(outer, outer_stride), (inner, inner_stride), (rows, matrix.row_stride), (cols, matrix.col_stride)];
        Tensor::random(rng, dtype, matrix.offset, &axes)
    }

    pub fn at(&self, matrix: &Matrix, index: [u64; 4]) -> f64 {
        self.values[place(matrix, index)]
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self.dtype {
            DType::I8 => self.values.iter().map(|value| *value as i8 as u8).collect(),
            DType::U8 => self.values.iter().map(|value| *value as u8).collect(),
            DType::F16 => self.values.iter().flat_map(|value| f16::from_f64(*value).to_ne_bytes()).collect(),
            DType::I32 => self.values.iter().flat_map(|value| (*value as i32).to_ne_bytes()).collect(),
            _ => self.values.iter().flat_map(|value| (*value as f32).to_ne_bytes()).collect(),
        }
    }
}

pub fn place(matrix: &Matrix, [outer, inner, row, col]: [u64; 4]) -> usize {
    let batch = outer * matrix.batch_strides[0] + inner * matrix.batch_strides[1];
    (matrix.offset + batch + row * matrix.row_stride + col * matrix.col_stride) as usize
}

/// Every index of a tensor of this shape, in row-major order.
pub fn indices(shape: [u64; 4]) -> impl Iterator<Item = [u64; 4]> {
    let [_, b, c, d] = shape;
    (0..shape.iter().product()).map(move |i: u64| [i / (b * c * d), i / (c * d) % b, i / d % c, i % d])
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Rows are contiguous and start on 16 bytes.
    Rows,
    Columns,
    /// Rows are contiguous and start on a multiple of this many elements.
    RowsBy(u64),
    /// Rows are contiguous, and nothing is aligned.
    OddRows,
    /// Neither axis is contiguous.
    Scattered,
}

impl Order {
    pub fn matrix(self, [_, inner, rows, cols]: [u64; 4]) -> Matrix {
        let (offset, row_stride, col_stride) = match self {
            Order::Rows => (8, cols.next_multiple_of(8) + 8, 1),
            Order::Columns => return Order::Rows.matrix([1, inner, cols, rows]).transposed(),
            Order::RowsBy(unit) => (unit, cols.next_multiple_of(8) + unit, 1),
            Order::OddRows => (1, cols, 1),
            Order::Scattered => (3, 2 * cols + 1, 2),
        };
        Matrix { offset, batch_strides: [inner * rows * row_stride, rows * row_stride], row_stride, col_stride }
    }
}
