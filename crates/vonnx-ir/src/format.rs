//! How the numbers of a product's operands are stored.
//!
//! A new format is a row in [`Format::traits`] and a loader in the kernels.
//! No match on a format has a wildcard, so the compiler lists the places.

use std::fmt;

use crate::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F32,
    F16,
    BF16,
    /// Signed or unsigned integers, less a zero point. Their sums are exact, and their scales join the epilogue.
    /// Those that the kernels for bytes cannot take are multiplied as f16.
    Int8,
    Blocks(Blocks),
}

/// Weights of `(step - zero point) * scale`, column after column in whole blocks. Steps are packed from the low bits of
/// a byte up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// 2, 4 or 8.
    pub bits: u32,
    /// A multiple of 16.
    pub length: u32,
    pub zero_points: ZeroPoints,
    /// The model forbids rounding the rows that these multiply, even by less than the result will be.
    pub exact_inputs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroPoints {
    /// There are none, and the middle step is zero.
    Middle,
    /// Like steps, in whole bytes for each column.
    Packed,
    F16,
    F32,
    /// There are none, and a step is the code of a float4e2m1.
    Minifloat,
}

/// How a format reaches the kernels.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// `None` stands for the type of its scales.
    pub multiplied_as: Option<DType>,
    /// The type of the sums that the epilogue gets.
    pub accumulator: DType,
}

impl Format {
    /// That of an ordinary tensor, if the tuned kernels serve its type.
    pub fn plain(dtype: DType) -> Option<Format> {
        [(DType::F32, Format::F32), (DType::F16, Format::F16), (DType::BF16, Format::BF16)]
            .into_iter()
            .find_map(|(known, format)| (known == dtype).then_some(format))
    }

    pub fn traits(self) -> Traits {
        let (multiplied_as, accumulator) = match self {
            Format::F32 => (Some(DType::F32), DType::F32),
            Format::F16 => (Some(DType::F16), DType::F32),
            Format::BF16 => (Some(DType::BF16), DType::F32),
            Format::Int8 => (Some(DType::I8), DType::I32),
            Format::Blocks(_) => (None, DType::F32),
        };
        Traits { multiplied_as, accumulator }
    }

    pub fn blocks(self) -> Option<Blocks> {
        match self {
            Format::Blocks(blocks) => Some(blocks),
            Format::F32 | Format::F16 | Format::BF16 | Format::Int8 => None,
        }
    }
}

impl Blocks {
    /// How many make a column of `k` weights.
    pub fn count(&self, k: u64) -> u64 {
        k.div_ceil(self.length.into())
    }

    /// The name of the steps' type.
    pub fn steps(&self) -> String {
        format!("{}{}", if self.zero_points == ZeroPoints::Minifloat { "fp" } else { "int" }, self.bits)
    }
}

impl fmt::Display for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} blocks of {}", self.steps(), self.length)
    }
}
