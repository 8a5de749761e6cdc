//! The part of an assembly's memory that a smaller tensor takes.

use crate::primitive::{Layout, Op, Pick, View};
use crate::symbolic::Dim;

/// Tuned kernels load and store 16 bytes at a time only from a multiple of this many elements on.
const ALIGNMENT: i64 = 8;

/// Some neighbouring columns of a matrix. With a single row, the pitch is 0.
#[derive(Clone, Debug)]
pub(super) struct Band {
    pub rows: Dim,
    pub width: Dim,
    pub pitch: Dim,
    pub offset: Dim,
}

impl Band {
    /// The layout as a band of so many rows, if it is one.
    pub fn of(layout: &Layout, rows: &Dim) -> Option<Band> {
        let width = layout.count().exact_div(rows)?;
        let Layout { strides, offset, .. } = layout.reshape(&[rows.clone(), width.clone()])?;
        (strides[1] == 1 || width == 1).then(|| Band { rows: rows.clone(), width, pitch: strides[0].clone(), offset })
    }

    pub fn layout(&self) -> Layout {
        let shape = vec![self.rows.clone(), self.width.clone()];
        Layout::new(shape, vec![self.pitch.clone(), Dim::ONE], self.offset.clone())
    }

    pub fn is_aligned(&self) -> bool {
        [&self.offset, &self.pitch].iter().all(|size| size.exact_div(&ALIGNMENT.into()).is_some())
    }

    /// Whether `reader` can find this operand of its own once the tensor behind it lies in the band.
    pub fn serves(&self, reader: &Op, operand: &View) -> bool {
        let (takes_strides, mut picks) = match reader {
            Op::Take { source, picks } if source == operand => (true, picks.clone()),
            Op::Product(product) => {
                (product.prologue.is_none() && product.picks.is_none() && product.left.values == *operand, Vec::new())
            }
            Op::Attention(attention) => (attention.bounds.as_ref() != Some(operand), Vec::new()),
            Op::GroupNorm { .. } => (true, Vec::new()),
            Op::Excitation(excitation) => (excitation.source == *operand, Vec::new()),
            other => (is_generated(other), Vec::new()),
        };
        takes_strides && self.locate(&operand.layout, &mut picks, is_generated(reader)).is_some()
    }

    /// Where the elements that a layout takes from a dense tensor are once that lies in the band. `picks` move along.
    /// With `may_split`, only their order is kept, and not their shape.
    pub fn locate(&self, layout: &Layout, picks: &mut [Pick], may_split: bool) -> Option<Layout> {
        if self.rows == 1 || self.width == self.pitch {
            return Some(Layout { offset: &layout.offset + &self.offset, ..layout.clone() });
        }
        let width = Dim::from(self.width.fixed()?);
        let mut axes: Vec<(Dim, Dim)> = Vec::new();
        for (size, stride) in layout.shape.iter().zip(&layout.strides) {
            match size.exact_div(&width).filter(|_| may_split && *stride == 1) {
                Some(rows) => axes.extend([(rows, width.clone()), (width.clone(), Dim::ONE)]),
                None => axes.push((size.clone(), stride.clone())),
            }
        }
        let row = layout.offset.floor_div(&width);
        let column = Dim::from((&layout.offset - &row * &width).fixed()?);
        let mut room = &width - 1 - &column;
        let mut moved = |size: &Dim, stride: &Dim| match stride.exact_div(&width) {
            Some(rows) => Some(rows * &self.pitch),
            None => {
                room = &room - (size - 1) * stride;
                stride.is_never_negative().then(|| stride.clone())
            }
        };
        let strides = axes.iter().map(|(size, stride)| moved(size, stride)).collect::<Option<_>>()?;
        for pick in picks {
            pick.stride = moved(&pick.extent, &pick.stride)?;
        }
        let shape = axes.into_iter().map(|(size, _)| size).collect();
        room.is_never_negative().then(|| Layout::new(shape, strides, row * &self.pitch + column + &self.offset))
    }
}

/// Generated code reads its operands by row-major position, whatever their shapes.
pub(super) fn is_generated(op: &Op) -> bool {
    matches!(op, Op::Map(..) | Op::Take { .. } | Op::Reduce { .. } | Op::Assemble(_))
}
