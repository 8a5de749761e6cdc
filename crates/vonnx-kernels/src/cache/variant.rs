//! The parameters that are compiled into a cache's shader. Lengths are not among them.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{FragmentOrder, Shader};
use vonnx_ir::DType;

use super::tile::lanes;
use super::{Append, DecodeTile};
use crate::source::{Dialect, Source};
use crate::{ShaderCache, Target};

const APPENDING_THREADS: u32 = 256;
/// Several loads in flight for each thread hide their latency.
const PAIRS_PER_THREAD: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    dtype: DType,
    codes: Option<DType>,
    head_size: u32,
    threads: u32,
    /// How many threads prepare one head of a token.
    row_threads: u32,
    /// Whether gains are f32.
    norms: Option<bool>,
    /// Whether pairs are interleaved.
    rotation: Option<bool>,
    has_wide_angles: bool,
    decoding: Option<Decoding>,
    dialect: Dialect,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Decoding {
    rows: u32,
    keys: u32,
    lanes: u32,
    subgroup_size: u32,
    capped: bool,
    has_sinks: bool,
    lane_sums: u32,
    /// Of the fragments, if it uses them.
    order: Option<FragmentOrder>,
}

impl Variant {
    pub fn appending(append: &Append, target: &Target) -> Variant {
        let head_size = append.head_size as u32;
        Variant {
            dtype: append.dtype,
            codes: append.codes,
            head_size,
            threads: APPENDING_THREADS,
            row_threads: head_size.div_ceil(2 * PAIRS_PER_THREAD).next_power_of_two().min(APPENDING_THREADS),
            norms: append.norms.map(|norms| norms.has_wide_gains),
            rotation: append.turning().map(|rotation| rotation.interleaved),
            has_wide_angles: append.turning().is_some_and(|rotation| rotation.has_wide_angles),
            decoding: None,
            dialect: target.dialect(),
        }
    }

    pub fn decoding(append: &Append, target: &Target, tile: DecodeTile) -> Variant {
        let DecodeTile { rows, threads, keys, .. } = tile;
        let order = target.capabilities.fragment_order.filter(|_| tile.in_fragments);
        let (lanes, subgroup_size) = (lanes(append, target), target.capabilities.subgroup_size);
        let capped = append.decode.is_some_and(|decode| decode.softcap.is_some());
        let has_sinks = append.decode.is_some_and(|decode| decode.has_sinks);
        let lane_sums = target.profile().decode.lane_sums as u32;
        // With this many threads, a row of the new token fits their registers.
        let enough = (append.head_size as u32).div_ceil(lane_sums / 2).next_power_of_two();
        Variant {
            threads,
            row_threads: (1 << (threads / (rows + 2)).ilog2()).min(subgroup_size.max(enough)),
            decoding: Some(Decoding { rows, keys, lanes, subgroup_size, capped, has_sinks, lane_sums, order }),
            ..Variant::appending(append, target)
        }
    }

    pub fn rows_at_once(&self) -> u64 {
        (self.threads / self.row_threads).into()
    }

    pub fn shader(self) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<Variant>> = LazyLock::new(ShaderCache::default);
        SHADERS.get(self, || self.build())
    }

    fn build(&self) -> Arc<Shader> {
        let width = if self.dtype == DType::F32 { DType::F32 } else { DType::F16 };
        let mut source = Source::new(width, width, self.dialect);
        source
            .define("BF16", self.dtype == DType::BF16)
            .define("CODE_BITS", self.codes.map_or(0u32, |codes| if codes == DType::U8 { 4 } else { 8 }))
            .define("FLOAT_CODES", self.codes == Some(DType::F8E4M3FN))
            .define("HEAD_SIZE", self.head_size)
            .define("THREADS", self.threads)
            .define("ROW_THREADS", self.row_threads)
            .define("NORMED", self.norms.is_some())
            .define("WIDE_GAINS", self.norms == Some(true))
            .define("ROTARY", self.rotation.is_some())
            .define("WIDE_ANGLES", self.has_wide_angles)
            .define("INTERLEAVED", self.rotation == Some(true));
        let Some(Decoding { rows, keys, lanes, subgroup_size, capped, has_sinks, lane_sums, order }) = self.decoding
        else {
            return Shader::new("append", source.finish("cache/append.comp", &[]), None);
        };
        source
            .define("ROWS", rows)
            .define("KEYS", keys)
            .define("LANES", lanes)
            .define("SUBGROUP_SIZE", subgroup_size)
            .define("LANE_SUMS", lane_sums)
            .define("IN_FRAGMENTS", order.is_some())
            .define("BY_ROW", order == Some(FragmentOrder::ByRow))
            .define("SINKS", has_sinks)
            .define("CAPPED", capped);
        let name = format!("decode {rows}x{}{}", self.head_size, order.map_or("", |_| " in fragments"));
        Shader::new(&name, source.finish("cache/decode.comp", &[]), Some(subgroup_size))
    }
}
