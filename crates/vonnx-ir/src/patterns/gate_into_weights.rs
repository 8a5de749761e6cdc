//! `conv(x * gate)`, with a 1 x 1 kernel and a gate for each channel of each image, becomes a product with gated weights.
//!
//! That is the last step of squeeze-and-excite. An image's own weights are far fewer numbers than its pixels are.

use super::Pattern;
use super::look::Look;
use crate::builder::{Builder, Result};
use crate::miss::{Match, Mismatch};
use crate::primitive::{Function, Op, View};
use crate::symbolic::Dim;

pub(super) const PATTERN: Pattern = Pattern { name: "gate into weights", rewrite };

/// With fewer pixels for each filter, the copies of the weights cost what the gated images would.
const FEWEST_PIXELS_PER_FILTER: i64 = 4;

fn rewrite(b: &Builder, result: &View) -> Match<View> {
    let Op::Product(product) = b.op(result) else { return Err(Mismatch::Unrelated) };
    let (images, weights) = (&product.left.values, &product.right.values);
    if !product.patches.as_deref().is_some_and(|patches| patches.is_pointwise(images)) {
        return Err(Mismatch::Unrelated);
    }
    let look = Look { b, dtype: images.dtype };
    let gated = |x: &View, gate: &View| {
        let is_by_channel = gate.rank() == 4 && gate.layout.strides[1..3] == [Dim::ZERO, Dim::ZERO];
        // A sigmoid, or a hard one. Any other factor might take small weights out of f16's range.
        let is_gate = matches!(look.function(gate), Some((Function::Sigmoid | Function::Min, _)));
        (is_by_channel && is_gate && x.shape() == images.shape() && x.dtype == images.dtype)
            .then(|| [x.clone(), gate.clone()])
    };
    let [x, gate] = look.either(images, Function::Mul, gated).ok_or(Mismatch::Unrelated)?;
    // Both ways are right at any size, so the sizes of the first run may choose.
    if b.hint(&(&x.shape()[1] * &x.shape()[2])) < FEWEST_PIXELS_PER_FILTER * b.hint(product.columns()) {
        return Err(Mismatch::Unrelated);
    }
    Ok(with_gated_weights(b, &x, &gate, weights, result.shape())?)
}

fn with_gated_weights(b: &Builder, x: &View, gate: &View, weights: &View, shape: &[Dim]) -> Result<View> {
    let [batch, height, width, channels] = std::array::from_fn(|axis| x.shape()[axis].clone());
    let rows = b.reshape(&b.loadable_images(x), &[batch, Dim::ONE, height * width, channels])?;
    // The copies keep the order in which the weights were packed.
    let order = if weights.layout.strides[2] == 1 { [0, 1, 3, 2] } else { [0, 1, 2, 3] };
    let gate = b.unsqueeze(&b.unsqueeze(&gate.select(&[0, 3]), 1), 3);
    let gated = b.mul(weights.select(&order), gate.select(&order))?;
    Ok(b.plain_product(&rows, None, &b.row_major(&gated).select(&order), shape))
}
