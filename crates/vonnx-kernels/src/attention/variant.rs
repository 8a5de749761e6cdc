//! The parameters that are compiled into an attention shader. Lengths are not among them.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{FragmentOrder, Shader};
use vonnx_ir::DType;

use super::tile::panel;
use super::{Attention, AttentionFamily, AttentionTile};
use crate::matrix::{Access, chunk_length, has_narrow_offsets};
use crate::source::{Dialect, Source};
use crate::{Masking, Packing, ShaderCache, Target};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    tile: AttentionTile,
    dtype: DType,
    access: Access,
    mask: Option<(DType, Access)>,
    masking: Masking,
    capped: bool,
    windowed: bool,
    bounded: bool,
    has_sinks: bool,
    staged_mask_rows: u32,
    packing: Option<Packing>,
    has_few_registers: bool,
    value_panel: u32,
    /// Padded. The portable kernel loops over the head, and has only its panel here.
    head_size: u32,
    values: u32,
    shared_chunks: u32,
    /// The fragment's shape and the subgroup size.
    matrix_units: Option<([u32; 3], u32)>,
    order: Option<FragmentOrder>,
    dialect: Dialect,
}

impl Attention {
    /// How the queries, keys and values are loaded.
    pub(super) fn access(&self) -> Access {
        let (chunk, kv_batch) = (chunk_length(self.dtype), [self.batch, self.kv_heads]);
        let q = self.q.row_access(chunk, [self.batch, self.heads], self.q_len, self.head_size);
        let k = self.k.row_access(chunk, kv_batch, self.kv_len, self.head_size);
        let v = self.v.row_access(chunk, kv_batch, self.kv_len, self.value_size);
        [q, k, v]
            .into_iter()
            .map(|access| if access == Access::Ragged { Access::Gather } else { access })
            .fold(Access::Whole, Access::max)
    }

    pub(super) fn has_narrow_offsets(&self) -> bool {
        let Attention { q, k, v, q_len, kv_len, head_size, value_size, .. } = *self;
        has_narrow_offsets(
            self.dtype,
            &[q.span(q_len, head_size), k.span(kv_len, head_size), v.span(kv_len, value_size)],
        )
    }

    /// How runs of `chunk` elements of the mask are loaded.
    pub(super) fn mask_access(&self, chunk: u64) -> Access {
        let [entries, length] = self.mask_extent();
        let access = self.mask.map(|(_, mask)| mask.row_access(chunk, [entries, self.heads], self.q_len, length));
        access.map_or(Access::Gather, Access::whole_or_gather)
    }
}

impl Variant {
    pub fn of(attention: &Attention, target: &Target, tile: AttentionTile) -> Variant {
        let Attention { dtype, head_size, value_size, .. } = *attention;
        let portable = tile.family == AttentionFamily::Portable;
        let mask = attention.mask.map(|(dtype, _)| (dtype, attention.mask_access(4)));
        let fragment = tile.family.fragment(target, dtype);
        let unrolls = target.profile().unrolls || tile.iterations(attention, target, false) > target.max_iterations();
        Variant {
            tile: AttentionTile { splits: 1, ..tile },
            dtype,
            access: attention.access(),
            mask,
            masking: attention.masking,
            capped: attention.softcap.is_some(),
            windowed: attention.window.is_some(),
            bounded: attention.bounded,
            has_sinks: attention.has_sinks,
            staged_mask_rows: attention.staged_mask_rows(&tile),
            packing: target.packing(dtype).filter(|_| portable),
            has_few_registers: target.profile().product.most_registers < 64,
            value_panel: tile.value_panel(target, value_size),
            head_size: if portable { panel(target, head_size) } else { tile.padded(target, head_size) },
            values: tile.values(target, value_size),
            shared_chunks: attention.shared_chunks(target, &tile),
            matrix_units: fragment.map(|fragment| (fragment, target.capabilities.subgroup_size)),
            order: target.capabilities.sum_order,
            dialect: Dialect { unrolls, ..target.dialect() },
        }
    }

    pub fn shader(self) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<Variant>> = LazyLock::new(ShaderCache::default);
        SHADERS.get(self, || self.build())
    }

    fn build(&self) -> Arc<Shader> {
        let (mask_dtype, mask_access) = self.mask.unwrap_or((DType::F32, Access::Gather));
        let mut source = Source::new(self.dtype, self.dtype, self.dialect);
        source
            .define("QUERIES", self.tile.queries)
            .define("KEYS", self.tile.keys)
            .define("THREADS", self.tile.threads)
            .define("BANDS", self.tile.bands)
            .define("BY_ROW", self.order == Some(FragmentOrder::ByRow))
            .define("SLICES", self.tile.slices)
            .define("PAD_COLUMNS", self.tile.pad_columns())
            .define("HALF_DOTS", self.packing == Some(Packing::HalfDots))
            .define("HALF_RUNS", self.packing == Some(Packing::HalfRuns))
            .define("FEW_REGISTERS", self.has_few_registers)
            .define("STAGED_MASK_ROWS", self.staged_mask_rows)
            .define(if self.tile.family == AttentionFamily::Portable { "PANEL" } else { "HEAD_SIZE" }, self.head_size)
            .define("VALUE_PANEL", self.value_panel)
            .define("VALUE_SIZE", self.values)
            .define("SHARED_CHUNKS", self.shared_chunks)
            .define("ACCESS", self.access as u32)
            .define("CAPPED", self.capped)
            .define("WINDOWED", self.windowed)
            .define("BOUNDED", self.bounded)
            .define("SINKS", self.has_sinks)
            .define("MASKED", self.mask.is_some())
            .define("MASK_REPLACES", self.masking == Masking::Replaces)
            .define("MASK_IS_MIXED", self.masking == Masking::AddsOrReplaces)
            .define("MASK_F16", mask_dtype == DType::F16)
            .define("MASK_ACCESS", mask_access as u32);
        if let Masking::AddsOrFills(fill) = self.masking {
            source.define("FILL_BITS", fill);
        }
        if let Some((fragment, subgroup_size)) = self.matrix_units {
            source.define_fragment(fragment).define("SUBGROUP_SIZE", subgroup_size);
        }
        let name = format!("attention {}", self.tile);
        let text = source.finish(&format!("attention/{}.comp", self.tile.family.name()), &[]);
        Shader::new(&name, text, self.matrix_units.map(|(_, subgroup_size)| subgroup_size))
    }
}
