//! Sets up `quantized.glsl`, the loader of block-quantised weights.

use vonnx_ir::format::{Blocks, ZeroPoints};

use crate::source::Source;

/// The weights of one load, where a thread should take no more than `most`.
pub(crate) fn unit(blocks: Blocks, most: u32) -> u32 {
    (128 / blocks.bits).min(1 << blocks.length.trailing_zeros()).min(most)
}

/// What a shader's name says of its weights.
pub(crate) fn label(blocks: Option<Blocks>) -> String {
    blocks.map_or(String::new(), |blocks| format!(" {}", blocks.steps()))
}

/// The macros that the loader needs, apart from the unit and the count of blocks.
pub(crate) fn define(blocks: Option<Blocks>, source: &mut Source) {
    source.define("STEP_BITS", blocks.map_or(0, |blocks| blocks.bits));
    if let Some(Blocks { length, zero_points, .. }) = blocks {
        source
            .define("BLOCK", length)
            .define("MIDDLE_ZERO", ZeroPoints::Middle as u32)
            .define("PACKED_ZERO", ZeroPoints::Packed as u32)
            .define("F16_ZERO", ZeroPoints::F16 as u32)
            .define("F32_ZERO", ZeroPoints::F32 as u32)
            .define("MINIFLOAT", ZeroPoints::Minifloat as u32)
            .define("ZERO_POINTS", zero_points as u32);
    }
}
