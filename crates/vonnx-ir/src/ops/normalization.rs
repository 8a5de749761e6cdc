//! The normalisations.

use super::arithmetic::widened;
use super::call::{axis_set, required};
use super::convolution::per_channel;
use super::prelude::*;
use super::reduction::sum_of_squares;
use crate::builder::Window;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BatchNormalization", 5..=5, batch_norm_types, batch_norm).since(7).limits("no training before opset 14"),
    operator("GroupNormalization", 3..=3, |site| positive(site, "num_groups").and(floats(site)), group_norm),
    operator("InstanceNormalization", 3..=3, floats, instance_norm),
    operator("LRN", 1..=1, |site| positive(site, "size").and(floats(site)), local_response_norm),
    operator("LayerNormalization", 2..=3, layer_norm_types, layer_norm),
    operator("LpNormalization", 1..=1, |site| norm_order(site).and(floats(site)), lp_norm),
    operator("MeanVarianceNormalization", 1..=1, floats, mean_variance_norm),
    operator("RMSNormalization", 2..=2, |site| site.expect(0.., FLOAT).map(|()| vec![site.dtype(1)]), rms_norm),
];

/// A required attribute that counts something.
pub(super) fn positive(node: &Node, name: &str) -> Result<i64> {
    let value = *required(node.optional_int(name)?, name)?;
    ensure!((1..1 << 31).contains(&value), "its {name} is {value}, but must be positive and below 2^31");
    Ok(value)
}

fn batch_norm_types(site: &Site) -> Result<Vec<DType>> {
    site.expect(0.., FLOAT)?;
    let outputs: &[usize] = if site.flag("training_mode", false)? { &[0, 3, 4] } else { &[0] };
    Ok(outputs.iter().map(|&like| site.dtype(like)).collect())
}

fn batch_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = with_channels(b, call)?;
    let parameter = |index: usize| {
        let values = b.narrow(call.input(index), x.dtype());
        if call.flag("spatial", true)? { per_channel(b, &values, &x) } else { b.expand(&values, &x.shape()[1..]) }
    };
    let (mut mean, mut variance, mut running) = (parameter(3)?, parameter(4)?, Vec::new());
    if call.flag("training_mode", false)? {
        let (others, momentum) =
            (Vec::from_iter((0..x.rank()).filter(|&axis| axis != 1)), call.float("momentum", 0.9)?);
        [mean, variance] = moments(b, &x, &others)?;
        for (index, current) in [(3, &mean), (4, &variance)] {
            let blend = b.add(b.mul(parameter(index)?, momentum)?, b.mul(current, 1.0 - momentum)?)?;
            running.push(b.narrow(&b.squeeze(&blend, &others)?, call.input(index).dtype()));
        }
    }
    let deviation = b.unary(Function::Sqrt, &b.add(variance, call.float("epsilon", 1e-5)?)?);
    running.insert(0, shift_and_scale(b, call, &x, [mean, b.div(parameter(1)?, deviation)?, parameter(2)?])?);
    Ok(running)
}

/// BatchNormalization, given the scale over the deviation, the bias and the mean.
pub(super) const SHIFT_AND_SCALE: Operator = operator("ShiftAndScale", 4..=4, batch_norm_types, |b, call| {
    let x = with_channels(b, call)?;
    let parameter = |index: usize| per_channel(b, &b.narrow(call.input(index), x.dtype()), &x);
    Ok(vec![shift_and_scale(b, call, &x, [parameter(3)?, parameter(1)?, parameter(2)?])?])
});

/// A batch norm's input, widened and with a second axis.
fn with_channels(b: &Builder, call: &Call) -> Result<View> {
    let x = b.widen(call.input_of_rank(0, 1)?);
    Ok(if x.rank() == 1 { b.unsqueeze(&x, 1) } else { x })
}

fn shift_and_scale(b: &Builder, call: &Call, x: &View, [mean, factor, bias]: [View; 3]) -> Result<View> {
    let result = b.add(b.mul(b.sub(x, mean)?, factor)?, bias)?;
    Ok(b.narrow(&b.reshape(&result, call.input(0).shape())?, call.input(0).dtype()))
}

/// The mean and the variance.
fn moments(b: &Builder, x: &View, axes: &[usize]) -> Result<[View; 2]> {
    let mean = b.mean(x, axes)?;
    let centred = b.sub(x, &mean)?;
    Ok([mean, b.mean(&b.mul(&centred, &centred)?, axes)?])
}

fn instance_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 2)?;
    let (batch, groups) = (&x.shape()[0], &x.shape()[1]);
    // Exporters write a group norm as this between reshapes. In the shape before them, channels can stay last.
    let has_groups = |original: &View| {
        let is_whole = x.layout().is_dense() && original.count() == x.count() && original.rank() > 2;
        is_whole && original.shape()[0] == *batch && original.shape()[1].exact_div(groups).is_some()
    };
    let original = b.copied_from(x).filter(has_groups).unwrap_or(x.clone());
    let standard = b.standardize_groups(&original, groups, call.float("epsilon", 1e-5)?)?;
    let parameter = |index: usize| per_channel(b, call.input(index), &standard);
    let result = b.narrow(&affine(b, &standard, &parameter(1)?, Some(&parameter(2)?))?, x.dtype());
    Ok(vec![b.reshape(&b.reshape(&result, original.shape())?, x.shape())?])
}

