//! Products with quantised weights, and the RMS norm that a product of few rows takes in.

use super::Builder;
use super::rms_norm::ALIGNMENT;
use crate::primitive::{FEW_ROWS, Op, Projection, Quantized, View, Weights};
use crate::symbolic::Dim;

impl Builder<'_> {
    /// `[rows, depth]` times the weights, whose scales have its type: f16 or f32.
    pub fn quantized_matmul(&self, x: &View, weights: Quantized) -> View {
        let weights = Quantized {
            steps: self.dense(&weights.steps),
            scales: self.dense(&weights.scales),
            zero_points: weights.zero_points.as_ref().map(|view| self.dense(view)),
            ..weights
        };
        let shape = [x.shape()[0].clone(), weights.scales.shape()[0].clone()];
        let normed =
            shape[1].fixed().filter(|&columns| columns >= ALIGNMENT).and_then(|_| self.match_rms_norm(x, FEW_ROWS));
        let (input, norm) = normed.map_or_else(|| (self.forward_strided(x), None), |(input, norm)| (input, Some(norm)));
        let projection = Projection { input, norm, weights: Weights::Quantized(weights) };
        self.push_dense(Op::Projection(Box::new(projection)), x.dtype, &shape)
    }

    /// A product of few normalised rows and a packed weight as a projection. Any other stays as it is.
    pub(super) fn with_norm(&self, product: Op) -> Op {
        let projection = || {
            let (Op::MatMul(left, right), Some(columns)) = (&product, product.columns()) else { return None };
            let matrix = right.select(&[2, 3]);
            let is_aligned = |size: &Dim| size.fixed().is_some_and(|size| size % ALIGNMENT == 0);
            let is_packed = match &matrix.layout.strides[..] {
                [step, pitch] if *step == 1 => is_aligned(pitch),
                [pitch, step] => *step == 1 && is_aligned(pitch) && is_aligned(columns),
                _ => false,
            };
            let is_weight = matches!(self.op(&matrix), Op::Weight(_)) && is_aligned(&matrix.layout.offset);
            (is_packed && is_weight && columns.fixed()? >= ALIGNMENT).then_some(())?;
            let (input, norm) = self.match_rms_norm(&left.select(&[2, 3]), FEW_ROWS)?;
            Some(Op::Projection(Box::new(Projection { input, norm: Some(norm), weights: Weights::Dense(matrix) })))
        };
        projection().unwrap_or(product)
    }
}
