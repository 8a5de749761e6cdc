//! A norm's scale, `1 / sqrt(mean + epsilon)`, in one short function. Each thread of a row computes it, and the
//! correctly rounded root and quotient would be a quarter of a short row's instructions.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Function, Op, View};

use super::emitter::Emitter;
use super::index::Index;
use super::magnitude::Magnitude;

impl Emitter<'_> {
    /// It takes only a mean, whose last bit depends on the order of its sum anyway.
    pub fn inverse_root(&mut self, function: Function, dtype: DType, operands: &[View], at: &Index) -> Option<String> {
        let ([one, root], Function::Div, DType::F32) = (operands, function, dtype) else { return None };
        let (Function::Sqrt, [square]) = self.inlined_map(root).filter(|_| self.is_one(one))? else { return None };
        let (Function::Add, [mean, epsilon]) = self.inlined_map(square)? else { return None };
        let (Function::Div, [sum, _]) = self.inlined_map(mean)? else { return None };
        let source = self.request.source;
        let is_sum = matches!(source.primitive(sum.id()).op, Op::Reduce { .. });
        // With such an epsilon, the square is never subnormal.
        (is_sum && source.magnitude(epsilon.id()) == Magnitude::Nonzero).then_some(())?;
        let at = self.locate(root.layout(), at);
        Some(format!("e_inverse_root({})", self.read(square, &at)))
    }
}
