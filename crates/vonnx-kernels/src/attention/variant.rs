//! The parameters that are compiled into an attention shader. Lengths are not among them.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{Shader, Tier};
use vonnx_ir::DType;

use super::{Attention, AttentionTile};
use crate::matrix::{Access, chunk_length};
use crate::source::{Dialect, Source};
use crate::{Masking, ShaderCache, Target};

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
    /// Padded, and 0 in the portable kernel, which loops over it.
    head_size: u32,
    values: u32,
    shared_chunks: u32,
    /// The fragment's shape and the subgroup size.
    matrix_units: Option<([u32; 3], u32)>,
    dialect: Dialect,
}

fn whole_or_gather(access: Access) -> Access {
    if access == Access::Whole { access } else { Access::Gather }
}

impl Attention {
    /// How the queries, keys and values are loaded.
    fn access(&self) -> Access {
        let (chunk, kv_batch) = (chunk_length(self.dtype), [self.batch, self.kv_heads]);
        let q = self.q.row_access(chunk, [self.batch, self.heads], self.q_len, self.head_size);
        let k = self.k.row_access(chunk, kv_batch, self.kv_len, self.head_size);
        let v = self.v.row_access(chunk, kv_batch, self.kv_len, self.value_size);
        whole_or_gather(q.max(k).max(v))
    }
}

impl Variant {
    pub fn of(attention: &Attention, target: &Target, tile: AttentionTile) -> Variant {
        let Attention { dtype, batch, heads, q_len, kv_len, head_size, value_size, .. } = *attention;
        let portable = tile.tier == Tier::Portable;
        let mask = attention.mask.map(|(dtype, mask)| match portable {
            true => (dtype, Access::Gather),
            false => (dtype, whole_or_gather(mask.row_access(4, [batch, heads], q_len, kv_len))),
        });
        let fragment = target.fragment(dtype).filter(|_| !portable);
        let unrolls = target.profile().unrolls || tile.iterations(attention, target, false) > target.max_iterations();
        Variant {
            tile,
            dtype,
            access: attention.access(),
            mask,
            masking: attention.masking,
            capped: attention.softcap.is_some(),
            windowed: attention.window.is_some(),
            bounded: attention.bounded,
            has_sinks: attention.has_sinks,
            head_size: if portable { 0 } else { tile.padded(head_size) },
            values: tile.values(target, value_size),
            shared_chunks: tile.shared_chunks(target, head_size, value_size),
            matrix_units: fragment.map(|fragment| (fragment, target.capabilities.subgroup_size)),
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
            .define("SLICES", self.tile.slices)
            .define("PAD_COLUMNS", self.tile.pad_columns())
            .define("HEAD_SIZE", self.head_size)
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
        if let Some((fragment, subgroup_size)) = self.matrix_units {
            source.define_fragment(fragment).define("SUBGROUP_SIZE", subgroup_size);
        }
        let text = source.finish(&format!("attention/{}.comp", self.tile.tier), &[]);
        Shader::new(
            &format!("attention {}", self.tile),
            text,
            self.matrix_units.map(|(_, subgroup_size)| subgroup_size),
        )
    }
}
