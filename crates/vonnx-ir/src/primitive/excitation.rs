//! The gate of a squeeze-and-excite block.

use super::{Activation, View};
use crate::symbolic::Dim;

/// Two layers on the mean of each image's pixels. Its result is `[batch, channels]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Excitation {
    /// `[batch, rows, channels]` in f16 or f32, in aligned runs of four channels. A row is a pixel, or a sum of some.
    pub source: View,
    pub pixels: Dim,
    pub layers: [Layer; 2],
}

/// Its tensors are f16 or f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layer {
    /// `[inputs, outputs]`
    pub weights: View,
    pub bias: Option<View>,
    pub activation: Activation,
    /// The activation multiplies its own input, as in SiLU and HardSwish.
    pub is_self_gated: bool,
}

impl Excitation {
    /// The source, and each layer's weights and bias.
    pub(super) fn operands(&self) -> Vec<&View> {
        let layers = self.layers.iter().flat_map(|layer| [&layer.weights].into_iter().chain(&layer.bias));
        [&self.source].into_iter().chain(layers).collect()
    }

    pub(super) fn operands_mut(&mut self) -> Vec<&mut View> {
        let layers = self.layers.iter_mut().flat_map(|layer| [&mut layer.weights].into_iter().chain(&mut layer.bias));
        [&mut self.source].into_iter().chain(layers).collect()
    }
}
