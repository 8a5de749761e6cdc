//! `1 + erf(x / c)` and `1 + tanh(x)`, as every spelling of GELU has them, in one short function.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Function, Op, View};

use super::emitter::Emitter;
use super::index::Index;
use super::magnitude::Magnitude;

impl<'a> Emitter<'a> {
    pub fn smooth_step(&mut self, function: Function, dtype: DType, operands: &[View], at: &Index) -> Option<String> {
        let source = self.request.source;
        let is_one = |view: &View| matches!(&source.primitive(view.id()).op, Op::Literal(all) if all.len() == 1 && all[0].as_f64() == Some(1.0));
        let ([first, second], Function::Add, false) = (operands, function, dtype == DType::F64) else { return None };
        let curve = if is_one(second) { first } else { is_one(first).then_some(second)? };
        let (name, argument) = match self.inlined_map(curve)? {
            (Function::Erf, [argument]) if dtype.bits() == 16 => ("e_quick_erf_plus_one", argument),
            (Function::Erf, [argument]) => ("e_erf_plus_one", argument),
            (Function::Tanh, [argument]) if dtype == DType::F16 => ("e_quick_tanh_plus_one", argument),
            (Function::Tanh, [argument]) => ("e_tanh_plus_one", argument),
            _ => return None,
        };
        let at = self.locate(curve.layout(), at);
        let x = match self.inlined_map(argument) {
            // The last bit of a quotient is below the curve's own error.
            Some((Function::Div, [dividend, divisor])) if source.magnitude(divisor.id()) == Magnitude::Nonzero => {
                let at = self.locate(argument.layout(), &at);
                format!("{} * (1.0 / {})", self.read(dividend, &at), self.read(divisor, &at))
            }
            _ => self.read(argument, &at),
        };
        Some(format!("{name}({x})"))
    }

    fn inlined_map(&self, view: &View) -> Option<(Function, &'a [View])> {
        match &self.request.source.primitive(view.id()).op {
            Op::Map(function, operands) if !self.request.source.stored[view.id().0] => Some((*function, operands)),
            _ => None,
        }
    }
}
