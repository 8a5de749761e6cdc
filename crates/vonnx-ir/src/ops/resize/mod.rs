//! Resize and Upsample.

mod integers;
mod linear;
mod mapping;
mod scale;

use super::call::axes;
use super::prelude::*;
use super::taps::{Along, Filter, Taps, blend, unchanged};
use crate::Attribute;
use crate::builder::Coordinate;
use mapping::{Axis, TRANSFORMS};
use scale::Scale;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Resize", 1..=4, types, resize).since(10).limits("64-bit integers and bool by nearest only"),
    operator("Upsample", 1..=2, types, resize).since(7).limits("64-bit integers and bool by nearest only"),
];

struct Options {
    /// `None` takes the nearest element.
    filter: Option<Filter>,
    transform: &'static str,
    rounding: &'static str,
    aspect: &'static str,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f64,
    /// It is older than opset 11, so it has only scales, and its own way of rounding.
    is_legacy: bool,
}

impl Options {
    fn parse(node: &Node) -> Result<Options> {
        let is_legacy = node.op_type == "Upsample" || node.opset < 11;
        let filter = match node.choice("mode", &["nearest", "linear", "bilinear", "cubic"])? {
            "nearest" => None,
            "cubic" => Some(Filter::Cubic(node.float("cubic_coeff_a", -0.75)?)),
            _ => Some(Filter::Linear),
        };
        Ok(Options {
            filter,
            transform: if is_legacy {
                "asymmetric"
            } else {
                node.choice("coordinate_transformation_mode", TRANSFORMS)?
            },
            rounding: node.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?,
            aspect: node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?,
            antialias: node.flag("antialias", false)?,
            excludes_outside: node.flag("exclude_outside", false)?,
            extrapolation: node.float("extrapolation_value", 0.0)?,
            is_legacy,
        })
    }

    fn rounding(&self, b: &Builder, axis: &Axis) -> &'static str {
        let legacy = || if axis.scale.is_below(b, &Scale::ONE) { "ceil" } else { "floor" };
        if self.is_legacy { legacy() } else { self.rounding }
    }
}

fn types(site: &Site) -> Result<Vec<DType>> {
    site.expect([1, 2], FLOAT)?;
    site.expect([3], INTEGER)?;
    let dtype = site.dtype(0);
    let blends = dtype.is_float() || (dtype.is_integer() && dtype.bits() <= 32);
    ensure!(Options::parse(site)?.filter.is_none() || blends, "it interpolates {dtype}");
    Ok(vec![dtype])
}

fn resize(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, options) = (call.input(0), Options::parse(call)?);
    let mut changed = changed_axes(b, call, &options)?;
    let mut shape = x.shape().to_vec();
    changed.iter().for_each(|axis| shape[axis.index] = axis.new.clone());
    b.check_shape(&shape)?;
    if changed.iter().any(|axis| b.equal(&axis.new, 0)) {
        return Ok(vec![b.full(x.dtype(), &shape, 0)?]);
    }
    ensure!(changed.iter().all(|axis| !b.equal(&axis.old, 0)), "it cannot make elements of an empty axis");

    if options.filter.is_none() && changed.iter().all(|axis| axis.only_repeats(b, &options)) {
        return Ok(vec![b.upsample(x, &shape)?]);
    }
    let mut result = if options.filter.is_some() && x.dtype().is_integer() && !changed.is_empty() {
        integers::interpolate(b, x, &shape, &changed, &options)?
    } else {
        // Shrinking first leaves the least work for the other axes.
        changed.sort_by_key(|axis| b.hint(&axis.new) >= b.hint(&axis.old));
        b.narrow(&resample(b, x, &changed, &options)?, x.dtype())
    };
    for axis in changed.iter().filter(|axis| axis.crop.is_some()) {
        let position = axis.float_positions(b, &options, x.rank())?;
        let is_inside = b.and(b.le(0, &position)?, b.le(&position, &axis.old - 1)?)?;
        result = b.select(&is_inside, result, options.extrapolation)?;
    }
    Ok(vec![result])
}

/// The type in which positions and weights are computed.
fn float_for(x: &View) -> DType {
    if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 }
}

/// Resizes `axes` in their order. What is interpolated becomes a float of at least 32 bits.
fn resample(b: &Builder, x: &View, axes: &[Axis], options: &Options) -> Result<View> {
    let mut result = x.clone();
    // The taps of the axes in one pass multiply, but each pass goes through memory.
    let per_pass = options.filter.map_or(usize::MAX, |_| if options.antialias { 1 } else { 2 });
    for pass in axes.chunks(per_pass) {
        if options.filter == Some(Filter::Linear) && !options.antialias && !options.excludes_outside {
            result = linear::interpolate(b, &result, pass, options)?;
            continue;
        }
        let (mut shape, mut along) = (result.shape().to_vec(), unchanged(0..x.rank()));
        for axis in pass {
            shape[axis.index] = axis.new.clone();
            along[axis.index] = sampling(b, axis, options, x.rank(), float_for(x))?;
        }
        result = blend(b, Reduction::Sum, &result, &shape, along)?;
    }
    Ok(result)
}

