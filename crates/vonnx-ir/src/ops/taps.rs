//! Interpolation, as weighted reads around positions that may lie between elements.

use super::prelude::*;
use crate::builder::Coordinate;

/// A position along an axis, in two parts so that large ones keep their precision.
pub(super) struct Position {
    pub whole: View,
    /// From 0 to 1.
    pub fraction: View,
}

/// The shape of an interpolation filter.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filter {
    Linear,
    /// Keys' cubic, with its slope at a distance of 1.
    Cubic(f64),
}

/// The elements along one axis that make up each element of a result.
///
/// The first axis of each tensor counts the taps, and the others broadcast to the result.
#[derive(Clone)]
pub(super) struct Taps {
    pub count: Dim,
    /// Clamped to the axis.
    pub index: View,
    pub weight: Option<View>,
    /// Where it is false, the tap is left out.
    pub counts: Option<View>,
}

/// How to find the index along one axis of the source.
pub(super) enum Along {
    One(Coordinate),
    Many(Taps),
}

impl Position {
    /// Floats far outside any axis, and NaN, still give an integer that is safe to compute with.
    pub fn of(b: &Builder, position: &View) -> Result<Position> {
        let floor = b.unary(Function::Floor, position);
        Ok(Position { whole: to_index(b, &floor)?, fraction: b.sub(position, floor)? })
    }
}

pub(super) fn to_index(b: &Builder, whole: &View) -> Result<View> {
    let far = f64::from(1 << 29);
    Ok(b.cast(&b.select(&b.le(-far, whole)?, b.min(whole, far)?, -far)?, DType::I32))
}

pub(super) fn is_inside(b: &Builder, index: &View, size: &Dim) -> Result<View> {
    b.and(b.le(0, index)?, b.lt(index, size)?)
}

/// The numbers of `count` taps, for a result of `rank` axes.
pub(super) fn numbering(b: &Builder, dtype: DType, count: &Dim, rank: usize) -> View {
    b.along(&b.iota(dtype, count), 0, rank + 1)
}

impl Filter {
    /// The distance from which on it is 0.
    pub fn radius(self) -> i64 {
        if self == Filter::Linear { 1 } else { 2 }
    }

    pub fn weight(self, b: &Builder, distance: &View) -> Result<View> {
        let x = b.unary(Function::Abs, distance);
        let Filter::Cubic(a) = self else { return b.max(b.sub(1, x)?, 0) };
        let near = b.add(b.mul(b.mul(b.sub(b.mul(&x, a + 2.0)?, a + 3.0)?, &x)?, &x)?, 1)?;
        let to_edge = b.max(b.sub(2, &x)?, 0)?;
        let far = b.mul(b.mul(b.sub(&x, 1)?, a)?, b.mul(&to_edge, &to_edge)?)?;
        b.select(&b.le(&x, 1)?, near, far)
    }

    /// The taps around positions that have the result's rank.
    pub fn taps(self, b: &Builder, position: &Position) -> Result<Taps> {
        self.stretched_taps(b, position, &self.radius().into(), None)
    }

    /// `reach` taps on each side, with distances multiplied by `scale`.
    pub fn stretched_taps(self, b: &Builder, position: &Position, reach: &Dim, scale: Option<&View>) -> Result<Taps> {
        let (Position { whole, fraction }, count) = (position, reach * 2);
        let step = b.sub(numbering(b, whole.dtype(), &count, whole.rank()), reach - 1)?;
        let distance = b.sub(b.cast(&step, fraction.dtype()), fraction)?;
        let distance = scale.map_or(Ok(distance.clone()), |scale| b.mul(&distance, scale))?;
        Ok(Taps { count, index: b.add(whole, step)?, weight: Some(self.weight(b, &distance)?), counts: None })
    }
}

impl Taps {
    /// Leaves out those beyond an axis of `size`.
    pub fn inside(self, b: &Builder, size: &Dim) -> Result<Taps> {
        Ok(Taps { counts: Some(is_inside(b, &self.index, size)?), ..self })
    }
}

/// A tensor of `shape` that reduces, over every combination of taps, the source's elements times their weights.
///
/// With a source of the result's rank, the result keeps its order in memory.
pub(super) fn blend(b: &Builder, reduction: Reduction, x: &View, shape: &[Dim], axes: Vec<Along>) -> Result<View> {
    let many = |along: &Along| if let Along::Many(taps) = along { Some(taps.clone()) } else { None };
    let all: Vec<Taps> = axes.iter().filter_map(many).collect();
    let counts: Vec<Dim> = all.iter().map(|taps| taps.count.clone()).collect();
    // Each set of taps gets a leading axis of its own.
    let place = |view: &View, set: usize| (set + 1..all.len()).fold(view.clone(), |view, _| b.unsqueeze(&view, 1));
    let (mut coordinates, mut sets) = (Vec::from_iter((0..all.len()).map(Coordinate::Axis)), 0..);
    coordinates.extend(axes.into_iter().map(|along| match along {
        Along::One(Coordinate::Axis(axis)) => Coordinate::Axis(all.len() + axis),
        Along::One(index) => index,
        Along::Many(taps) => Coordinate::Index(place(&taps.index, sets.next().expect("it is endless"))),
    }));
    let source = b.expand(x, &[&counts, x.shape()].concat())?;
    let mut terms = b.widen(&b.take(&source, &[&counts, shape].concat(), &coordinates)?);
    for (set, weight) in all.iter().enumerate().filter_map(|(set, taps)| Some((set, taps.weight.as_ref()?))) {
        terms = b.mul(b.cast(&terms, weight.dtype()), place(weight, set))?;
    }
    let nothing = b.literal(terms.dtype(), &[], vec![reduction.identity(terms.dtype())]);
    for (set, counts) in all.iter().enumerate().filter_map(|(set, taps)| Some((set, taps.counts.as_ref()?))) {
        terms = b.select(&place(counts, set), terms, &nothing)?;
    }
    let tap_axes = Vec::from_iter(0..all.len());
    b.squeeze(&b.reduce(reduction, &terms, &tap_axes)?, &tap_axes)
}

/// Axes that keep their indices.
pub(super) fn unchanged(axes: std::ops::Range<usize>) -> Vec<Along> {
    axes.map(|axis| Along::One(Coordinate::Axis(axis))).collect()
}
