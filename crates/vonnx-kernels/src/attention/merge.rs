//! The second phase of attention whose keys were split. All tiles share its shader.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::Shader;
use vonnx_ir::DType;

use super::Attention;
use crate::source::{Dialect, Source};
use crate::{ShaderCache, Target};

pub(super) const THREADS: u32 = 128;

pub(super) fn shader(attention: &Attention, target: &Target) -> Arc<Shader> {
    static SHADERS: LazyLock<ShaderCache<(DType, bool, Dialect)>> = LazyLock::new(ShaderCache::default);
    // A mask changes the base of the partial sums' peaks.
    let key @ (dtype, is_masked, dialect) = (attention.dtype, attention.mask.is_some(), target.dialect());
    SHADERS.get(key, || {
        let mut source = Source::new(dtype, dtype, dialect);
        source.define("THREADS", THREADS).define("MASKED", is_masked).define("BANDS", 1u32);
        Shader::new("merge attention's splits", source.finish("attention/merge.comp", &[]), None)
    })
}