fn changed_axes(b: &Builder, call: &Call, options: &Options) -> Result<Vec<Axis>> {
    let (x, float) = (call.input(0), float_for(call.input(0)));
    let named = call.ints("axes")?.filter(|given| !given.is_empty());
    let named = named.map_or_else(|| Ok((0..x.rank()).collect()), |given| axes(given, x.rank()))?;
    let old: Vec<Dim> = named.iter().map(|&axis| x.shape()[axis].clone()).collect();
    let given = |index: usize| call.optional(index).filter(|view| !b.equal(view.count(), 0));
    let factors = match (call.attributes.get("scales"), given(if options.is_legacy { 1 } else { 2 })) {
        (Some(Attribute::Floats(factors)), _) => Some(factors.iter().map(|&factor| factor.into()).collect()),
        (_, view) => view.map(|view| b.read_floats(view)).transpose()?,
    };
    let targets = match (factors, given(3)) {
        (Some(factors), None) => {
            ensure!(factors.len() == old.len(), "it has {} scales for {} axes", factors.len(), old.len());
            factors
                .iter()
                .zip(&old)
                .map(|(&factor, size)| Scale::from_factor(b, factor, size))
                .collect::<Result<_>>()?
        }
        (None, Some(sizes)) => fit_sizes(b, &old, b.read_dims(sizes)?, options.aspect)?,
        _ => bail!("it needs either scales or sizes"),
    };
    let rank = x.rank() as i64;
    let region = match (options.transform, given(1)) {
        // ONNX Runtime also takes bounds for every axis, where the node names only some.
        ("tf_crop_and_resize", Some(region)) if old.len() < x.rank() && b.equal(region.count(), 2 * rank) => {
            let places =
                [0, rank].into_iter().flat_map(|first| named.iter().map(move |&axis| (first + axis as i64).into()));
            Some(b.take_along(&b.flatten(region)?, 0, &b.vector(&places.collect::<Vec<_>>()))?)
        }
        ("tf_crop_and_resize", Some(region)) => Some(b.reshape(region, &[(2 * old.len() as i64).into()])?),
        ("tf_crop_and_resize", None) => Some(b.numbers(float, &[vec![0.0; old.len()], vec![1.0; old.len()]].concat())),
        _ => None,
    };
    let mut changed = Vec::new();
    for (at, (scale, new)) in targets.into_iter().enumerate() {
        let bound = |region: &View, at: usize| b.scalar(&b.slice(region, 0, &(at as i64).into(), &Dim::ONE, 1)?);
        let crop = match &region {
            Some(region) => Some([bound(region, at)?, bound(region, old.len() + at)?].map(|end| b.cast(&end, float))),
            None => None,
        };
        let axis = Axis { index: named[at], old: old[at].clone(), new, scale, crop };
        if !(axis.keeps_extent(b) && b.equal(&axis.scale.new, &axis.scale.old)) {
            changed.push(axis);
        }
    }
    // ONNX Runtime copies a tensor that keeps its shape, even if a scale is not quite 1.
    if changed.iter().all(|axis| axis.keeps_extent(b)) {
        changed.clear();
    }
    Ok(changed)
}

/// The scale and the size of each axis, given the sizes asked for.
fn fit_sizes(b: &Builder, old: &[Dim], new: Vec<Dim>, aspect: &str) -> Result<Vec<(Scale, Dim)>> {
    ensure!(new.len() == old.len(), "it has {} sizes for {} axes", new.len(), old.len());
    b.check_shape(&new)?;
    let scales = old.iter().zip(&new).map(|(old, new)| Scale::between(old, new));
    if aspect == "stretch" {
        return Ok(scales.zip(new.iter().cloned()).collect());
    }
    let pick = |one: Scale, other: Scale| if one.is_below(b, &other) == (aspect == "not_larger") { one } else { other };
    let scale = scales.reduce(pick).unwrap_or(Scale::ONE);
    let fitted = |size: &Dim| match b.floor_div(size * &scale.new * 2 + &scale.old, &scale.old * 2) {
        Some(rounded) => Ok((scale.clone(), rounded)),
        None => bail!("an empty tensor has no aspect ratio to keep"),
    };
    old.iter().map(fitted).collect()
}

fn sampling(b: &Builder, axis: &Axis, options: &Options, rank: usize, float: DType) -> Result<Along> {
    let Some(filter) = options.filter else {
        return Ok(Along::One(Coordinate::Index(axis.nearest(b, options, rank)?)));
    };
    let position = axis.positions(b, options, rank, float)?;
    let stretches = options.antialias && axis.scale.is_below(b, &Scale::ONE);
    let taps = if stretches {
        let Scale { new, old } = &axis.scale;
        let reach = b.ceil_div(old * filter.radius(), new).expect("the result is not empty");
        filter.stretched_taps(b, &position, &reach, Some(&b.div(b.full(float, &[], new)?, old)?))?
    } else {
        filter.taps(b, &position)?
    };
    if !stretches && !options.excludes_outside {
        return Ok(Along::Many(taps));
    }
    let taps = if options.excludes_outside { taps.inside(b, &axis.old)? } else { taps };
    let weight = taps.weight.expect("filters give weights");
    let weight = taps.counts.map_or(Ok(weight.clone()), |counts| b.select(&counts, &weight, 0))?;
    let total = b.sum(&weight, &[0])?;
    let weight = b.div(weight, b.select(&b.eq(&total, 0)?, 1, &total)?)?;
    Ok(Along::Many(Taps { weight: Some(weight), counts: None, count: taps.count, index: taps.index }))
}
