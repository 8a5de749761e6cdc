//! Evaluates shape arithmetic on the host. What is not folded here runs on the GPU.

use super::Builder;
use crate::DType;
use crate::primitive::{Element, Function, Layout, Op, View};
use crate::symbolic::Dim;

/// Larger tensors are not shapes, and are left to the GPU.
pub(super) const MAX_FOLDED: i64 = 256;

/// Where each element of a layout lies, if that is fixed and there are at most `limit`.
pub(super) fn positions(layout: &Layout, limit: i64) -> Option<Vec<usize>> {
    let count = layout.count().fixed().filter(|&count| count <= limit)?;
    let mut positions = if count == 0 { return Some(Vec::new()) } else { vec![layout.offset.fixed()?] };
    for (size, stride) in layout.shape.iter().zip(&layout.strides) {
        let (size, stride) = (size.fixed()?, stride.fixed()?);
        positions = positions.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect();
    }
    Some(positions.into_iter().map(|position| position as usize).collect())
}

impl Builder<'_> {
    /// The elements in row-major order, if the host knows them already and they are few.
    pub fn elements(&self, view: &View) -> Option<Vec<Element>> {
        let Op::Literal(elements) = &self.primitives.borrow()[view.id.0].op else { return None };
        Some(positions(&view.layout, MAX_FOLDED)?.into_iter().map(|position| elements[position].clone()).collect())
    }

    /// The one value that a tensor has everywhere, if it is a constant.
    pub fn uniform_value(&self, view: &View) -> Option<f64> {
        let is_uniform = view.layout.strides.iter().all(|stride| *stride == 0);
        is_uniform.then(|| self.elements(&view.select(&[]))?.first()?.as_f64())?
    }

    pub(super) fn fold_map(&self, function: Function, dtype: DType, operands: &[View]) -> Option<Vec<Element>> {
        let columns: Vec<Vec<Element>> = operands.iter().map(|view| self.elements(view)).collect::<Option<_>>()?;
        let source = operands[operands.len() - 1].dtype;
        let row = |index: usize| columns.iter().map(|column| &column[index]).collect::<Vec<_>>();
        (0..columns[0].len()).map(|index| self.fold(function, source, dtype, &row(index))).collect()
    }

    /// `source` is the type of the last operand.
    pub(super) fn fold(&self, function: Function, source: DType, dtype: DType, x: &[&Element]) -> Option<Element> {
        if function == Function::Select {
            return Some(if self.equal(x[0].as_dim()?, 0) { x[2] } else { x[1] }.clone());
        }
        if function == Function::Saturate {
            return Some(Element::from_f64(dtype, x[0].as_f64()?.max(x[1].as_f64()?).min(x[2].as_f64()?)));
        }
        if source == DType::U64 || matches!(function, Function::Check(_) | Function::Bitcast) {
            return None;
        }
        let (a, b) = (x[0], x[x.len() - 1]);
        if source.is_float() {
            return fold_floats(function, dtype, a.as_f64()?, b.as_f64()?);
        }
        match (a.as_dim()?, b.as_dim()?) {
            (a, b) if a.fixed().is_some() && b.fixed().is_some() => {
                fold_integers(function, dtype, a.fixed()?, b.fixed()?)
            }
            (a, b) => Some(Element::Int(self.abbreviate(&self.fold_symbolic(function, dtype, a, b)?))),
        }
    }

    fn fold_symbolic(&self, function: Function, dtype: DType, a: &Dim, b: &Dim) -> Option<Dim> {
        // Polynomials saturate where integers wrap, so arithmetic must stay far from the limit.
        let is_small = |dim: &Dim| dim.magnitude() < 1 << 31 && self.hint(dim).unsigned_abs() < 1 << 31;
        let truth = |answer: bool| Dim::from(i64::from(answer));
        let result = match function {
            _ if dtype.is_float() => return None,
            Function::Cast if dtype == DType::Bool => return Some(truth(!self.equal(a, 0))),
            Function::Equal => return Some(truth(self.equal(a, b))),
            Function::Less => return Some(truth(self.below(a, b))),
            Function::LessOrEqual => return Some(truth(self.at_most(a, b))),
            Function::Copy | Function::Cast => a.clone(),
            Function::Max => self.larger(a, b),
            Function::Min => self.smaller(a, b),
            _ if !is_small(a) || !is_small(b) => return None,
            Function::Neg => -a,
            Function::Abs => self.larger(a, -a),
            Function::Add => a + b,
            Function::Sub => a - b,
            Function::Mul => a * b,
            Function::Div if self.at_most(0, a) => self.floor_div(a, b)?,
            Function::Rem if self.at_most(0, a) => a - self.floor_div(a, b)? * b,
            _ => return None,
        };
        let (low, high) = dtype.integer_range();
        (dtype == DType::I64 || (self.at_most(low, &result) && self.at_most(&result, high))).then_some(result)
    }
}

pub(super) fn fold_integers(function: Function, dtype: DType, a: i64, b: i64) -> Option<Element> {
    let result = match function {
        Function::Copy | Function::Cast => a,
        Function::Neg => a.wrapping_neg(),
        Function::Abs => a.wrapping_abs(),
        Function::Not if dtype == DType::Bool => 1 - a,
        Function::And => a & b,
        Function::Or => a | b,
        Function::Xor => a ^ b,
        Function::Add => a.wrapping_add(b),
        Function::Sub => a.wrapping_sub(b),
        Function::Mul => a.wrapping_mul(b),
        Function::Div => a.checked_div(b)?,
        Function::Rem => a.checked_rem(b)?,
        Function::Max => a.max(b),
        Function::Min => a.min(b),
        Function::Equal => (a == b).into(),
        Function::Less => (a < b).into(),
        Function::LessOrEqual => (a <= b).into(),
        _ => return None,
    };
    Some(Element::from_i64(dtype, result))
}

fn fold_floats(function: Function, dtype: DType, a: f64, b: f64) -> Option<Element> {
    let result = match function {
        Function::Cast if dtype == DType::Bool => (a != 0.0).into(),
        Function::Cast if dtype.is_integer() && dtype != DType::U64 => return Some(Element::from_i64(dtype, a as i64)),
        Function::Copy | Function::Cast => a,
        Function::Neg => -a,
        Function::Abs => a.abs(),
        Function::Sqrt => a.sqrt(),
        Function::Floor => a.floor(),
        Function::Ceil => a.ceil(),
        Function::Round => a.round_ties_even(),
        Function::Add => a + b,
        Function::Sub => a - b,
        Function::Mul => a * b,
        Function::Div => a / b,
        Function::Pow => libm::pow(a, b),
        Function::Max if a < b || b.is_nan() => b,
        Function::Min if b < a || b.is_nan() => b,
        Function::Max | Function::Min => a,
        Function::Equal => (a == b).into(),
        Function::Less => (a < b).into(),
        Function::LessOrEqual => (a <= b).into(),
        _ => return None,
    };
    Some(Element::from_f64(dtype, result))
}
