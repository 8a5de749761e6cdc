//! Linear interpolation of floats, without antialiasing.

use super::mapping::Axis;
use super::{Options, float_for};
use crate::builder::Coordinate;
use crate::ops::prelude::*;
use crate::ops::taps::Position;

/// From this factor on, and this many results, a first pass along the rows costs less than it saves.
const LEAST_SEPARATED_FACTOR: i64 = 4;
const FEWEST_SEPARATED_RESULTS: i64 = 1 << 20;

pub(super) fn interpolate(b: &Builder, x: &View, axes: &[Axis], options: &Options) -> Result<View> {
    match axes {
        [down, _] if gains_by_two_passes(b, x, axes) => {
            let widened = b.row_major(&from_corners(b, x, &axes[1..], options)?);
            from_corners(b, &b.unary(Function::Store, &widened), std::slice::from_ref(down), options)
        }
        _ => from_corners(b, x, axes, options),
    }
}

/// Whether corners would be gathered one by one, as those of a segmenter's classes are. A second pass loads whole rows.
/// Both ways give the same numbers, so the sizes of the first run may choose.
fn gains_by_two_passes(b: &Builder, x: &View, axes: &[Axis]) -> bool {
    let is_resized = |index: usize| axes.iter().any(|axis| axis.index == index);
    let loads_quads = |index: usize| x.layout().strides[index] == 1 && b.hint(&x.shape()[index]) % 4 == 0;
    let mut shape = b.hints(x.shape());
    axes.iter().for_each(|axis| shape[axis.index] = b.hint(&axis.new));
    axes[1].index == x.rank() - 1
        && b.hint(&axes[0].new) / LEAST_SEPARATED_FACTOR >= b.hint(&axes[0].old)
        && shape.into_iter().fold(1, i64::saturating_mul) >= FEWEST_SEPARATED_RESULTS
        && !(0..x.rank()).any(|index| !is_resized(index) && loads_quads(index))
}

/// A sum of gathers, which its reader can compute in its own order, as it could no reduction.
fn from_corners(b: &Builder, x: &View, axes: &[Axis], options: &Options) -> Result<View> {
    let (mut shape, mut corners) = (x.shape().to_vec(), vec![Vec::from_iter((0..x.rank()).map(Coordinate::Axis))]);
    let mut fractions = Vec::new();
    for axis in axes {
        let Position { whole, fraction } = axis.positions(b, options, x.rank(), float_for(x))?;
        let sides = [whole.clone(), b.add(whole, 1)?];
        let at = |corner: &Vec<Coordinate>, index: &View| {
            let mut corner = corner.clone();
            corner[axis.index] = Coordinate::Index(index.clone());
            corner
        };
        corners = corners.iter().flat_map(|corner| sides.each_ref().map(|index| at(corner, index))).collect();
        shape[axis.index] = axis.new.clone();
        fractions.push(fraction);
    }
    let gather = |corner: &Vec<Coordinate>| Ok(b.cast(&b.widen(&b.take(x, &shape, corner)?), float_for(x)));
    let mut values: Vec<View> = corners.iter().map(gather).collect::<Result<_>>()?;
    for fraction in fractions.iter().rev() {
        let mix = |pair: &[View]| b.add(b.mul(&pair[0], b.sub(1, fraction)?)?, b.mul(&pair[1], fraction)?);
        values = values.chunks(2).map(mix).collect::<Result<_>>()?;
    }
    Ok(values.remove(0))
}
