//! Describes matrix products to their kernels, and decides which kind runs them.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Op, PrimitiveId, Quantized, View, Weights};

use super::Request;
use super::epilogue::Epilogues;
use crate::{Blocks, Gemm, Launches, Matrix, Norm, Product, Projection, Right, Second, ZeroPoints};

pub(super) fn launches(request: Request, anchor: PrimitiveId, epilogues: &Epilogues) -> Result<Launches, String> {
    let (op, target) = (&request.source.primitive(anchor).op, request.source.target);
    let (mut gemm, columns, blocks, norm) = match op {
        Op::MatMul(a, b) => (request.gemm(a, b), &b.shape()[3], None, None),
        Op::Projection(projection) => {
            let input = &projection.input;
            let norm = projection.norm.as_ref().map(|norm| Norm {
                input: input.dtype(),
                gain: norm.gain.dtype(),
                epsilon: f32::from_bits(norm.epsilon),
            });
            match &projection.weights {
                Weights::Dense(matrix) => (request.gemm(input, matrix), &matrix.shape()[1], None, norm),
                Weights::Quantized(weights) => {
                    let (gemm, blocks) = request.quantized(input, weights);
                    (gemm, &weights.scales.shape()[0], Some(blocks), norm)
                }
            }
        }
        other => unreachable!("{other:?} is no matrix product"),
    };
    // The partner's operands follow the anchor's, and start with the same left matrix.
    let place = |id| if id == anchor { Second::NextColumns } else { Second::Operands(op.operands().len() + 1) };
    let right = Right { blocks, second: request.source.group(0).partner.map(place) };
    let columns = if right.second == Some(Second::NextColumns) { &columns.floor_div(&2.into()) } else { columns };
    gemm.n = request.size(columns);

    let (epilogue, args) = epilogues.select(request, anchor, columns);
    let projection = Projection { gemm, right, norm };
    let prefers_projection = blocks.is_some() || request.is_plain_layer(op);
    if norm.is_some() || (prefers_projection && projection.is_possible()) {
        return projection.launches(target, projection.choose(target)?, epilogue, &args);
    }
    let product = request.placed(gemm.product_with(right)?).one_of(request.source.kernel.siblings);
    product.launches(target, product.choose(target)?, epilogue, &args)
}

impl Request<'_> {
    /// The product, writing to its place if it is the first part of an assembly.
    pub(super) fn placed(&self, product: Product) -> Product {
        let Op::Assemble(parts) = &self.source.primitive(self.source.kernel.root).op else { return product };
        let [offset, _, pitch] = parts[0].1.as_columns().expect("the schedule has checked the place");
        product.within(offset as u64, pitch as u64)
    }

    /// Whether it multiplies by a weight, whose depth may be compiled into a shader, and fills a result of its own.
    fn is_plain_layer(&self, product: &Op) -> bool {
        let Op::MatMul(_, right) = product else { return false };
        let is_weight = matches!(self.source.primitive(right.id()).op, Op::Weight(_));
        let is_assembled = matches!(self.source.primitive(self.source.kernel.root).op, Op::Assemble(_));
        is_weight && right.shape()[2].fixed().is_some() && !is_assembled
    }

    fn gemm(&self, a: &View, b: &View) -> Gemm {
        let ([outer, inner, m, k], [.., n]) = (self.shape(a), self.shape(b));
        Gemm { dtype: b.dtype(), batch: [outer, inner], m, n, k, a: self.matrix(a), b: self.matrix(b) }
    }

    fn quantized(&self, a: &View, weights: &Quantized) -> (Gemm, Blocks) {
        let ([.., m, k], [.., n, _]) = (self.shape(a), self.shape(&weights.scales));
        let b = Matrix { row_stride: 1, col_stride: k, ..Matrix::default() };
        let zero_points = match weights.zero_points.as_ref().map(View::dtype) {
            None => ZeroPoints::Middle,
            Some(DType::U8) => ZeroPoints::Packed,
            Some(DType::F16) => ZeroPoints::F16,
            Some(_) => ZeroPoints::F32,
        };
        let gemm = Gemm { dtype: weights.scales.dtype(), batch: [1, 1], m, n, k, a: self.matrix(a), b };
        (gemm, Blocks { bits: weights.bits, length: weights.block, zero_points, exact_inputs: weights.exact_inputs })
    }
}
