//! Element types.

use std::fmt;

/// The type of a tensor's elements. Discriminants are ONNX's `TensorProto.DataType` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    /// One byte, 0 or 1.
    Bool = 9,
    F16 = 10,
    F64 = 11,
    U32 = 12,
    U64 = 13,
    BF16 = 16,
    F8E4M3FN = 17,
    F8E4M3FNUZ = 18,
    F8E5M2 = 19,
    F8E5M2FNUZ = 20,
    /// Two to a byte, the first in the low bits.
    U4 = 21,
    /// Two to a byte, the first in the low bits.
    I4 = 22,
    /// Two to a byte, the first in the low bits.
    F4E2M1 = 23,
    F8E8M0 = 24,
    /// Four to a byte, the first in the low bits.
    U2 = 25,
    /// Four to a byte, the first in the low bits.
    I2 = 26,
}

use DType::*;

impl DType {
    pub const ALL: [DType; 23] = [
        F32, U8, I8, U16, I16, I32, I64, Bool, F16, F64, U32, U64, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, U4,
        I4, F4E2M1, F8E8M0, U2, I2,
    ];

    pub fn from_onnx(code: i64) -> Option<DType> {
        Self::ALL.into_iter().find(|dtype| *dtype as i64 == code)
    }

    /// What messages call one of ONNX's element types that is no `DType`.
    pub fn unsupported_name(code: i64) -> String {
        let name = match code {
            8 => "strings",
            14 => "complex64",
            15 => "complex128",
            27 => "float6e2m3",
            28 => "float6e3m2",
            _ => return format!("ONNX element type {code}"),
        };
        name.to_owned()
    }

    /// Describes a tensor of an element type that is defined, but is no `DType`.
    pub fn unsupported_tensor(code: i64) -> Option<String> {
        (code != 0 && DType::from_onnx(code).is_none())
            .then(|| format!("a tensor of {}", DType::unsupported_name(code)))
    }

    pub fn bits(self) -> usize {
        match self {
            U2 | I2 => 2,
            U4 | I4 | F4E2M1 => 4,
            U8 | I8 | Bool | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0 => 8,
            U16 | I16 | F16 | BF16 => 16,
            F32 | I32 | U32 => 32,
            I64 | U64 | F64 => 64,
        }
    }

    /// The bytes that a dense tensor takes, or `None` when that overflows.
    pub fn bytes_for(self, shape: &[usize]) -> Option<usize> {
        if shape.contains(&0) {
            return Some(0);
        }
        let bits = shape.iter().try_fold(self.bits(), |bits, &dim| bits.checked_mul(dim))?;
        Some(bits.div_ceil(8))
    }

    /// Whether shaders compute with it as a float, which they do not with a [minifloat](Self::is_minifloat).
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// A float of 8 bits or fewer. Primitives treat its codes as unsigned integers.
    pub fn is_minifloat(self) -> bool {
        matches!(self, F4E2M1 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, I2 | I4 | I8 | I16 | I32 | I64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && !self.is_minifloat() && self != Bool
    }

    /// The least and the greatest value of an integer type, as far as an `i64` reaches.
    pub fn integer_range(self) -> (i64, i64) {
        let unused = 64 - self.bits();
        match self {
            Bool => (0, 1),
            U64 => (0, i64::MAX),
            _ if self.is_signed_integer() => (i64::MIN >> unused, i64::MAX >> unused),
            _ => (0, (u64::MAX >> unused) as i64),
        }
    }

    /// The middle of an 8-bit integer type's range, which products take for its zero.
    pub fn middle_byte(self) -> u8 {
        if self == U8 { 128 } else { 0 }
    }

    /// The name that NumPy and ONNX users know.
    pub fn name(self) -> &'static str {
        match self {
            F32 => "float32",
            U8 => "uint8",
            I8 => "int8",
            U16 => "uint16",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            Bool => "bool",
            F16 => "float16",
            F64 => "float64",
            U32 => "uint32",
            U64 => "uint64",
            BF16 => "bfloat16",
            U2 => "uint2",
            I2 => "int2",
            U4 => "uint4",
            I4 => "int4",
            F8E4M3FN => "float8e4m3fn",
            F8E4M3FNUZ => "float8e4m3fnuz",
            F8E5M2 => "float8e5m2",
            F8E5M2FNUZ => "float8e5m2fnuz",
            F4E2M1 => "float4e2m1",
            F8E8M0 => "float8e8m0",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
