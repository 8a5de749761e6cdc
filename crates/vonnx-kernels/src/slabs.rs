//! What the kernels share that include `norm/slabs.glsl`: each measures images, and then applies what it has found.

use vonnx_ir::DType;

use crate::Epilogue;
use crate::source::{Dialect, Source};

pub(crate) const THREADS: u64 = 256;
/// Keeps a thread's loops within what lavapipe allows.
pub(crate) const MOST_SWEEPS: u64 = 4096;

/// Without an epilogue, the shader stores only what it has measured.
pub(crate) fn text(
    template: &str,
    dtype: DType,
    dialect: Dialect,
    epilogue: Option<&Epilogue>,
    define: impl FnOnce(&mut Source),
) -> String {
    let identity = Epilogue::identity(DType::F32);
    let Epilogue { fields, code, output, .. } = epilogue.unwrap_or(&identity);
    let mut source = Source::new(dtype, *output, dialect);
    define(source.define("THREADS", THREADS as u32).define("APPLIES", epilogue.is_some()));
    source.finish(template, &[("epilogue_fields", fields), ("epilogue_code", code)])
}
