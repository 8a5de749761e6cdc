//! `rms_norm(x) W`, for a few rows, becomes a product that normalises as it loads.

use super::Pattern;
use super::look::Look;
use super::rms_norm::{self, ALIGNMENT};
use crate::DType;
use crate::builder::Builder;
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{FEW_ROWS, Factor, Layout, Op, Product, View};
use crate::symbolic::Dim;

pub(super) const PATTERN: Pattern = Pattern { name: "norm into product", rewrite };

fn rewrite(b: &Builder, result: &View) -> Match<View> {
    let Op::Product(product) = b.op(result) else { return Err(Mismatch::Unrelated) };
    let is_weight = product.right.format.blocks().is_some() || matches!(b.op(&product.right.values), Op::Weight(_));
    // A token's row may be repeated for each of its experts.
    let left = &product.left.values;
    let is_routed = product.picks.is_some() && left.shape()[2] == 1;
    if !(product.is_single() || is_routed) || !is_weight {
        return Err(Mismatch::Unrelated);
    }
    let rows = left.select(&[if is_routed { 0 } else { 2 }, 3]);
    let (x, norm) = rms_norm::find(Look { b, dtype: rows.dtype }, &rows)?;
    let fits = rms_norm::check(&x, &norm)
        .and(require(result.dtype != DType::BF16, "the product is of bfloat16"))
        .and(require(x.layout.is_dense(), "the norm's input is not contiguous"))
        .and(require(is_loadable(&product), "the weight's sizes are not fixed multiples of 8"));
    // With more rows a kernel of its own costs the norm less, so that is no miss.
    let is_few =
        if fits.is_ok() { b.at_most(&rows.shape()[0], FEW_ROWS) } else { b.hint(&rows.shape()[0]) <= FEW_ROWS };
    if is_few { fits } else { Err(Mismatch::Unrelated) }?;
    let dense =
        Layout::row_major(&[left.shape()[0].clone(), Dim::ONE, left.shape()[2].clone(), left.shape()[3].clone()]);
    let x = b.expand(&x.with_layout(dense), left.shape())?;
    let fused = Product { left: Factor::plain(&x).ok_or(Mismatch::Unrelated)?, prologue: Some(norm), ..*product };
    Ok(b.push_dense(Op::Product(Box::new(fused)), result.dtype, result.shape()))
}

/// Whether the kernel for few rows can load the right matrix.
fn is_loadable(product: &Product) -> bool {
    let (columns, layout) = (product.columns(), &product.right.values.layout);
    let is_aligned = |size: &Dim| size.fixed().is_some_and(|size| size % ALIGNMENT == 0);
    let is_packed = match &layout.strides[..] {
        _ if product.right.format.blocks().is_some() => true,
        [.., step, pitch] if *step == 1 => is_aligned(pitch),
        [.., pitch, step] => *step == 1 && is_aligned(pitch) && is_aligned(columns),
        _ => false,
    };
    is_packed && is_aligned(&layout.offset) && columns.fixed().is_some_and(|columns| columns >= ALIGNMENT)
}