fn group_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, groups) = (call.input_of_rank(0, 2)?, Dim::from(positive(call, "num_groups")?));
    let standard = b.standardize_groups(x, &groups, call.float("epsilon", 1e-5)?)?;
    // Before opset 21, there is one parameter for each group.
    let sizes = &standard.shape()[1..if call.opset < 21 { 2 } else { 3 }];
    let parameter = |index: usize| b.reshape(call.input(index), sizes).map(|values| b.along(&values, 1, x.rank() + 1));
    let result = affine(b, &standard, &parameter(1)?, Some(&parameter(2)?))?;
    Ok(vec![b.reshape(&b.narrow(&result, x.dtype()), x.shape())?])
}

fn local_response_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (size, rank) = (positive(call, "size")?, call.input_of_rank(0, 2)?.rank());
    widened(b, call, |b, x| {
        let (before, count) = (((size - 1) / 2).into(), x.shape()[1].clone());
        let window = Window { size: size.into(), stride: 1, dilation: 1, before, count };
        let neighbours = b.windows(&b.move_axis(x, 1, rank - 1), &[window], 0)?;
        let sums = b.move_axis(&b.squeeze(&sum_of_squares(b, &neighbours, &[rank])?, &[rank])?, rank - 1, 1);
        let base = b.add(b.mul(sums, call.float("alpha", 1e-4)? / size as f64)?, call.float("bias", 1.0)?)?;
        b.div(x, b.binary(Function::Pow, base, call.float("beta", 0.75)?)?)
    })
}

fn norm_order(node: &Node) -> Result<i64> {
    let order = node.int("p", 2)?;
    ensure!(matches!(order, 1 | 2), "its p is {order}, but must be 1 or 2");
    Ok(order)
}

fn lp_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let axis = [call.axis("axis", -1)?];
    widened(b, call, |b, x| {
        // Scaled by the largest size, the sum neither overflows nor vanishes.
        let largest = b.reduce(Reduction::Max, &b.unary(Function::Abs, x), &axis)?;
        let is_usable = b.and(b.lt(0, &largest)?, b.lt(&largest, f64::INFINITY)?)?;
        let scaled = b.div(x, b.select(&is_usable, largest, 1)?)?;
        let norm = match norm_order(call)? {
            1 => b.sum(&b.unary(Function::Abs, &scaled), &axis)?,
            _ => b.unary(Function::Sqrt, &sum_of_squares(b, &scaled, &axis)?),
        };
        b.div(scaled, b.select(&b.eq(&norm, 0)?, 1, norm)?)
    })
}

fn mean_variance_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    // The two flags are from before opset 9.
    let usual: &[i64] = if call.flag("across_channels", false)? { &[0, 1, 2, 3] } else { &[0, 2, 3] };
    let mut axes = call.ints("axes")?.unwrap_or(usual).to_vec();
    if call.opset < 29 {
        axes.retain(|&axis| axis < call.input(0).rank() as i64);
    } else if axes.is_empty() {
        axes.extend(0..call.input(0).rank() as i64);
    }
    widened(b, call, |b, x| {
        let [mean, variance] = moments(b, x, &axis_set(&axes, x.rank())?)?;
        if !call.flag("normalize_variance", true)? {
            return b.sub(x, mean);
        }
        b.div(b.sub(x, mean)?, b.add(b.unary(Function::Sqrt, &variance), call.float("epsilon", 1e-9)?)?)
    })
}

fn rms_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, scale) = (b.widen(call.input(0)), call.input(1));
    let axes = Vec::from_iter(call.axis("axis", -1)?..x.rank());
    let standard = b.mul(&x, b.inverse_rms(&x, &axes, call.float("epsilon", 1e-5)?)?)?;
    Ok(vec![b.narrow(&affine(b, &standard, scale, None)?, scale.dtype())])
}

fn layer_norm_types(site: &Site) -> Result<Vec<DType>> {
    let stash = site.dtype_attribute("stash_type")?.unwrap_or(DType::F32);
    Ok(vec![site.same(0.., FLOAT)?, stash, stash])
}

fn layer_norm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input(0);
    let axes = Vec::from_iter(call.axis("axis", -1)?..x.rank());
    let [mean, inverse_deviation, standard] = b.standardize(&b.widen(x), &axes, call.float("epsilon", 1e-5)?)?;
    let stash = call.dtype_attribute("stash_type")?.unwrap_or(DType::F32);
    let result = affine(b, &standard, call.input(1), call.optional(2))?;
    Ok(vec![b.narrow(&result, x.dtype()), b.narrow(&mean, stash), b.narrow(&inverse_deviation, stash)])
}

/// `x * scale + bias` in the type of `x`, whose shape they broadcast to.
pub(super) fn affine(b: &Builder, x: &View, scale: &View, bias: Option<&View>) -> Result<View> {
    let fitted = |parameter: &View| b.expand(&b.narrow(parameter, x.dtype()), x.shape());
    let scaled = b.mul(x, fitted(scale)?)?;
    bias.map_or(Ok(scaled.clone()), |bias| b.add(&scaled, fitted(bias)?))
}
