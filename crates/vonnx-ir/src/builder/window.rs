//! Sliding windows, for convolution and pooling.

use super::{Builder, Operand, Result};
use crate::primitive::{Layout, View};
use crate::symbolic::Dim;

/// How a window slides along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: Dim,
    pub stride: i64,
    pub dilation: i64,
    /// How far before the axis the first window starts.
    pub before: Dim,
    /// How many positions it takes.
    pub count: Dim,
}

impl Window {
    /// How many elements lie from a window's first to its last.
    pub fn span(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    /// How many lie from the first window's first to the last one's last.
    pub fn reach(&self) -> Dim {
        (&self.count - 1) * self.stride + self.span()
    }
}

impl Builder<'_> {
    /// Slides windows along the last axes of `x`, which is `fill` outside its bounds.
    ///
    /// Those axes come to count positions, and new axes after them run within a window.
    pub fn windows(&self, x: &View, windows: &[Window], fill: impl Operand) -> Result<View> {
        let first = x.rank() - windows.len();
        let mut amounts = vec![[Dim::ZERO, Dim::ZERO]; first];
        for (window, size) in windows.iter().zip(&x.shape()[first..]) {
            ensure!(window.stride > 0 && window.dilation > 0, "strides and dilations must be positive");
            let after = window.reach() - &window.before - size;
            let is_inside = (-&after).is_never_negative();
            amounts.push([window.before.clone(), if is_inside { Dim::ZERO } else { after }]);
        }
        let mut shape = x.shape()[..first].to_vec();
        shape.extend(windows.iter().map(|window| window.count.clone()));
        shape.extend(windows.iter().map(|window| window.size.clone()));
        self.check_shape(&shape)?;
        if shape[first..].iter().any(|size| self.equal(size, 0)) {
            return self.full(x.dtype, &shape, fill);
        }
        let padded = self.pad(x, &amounts, fill)?;
        let (kept, sliding) = padded.layout.strides.split_at(first);
        let mut strides = kept.to_vec();
        strides.extend(windows.iter().zip(sliding).map(|(window, stride)| stride * window.stride));
        strides.extend(windows.iter().zip(sliding).map(|(window, stride)| stride * window.dilation));
        Ok(padded.with_layout(Layout::new(shape, strides, padded.layout.offset.clone())))
    }
}
