//! The products of language models: rows of activations times a matrix of weights.

use super::{Op, View};
use crate::symbolic::Dim;

/// The most rows of a [`Projection`] that has a norm.
pub const FEW_ROWS: i64 = 8;

/// `[rows, depth]` times `[depth, columns]`, where the weights are quantised or the rows are normalised first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    pub input: View,
    pub norm: Option<RmsNorm>,
    pub weights: Weights,
}

/// Divides each row by the root of its mean square plus `epsilon`, and multiplies it by `gain`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RmsNorm {
    /// `[depth]`, dense.
    pub gain: View,
    /// The bits of an `f32`.
    pub epsilon: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Weights {
    /// `[depth, columns]`.
    Dense(View),
    Quantized(Quantized),
}

/// Weights of `(step - zero point) * scale`, in blocks down each column. The views are dense, and steps are packed from
/// the low bits of a byte up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantized {
    pub bits: u32,
    pub block: u32,
    /// `[columns, blocks, bytes]`.
    pub steps: View,
    /// `[columns, blocks]`.
    pub scales: View,
    /// Floats like the scales, or `[columns, bytes]` packed like steps. Without them, the middle step is zero.
    pub zero_points: Option<View>,
    /// The model forbids rounding the rows that these multiply, even by less than the result will be.
    pub exact_inputs: bool,
}

impl Projection {
    /// The input, the weights' views, and the gain.
    pub(super) fn operands(&self) -> Vec<&View> {
        let mut views = vec![&self.input];
        match &self.weights {
            Weights::Dense(matrix) => views.push(matrix),
            Weights::Quantized(q) => views.extend([&q.steps, &q.scales].into_iter().chain(&q.zero_points)),
        }
        views.extend(self.norm.as_ref().map(|norm| &norm.gain));
        views
    }

    pub(super) fn operands_mut(&mut self) -> Vec<&mut View> {
        let mut views = vec![&mut self.input];
        match &mut self.weights {
            Weights::Dense(matrix) => views.push(matrix),
            Weights::Quantized(q) => views.extend([&mut q.steps, &mut q.scales].into_iter().chain(&mut q.zero_points)),
        }
        views.extend(self.norm.as_mut().map(|norm| &mut norm.gain));
        views
    }
}

impl Op {
    /// The columns of a product of two single matrices.
    pub fn columns(&self) -> Option<&Dim> {
        match self {
            Op::MatMul(_, right) if right.shape()[..2] == [Dim::ONE, Dim::ONE] => Some(&right.shape()[3]),
            Op::Projection(projection) => Some(match &projection.weights {
                Weights::Dense(matrix) => &matrix.shape()[1],
                Weights::Quantized(quantized) => &quantized.scales.shape()[0],
            }),
            _ => None,
        }
    }

    /// Whether two products differ in nothing but where their right matrices are.
    pub(crate) fn has_same_left(&self, other: &Op) -> bool {
        let has_gain = matches!(other, Op::Projection(projection) if projection.norm.is_some());
        let (mut moved, places) = (self.clone(), other.operands());
        let right = 1..places.len() - usize::from(has_gain);
        moved.operands_mut().into_iter().skip(1).zip(&places[right]).for_each(|(view, place)| view.id = place.id);
        moved == *other
    }
}
