//! Element types, and the Rust types that stand for them.

use std::fmt;

use half::{bf16, f16};

macro_rules! dtypes {
    ($($(#[doc = $doc:literal])+ $variant:ident,)+) => {
        /// The type of a tensor's elements. It displays as NumPy's name, such as `float32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[doc = $doc])+ $variant,)+
        }

        impl DType {
            pub(crate) fn from_ir(dtype: vonnx_ir::DType) -> DType {
                match dtype {
                    $(vonnx_ir::DType::$variant => DType::$variant,)+
                }
            }

            pub(crate) fn to_ir(self) -> vonnx_ir::DType {
                match self {
                    $(DType::$variant => vonnx_ir::DType::$variant,)+
                }
            }
        }
    };
}

dtypes! {
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Signed, two to a byte, the first in the low bits.
    I4,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// Unsigned, two to a byte, the first in the low bits.
    U4,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// One byte, 0 or 1.
    Bool,
    /// An 8-bit float with 4 bits of exponent, and no infinity.
    F8E4M3FN,
    /// An 8-bit float with 4 bits of exponent, and no infinity or negative zero.
    F8E4M3FNUZ,
    /// An 8-bit float with 5 bits of exponent: the upper half of an `f16`.
    F8E5M2,
    /// An 8-bit float with 5 bits of exponent, and no infinity or negative zero.
    F8E5M2FNUZ,
    /// A power of two in 8 bits.
    F8E8M0,
    /// A 4-bit float, two to a byte, the first in the low bits.
    F4E2M1,
    /// Signed, four to a byte, the first in the low bits.
    I2,
    /// Unsigned, four to a byte, the first in the low bits.
    U2,
}

impl DType {
    /// The size of one element in bits.
    pub fn bits(self) -> usize {
        self.to_ir().bits()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_ir().name())
    }
}

/// A Rust type whose values can be a tensor's elements. The trait is sealed.
pub trait Element: sealed::Plain {
    /// The matching element type.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Plain: bytemuck::NoUninit + Send {
        /// `bytes` may be unaligned.
        fn collect(bytes: &[u8]) -> Vec<Self>;
    }
}

macro_rules! numbers {
    ($($rust:ty => $variant:ident),+) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$variant;
        }

        impl sealed::Plain for $rust {
            fn collect(bytes: &[u8]) -> Vec<Self> {
                bytemuck::pod_collect_to_vec(bytes)
            }
        }
    )+};
}

numbers!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
numbers!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Plain for bool {
    fn collect(bytes: &[u8]) -> Vec<Self> {
        bytes.iter().map(|&byte| byte != 0).collect()
    }
}
