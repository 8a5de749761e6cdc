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
    /// which is called only when `col` and N are multiples of 4. Its other names start with `e_`.
    pub code: String,
    /// F16, BF16 or F32.
    pub output: DType,
}

/// Every product looks its shader up at each new shape, and the code is kilobytes long, so only its length counts.
impl Hash for Epilogue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.fields.len(), self.code.len(), self.output).hash(state);
    }
}

impl Epilogue {
    pub fn identity(output: DType) -> Epilogue {
        let code = "float epilogue(uint row, uint col, float acc) { return acc; }\n\
                    vec4 epilogue4(uint row, uint col, vec4 acc) { return acc; }\n";
        Epilogue { fields: String::new(), code: code.to_owned(), output }
    }
}
