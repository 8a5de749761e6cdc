//! ONNX's GroupedMatMul: one layer of a mixture of experts, without the routing.

use crate::builder::Columns;
use crate::ops::heads::{shape_of, shaped};
use crate::ops::prelude::*;
use crate::primitive::Factor;

pub(super) const OPERATOR: Operator =
    operator("GroupedMatMul", 3..=4, types, grouped_matmul).since(29).limits("no float64");

fn types(site: &Site) -> Result<Vec<DType>> {
    site.flag("transB", false).and(site.expect([2], INTEGER))?;
    Ok(vec![site.same([0, 1, 3], SHORT_FLOAT)?])
}

fn grouped_matmul(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, indices, weights) = (call.input(0), call.input(2), call.input(1));
    shape_of::<3>(b, weights, "weights")?;
    let weights = if call.flag("transB", false)? { weights.clone() } else { b.move_axis(weights, 2, 1) };
    let [groups, columns, depth] = std::array::from_fn(|axis| b.specialize(&weights.shape()[axis]));
    let [tokens, choices] = shape_of::<2>(b, indices, "group_indices")?;
    let x = shaped(b, x, &[tokens.clone(), depth.into()], "input")?;
    let bias = call.optional(3).map(|bias| shaped(b, bias, &[groups, columns].map(Dim::from), "bias")).transpose()?;
    let shape = [tokens.clone(), choices.clone(), columns.into()];
    if b.equal(product(&shape), 0) {
        return Ok(vec![b.full(x.dtype(), &shape, 0)?]);
    }
    ensure!(groups > 0, "it has no groups");
    let indices = b.cast(indices, DType::I64);
    let valid = b.and(b.le(0, &indices)?, b.lt(&indices, groups)?)?;
    let checked = b.check(&indices, &valid, "a group index is out of range")?;
    let chosen = b.cast(&b.clamp(&checked, 0, groups - 1)?, DType::I32);

    let mut result = if depth == 0 {
        b.full(DType::F32, &shape, 0)?
    } else {
        let (routes, lines) =
            (b.routes(&chosen, groups)?, b.reshape(&weights, &[groups * columns, depth].map(Dim::from))?);
        let matrices = Factor::plain(&b.along(&b.dense(&lines).select(&[1, 0]), 2, 4)).expect("its type is checked");
        let all = Columns { first: 0, step: 1, count: columns };
        b.widen(&routes.gather(b, &routes.multiply(b, &routes.scatter(b, &x)?, &matrices, all)?)?)
    };
    if let Some(bias) = bias {
        result = b.add(result, b.widen(&b.take_along(&bias, 0, &chosen)?))?;
    }
    Ok(vec![b.narrow(&result, x.dtype())])
}
