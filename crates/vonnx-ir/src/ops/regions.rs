//! Pooling over regions of interest.

use super::call::required;
use super::prelude::*;
use super::taps::{Along, Filter, Position, Taps, blend, is_inside, numbering, to_index, unchanged};
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] =
    &[operator("MaxRoiPool", 2..=2, roi_pool_types, roi_pool), operator("RoiAlign", 3..=3, roi_align_types, roi_align)];

/// Along each axis of one bin, unless the image is large. More would mean that a box is absurd, and would keep the GPU
/// busy for minutes.
const MOST_SAMPLES: i64 = 1 << 10;

/// The shape of the result, given boxes of `columns` numbers.
fn pooled_shape(b: &Builder, call: &Call, columns: i64, bins: [i64; 2]) -> Result<Vec<Dim>> {
    let (x, boxes) = (call.input(0), call.input(1));
    ensure!(x.rank() == 4, "its input has rank {}, but must have 4", x.rank());
    let fits = boxes.rank() == 2 && b.equal(&boxes.shape()[1], columns);
    ensure!(fits, "its rois have the shape {:?}, but need {columns} columns", b.hints(boxes.shape()));
    let shape = vec![boxes.shape()[0].clone(), x.shape()[1].clone(), bins[0].into(), bins[1].into()];
    b.check_shape(&shape).map(|()| shape)
}

/// One number of each box, in a shape that broadcasts to the result.
fn column(b: &Builder, call: &Call, index: usize) -> Result<View> {
    Ok(b.widen(&b.along(&b.slice(call.input(1), 1, &(index as i64).into(), &Dim::ONE, 1)?, 0, 4)))
}

fn image(b: &Builder, call: &Call, index: &View) -> Result<Along> {
    let batch = &call.input(0).shape()[0];
    let is_valid = is_inside(b, index, batch)?;
    Ok(Along::One(Coordinate::Index(b.check(index, &is_valid, "a batch index is out of range")?)))
}

/// The greatest element of each of two tensors of integers, and at least 1. The host waits for them.
fn greatest(b: &Builder, counts: [&View; 2]) -> Result<Vec<Dim>> {
    let [down, across] = counts.map(|counts| b.reduce(Reduction::Max, &b.flatten(counts)?, &[0]));
    b.read_dims(&b.max(b.concat(&[down?, across?], 0)?, 1)?)
}

struct Alignment {
    bins: [i64; 2],
    takes_max: bool,
    is_centred: bool,
    /// In each bin along each axis. With 0, there is about one for each pixel.
    samples: i64,
}

impl Alignment {
    fn parse(node: &Node) -> Result<Alignment> {
        let (bins, samples) =
            ([node.int("output_height", 1)?, node.int("output_width", 1)?], node.int("sampling_ratio", 0)?);
        ensure!(bins.iter().all(|&count| count > 0), "its output_height and output_width must be positive");
        ensure!(samples <= MOST_SAMPLES, "its sampling_ratio is {samples}, but may be at most {MOST_SAMPLES}");
        let transform = node.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?;
        let takes_max = node.choice("mode", &["avg", "max"])? == "max";
        Ok(Alignment { bins, takes_max, is_centred: node.opset >= 16 && transform == "half_pixel", samples })
    }
}

fn roi_align_types(site: &Site) -> Result<Vec<DType>> {
    Alignment::parse(site).and(site.expect([2], INTEGER))?;
    Ok(vec![site.same([0, 1], FLOAT)?])
}

