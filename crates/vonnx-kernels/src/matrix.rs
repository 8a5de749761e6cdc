//! Strided matrices, and how a kernel may load them.

use vonnx_gpu::Args;
use vonnx_ir::DType;

/// Where the elements of a batch of matrices lie in an operand, counted in elements. A stride of 0 broadcasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub offset: u64,
    pub batch_strides: [u64; 2],
    pub row_stride: u64,
    pub col_stride: u64,
}

/// How a chunk, 16 bytes of neighbouring elements, is loaded. Later ways are slower and more general.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Access {
    /// Every chunk is one aligned load.
    Whole,
    /// As `Whole`, but a row ends in part of a chunk.
    Ragged,
    /// In two aligned loads, or in four. A row ends after any of those.
    Halves,
    Quarters,
    /// Element by element.
    Gather,
}

impl Access {
    /// For runs of `length` elements `stride` apart, that start at `offset` plus multiples of the strides of
    /// `other_axes`, which are (size, stride). A chunk has `chunk` elements, a power of two.
    pub fn of(chunk: u64, offset: u64, (length, stride): (u64, u64), other_axes: &[(u64, u64)]) -> Access {
        let starts = other_axes.iter().filter(|(size, _)| *size > 1).fold(offset, |bits, (_, stride)| bits | stride);
        let fits = |piece: u64| piece > 1 && (starts | length) & (piece - 1) == 0;
        match stride {
            1 if starts & (chunk - 1) == 0 && length & (chunk - 1) == 0 => Access::Whole,
            1 if starts & (chunk - 1) == 0 => Access::Ragged,
            1 if fits(chunk / 2) => Access::Halves,
            1 if fits(chunk / 4) => Access::Quarters,
            _ => Access::Gather,
        }
    }

    /// For a kernel that knows only those two ways.
    pub fn whole_or_gather(self) -> Access {
        if self == Access::Whole { self } else { Access::Gather }
    }

    /// Its further loads, as a share of those that gathering takes.
    pub fn scattering(self) -> f32 {
        match self {
            Access::Whole | Access::Ragged => 0.0,
            Access::Halves => 0.2,
            Access::Quarters => 0.5,
            Access::Gather => 1.0,
        }
    }
}

impl Matrix {
    pub fn transposed(self) -> Matrix {
        Matrix { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// How chunks along the rows are loaded.
    pub(crate) fn row_access(&self, chunk: u64, batch: [u64; 2], rows: u64, cols: u64) -> Access {
        let other_axes =
            [(batch[0], self.batch_strides[0]), (batch[1], self.batch_strides[1]), (rows, self.row_stride)];
        Access::of(chunk, self.offset, (cols, self.col_stride), &other_axes)
    }

    /// Whether f16 rows suit a tensor load: aligned, not overlapping, and within byte offsets of 32 bits.
    pub(crate) fn has_tensor_layout(&self, rows: u64, cols: u64) -> bool {
        self.row_stride >= cols && self.row_stride.is_multiple_of(8) && rows.saturating_mul(self.row_stride) < 1 << 30
    }

    /// The index of the last element of one matrix.
    pub(crate) fn span(&self, rows: u64, cols: u64) -> u64 {
        span(&[(rows, self.row_stride), (cols, self.col_stride)])
    }

    pub(crate) fn check_span(&self, name: &str, rows: u64, cols: u64) -> Result<(), String> {
        check_span(name, &[(rows, self.row_stride), (cols, self.col_stride)])
    }
}

/// The index of the last element. `axes` are (size, stride).
pub(crate) fn span(axes: &[(u64, u64)]) -> u64 {
    axes.iter().fold(0u64, |sum, (size, stride)| sum.saturating_add(size.saturating_sub(1).saturating_mul(*stride)))
}

/// Whether 32 bits can count the bytes of operands with these spans.
pub(crate) fn has_narrow_offsets(dtype: DType, spans: &[u64]) -> bool {
    spans.iter().all(|span| *span < (1 << 32) / element_bytes(dtype))
}

/// Kernels index within one matrix or image batch in 32 bits.
pub(crate) fn check_span(name: &str, axes: &[(u64, u64)]) -> Result<(), String> {
    let last = span(axes);
    if last > u64::from(u32::MAX) {
        return Err(format!("{name} spans {last} elements, and the most is 2^32; use a smaller batch"));
    }
    Ok(())
}

/// The product of `sizes`, which a kernel must be able to hold in a signed 32-bit integer with a tile to spare.
pub(crate) fn count(name: &str, sizes: &[u64]) -> Result<u64, String> {
    match sizes.iter().fold(1u64, |product, size| product.saturating_mul(*size)) {
        0 => Err(format!("{name} is 0, and a kernel needs at least 1")),
        count if count > MAX_COUNT => Err(format!("{name} is {count}, and the most is {MAX_COUNT}")),
        count => Ok(count),
    }
}

pub(crate) const MAX_COUNT: u64 = (1 << 31) - (1 << 16);

/// In a trace's memory, where a 4-bit element takes a byte.
pub fn element_bytes(dtype: DType) -> u64 {
    dtype.bits().div_ceil(8) as u64
}

/// The elements in 16 bytes.
pub(crate) fn chunk_length(dtype: DType) -> u64 {
    16 / element_bytes(dtype)
}

pub(crate) fn check_float(name: &str, dtype: DType) -> Result<(), String> {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => Ok(()),
        _ => Err(format!("{name} must be float16, bfloat16 or float32, not {dtype}")),
    }
}

/// Pushes a `DIVISOR` of `common.glsl`.
pub(crate) fn push_divisor(args: &mut Args, divisor: u64) {
    let (multiplier, shift) = reciprocal(divisor);
    args.u32(divisor as u32).u32(multiplier).u32(shift);
}

/// Granlund and Montgomery's multiplier, less its leading bit, and shift.
pub(crate) fn reciprocal(divisor: u64) -> (u32, u32) {
    let shift = divisor.next_power_of_two().trailing_zeros();
    (((((1 << shift) - divisor) << 32) / divisor + 1) as u32, shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reciprocals_divide_exactly_around_every_kind_of_edge() {
        for divisor in (1..300).chain([65535, 65536, 65537, 1_000_003, MAX_COUNT]) {
            let (multiplier, shift) = reciprocal(divisor);
            let last_multiple = i32::MAX as u64 / divisor * divisor;
            for dividend in [0, 1, divisor - 1, divisor, last_multiple - 1, last_multiple, i32::MAX as u64] {
                let high = ((dividend * u64::from(multiplier)) >> 32) as u32;
                assert_eq!(u64::from((high + dividend as u32) >> shift), dividend / divisor, "{dividend} / {divisor}");
            }
        }
    }
}
