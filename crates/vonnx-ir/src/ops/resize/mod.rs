//! Resize and Upsample.

mod mapping;
mod scale;

use super::call::axes;
use super::prelude::*;
use super::taps::{Along, Filter, Taps, blend, unchanged};
use crate::Attribute;
use crate::builder::Coordinate;
use mapping::{Axis, Mapping, TRANSFORMS};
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
    let float = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let mut changed = changed_axes(b, call, &options, float)?;
    let mut shape = x.shape().to_vec();
    changed.iter().for_each(|axis| shape[axis.index] = axis.new.clone());
    b.check_shape(&shape)?;
    if changed.iter().any(|axis| b.equal(&axis.new, 0)) {
        return Ok(vec![b.full(x.dtype(), &shape, 0)?]);
    }
    ensure!(changed.iter().all(|axis| !b.equal(&axis.old, 0)), "it cannot make elements of an empty axis");

    // Shrinking first leaves the least work for the other axes.
    changed.sort_by_key(|axis| b.hint(&axis.new) >= b.hint(&axis.old));
    let mut result = x.clone();
    // The taps of the axes in one pass multiply, but each pass goes through memory.
    let per_pass = options.filter.map_or(usize::MAX, |_| if options.antialias { 1 } else { 2 });
    for pass in changed.chunks(per_pass) {
        let (mut shape, mut along) = (result.shape().to_vec(), unchanged(0..x.rank()));
        for axis in pass {
            shape[axis.index] = axis.new.clone();
            along[axis.index] = sampling(b, axis, &options, x.rank(), float)?;
        }
        result = blend(b, Reduction::Sum, &result, &shape, along)?;
    }
    if result.dtype().is_float() && x.dtype().is_integer() {
        // The greatest 32-bit integers round up as floats, so the second bound is an integer.
        let (low, high) = x.dtype().integer_range();
        let rounded = b.clamp(&b.unary(Function::Round, &result), low, high)?;
        result = b.min(b.cast(&rounded, DType::I64), high)?;
    }
    result = b.narrow(&result, x.dtype());
    for axis in changed.iter().filter(|axis| axis.crop.is_some()) {
        if let Mapping::Float(position) = axis.mapping(b, &options, x.rank())? {
            let is_inside = b.and(b.le(0, &position)?, b.le(&position, &axis.old - 1)?)?;
            result = b.select(&is_inside, result, options.extrapolation)?;
        }
    }
    let repeats = |axis: &Axis| axis.only_repeats(b, &options, options.rounding(b, axis));
    if options.filter.is_none() && !changed.is_empty() && changed.iter().all(repeats) {
        b.note_upsampling(x, &result);
    }
    Ok(vec![result])
}

fn changed_axes(b: &Builder, call: &Call, options: &Options, float: DType) -> Result<Vec<Axis>> {
    let x = call.input(0);
    let named = call.ints("axes")?.map_or_else(|| Ok((0..x.rank()).collect()), |given| axes(given, x.rank()))?;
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
    let region = match (options.transform, given(1)) {
        ("tf_crop_and_resize", Some(region)) => Some(b.reshape(region, &[(2 * old.len() as i64).into()])?),
        ("tf_crop_and_resize", None) => bail!("it lacks the roi to crop"),
        _ => None,
    };
    let mut changed = Vec::new();
    for (at, (scale, new)) in targets.into_iter().enumerate() {
        let bound = |region: &View, at: usize| b.scalar(&b.slice(region, 0, &(at as i64).into(), &Dim::ONE, 1)?);
        let crop = match &region {
            Some(region) => Some([bound(region, at)?, bound(region, old.len() + at)?].map(|end| b.cast(&end, float))),
            None => None,
        };
        let is_whole =
            |[start, end]: &[View; 2]| (b.uniform_value(start), b.uniform_value(end)) == (Some(0.0), Some(1.0));
        if !(crop.as_ref().is_none_or(is_whole) && b.equal(&scale.new, &scale.old) && b.equal(&new, &old[at])) {
            changed.push(Axis { index: named[at], old: old[at].clone(), new, scale, crop });
        }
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
    let (mapping, shrinks) = (axis.mapping(b, options, rank)?, || axis.scale.is_below(b, &Scale::ONE));
    let Some(filter) = options.filter else {
        return Ok(Along::One(Coordinate::Index(mapping.nearest(b, options.rounding(b, axis))?)));
    };
    let (position, stretches) = (mapping.position(b, float)?, options.antialias && shrinks());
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