fn roi_align(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, Alignment { bins, takes_max, is_centred, samples }) = (call.input(0), Alignment::parse(call)?);
    let shape = pooled_shape(b, call, 4, bins)?;
    let edge = |index: usize| {
        let scaled = b.mul(column(b, call, index)?, call.float("spatial_scale", 1.0)?)?;
        b.sub(scaled, if is_centred { 0.5 } else { 0.0 })
    };
    let measure = |axis: usize| {
        let extent = b.sub(edge(3 - axis)?, edge(1 - axis)?)?;
        let bin = b.div(if is_centred { extent } else { b.max(extent, 1)? }, bins[axis])?;
        let count =
            if samples > 0 { b.full(DType::I32, &[], samples) } else { to_index(b, &b.unary(Function::Ceil, &bin)) };
        Ok((bin, count?))
    };
    let measures = [measure(0)?, measure(1)?];
    let most = if samples > 0 { vec![samples.into(); 2] } else { greatest(b, [&measures[0].1, &measures[1].1])? };
    let is_sane = |(most, size): (&Dim, &Dim)| b.at_most(most, MOST_SAMPLES) || b.at_most(most, size * 2);
    let are_sane = most.iter().zip(&x.shape()[2..]).all(is_sane);
    ensure!(are_sane, "a box has bins of over {MOST_SAMPLES} pixels, and over twice the image's size");

    let mut along = vec![image(b, call, &b.along(&b.reshape(call.input(2), &shape[..1])?, 0, 4))?];
    along.extend(unchanged(1..2));
    for (axis, (bin, count)) in measures.iter().enumerate() {
        // Each sample has two taps. Boxes with fewer samples than the most repeat their last, which no maximum minds.
        let (size, float, taps) = (&x.shape()[2 + axis], bin.dtype(), &most[axis] * 2);
        let tap = numbering(b, DType::I32, &taps, 4);
        let (sample, is_upper) = (b.div(&tap, 2)?, b.and(&tap, 1)?);
        let divisor = b.cast(&b.max(count, 1)?, float);
        let within = b.add(b.cast(&b.min(&sample, b.sub(count, 1)?)?, float), 0.5)?;
        let start = b.add(edge(1 - axis)?, b.mul(b.cast(&b.coordinate(&shape, 2 + axis), float), bin)?)?;
        let position = b.add(start, b.div(b.mul(within, bin)?, &divisor)?)?;
        let is_near = b.and(b.and(b.le(-1, &position)?, b.le(&position, size)?)?, b.lt(0, count)?)?;
        let Position { whole, fraction } = Position::of(b, &b.clamp(&position, 0, size - 1)?)?;
        let weight = Filter::Linear.weight(b, &b.sub(b.cast(&is_upper, float), fraction)?)?;
        let weight = b.select(&is_near, if takes_max { weight } else { b.div(weight, divisor)? }, 0)?;
        let counts = if takes_max || samples > 0 { None } else { Some(b.lt(sample, count)?) };
        along.push(Along::Many(Taps { count: taps, index: b.add(whole, is_upper)?, weight: Some(weight), counts }));
    }
    let reduction = if takes_max { Reduction::Max } else { Reduction::Sum };
    Ok(vec![b.narrow(&blend(b, reduction, x, &shape, along)?, x.dtype())])
}

fn roi_pool_bins(node: &Node) -> Result<[i64; 2]> {
    match *required(node.ints("pooled_shape")?, "pooled_shape")? {
        [down, across] if down > 0 && across > 0 => Ok([down, across]),
        _ => bail!("its pooled_shape must be two positive sizes"),
    }
}

fn roi_pool_types(site: &Site) -> Result<Vec<DType>> {
    roi_pool_bins(site).and(floats(site))
}

fn roi_pool(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, bins) = (call.input(0), roi_pool_bins(call)?);
    let shape = pooled_shape(b, call, 5, bins)?;
    // Halves go away from zero.
    let edge = |index: usize| {
        let scaled = b.mul(column(b, call, index)?, call.float("spatial_scale", 1.0)?)?;
        let size = b.unary(Function::Floor, &b.add(b.unary(Function::Abs, &scaled), 0.5)?);
        b.select(&b.lt(&scaled, 0)?, b.unary(Function::Neg, &size), size)
    };
    let measure = |axis: usize| {
        let first = edge(2 - axis)?;
        let bin = b.div(b.max(b.add(b.sub(edge(4 - axis)?, &first)?, 1)?, 1)?, bins[axis])?;
        let index = b.cast(&b.coordinate(&shape, 2 + axis), bin.dtype());
        let bound = |rounding: Function, index: &View| {
            let position = b.add(b.unary(rounding, &b.mul(index, &bin)?), &first)?;
            b.clamp(&to_index(b, &position)?, 0, &x.shape()[2 + axis])
        };
        let start = bound(Function::Floor, &index)?;
        Ok((b.sub(bound(Function::Ceil, &b.add(&index, 1)?)?, &start)?, start))
    };
    let measures = [measure(0)?, measure(1)?];
    let most = greatest(b, [&measures[0].0, &measures[1].0])?;
    let mut along = vec![image(b, call, &to_index(b, &column(b, call, 0)?)?)?];
    along.extend(unchanged(1..2));
    for ((length, start), count) in measures.iter().zip(most) {
        let step = numbering(b, DType::I32, &count, 4);
        along.push(Along::Many(Taps {
            count,
            index: b.add(start, &step)?,
            weight: None,
            counts: Some(b.lt(step, length)?),
        }));
    }
    let has_pixels = b.and(b.lt(0, &measures[0].0)?, b.lt(0, &measures[1].0)?)?;
    Ok(vec![b.narrow(&b.select(&has_pixels, blend(b, Reduction::Max, x, &shape, along)?, 0)?, x.dtype())])
}
