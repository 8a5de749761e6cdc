//! ONNX Runtime's fusions of a gate with a norm or a sum.

use super::activation::sigmoid;
use super::heads::{shape_of, shaped, without_inputs};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("GatedAdd", 3..=4, add_types, add).domain(MICROSOFT).limits("no gate_weight"),
    operator("GatedRMSNorm", 3..=3, |site| is_swish(site).and(short_floats(site)), norm).domain(MICROSOFT),
];

fn add_types(site: &Site) -> Result<Vec<DType>> {
    without_inputs(site, &[(3, "gate_weight")]).and(short_floats(site))
}

fn add(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 1)?;
    let gate = shaped(b, call.input(2), &[&x.shape()[..x.rank() - 1], &[Dim::ONE]].concat(), "gate")?;
    let gated = b.mul(b.widen(&shaped(b, call.input(1), x.shape(), "Y")?), b.widen(&gate))?;
    // The operator rounds the product.
    Ok(vec![b.add(x, b.cast(&gated, x.dtype()))?])
}

fn is_swish(node: &Node) -> Result<bool> {
    Ok(node.choice("activation", &["silu", "swish", "sigmoid"])? != "sigmoid")
}

fn norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, gain) = (call.input_of_rank(0, 1)?, call.input(1));
    let (last, size) = (x.rank() - 1, b.specialize(&shape_of::<1>(b, gain, "scale")?[0]));
    let width = b.specialize(&x.shape()[last]);
    ensure!(size > 0 && width % size == 0, "the width of its input, {width}, is not a multiple of its scale's, {size}");
    let in_groups = |x: &View| b.unflatten(&b.widen(x), last, &[(width / size).into(), size.into()]);
    let (groups, gate) = (in_groups(x)?, in_groups(&shaped(b, call.input(2), x.shape(), "gate")?)?);
    let normed = b.mul(&groups, b.inverse_rms(&groups, &[last + 1], call.float("epsilon", 1e-5)?)?)?;
    let opening = if is_swish(call)? { b.mul(&gate, sigmoid(b, &gate)?)? } else { sigmoid(b, &gate)? };
    let gated = b.mul(b.mul(normed, b.widen(gain))?, opening)?;
    Ok(vec![b.narrow(&b.reshape(&gated, x.shape())?, x.dtype())])
}
