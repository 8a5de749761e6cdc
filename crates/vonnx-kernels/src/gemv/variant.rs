//! The parameters that are compiled into a GEMV's shader.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::Shader;
use vonnx_ir::DType;

use super::{Gemv, GemvTile};
use crate::source::{Dialect, Source};
use crate::{Blocks, Epilogue, ShaderCache, Target, loader};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    tile: GemvTile,
    dtype: DType,
    input: DType,
    /// Present with a norm.
    gain: Option<DType>,
    blocks: Option<Blocks>,
    paired: bool,
    along_k: bool,
    k: u32,
    unit: u32,
    /// The elements from one line of plain weights to the next.
    pitch: u32,
    subgroup_size: u32,
    dialect: Dialect,
}

impl Variant {
    pub fn of(gemv: &Gemv, target: &Target, tile: GemvTile) -> Variant {
        let Gemv { gemm, right, norm } = *gemv;
        Variant {
            tile,
            dtype: gemm.dtype,
            input: gemv.input(),
            gain: norm.map(|norm| norm.gain),
            blocks: right.blocks,
            paired: right.second.is_some(),
            along_k: gemv.along_k(),
            k: gemm.k as u32,
            unit: gemv.unit(),
            pitch: if gemv.along_k() { gemm.b.col_stride } else { gemm.b.row_stride } as u32,
            subgroup_size: target.capabilities.subgroup_size,
            dialect: target.dialect(),
        }
    }

    pub fn shader(self, epilogue: &Arc<Epilogue>) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<(Variant, Arc<Epilogue>)>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.clone()), || self.build(epilogue))
    }

    fn build(&self, epilogue: &Epilogue) -> Arc<Shader> {
        let GemvTile { rows, columns, slices, parts, integer_dot } = self.tile;
        let mut source = Source::new(self.dtype, epilogue.output, self.dialect);
        source
            .define("ROWS", rows)
            .define("COLUMNS", columns)
            .define("SLICES", slices)
            .define("PARTS", parts)
            .define("SUBGROUP", self.subgroup_size)
            .define("A_F16", self.input == DType::F16)
            .define("NORM", self.gain.is_some())
            .define("GAIN_F16", self.gain == Some(DType::F16))
            .define("PAIRED", self.paired)
            .define("ALONG_K", self.along_k)
            .define("K", self.k)
            .define("UNIT", self.unit)
            .define("PITCH", self.pitch);
        loader::define(self.blocks, &mut source);
        let generated = [("epilogue_fields", epilogue.fields.as_str()), ("epilogue_code", epilogue.code.as_str())];
        let text = source.finish(if integer_dot { "gemv/integer_dot.comp" } else { "gemv/floats.comp" }, &generated);
        Shader::new(
            &format!("gemv{} {}", loader::label(self.blocks), self.tile),
            text,
            integer_dot.then_some(self.subgroup_size),
        )
    }
}
