//! Work that a product does on each sum before storing it.

use std::hash::{Hash, Hasher};

use vonnx_ir::DType;

/// GLSL that a template calls on each finished sum.
///
/// The template stores the result in [`OUTPUT`](crate::OUTPUT), dense and row-major, with N columns.
/// `row` runs over every batch. Calls are always in bounds, but an element may be computed more than once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Epilogue {
    /// Members appended to the `args` block. The first is 8-byte aligned.
    pub fields: String,
    /// Defines `float epilogue(uint row, uint col, float acc)` and `vec4 epilogue4(uint row, uint col, vec4 acc)`,
    /// which is called only when `col` and N are multiples of 4. Integer sums and results are `int` and `ivec4` instead.
    /// For a [scattered](crate::Product::scattered) result it also defines `SCATTERED`, and `uint64_t epilogue_place(uint row, uint col)`.
    /// For a product that is [fed by](crate::Gemm::fed_by) another it also defines `float feeder_epilogue(uint row, uint col, float acc)`.
    /// It may define `LOADS_AHEAD` and the three parts of `loads_ahead.glsl`.
    /// Its other names start with `e_`.
    pub code: String,
    /// F16, BF16 or F32. A [`Product`](crate::Product) also stores I8, U8 and I32.
    pub output: DType,
    /// Its arithmetic takes longer than its loads and stores.
    pub is_costly: bool,
}

/// Every product looks its shader up at each new shape, and the code is kilobytes long, so only its length counts.
impl Hash for Epilogue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.fields.len(), self.code.len(), self.output).hash(state);
    }
}

impl Epilogue {
    pub fn identity(output: DType) -> Epilogue {
        let code = "Finished epilogue(uint row, uint col, Finished acc) { return acc; }\n\
                    FinishedQuad epilogue4(uint row, uint col, FinishedQuad acc) { return acc; }\n";
        Epilogue { fields: String::new(), code: code.to_owned(), output, is_costly: false }
    }
}
