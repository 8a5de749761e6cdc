//! `append(rms_norm(q), rms_norm(k), v)`, with a norm over each head, becomes an append that normalises as it loads.

use super::look::{Look, through};
use super::{Pattern, rms_norm};
use crate::DType;
use crate::builder::Builder;
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{Op, RmsNorm, View};

pub(super) const PATTERN: Pattern = Pattern { name: "norms into the cache's kernel", rewrite };

fn rewrite(b: &Builder, result: &View) -> Match<View> {
    let Op::Append(mut append) = b.op(result) else { return Err(Mismatch::Unrelated) };
    if append.norms.is_some() {
        return Err(Mismatch::Unrelated);
    }
    let ((query, query_norm), (key, key_norm)) = (before_norm(b, &append.new[0])?, before_norm(b, &append.new[1])?);
    require(query_norm.gain.dtype == key_norm.gain.dtype, "the two gains have different types")?;
    (append.new[0], append.new[1], append.norms) = (query, key, Some([query_norm, key_norm]));
    Ok(b.push_dense(Op::Append(append), result.dtype, result.shape()))
}

fn before_norm(b: &Builder, normed: &View) -> Match<(View, RmsNorm)> {
    let (x, norm) = rms_norm::find(Look { b, dtype: normed.dtype }, normed)?;
    rms_norm::check(&x, &norm)?;
    let is_loadable = x.dtype == normed.dtype && [x.dtype, DType::F32].contains(&norm.gain.dtype);
    require(is_loadable, "the norm changes the type")?;
    // Reshaping a part of a packed product takes a copy, which the kernel does not need.
    let x = b.copied_from(&x).and_then(|original| through(&x, &original)).unwrap_or(x);
    require(x.shape() == normed.shape(), "the norm has other heads")?;
    Ok((b.forward_strided(&x), norm))
}
