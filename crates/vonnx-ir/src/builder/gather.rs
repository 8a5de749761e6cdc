//! Reads at positions that data decides.

use super::fold::{MAX_FOLDED, positions};
use super::{Builder, Operand, Result};
use crate::DType;
use crate::primitive::{Element, Layout, Op, Pick, View};
use crate::symbolic::{Dim, product};

/// How [`Builder::take`] finds the index along one axis of its source.
#[derive(Clone, Debug)]
pub enum Coordinate {
    /// The result's own index along this axis of the result.
    Axis(usize),
    /// Integers that broadcast to the result's shape. They are clamped to the axis.
    Index(View),
}

impl Builder<'_> {
    /// A tensor of `shape` whose elements come from `source`, which has one coordinate for each axis.
    ///
    /// No value of an index reads out of bounds. An empty source gives zeros.
    pub fn take(&self, source: &View, shape: &[Dim], coordinates: &[Coordinate]) -> Result<View> {
        assert_eq!(coordinates.len(), source.rank(), "each axis of the source has a coordinate");
        self.check_shape(shape)?;
        let (mut strides, mut picks) = (vec![Dim::ZERO; shape.len()], Vec::new());
        for (coordinate, (size, stride)) in coordinates.iter().zip(source.shape().iter().zip(&source.layout.strides)) {
            match coordinate {
                Coordinate::Axis(axis) => {
                    let [wanted, given] = [shape, source.shape()].map(|shape| self.hints(shape));
                    ensure!(self.at_most(&shape[*axis], size), "the shape {wanted:?} reaches beyond {given:?}");
                    strides[*axis] = &strides[*axis] + stride;
                }
                Coordinate::Index(_) if self.is_empty_alone(size, &product(shape)) => {
                    return self.full(source.dtype, shape, 0);
                }
                Coordinate::Index(index) => {
                    ensure!(index.dtype.is_integer(), "indices must be integers, but are {}", index.dtype);
                    let index = self.cast(index, if index.dtype == DType::I32 { DType::I32 } else { DType::I64 });
                    picks.push(Pick {
                        index: self.expand(&index, shape)?,
                        extent: size.clone(),
                        stride: stride.clone(),
                    });
                }
            }
        }
        let base = source.with_layout(Layout::new(shape.to_vec(), strides, source.layout.offset.clone()));
        if picks.is_empty() {
            return Ok(base);
        }
        if let Some(elements) = self.fold_take(&base, &picks) {
            return Ok(self.literal(source.dtype, shape, elements));
        }
        let order = if shape.len() == source.rank() { self.memory_order(source) } else { (0..shape.len()).collect() };
        picks.iter_mut().for_each(|pick| pick.index = pick.index.select(&order));
        let layout = Layout::ordered(shape, &order);
        Ok(self.push(Op::Take { source: base.select(&order), picks }, source.dtype, layout.count(), layout))
    }

    /// Replaces an axis of `source` with the axes of `indices`, which are clamped.
    pub fn take_along(&self, source: &View, axis: usize, indices: &View) -> Result<View> {
        let shape = [&source.shape()[..axis], indices.shape(), &source.shape()[axis + 1..]].concat();
        let coordinate = |other: usize| match other.cmp(&axis) {
            std::cmp::Ordering::Less => Coordinate::Axis(other),
            std::cmp::Ordering::Equal => Coordinate::Index(self.along(indices, axis, shape.len())),
            std::cmp::Ordering::Greater => Coordinate::Axis(other + indices.rank() - 1),
        };
        self.take(source, &shape, &(0..source.rank()).map(coordinate).collect::<Vec<_>>())
    }

    /// ONNX's indices into an axis: negative ones count from the end, and one out of range fails the run.
    pub fn checked_indices(&self, indices: &View, size: &Dim) -> Result<View> {
        ensure!(indices.dtype.is_integer(), "indices must be integers, but are {}", indices.dtype);
        ensure!(!self.is_empty_alone(size, &indices.count()), "an index is out of range: the axis is empty");
        let indices = self.cast(indices, DType::I64);
        let wrapped = self.select(&self.lt(&indices, 0)?, self.add(&indices, size)?, &indices)?;
        let valid = self.and(self.le(0, &wrapped)?, self.lt(&wrapped, size)?)?;
        let message = match size.fixed() {
            Some(size) => format!("an index is out of range for an axis of size {size}"),
            None => "an index is out of range for its axis".to_owned(),
        };
        self.check(&wrapped, &valid, &message)
    }

    /// Adds elements before and after each axis, or removes them where an amount is negative.
    pub fn pad(&self, x: &View, amounts: &[[Dim; 2]], value: impl Operand) -> Result<View> {
        let shape: Vec<Dim> = x.shape().iter().zip(amounts).map(|(size, [a, b])| size + a + b).collect();
        let (mut coordinates, mut inside) = (Vec::new(), None);
        for (axis, [before, after]) in amounts.iter().enumerate() {
            if *before == 0 && *after == 0 {
                coordinates.push(Coordinate::Axis(axis));
                continue;
            }
            let mut position = self.coordinate(&shape, axis);
            if [before, after].iter().any(|amount| !self.at_most(-(1 << 29), *amount)) {
                position = self.cast(&position, DType::I64);
            }
            let index = self.sub(position, before)?;
            let within = self.and(self.le(0, &index)?, self.lt(&index, &x.shape()[axis])?)?;
            inside = Some(inside.map_or(Ok(within.clone()), |inside: View| self.and(inside, &within))?);
            coordinates.push(Coordinate::Index(index));
        }
        match inside {
            Some(inside) => self.select(&inside, self.take(x, &shape, &coordinates)?, value),
            None => Ok(x.clone()),
        }
    }

    fn fold_take(&self, base: &View, picks: &[Pick]) -> Option<Vec<Element>> {
        let Op::Literal(source) = self.op(base) else { return None };
        let mut positions = positions(&base.layout, MAX_FOLDED)?;
        for pick in picks {
            for (position, index) in positions.iter_mut().zip(self.elements(&pick.index)?) {
                let index = index.as_dim()?.fixed()?.min(pick.extent.fixed()? - 1).max(0);
                *position = position.checked_add_signed((index * pick.stride.fixed()?) as isize)?;
            }
        }
        Some(positions.into_iter().map(|position| source[position].clone()).collect())
    }
}
