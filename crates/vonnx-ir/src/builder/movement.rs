//! Operations that rearrange elements.

use super::fold::{MAX_FOLDED, positions};
use super::{Builder, Coordinate, Result};
use crate::primitive::{Function, Layout, Op, View};
use crate::symbolic::{Dim, product};

impl Builder<'_> {
    /// The shape that all of these broadcast to, as in NumPy.
    pub fn broadcast_shape(&self, shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
        let mut result = vec![Dim::ONE; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for shape in shapes {
            for (merged, size) in result.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, size)| **size != 1) {
                if *merged == 1 {
                    *merged = size.clone();
                } else if self.equal(&*merged, size) {
                    // The simpler form gives simpler indices.
                    *merged = size.min(merged).clone();
                } else if self.hint(merged) == 1 && self.equal(&*merged, 1) {
                    *merged = size.clone();
                } else if !self.equal(size, 1) {
                    let shapes: Vec<_> = shapes.iter().map(|shape| format!("{:?}", self.hints(shape))).collect();
                    bail!("the shapes {} do not broadcast", shapes.join(" and "));
                }
            }
        }
        Ok(result)
    }

    /// Repeats `x` along new leading axes and along those of size 1.
    pub fn expand(&self, x: &View, shape: &[Dim]) -> Result<View> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        self.check_shape(shape)?;
        let mut fits = x.rank() <= shape.len();
        let mut strides = vec![Dim::ZERO; shape.len()];
        for (axis, target) in (0..x.rank()).rev().zip((0..shape.len()).rev()) {
            let size = &x.shape()[axis];
            if *size != 1 && self.equal(size, &shape[target]) {
                strides[target] = x.layout.strides[axis].clone();
            } else {
                fits &= self.equal(size, 1);
            }
        }
        ensure!(fits, "the shape {:?} does not broadcast to {:?}", self.hints(x.shape()), self.hints(shape));
        Ok(x.with_layout(Layout::new(shape.to_vec(), strides, x.layout.offset.clone())))
    }

    pub fn reshape(&self, x: &View, shape: &[Dim]) -> Result<View> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        self.check_shape(shape)?;
        let fits = self.equal(x.count(), product(shape));
        ensure!(fits, "a tensor of shape {:?} cannot take the shape {:?}", self.hints(x.shape()), self.hints(shape));
        // Only for an empty tensor do equal counts not mean that the axes line up. Its strides and rows do not carry over.
        let count = x.count();
        if (count == 0 || count != product(shape)) && self.equal(count, 0) {
            return self.full(x.dtype, shape, 0);
        }
        Ok(match (x.layout.reshape(shape), self.copied_from(x)) {
            // Exporters merge axes, which may take a copy, only to part them again, which makes it needless.
            (Some(_), Some(original)) if x.layout.is_dense() && original.shape() == shape => original,
            (Some(layout), Some(original)) if !x.layout.is_dense() => {
                layout.through(&original.layout).map_or(x.with_layout(layout), |layout| original.with_layout(layout))
            }
            (Some(layout), _) => x.with_layout(layout),
            (None, _) => {
                let copy = self.row_major(x);
                copy.with_layout(copy.layout.reshape(shape).expect("one run takes any shape"))
            }
        })
    }

    /// If `x` looks into a row-major copy of a tensor, that tensor.
    pub fn copied_from(&self, x: &View) -> Option<View> {
        match &self.primitives.borrow()[x.id.0].op {
            Op::Map(Function::Copy, source) if source[0].dtype == x.dtype => Some(source[0].clone()),
            _ => None,
        }
    }

    /// If `x` is only another float type's elements converted, the same view of those.
    pub(super) fn before_conversion(&self, x: &View) -> Option<View> {
        let Op::Map(Function::Copy | Function::Cast, source) = &self.primitives.borrow()[x.id.0].op else {
            return None;
        };
        let converts = source[0].dtype.is_float() && x.dtype.is_float() && source[0].layout.is_dense();
        converts.then(|| source[0].with_layout(x.layout.clone()))
    }

    /// `x` as a vector.
    pub fn flatten(&self, x: &View) -> Result<View> {
        self.reshape(x, &[x.count()])
    }

    /// A tensor of one element, with rank 0.
    pub fn scalar(&self, x: &View) -> Result<View> {
        ensure!(self.equal(x.count(), 1), "expected one element, but got the shape {:?}", self.hints(x.shape()));
        Ok(x.select(&[]))
    }

    /// The same tensor with at most one run. The copy costs nothing where it is fused into its reader.
    pub fn row_major(&self, x: &View) -> View {
        if x.layout.is_dense() {
            return x.clone();
        }
        match self.elements(x) {
            Some(elements) => self.literal(x.dtype, x.shape(), elements),
            None => self.push_dense(Op::Map(Function::Copy, vec![x.clone()]), x.dtype, x.shape()),
        }
    }

    pub fn permute(&self, x: &View, axes: &[usize]) -> Result<View> {
        let is_permutation = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
        ensure!(is_permutation, "{axes:?} is not an order of {} axes", x.rank());
        Ok(x.select(axes))
    }

    /// Takes out the axis `from` and puts it back so that it is the axis `to`.
    pub fn move_axis(&self, x: &View, from: usize, to: usize) -> View {
        let mut axes: Vec<usize> = (0..x.rank()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        x.select(&axes)
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&self, x: &View, axis: usize) -> View {
        let mut result = x.clone();
        result.layout.shape.insert(axis, Dim::ONE);
        result.layout.strides.insert(axis, Dim::ZERO);
        result
    }

    /// Removes axes of size 1.
    pub fn squeeze(&self, x: &View, axes: &[usize]) -> Result<View> {
        for &axis in axes {
            ensure!(self.equal(&x.shape()[axis], 1), "axis {axis} of {:?} is not of size 1", self.hints(x.shape()));
        }
        Ok(x.select(&(0..x.rank()).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>()))
    }

    /// `x` with axes of size 1 around it, so that its first axis is `axis` of `rank`.
    pub fn along(&self, x: &View, axis: usize, rank: usize) -> View {
        let leading = (0..axis).fold(x.clone(), |view, _| self.unsqueeze(&view, 0));
        (leading.rank()..rank).fold(leading, |view, end| self.unsqueeze(&view, end))
    }

    /// `length` elements of an axis, from `start` on and `step` apart.
    pub fn slice(&self, x: &View, axis: usize, start: &Dim, length: &Dim, step: i64) -> Result<View> {
        let size = &x.shape()[axis];
        let last = start + (length - 1) * step;
        let (low, high) = if step > 0 { (start, &last) } else { (&last, start) };
        let (hinted_empty, mut layout) = (self.hint(length) == 0 && step != 1, x.layout.clone());
        let inside = !hinted_empty && self.at_most(0, length) && self.at_most(0, low) && self.below(high, size);
        if !inside {
            let [start, count, size] = [start, length, size].map(|dim| self.hint(dim));
            ensure!(self.equal(length, 0), "{count} elements from {start} on do not fit an axis of size {size}");
            layout.shape[axis] = Dim::ZERO;
            return self.full(x.dtype, &layout.shape, 0);
        }
        layout.offset = layout.offset + start * &layout.strides[axis];
        layout.strides[axis] = &layout.strides[axis] * step;
        layout.shape[axis] = length.clone();
        Ok(x.with_layout(Layout::new(layout.shape, layout.strides, layout.offset)))
    }

    /// Cuts an axis into consecutive parts, whose sizes must add up to its own.
    pub fn split(&self, x: &View, axis: usize, sizes: &[Dim]) -> Result<Vec<View>> {
        let total = sizes.iter().fold(Dim::ZERO, |total, size| total + size);
        let size = &x.shape()[axis];
        ensure!(self.equal(total, size), "the sizes {:?} do not add up to {}", self.hints(sizes), self.hint(size));
        let mut end = Dim::ZERO;
        let part = |length: &Dim| {
            end = &end + length;
            self.slice(x, axis, &(&end - length), length, 1)
        };
        sizes.iter().map(part).collect()
    }

    pub fn concat(&self, parts: &[View], axis: usize) -> Result<View> {
        let Some(first) = parts.first() else { bail!("there is nothing to join") };
        let mut shape = first.shape().to_vec();
        shape[axis] = Dim::ZERO;
        for part in parts {
            let agrees = |other: usize| other == axis || self.equal(&part.shape()[other], &shape[other]);
            if part.dtype != first.dtype || part.rank() != first.rank() || !(0..part.rank()).all(agrees) {
                let [a, b] = [first, part].map(|view| format!("{} {:?}", view.dtype, self.hints(view.shape())));
                bail!("{a} and {b} cannot be joined along axis {axis}");
            }
            shape[axis] = &shape[axis] + &part.shape()[axis];
        }
        self.check_shape(&shape)?;
        let parts: Vec<View> = parts.iter().filter(|part| part.shape()[axis] != 0).cloned().collect();
        match &parts[..] {
            [] => return Ok(first.clone()),
            [only] => return Ok(only.clone()),
            _ => {}
        }
        if let [tail, head] = &parts[..]
            && let Some(source) = self.before_roll(tail, head, axis)
        {
            return self.roll(&source, axis, &head.shape()[axis]);
        }

        // A given tensor, such as a cache, keeps its order, as the result is likely to be an output.
        let given = parts.iter().find(|part| matches!(self.primitives.borrow()[part.id.0].op, Op::Input(_)));
        let order = self.memory_order(given.unwrap_or(self.dominant(&parts)));
        let whole = Layout::ordered(&shape, &order);
        let mut start = Dim::ZERO;
        let place = |part: &View| {
            let place = Layout::new(part.shape().to_vec(), whole.strides.clone(), &start * &whole.strides[axis]);
            start = &start + &part.shape()[axis];
            (part.select(&order), place.select(&order))
        };
        let mut placed: Vec<(View, Layout)> = parts.iter().map(place).collect();
        let newest = (0..placed.len()).max_by_key(|&index| placed[index].0.id).unwrap_or(0);
        placed.swap(0, newest);
        let op = self.fold_assembly(&placed, &whole).unwrap_or(Op::Assemble(placed));
        Ok(self.push(op, first.dtype, whole.count(), whole))
    }

    /// The tensor that was cut into these two. Along the innermost axis a copy is faster than a roll, as it moves runs.
    fn before_roll(&self, tail: &View, head: &View, axis: usize) -> Option<View> {
        let stride = [head, tail].map(|part| &part.layout.strides[axis]).into_iter().find(|stride| **stride != 0)?;
        let widened = |part: &View| {
            let mut layout = part.layout.clone();
            (layout.shape[axis], layout.strides[axis]) = (&head.shape()[axis] + &tail.shape()[axis], stride.clone());
            layout
        };
        let (whole, rest) = (widened(head), widened(tail));
        let steps_alike = |part: &View| part.shape()[axis] == 1 || part.layout.strides[axis] == *stride;
        let follows = rest == Layout { offset: &whole.offset + &head.shape()[axis] * stride, ..whole.clone() };
        let is_cut = tail.id == head.id && follows && steps_alike(head) && steps_alike(tail);
        (is_cut && *stride != 1).then(|| head.with_layout(whole))
    }

    /// Starts an axis at `first`, and goes round. Unlike an assembly, this can be computed inside its reader.
    fn roll(&self, x: &View, axis: usize, first: &Dim) -> Result<View> {
        let (index, size) = (self.add(self.coordinate(x.shape(), axis), first)?, &x.shape()[axis]);
        let mut coordinates = Vec::from_iter((0..x.rank()).map(Coordinate::Axis));
        coordinates[axis] = Coordinate::Index(self.select(&self.lt(&index, size)?, &index, self.sub(&index, size)?)?);
        self.take(x, x.shape(), &coordinates)
    }

    fn fold_assembly(&self, parts: &[(View, Layout)], whole: &Layout) -> Option<Op> {
        let count = whole.count().fixed().filter(|&count| count <= MAX_FOLDED)?;
        let mut elements = vec![None; count as usize];
        for (part, place) in parts {
            for (element, position) in self.elements(part)?.into_iter().zip(positions(place, MAX_FOLDED)?) {
                elements[position] = Some(element);
            }
        }
        elements.into_iter().collect::<Option<_>>().map(Op::Literal)
    }
}
