//! Padding and cropping.

use super::call::{axis, required};
use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] =
    &[operator("CenterCropPad", 2..=2, rearranged, center_crop_pad), operator("Pad", 1..=4, pad_types, pad).since(2)];

fn mode(node: &Node) -> Result<&'static str> {
    node.choice("mode", &["constant", "reflect", "edge", "wrap"])
}

fn pad_types(site: &Site) -> Result<Vec<DType>> {
    mode(site)?;
    site.expect([1, 3], INTEGER)?;
    Ok(vec![site.same([0, 2], EVERY)?])
}

/// An axis may be named twice, and then the later amounts hold.
fn chosen_axes(given: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    given.map_or(Ok((0..rank).collect()), |given| given.iter().map(|&one| axis(one, rank)).collect())
}

fn pad(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, pads) = (call.input(0), required(call.dims_or_input(b, "pads", 1)?, "pads")?);
    let padded = chosen_axes(call.ints_or_input(b, "axes", 3)?.as_deref(), x.rank())?;
    ensure!(pads.len() == 2 * padded.len(), "it has {} pads for {} axes", pads.len(), padded.len());
    ensure!(pads.iter().all(|pad| pad.magnitude() < 1 << 48), "the pads {:?} are too large", b.hints(&pads));
    let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
    for (index, &axis) in padded.iter().enumerate() {
        amounts[axis] = [pads[index].clone(), pads[padded.len() + index].clone()];
    }
    Ok(vec![match (mode(call)?, call.optional(2).filter(|value| value.count() != 0)) {
        ("constant", Some(value)) => b.pad(x, &amounts, b.scalar(value)?)?,
        ("constant", None) => b.pad(x, &amounts, call.float("value", 0.0)?)?,
        (mode, _) => pad_with_own_elements(b, x, &amounts, mode)?,
    }])
}

/// Negative amounts crop first, and the padding then comes from what is left.
fn pad_with_own_elements(b: &Builder, x: &View, amounts: &[[Dim; 2]], mode: &str) -> Result<View> {
    let shape: Vec<Dim> = x.shape().iter().zip(amounts).map(|(size, [before, after])| size + before + after).collect();
    let (mut kept, mut coordinates) = (x.clone(), Vec::new());
    for (axis, amount) in amounts.iter().enumerate() {
        let [before, after] = amount.clone().map(|amount| b.larger(amount, 0));
        let size = &shape[axis] - &before - &after;
        if !b.at_most(0, &size) {
            let had = b.hint(&x.shape()[axis]);
            ensure!(b.equal(product(&shape), 0), "it crops more than the {had} elements of axis {axis}");
            return b.full(x.dtype(), &shape, 0);
        }
        kept = b.slice(&kept, axis, &(&before - &amount[0]), &size, 1)?;
        if before == 0 && after == 0 {
            coordinates.push(Coordinate::Axis(axis));
            continue;
        }
        ensure!(b.below(0, &size) || b.equal(&shape[axis], 0), "axis {axis} has no elements to pad with");
        let index = b.sub(b.coordinate(&shape, axis), &before)?;
        let rem = |x: View, period: Dim| b.binary(Function::Rem, x, period);
        coordinates.push(Coordinate::Index(match mode {
            "edge" => index,
            "wrap" => rem(b.add(rem(index, size.clone())?, &size)?, size)?,
            _ => {
                let (last, mut distance) = (size - 1, b.unary(Function::Abs, &index));
                if b.below(&last, before) || b.below(&last, after) {
                    distance = rem(distance, &last * 2)?;
                }
                b.sub(&last, b.unary(Function::Abs, &b.sub(&last, distance)?))?
            }
        }));
    }
    b.take(&kept, &shape, &coordinates)
}

fn center_crop_pad(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, sizes) = (call.input(0), b.read_dims(call.input(1))?);
    let resized = chosen_axes(call.ints("axes")?, x.rank())?;
    ensure!(sizes.len() == resized.len(), "it has {} sizes for {} axes", sizes.len(), resized.len());
    b.check_shape(&sizes)?;
    let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
    for (axis, size) in resized.into_iter().zip(sizes) {
        let (growth, two) = (size - &x.shape()[axis], Dim::from(2));
        // The odd element is added or removed at the end.
        let before = if b.at_most(0, &growth) { growth.floor_div(&two) } else { -&(-&growth).floor_div(&two) };
        amounts[axis] = [before.clone(), growth - before];
    }
    Ok(vec![b.pad(x, &amounts, 0)?])
}
