//! What the attention operators share.

use super::call::required;
use super::prelude::*;

/// Far above any real model, and low enough that no size derived from it overflows.
const MOST_HEADS: i64 = 1 << 20;

/// A required attribute that counts heads.
pub(super) fn head_count(node: &Node, name: &str) -> Result<i64> {
    let count = *required(node.optional_int(name)?, name)?;
    ensure!((1..=MOST_HEADS).contains(&count), "its {name} is {count}, but must be from 1 to {MOST_HEADS}");
    Ok(count)
}

/// The attribute `scale`, or the default for this query if it is absent or 0.
pub(super) fn scale_or_default(b: &Builder, node: &Node, query: &View) -> Result<f64> {
    let scale = node.float("scale", 0.0)?;
    Ok(if scale == 0.0 { 1.0 / (b.specialize(&query.shape()[3]) as f64).sqrt() } else { scale })
}

pub(super) fn softcap(node: &Node) -> Result<Option<f64>> {
    Ok(Some(node.float("softcap", 0.0)?).filter(|&cap| cap > 0.0))
}

/// The shape of a tensor that must have this rank.
pub(super) fn shape_of<'v, const RANK: usize>(b: &Builder, x: &'v View, what: &str) -> Result<&'v [Dim; RANK]> {
    let Ok(shape) = x.shape().try_into() else {
        bail!("its {what} is {:?}, but must have rank {RANK}", b.hints(x.shape()))
    };
    Ok(shape)
}

/// `x`, which must have this shape.
pub(super) fn shaped(b: &Builder, x: &View, shape: &[Dim], what: &str) -> Result<View> {
    ensure!(
        b.equal_shapes(x.shape(), shape),
        "its {what} is {:?}, but must be {:?}",
        b.hints(x.shape()),
        b.hints(shape)
    );
    b.expand(x, shape)
}

/// From `[batch, positions, heads * size]` to `[batch, heads, positions, size]`.
pub(super) fn split_heads(b: &Builder, x: &View, heads: i64, what: &str) -> Result<View> {
    let width = b.specialize(&shape_of::<3>(b, x, what)?[2]);
    ensure!(width % heads == 0, "the width of its {what}, {width}, is not a multiple of {heads} heads");
    Ok(b.move_axis(&b.unflatten(x, 2, &[heads.into(), (width / heads).into()])?, 2, 1))
}

/// A tensor that has its heads apart already. The fused kernel needs their size to be fixed.
pub(super) fn by_head(b: &Builder, x: &View, what: &str) -> Result<View> {
    let mut shape = shape_of::<4>(b, x, what)?.clone();
    shape[3] = b.specialize(&shape[3]).into();
    b.expand(x, &shape)
}

/// Undoes [`split_heads`].
pub(super) fn merge_heads(b: &Builder, x: &View) -> Result<View> {
    let shape = x.shape();
    b.reshape(&b.move_axis(x, 1, 2), &[shape[0].clone(), shape[2].clone(), &shape[1] * &shape[3]])
}

/// The positions of a cache, if there is one, and then those of `new`.
pub(super) fn appended(b: &Builder, past: Option<&View>, new: &View) -> Result<View> {
    past.map_or(Ok(new.clone()), |past| b.concat(&[by_head(b, past, "past state")?, new.clone()], 2))
}

/// The numbers from 0 along an axis of `[batch, heads, queries, keys]`, as int64.
pub(super) fn counting(b: &Builder, count: &Dim, axis: usize) -> View {
    b.along(&b.iota(DType::I64, count), axis, 4)
}

/// One integer for each entry of the batch, as int64 along the first axis of four.
pub(super) fn per_entry(b: &Builder, x: &View, batch: &Dim, what: &str) -> Result<View> {
    let values = shaped(b, &b.flatten(x)?, std::slice::from_ref(batch), what)?;
    Ok(b.along(&b.cast(&values, DType::I64), 0, 4))
}

/// What to add to scores so that they have `bias` added where all `conditions` hold, and are hidden elsewhere.
pub(super) fn additive_mask(b: &Builder, conditions: &[View], bias: Option<View>) -> Result<Option<View>> {
    let Some((first, rest)) = conditions.split_first() else { return Ok(bias) };
    let visible = rest.iter().try_fold(first.clone(), |all, condition| b.and(all, condition))?;
    let bias = bias.map_or_else(|| b.full(DType::F16, &[], 0), Ok)?;
    b.select(&visible, bias, f64::NEG_INFINITY).map(Some)
}

/// Declines a node that has any of these inputs.
pub(super) fn without_inputs(site: &Site, inputs: &[(usize, &str)]) -> Result<()> {
    for (index, name) in inputs {
        ensure!(!site.has_input(*index), "vonnx does not take its input {name}");
    }
    Ok(())
}

/// Declines a node that sets any of these attributes.
pub(super) fn without_flags(node: &Node, names: &[&str]) -> Result<()> {
    for name in names {
        ensure!(!node.flag(name, false)?, "vonnx does not follow its attribute {name}");
    }
    Ok(())
}

impl Site<'_> {
    pub fn has_input(&self, index: usize) -> bool {
        self.dtypes.get(index).is_some_and(Option::is_some)
    }

    /// Declines a node that has only some of these inputs.
    pub fn all_or_none(&self, inputs: &[usize]) -> Result<()> {
        let agree = inputs.iter().all(|&index| self.has_input(index) == self.has_input(inputs[0]));
        ensure!(agree, "it must have all of the inputs {inputs:?}, or none");
        Ok(())
    }
}
