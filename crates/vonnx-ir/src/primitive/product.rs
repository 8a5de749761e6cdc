//! The one description of matrix products and convolutions.

use super::View;
use crate::DType;
use crate::builder::Window;
use crate::format::Format;
use crate::symbolic::Dim;

/// The most rows of a [`Product`] that has a prologue.
pub const FEW_ROWS: i64 = 8;

/// `[b0, b1, m, k]` times `[b0, b1, k, n]`. The schedule adds the epilogue, and the kernels choose a tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub left: Factor,
    /// If present, `left` is images `[batch, height, width, channels]`, and each row is one of their patches.
    pub patches: Option<Box<Patches>>,
    /// What is done to each row before it is multiplied.
    pub prologue: Option<RmsNorm>,
    pub right: Factor,
    /// If present, `right` is the dense columns of several matrices, and each batch picks its own.
    pub picks: Option<Box<Picks>>,
}

/// Which matrix each batch of a product is multiplied by, as in a mixture of experts.
///
/// The left factor is dense `[batches, 1, m, k]`, or else it repeats single rows along its second axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Picks {
    /// Dense int32, one for each batch. A batch whose pick is no matrix is skipped, and its results may be anything.
    pub index: View,
    pub matrices: i64,
    /// Of each matrix, the product takes `columns` columns that are `step` apart, from the `first` on.
    pub first: i64,
    pub step: i64,
    pub columns: Dim,
}

/// One side of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    pub format: Format,
    /// Blocks are dense bytes, `[n, blocks, bytes]`.
    pub values: View,
    /// Of blocks: dense, `[n, blocks]`.
    pub scales: Option<View>,
    /// Of blocks: dense, in the form that the format names. Of integers: they broadcast to the values. In a
    /// [`Product`] the right factor's are `[n]`, and without any, the middle byte is zero. That is always so in the left
    /// factor, where this is only the byte that pads images.
    pub zero_points: Option<View>,
}

/// A two-dimensional convolution, whose result is `[batch, height, width, channels]`. `k` runs over the kernel's rows,
/// its columns, and the channels of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Patches {
    /// The height and width to which the images are first enlarged: index `i` reads `i * old size / new size`.
    pub upsampled_size: Option<[Dim; 2]>,
    pub groups: i64,
    pub out_size: [Dim; 2],
    pub kernel: [Dim; 2],
    pub strides: [i64; 2],
    pub dilations: [i64; 2],
    /// Above and to the left.
    pub pads: [Dim; 2],
    /// If present, the images and the result have a further axis after the batch, along which this slides. `k` then
    /// runs over its taps before the channels.
    pub planes: Option<Window>,
    /// The kernel's last column reads only the first half of the channels, as if the others were zeros.
    pub ends_halfway: bool,
    /// Its four groups all read every channel, and group `2 y + x` has its windows `y` pixels down and `x` across.
    pub is_phased: bool,
    /// What is done to each of the images' elements before it is multiplied.
    pub rectifier: Option<Rectifier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rectifier {
    Relu,
    /// With the bits of its slope: an `f32` between 0 and 1.
    Leaky(u32),
}

/// Divides each row by the root of its mean square plus `epsilon`, and multiplies it by `gain`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RmsNorm {
    /// `[k]`, dense.
    pub gain: View,
    /// The bits of an `f32`.
    pub epsilon: u32,
}

impl Patches {
    /// Whether each is one whole pixel of `images`.
    pub(crate) fn is_pointwise(&self, images: &View) -> bool {
        (self.kernel == [Dim::ONE, Dim::ONE] && self.pads == [Dim::ZERO, Dim::ZERO])
            && (self.strides, self.groups) == ([1, 1], 1)
            && (self.planes.is_none() && self.upsampled_size.is_none())
            && self.out_size == images.shape()[1..3]
    }
}

impl Factor {
    /// An ordinary tensor, if the tuned kernels serve its type.
    pub fn plain(values: &View) -> Option<Factor> {
        Some(Factor { format: Format::plain(values.dtype)?, values: values.clone(), scales: None, zero_points: None })
    }

    pub fn int8(values: &View, zero_points: Option<View>) -> Factor {
        Factor { format: Format::Int8, values: values.clone(), scales: None, zero_points }
    }

    /// The type in which the kernels multiply its numbers.
    pub fn multiplied_as(&self) -> DType {
        let of_scales = || self.scales.as_ref().map(View::dtype);
        self.format.traits().multiplied_as.or_else(of_scales).expect("a format that has no type has scales")
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        [&self.values].into_iter().chain(&self.scales).chain(&self.zero_points)
    }

    fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        [&mut self.values].into_iter().chain(&mut self.scales).chain(&mut self.zero_points)
    }
}

impl Product {
    /// `n`.
    pub fn columns(&self) -> &Dim {
        self.picks.as_ref().map_or(self.stored_columns(), |picks| &picks.columns)
    }

    /// All those of the right factor.
    pub fn stored_columns(&self) -> &Dim {
        &self.right.values.shape()[if self.right.format.blocks().is_some() { 0 } else { 3 }]
    }

    /// `k`.
    pub fn depth(&self) -> &Dim {
        if self.patches.is_some() { &self.right.values.shape()[2] } else { &self.left.values.shape()[3] }
    }

    /// Whether it has no prologue, no picks and no quantised blocks.
    pub(crate) fn is_plain(&self) -> bool {
        self.prologue.is_none() && self.picks.is_none() && self.right.format.blocks().is_none()
    }

    /// Whether it multiplies just one matrix by one other.
    pub fn is_single(&self) -> bool {
        self.patches.is_none() && self.picks.is_none() && self.left.values.shape()[..2] == [Dim::ONE, Dim::ONE]
    }

    /// The left factor as `[m, k]`, if it is one plain matrix, or the pixels of a 1 x 1 convolution that lie like one.
    pub fn left_matrix(&self) -> Option<View> {
        let left = &self.left.values;
        let takes_pixels = |patches: &Patches| patches.is_pointwise(left) && patches.rectifier.is_none();
        (self.is_plain() && self.patches.as_deref().map_or(self.is_single(), takes_pixels)).then_some(())?;
        Some(left.with_layout(left.layout.reshape(&[left.count().exact_div(self.depth())?, self.depth().clone()])?))
    }

    /// The left factor's values, the right one's views, the left one's zero point, the gain, and the picks.
    pub(super) fn operands(&self) -> Vec<&View> {
        let others = self.left.zero_points.iter().chain(self.prologue.as_ref().map(|norm| &norm.gain));
        let others = others.chain(self.picks.as_ref().map(|picks| &picks.index));
        [&self.left.values].into_iter().chain(self.right.views()).chain(others).collect()
    }

    pub(super) fn operands_mut(&mut self) -> Vec<&mut View> {
        let others = self.left.zero_points.iter_mut().chain(self.prologue.as_mut().map(|norm| &mut norm.gain));
        let others = others.chain(self.picks.as_mut().map(|picks| &mut picks.index));
        [&mut self.left.values].into_iter().chain(self.right.views_mut()).chain(others).collect()
    }

    /// Whether two products differ in nothing but where their right matrices are.
    pub(crate) fn has_same_left(&self, other: &Product) -> bool {
        let mut moved = self.clone();
        moved.right.views_mut().zip(other.right.views()).for_each(|(view, place)| view.id = place.id);
        moved.picks.iter_mut().zip(&other.picks).for_each(|(picks, place)| picks.first = place.first);
        moved == *other
    }
}
