//! The parameters that are compiled into a GEMV's shader.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{FragmentOrder, Shader};
use vonnx_ir::DType;

use super::fragments::Staging;
use super::{Gemv, GemvForm, GemvTile};
use crate::source::{Dialect, Source};
use crate::{Blocks, Epilogue, ShaderCache, Target, loader};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    tile: GemvTile,
    /// Present for fragments.
    staging: Option<Staging>,
    /// This is the second phase of a split product.
    merges: bool,
    dtype: DType,
    input: DType,
    /// Present with a norm.
    gain: Option<DType>,
    blocks: Option<Blocks>,
    paired: bool,
    column_step: u32,
    /// The rows that share a pick, and those that read one row of A.
    batch_rows: u32,
    repeats: u32,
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
            staging: gemv.staging(target, &tile),
            merges: false,
            dtype: gemm.dtype,
            input: gemv.input(),
            gain: norm.map(|norm| norm.gain),
            blocks: right.blocks,
            paired: right.second.is_some(),
            column_step: right.column_step(),
            batch_rows: right.picks.map_or(1, |_| gemm.m as u32),
            repeats: gemm.batch[1] as u32,
            along_k: gemv.along_k(),
            k: gemm.k as u32,
            unit: gemv.unit(),
            pitch: if gemv.along_k() { gemm.b.col_stride } else { gemm.b.row_stride } as u32,
            subgroup_size: target.capabilities.subgroup_size,
            dialect: target.dialect(),
        }
    }

    pub fn merging(self) -> Variant {
        Variant { merges: true, ..self }
    }

    pub fn shader(self, epilogue: &Arc<Epilogue>) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<(Variant, Arc<Epilogue>)>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.clone()), || self.build(epilogue))
    }

    fn build(&self, epilogue: &Epilogue) -> Arc<Shader> {
        let GemvTile { rows, columns, slices, parts, form } = self.tile;
        let mut source = Source::new(self.dtype, epilogue.output, self.dialect);
        source
            .define("THREADS", slices * parts * self.staging.map_or(1, |_| self.subgroup_size))
            .define("SPLITS", self.tile.splits())
            .define("ROWS", rows)
            .define("COLUMNS", columns)
            .define("SLICES", slices)
            .define("PARTS", parts)
            .define("SUBGROUP", self.subgroup_size)
            .define("A_F16", self.input == DType::F16)
            .define("NORM", self.gain.is_some())
            .define("GAIN_F16", self.gain == Some(DType::F16))
            .define("PAIRED", self.paired)
            .define("COLUMN_STEP", self.column_step)
            .define("BATCH_ROWS", self.batch_rows)
            .define("REPEATS", self.repeats)
            .define("ALONG_K", self.along_k)
            .define("K", self.k)
            .define("UNIT", self.unit)
            .define("PITCH", self.pitch);
        if let (GemvForm::Fragments { depth, .. }, Some(staging)) = (form, self.staging) {
            source
                .define_fragment(staging.fragment)
                .define("KNOWN_PLACES", staging.order.is_some())
                .define("BY_ROW", staging.order == Some(FragmentOrder::ByRow))
                .define("DEPTH", depth)
                .define("STAGES", staging.stages)
                .define("SHARED_CHUNKS", staging.shared_chunks)
                .define("MERGES", self.merges);
        }
        loader::define(self.blocks, &mut source);
        let generated = [("epilogue_fields", epilogue.fields.as_str()), ("epilogue_code", epilogue.code.as_str())];
        let text = source.finish(&format!("gemv/{}.comp", form.name()), &generated);
        Shader::new(
            &format!("gemv{} {}", loader::label(self.blocks), self.tile),
            text,
            (form != GemvForm::Floats).then_some(self.subgroup_size),
        )
    }
}
