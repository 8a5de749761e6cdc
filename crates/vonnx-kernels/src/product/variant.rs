//! The parameters that are compiled into a product's shader. Sizes are not among them.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::Shader;
use vonnx_ir::DType;

use super::problem::Loads;
use super::{Family, Product, Tile};
use crate::source::{Dialect, Source};
use crate::{Blocks, Epilogue, ShaderCache, Target, loader};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    /// This is the second phase of a split product.
    merges: bool,
    tile: Tile,
    dtype: DType,
    patches: bool,
    upsamples: bool,
    /// The channels of a group, in the depthwise kernel.
    group: u32,
    a: Loads,
    b: Loads,
    blocks: Option<Blocks>,
    paired: bool,
    column_step: u32,
    /// Weights are dequantised two at a time.
    half_arithmetic: bool,
    /// A power of two that divides N.
    result_alignment: u32,
    threads: u32,
    shared_chunks: u32,
    slab_rows: Option<u32>,
    /// The fragment's shape and the subgroup size.
    matrix_units: Option<([u32; 3], u32)>,
    dialect: Dialect,
}

impl Variant {
    pub fn of(product: &Product, target: &Target, tile: Tile) -> Variant {
        let widest_store = if tile.family == Family::Coopmat2 { 8 } else { 4 };
        let fragment = target.fragment(product.dtype).filter(|_| tile.uses_matrix_units());
        let mut dialect = target.dialect();
        dialect.unrolls &= fragment.is_none() || !dialect.workarounds.spills_unrolled_fragments;
        Variant {
            merges: false,
            tile,
            dtype: product.dtype,
            patches: product.patches.is_some(),
            upsamples: product.patches.is_some_and(|conv| conv.upsampled_size.is_some()),
            group: product
                .patches
                .filter(|_| tile.family == Family::Depthwise)
                .map_or(0, |conv| conv.in_channels / conv.groups) as u32,
            a: product.a_loads,
            b: product.b_loads,
            blocks: product.right.blocks,
            paired: product.right.second.is_some(),
            column_step: product.right.column_step(),
            half_arithmetic: product.dtype == DType::F16
                && target.capabilities.f16_arithmetic
                && target.capabilities.byte_arithmetic,
            result_alignment: if product.n.is_multiple_of(widest_store) { widest_store as u32 } else { 1 },
            threads: tile.threads(target),
            shared_chunks: tile.shared_chunks(product, target),
            slab_rows: (tile.family == Family::Coopmat).then(|| tile.slab_rows(product, target)),
            matrix_units: fragment.map(|fragment| (fragment, target.capabilities.subgroup_size)),
            dialect,
        }
    }

    /// Merging reads no operand, so one shader serves every kind of them.
    pub fn merging(product: &Product, target: &Target) -> Variant {
        let (a, b) = (Loads::GATHER, Loads::GATHER);
        let plain = Variant { blocks: None, half_arithmetic: false, ..Variant::of(product, target, Tile::DIRECT) };
        Variant { merges: true, dtype: DType::F32, patches: false, upsamples: false, a, b, ..plain }
    }

    pub fn shader(self, epilogue: &Arc<Epilogue>) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<(Variant, Arc<Epilogue>)>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.clone()), || self.build(epilogue))
    }

    fn build(&self, epilogue: &Epilogue) -> Arc<Shader> {
        let tile = &self.tile;
        let mut source = Source::new(self.dtype, epilogue.output, self.dialect);
        source
            .define("TILE_M", tile.m)
            .define("TILE_N", tile.n)
            .define("TILE_K", tile.k)
            .define("PART_M", tile.part[0])
            .define("PART_N", tile.part[1])
            .define("SLICES", tile.slices)
            .define("STAGES", tile.stages)
            .define("AHEAD", tile.ahead)
            .define("THREADS", self.threads)
            .define("SHARED_CHUNKS", self.shared_chunks)
            .define("PATCHES", self.patches)
            .define("UPSAMPLES", self.upsamples)
            .define("GROUP", self.group)
            .define("A_ALONG_K", self.a.along_k)
            .define("B_ALONG_K", self.b.along_k)
            .define("A_ACCESS", self.a.access as u32)
            .define("B_ACCESS", self.b.access as u32)
            .define("PAIRED", self.paired)
            .define("COLUMN_STEP", self.column_step)
            .define("RESULT_ALIGNMENT", self.result_alignment);
        loader::define(self.blocks, &mut source);
        if let Some(blocks) = self.blocks {
            source.define("UNIT", loader::unit(blocks, tile.k.min(32))).define("HALF_ARITHMETIC", self.half_arithmetic);
        }
        if let Some(rows) = self.slab_rows {
            source.define("SLAB_ROWS", rows);
        }
        if let Some((fragment, _)) = self.matrix_units {
            source.define_fragment(fragment);
        }
        let (name, template) = match (self.merges, self.patches) {
            (true, _) => ("merge splits".to_owned(), "merge"),
            (false, true) if self.upsamples => (format!("upsampling conv {tile}"), tile.family.name()),
            (false, true) => (format!("conv {tile}"), tile.family.name()),
            (false, false) => (format!("gemm{} {tile}", loader::label(self.blocks)), tile.family.name()),
        };
        let generated = [("epilogue_fields", epilogue.fields.as_str()), ("epilogue_code", epilogue.code.as_str())];
        let text = source.finish(&format!("product/{template}.comp"), &generated);
        Shader::new(&name, text, self.matrix_units.map(|(_, subgroup_size)| subgroup_size))
    }
}
