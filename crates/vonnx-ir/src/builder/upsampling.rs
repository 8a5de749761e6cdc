//! Nearest upsampling, which a convolution does as it reads.

use super::{Builder, Window};
use crate::primitive::{Layout, View};
use crate::symbolic::Dim;

/// A kernel counts coordinates in fractions of a pixel, and in 32 bits.
const MOST_FRACTIONS: i64 = 1 << 30;

impl Builder<'_> {
    /// Declares that along each axis, index `i` of `result` has what `source` has at `i * old size / new size`.
    pub fn note_upsampling(&self, source: &View, result: &View) {
        self.upsamplings.borrow_mut().insert(result.id, [source.clone(), result.clone()]);
    }

    /// The smaller images that `[batch, channels, height, width]` is upsampled from, if a convolution can read those.
    pub(super) fn smaller_images(&self, x: &View, windows: [&Window; 2]) -> Option<View> {
        let source = self.before_upsampling(x).filter(|source| source.shape()[..2] == x.shape()[..2])?;
        let is_in_range = |axis: usize| {
            let (old, new, window) = (&source.shape()[2 + axis], &x.shape()[2 + axis], windows[axis]);
            let reach = &window.count * window.stride + &window.size * window.dilation + &window.before + new;
            new.exact_div(old).is_some() || self.at_most(reach * old, MOST_FRACTIONS)
        };
        (is_in_range(0) && is_in_range(1)).then_some(source)
    }

    /// It looks past conversions, and keeps the order of the axes of `x`.
    fn before_upsampling(&self, x: &View) -> Option<View> {
        let Some([source, result]) = self.upsamplings.borrow().get(&x.id).cloned() else {
            return Some(self.cast(&self.before_upsampling(&self.before_conversion(x)?)?, x.dtype));
        };
        let original = |(size, stride): (&Dim, &Dim)| {
            let is_same = |axis: &usize| result.shape()[*axis] == *size && result.layout.strides[*axis] == *stride;
            let axis = (0..result.rank()).find(is_same);
            let found = axis.map(|axis| (source.shape()[axis].clone(), source.layout.strides[axis].clone()));
            if *size == 1 { Some((Dim::ONE, Dim::ZERO)) } else { found }
        };
        let (shape, strides) = x.shape().iter().zip(&x.layout.strides).map(original).collect::<Option<_>>()?;
        let is_whole = x.layout.offset == result.layout.offset && x.count() == result.count();
        is_whole.then(|| source.with_layout(Layout::new(shape, strides, source.layout.offset.clone())))
    }
}
