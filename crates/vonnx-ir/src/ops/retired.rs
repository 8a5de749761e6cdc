//! The experimental operators that ONNX dropped in opset 10. Models converted from Core ML and Caffe2 have them.

use super::activation::softplus;
use super::arithmetic::widened;
use super::call::required;
use super::convolution::per_channel;
use super::heads::shape_of;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Affine", 1..=1, floats, |b, call| {
        widened(b, call, |b, x| b.add(b.mul(x, call.float("alpha", 1.0)?)?, call.float("beta", 0.0)?))
    }),
    operator("Crop", 1..=1, |site| crop_bounds(site).and(same_type(site)), crop),
    operator("DynamicSlice", 3..=4, rearranged, super::shape::slice),
    operator("ImageScaler", 1..=1, floats, image_scaler),
    operator("ParametricSoftplus", 1..=1, stretched_types, |b, call| stretched(b, call, softplus)),
    operator("Scale", 1..=1, floats, |b, call| widened(b, call, |b, x| b.mul(x, call.float("scale", 1.0)?))),
    operator("ScaledTanh", 1..=1, stretched_types, |b, call| stretched(b, call, |b, x| Ok(b.unary(Function::Tanh, x)))),
];

fn stretched_types(site: &Site) -> Result<Vec<DType>> {
    factor(site, "alpha").and(factor(site, "beta")).and(floats(site))
}

fn factor(node: &Node, name: &str) -> Result<f64> {
    Ok((*required(node.optional_float(name)?, name)?).into())
}

/// `alpha * curve(beta * x)`.
fn stretched(b: &Builder, call: &Call, curve: fn(&Builder, &View) -> Result<View>) -> Result<Vec<View>> {
    widened(b, call, |b, x| b.mul(curve(b, &b.mul(x, factor(call, "beta")?)?)?, factor(call, "alpha")?))
}

fn image_scaler(b: &Builder, call: &Call) -> Result<Vec<View>> {
    shape_of::<4>(b, call.input(0), "input")?;
    let bias: Vec<f64> = call.floats("bias")?.unwrap_or_default().iter().map(|&value| value.into()).collect();
    widened(b, call, |b, x| {
        let scaled = b.mul(x, call.float("scale", 1.0)?)?;
        if bias.is_empty() { Ok(scaled) } else { b.add(scaled, per_channel(b, &b.numbers(x.dtype(), &bias), x)?) }
    })
}

/// The left, top, right and bottom borders, and the height and width to keep, if the node gives those.
fn crop_bounds(node: &Node) -> Result<(&[i64], &[i64])> {
    let (border, kept) = (required(node.ints("border")?, "border")?, node.ints("scale")?.unwrap_or_default());
    let are_sizes = |values: &[i64]| values.iter().all(|value| (0..=crate::builder::MAX_COUNT).contains(value));
    ensure!(border.len() == 4 && are_sizes(border), "its border is {border:?}, but must be four sizes");
    ensure!(matches!(kept.len(), 0 | 2) && are_sizes(kept), "its scale is {kept:?}, but must be a height and a width");
    Ok((border, kept))
}

fn crop(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let ((border, kept), shape) = (crop_bounds(call)?, shape_of::<4>(b, call.input(0), "input")?);
    let mut x = call.input(0).clone();
    for (axis, before, after) in [(2, border[1], border[3]), (3, border[0], border[2])] {
        let length = kept.get(axis - 2).map_or(&shape[axis] - before - after, |&size| size.into());
        let fits = b.at_most(0, &length) && b.at_most(&length + before, &shape[axis]);
        ensure!(fits, "it crops beyond its input of {:?}", b.hints(shape));
        x = b.slice(&x, axis, &before.into(), &length, 1)?;
    }
    Ok(vec![x])
}
