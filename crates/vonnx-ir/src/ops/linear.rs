//! Matrix products.

use super::MatrixAxes;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gemm", 2..=3, gemm_types, gemm)
        .since(7)
        .limits("on integers, only whole factors")
        .matrix(1, right_matrix),
    operator("MatMul", 2..=2, numbers, matmul).matrix(1, right_matrix),
];

pub(super) fn right_matrix(node: &Node, rank: usize) -> Option<MatrixAxes> {
    let summed = usize::from(node.flag("transB", false).ok()?);
    (rank == 2).then(|| MatrixAxes { summed: vec![summed], kept: vec![1 - summed] })
}

fn matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    Ok(vec![call.multiply(b, [call.input(0), call.input(1)], |left, right| b.matmul(left, right))?])
}

fn gemm_types(site: &Site) -> Result<Vec<DType>> {
    let is_whole = site.float("alpha", 1.0)?.fract() == 0.0 && site.float("beta", 1.0)?.fract() == 0.0;
    ensure!(is_whole || site.dtype(0).is_float(), "it scales integers by a fraction");
    numbers(site)
}

/// An input of a Gemm, transposed if the flag of this name says so. ONNX Runtime takes a first vector for one row.
///
/// From opset 29 on, the first input has any rank.
pub(super) fn gemm_operand(b: &Builder, call: &Call, index: usize, transposed: &str) -> Result<View> {
    let x = call.input(index);
    if index == 0 && call.opset >= 29 {
        let last = call.input_of_rank(0, 1)?.rank() - 1;
        return Ok(if last > 0 && call.flag(transposed, false)? { b.move_axis(x, last, last - 1) } else { x.clone() });
    }
    let x = if (index, x.rank()) == (0, 1) { b.unsqueeze(x, 0) } else { x.clone() };
    ensure!(x.rank() == 2, "input {index} has rank {}, but must be a matrix", x.rank());
    Ok(if call.flag(transposed, false)? { b.move_axis(&x, 0, 1) } else { x })
}

pub(super) fn gemm(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let matrix = |index: usize, transposed: &str| gemm_operand(b, call, index, transposed);
    let scaled = |x: &View, factor: f64| {
        if factor == 1.0 { Ok(x.clone()) } else { b.mul(b.widen(x), factor).map(|wide| b.narrow(&wide, x.dtype())) }
    };
    let (alpha, beta) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?);
    let sums = call.multiply(b, [&matrix(0, "transA")?, &matrix(1, "transB")?], |left, right| b.matmul(left, right))?;
    let mut result = scaled(&sums, alpha)?;
    if let Some(addend) = call.optional(2).filter(|_| beta != 0.0) {
        result = b.add(&result, scaled(&b.expand(addend, result.shape())?, beta)?)?;
    }
    Ok(vec![result])
}
