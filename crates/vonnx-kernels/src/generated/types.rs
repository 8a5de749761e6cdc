//! How each element type is computed and stored in GLSL.

use vonnx_ir::DType;
use vonnx_ir::DType::*;

use crate::Target;

/// The type in which a shader holds an element.
pub(super) fn scalar(dtype: DType) -> &'static str {
    match dtype {
        F16 | BF16 | F32 => "float",
        F64 => "double",
        I2 | I4 | I8 | I16 | I32 => "int",
        U2 | U4 | U8 | U16 | U32 => "uint",
        // Their codes.
        F4E2M1 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0 => "uint",
        I64 => "int64_t",
        U64 => "uint64_t",
        Bool => "bool",
    }
}

/// A type in memory, alone or in fours, and the type that it is widened to on the way. Devices need only be able to
/// load and store the narrow types.
pub(super) struct Storage {
    pub narrow: &'static str,
    pub wide: &'static str,
}

pub(super) fn storage(dtype: DType, quad: bool) -> Storage {
    let [narrow, wide] = match dtype {
        F16 => [["float16_t", "f16vec4"], ["float", "vec4"]],
        F32 => [["float", "vec4"]; 2],
        F64 => [["double", "dvec4"]; 2],
        I2 | I4 | I8 => [["int8_t", "i8vec4"], ["int", "ivec4"]],
        I16 => [["int16_t", "i16vec4"], ["int", "ivec4"]],
        I32 => [["int", "ivec4"]; 2],
        I64 => [["int64_t", "i64vec4"]; 2],
        U2 | U4 | U8 | Bool | F4E2M1 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0 => {
            [["uint8_t", "u8vec4"], ["uint", "uvec4"]]
        }
        U16 | BF16 => [["uint16_t", "u16vec4"], ["uint", "uvec4"]],
        U32 => [["uint", "uvec4"]; 2],
        U64 => [["uint64_t", "u64vec4"]; 2],
    };
    Storage { narrow: narrow[usize::from(quad)], wide: wide[usize::from(quad)] }
}

/// From the wide storage type to the scalar type.
pub(super) fn decode(dtype: DType, stored: &str) -> String {
    match dtype {
        Bool => format!("{stored} != 0u"),
        BF16 => format!("uintBitsToFloat({stored} << 16)"),
        _ => stored.to_owned(),
    }
}

/// From the scalar type to the wide storage type.
pub(super) fn encode(dtype: DType, value: &str, target: &Target) -> String {
    match dtype {
        Bool => format!("uint({value})"),
        BF16 => format!("floatBitsToUint(e_round_bf16({value})) >> 16"),
        F16 if target.profile().workarounds.truncates_to_f16 => format!("e_round_f16({value})"),
        _ => value.to_owned(),
    }
}

/// The value of `dtype` for one of its scalar type: floats round, and integers wrap.
pub(super) fn fit(dtype: DType, value: &str) -> String {
    match dtype {
        F16 => format!("e_round_f16({value})"),
        BF16 => format!("e_round_bf16({value})"),
        Bool => value.to_owned(),
        _ if dtype.bits() < 32 => format!("bitfieldExtract({value}, 0, {})", dtype.bits()),
        _ => value.to_owned(),
    }
}
