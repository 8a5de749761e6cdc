//! A weight's layout on the GPU.

use crate::ops::{Arrangement, MatrixAxes};
use crate::primitive::Layout;
use crate::symbolic::Dim;
use crate::{DType, HostTensor};

/// Lines of a packed matrix start at multiples of this many elements, so that kernels can load 16 bytes at once.
const PITCH_ALIGNMENT: usize = 8;

/// A layout as lines of a matrix, each padded with zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The weight's own, or that with some axes split.
    shape: Vec<usize>,
    /// The axes that number the lines, and those that run along one, each outermost first.
    across: Vec<usize>,
    along: Vec<usize>,
    reversed: Vec<usize>,
    pub lines: usize,
    /// Elements from one line to the next.
    pub pitch: usize,
}

impl Packing {
    pub(super) fn new(arrangement: Arrangement, sums_innermost: bool) -> Packing {
        let Arrangement { shape, reversed, axes: MatrixAxes { summed, kept } } = arrangement;
        let (across, along) = if sums_innermost { (kept, summed) } else { (summed, kept) };
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let (lines, pitch) = (count(&across), count(&along).next_multiple_of(PITCH_ALIGNMENT));
        Packing { shape, across, along, reversed, lines, pitch }
    }

    /// Whether the weight's bytes are packed as they are.
    pub fn changes_nothing(&self) -> bool {
        let axes = self.across.iter().chain(&self.along).filter(|&&axis| self.shape[axis] > 1);
        axes.is_sorted() && self.reversed.is_empty() && self.lines * self.pitch == self.shape.iter().product()
    }

    /// The row-major position of each line's first element, and how far from there each of a line's elements is.
    pub fn positions(&self) -> [Vec<usize>; 2] {
        let extend = |positions: Vec<usize>, &axis: &usize| {
            let (size, stride) = (self.shape[axis], self.shape[axis + 1..].iter().product::<usize>());
            let is_reversed = self.reversed.contains(&axis);
            let steps = (0..size).map(move |index| stride * if is_reversed { size - 1 - index } else { index });
            positions.iter().flat_map(|start| steps.clone().map(move |step| start + step)).collect()
        };
        [&self.across, &self.along].map(|axes| axes.iter().fold(vec![0], extend))
    }

    /// As int32, for bytes less their middle, if the lines are the weight's outermost axis or its innermost.
    pub(super) fn line_totals(&self, weight: &HostTensor) -> Option<HostTensor> {
        let is_outermost = self.across == [0];
        (weight.count() > 0 && self.reversed.is_empty()).then_some(())?;
        (is_outermost || self.across == [self.shape.len() - 1]).then_some(())?;
        let (weight, lines, flip) = (weight.clone(), self.lines, weight.dtype().middle_byte());
        let add = move |total: i32, byte: &u8| total.wrapping_add(i32::from((byte ^ flip) as i8));
        Some(HostTensor::deferred(DType::I32, vec![lines], move || {
            let (bytes, mut totals) = (weight.data(), vec![0; lines]);
            if is_outermost {
                totals = bytes.chunks(bytes.len() / lines).map(|line| line.iter().fold(0, add)).collect();
            } else {
                for row in bytes.chunks(lines) {
                    totals.iter_mut().zip(row).for_each(|(total, byte)| *total = add(*total, byte));
                }
            }
            Vec::from_iter(totals.into_iter().flat_map(i32::to_le_bytes)).into()
        }))
    }

    pub(super) fn layout(&self) -> Layout {
        let shape = dims(&self.shape);
        let (lines, within) = (Layout::ordered(&shape, &self.across), Layout::ordered(&shape, &self.along));
        let strides = lines.strides.iter().zip(within.strides).map(|(line, step)| line * self.pitch as i64 + step);
        let (mut strides, mut offset): (Vec<Dim>, _) = (strides.collect(), Dim::ZERO);
        for &axis in &self.reversed {
            offset = offset + (&shape[axis] - 1) * &strides[axis];
            strides[axis] = -&strides[axis];
        }
        Layout::new(shape, strides, offset)
    }
}

pub(super) fn dims(shape: &[usize]) -> Vec<Dim> {
    shape.iter().map(|&size| Dim::from(size as i64)).collect()
}
