//! Epilogues like those that the engine generates.

use std::sync::Arc;

use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_kernels::{Epilogue, operand};

/// What follows the bias.
#[derive(Clone, Copy, Debug)]
pub enum Fused {
    Bias,
    Residual,
    Gelu,
}

const CODE: &str = "
layout(buffer_reference, buffer_reference_align = OUTPUT_BYTES) readonly buffer e_float { OutputScalar at[]; };
layout(buffer_reference, buffer_reference_align = 4 * OUTPUT_BYTES) readonly buffer e_vec4 { OutputVector at[]; };
#define e_DEFINE(name, Type, width) Type e_finish(Type x, Type residual) { \\
    if (!e_GELU) return max(x + residual, 0.0); \\
    Type square = x * x; \\
    return x / (1.0 + exp2(x * (-2.302 + square * (-0.105 + square * 4e-4)))); \\
} \\
Type name(uint row, uint col, Type x) { \\
    x += Type(e_##Type(args.e_bias).at[col / width]); \\
    return e_finish(x, Type(e_##Type(args.e_residual).at[(row * args.e_columns + col) / width])); \\
}
e_DEFINE(epilogue, float, 1)
e_DEFINE(epilogue4, vec4, 4)
#if HOLDS_B
#define LOADS_AHEAD
#define ColumnLoads vec4
#define ResultLoads uvec2
vec4 e_widened(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
vec4 load_for_column(uint col) { return e_widened(InputHalf(input_address(args.e_bias, col)).bits); }
uvec2 load_for_result(uint row, uint col) { return InputHalf(input_address(args.e_residual, row * args.e_columns + col)).bits; }
vec4 epilogue4(uint row, uint col, vec4 x, vec4 bias, uvec2 residual) { return e_finish(x + bias, e_widened(residual)); }
#endif
";

/// Sums of bytes become bytes again. With a residual they are rounded twice, as in a QDQ model.
const FOR_BYTES: &str = "
float e_step(float x) {
    float within = clamp(x, 0.0, 690.0), estimate = within * 0.37;
    precise float rounded = fma(fma(-estimate, 2.7027, within), 0.37, estimate) + 12582912.0 - 12582912.0;
    return rounded;
}
int e_quantise(float x) { return floatBitsToInt(e_step(x) + 12582912.0) - 0x4b400080; }
int epilogue(uint row, uint col, int sum) { return e_quantise(sum); }
#define LOADS_AHEAD
#define ColumnLoads int
#define ResultLoads int
#define load_for_column(col) int(InputQuarter(input_address(args.e_bias, col)).bits)
#define load_for_result(row, col) int(InputQuarter(input_address(args.e_residual, (row) * args.e_columns + (col))).bits)
ivec4 epilogue4(uint row, uint col, ivec4 sums, int bias, int residual) {
    for (int i = 0; i < 4; i++) {
        float x = sums[i] * 1e-3 + bitfieldExtract(bias, 8 * i, 8);
        sums[i] = e_quantise(e_RESIDUAL ? e_step(x) * 2.7 + bitfieldExtract(residual, 8 * i, 8) * 1.3 : x);
    }
    return sums;
}
ivec4 epilogue4(uint row, uint col, ivec4 sums) { return epilogue4(row, col, sums, load_for_column(col), load_for_result(row, col)); }
";

impl Fused {
    /// The bias follows the weights, and the residual is operand 2. Without one, its first row serves: that saves a shader.
    pub fn epilogue(self, output: DType, columns: u64, bias_offset: u64) -> (Arc<Epilogue>, Args) {
        let (residual, gelu) = (matches!(self, Fused::Residual), matches!(self, Fused::Gelu));
        let code = match output {
            DType::I8 => format!("#define e_RESIDUAL {residual}{FOR_BYTES}"),
            _ => format!("#define e_GELU {gelu}{CODE}"),
        };
        let fields = "uint64_t e_bias; uint64_t e_residual; uint e_columns;".to_owned();
        let mut args = Args::default();
        args.pointer(operand(1), bias_offset).pointer(operand(2), 0).u32(if residual { columns as u32 } else { 0 });
        (Arc::new(Epilogue { fields, code, output, is_costly: gelu || output == DType::I8 }), args)
    }
}
