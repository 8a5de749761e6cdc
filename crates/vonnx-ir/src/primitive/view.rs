//! Strided views, which make reshaping, slicing, transposing and broadcasting free.

use super::PrimitiveId;
use crate::DType;
use crate::symbolic::{Dim, product};

/// Where each element of a tensor lies in a flat run. An axis of size 1 has stride 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Vec<Dim>,
    pub strides: Vec<Dim>,
    pub offset: Dim,
}

/// A tensor: some elements of a primitive's result. Only the builder makes these, and it keeps them in bounds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub(crate) id: PrimitiveId,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl Layout {
    pub(crate) fn new(shape: Vec<Dim>, mut strides: Vec<Dim>, offset: Dim) -> Layout {
        strides.iter_mut().zip(&shape).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = Dim::ZERO);
        Layout { shape, strides, offset }
    }

    pub fn row_major(shape: &[Dim]) -> Layout {
        Layout::ordered(shape, &Vec::from_iter(0..shape.len()))
    }

    /// Dense over the axes of `order`, outermost first, and broadcast along the others.
    pub(crate) fn ordered(shape: &[Dim], order: &[usize]) -> Layout {
        let (mut strides, mut stride) = (vec![Dim::ZERO; shape.len()], Dim::ONE);
        for &axis in order.iter().rev() {
            strides[axis] = stride.clone();
            stride = stride * &shape[axis];
        }
        Layout::new(shape.to_vec(), strides, Dim::ZERO)
    }

    pub fn count(&self) -> Dim {
        product(&self.shape)
    }

    /// The size and stride of the fewest axes that visit the same elements in the same order, outermost first.
    pub fn runs(&self) -> Vec<(Dim, Dim)> {
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (size, stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (&outer.0 * size, stride.clone()),
                _ => runs.push((size.clone(), stride.clone())),
            }
        }
        runs
    }

    /// Whether each element's place is its row-major position.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && self.runs().iter().enumerate().all(|(index, (_, stride))| index == 0 && *stride == 1)
    }

    /// The pitch, if it is rows of so many columns that each start on a multiple of 8 elements.
    pub fn pitch_of_rows(&self, columns: &Dim) -> Option<i64> {
        let pitch = match &self.runs()[..] {
            [(_, pitch), (width, step)] if width == columns && *step == 1 => pitch.fixed()?,
            [(_, step)] if *step == 1 => columns.fixed()?,
            _ => return None,
        };
        let is_aligned = pitch % 8 == 0 && self.offset.exact_div(&8.into()).is_some();
        (is_aligned && columns.fixed()? > 0 && pitch < 1 << 30).then_some(pitch)
    }

    /// The given axes in the given order. Those left out are held at their first index.
    pub(crate) fn select(&self, axes: &[usize]) -> Layout {
        let pick = |dims: &[Dim]| axes.iter().map(|&axis| dims[axis].clone()).collect();
        Layout { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset.clone() }
    }

    /// The same elements in another shape of the same count, if strides can express that.
    pub(crate) fn reshape(&self, shape: &[Dim]) -> Option<Layout> {
        let mut runs = self.runs();
        let mut strides = vec![Dim::ZERO; shape.len()];
        let (mut left, mut stride) = runs.pop().unwrap_or((Dim::ONE, Dim::ZERO));
        for (axis, size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            if left == 1
                && let Some(run) = runs.pop()
            {
                (left, stride) = run;
            }
            // The counts are equal, so whatever is left fits the outermost run.
            if !runs.is_empty() {
                left = left.exact_div(size)?;
            }
            strides[axis] = stride.clone();
            stride = stride * size;
        }
        Some(Layout::new(shape.to_vec(), strides, self.offset.clone()))
    }

    /// Where its elements lie if what it indexes are the row-major positions of `inner`, if strides can express that.
    pub(crate) fn through(&self, inner: &Layout) -> Option<Layout> {
        let runs = inner.runs();
        let spacing = |run: usize| product(runs[run + 1..].iter().map(|(size, _)| size));
        let mut room: Vec<Dim> = runs.iter().map(|(size, _)| size - 1).collect();
        let mut strides = Vec::new();
        for (size, stride) in self.shape.iter().zip(&self.strides) {
            let (run, steps) = (0..runs.len()).find_map(|run| Some((run, stride.exact_div(&spacing(run))?)))?;
            room[run] = &room[run] - (size - 1) * &steps;
            strides.push(steps.is_never_negative().then(|| steps * &runs[run].1)?);
        }
        let fits = self.offset == 0 && room.iter().all(Dim::is_never_negative);
        fits.then(|| Layout::new(self.shape.clone(), strides, inner.offset.clone()))
    }
}

impl View {
    pub fn id(&self) -> PrimitiveId {
        self.id
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn shape(&self) -> &[Dim] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn count(&self) -> Dim {
        self.layout.count()
    }

    pub(crate) fn with_layout(&self, layout: Layout) -> View {
        View { id: self.id, dtype: self.dtype, layout }
    }

    pub(crate) fn select(&self, axes: &[usize]) -> View {
        self.with_layout(self.layout.select(axes))
    }
}
