//! An epilogue that shows whether each sum reaches it with the right row and column.

use std::sync::Arc;

use fastrand::Rng;
use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_kernels::{Epilogue, operand};

use crate::runner::Expected;
use crate::tensor::Tensor;

/// The first field is of 4 bytes, so that it is misplaced unless the template ends on a multiple of 8.
const FIELDS: &str = "uint e_columns; uint64_t e_residual;";

const CODE: &str = "
// Only products name the type of their sums.
#ifndef SumScalar
#define SumScalar float
#define SumQuad vec4
#endif
layout(buffer_reference, buffer_reference_align = 4) readonly buffer e_One { float value; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer e_Four { vec4 value; };
uint64_t e_address(uint row, uint col) { return args.e_residual + 4 * (row * args.e_columns + col); }
float epilogue(uint row, uint col, SumScalar acc) { return abs(float(acc) + e_One(e_address(row, col)).value); }
vec4 epilogue4(uint row, uint col, SumQuad acc) { return abs(vec4(acc) + e_Four(e_address(row, col)).value); }
";

/// Adds a residual from operand 2 and takes the magnitude, which goes wrong if it is applied to a partial sum.
pub fn residual(output: DType, columns: u64) -> (Arc<Epilogue>, Args) {
    let mut args = Args::default();
    args.u32(columns as u32).pointer(operand(2), 0);
    (
        Arc::new(Epilogue {
            fields: FIELDS.to_owned(),
            code: CODE.to_owned(),
            output,
            is_costly: output == DType::F32,
        }),
        args,
    )
}

/// Draws the residual, and applies the epilogue to `sums`.
pub fn apply(rng: &mut Rng, sums: &mut [Expected]) -> Tensor {
    let residual = Tensor::random(rng, DType::F32, 0, &[(sums.len() as u64, 1)]);
    for (sum, added) in sums.iter_mut().zip(&residual.values) {
        sum.value = (sum.value + added).abs();
    }
    residual
}
