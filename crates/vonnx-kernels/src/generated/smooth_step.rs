//! `1 + erf(x / c)` and `1 + tanh(x)`, as every spelling of GELU has them, in one short function, and SiLU in another.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Function, PrimitiveId, View};

use super::emitter::Emitter;
use super::index::Index;
use super::magnitude::Magnitude;

/// Enough for the cubic within a tanh.
const MOST_WIDE_STEPS: usize = 4;

impl<'a> Emitter<'a> {
    pub fn smooth_step(&mut self, function: Function, dtype: DType, operands: &[View], at: &Index) -> Option<String> {
        let (source, curve) = (self.request.source, self.raised_curve(function, dtype, operands)?);
        let (name, argument) = match self.inlined_map(curve)? {
            (Function::Erf, [argument]) if self.is_narrow(argument) => ("e_quick_erf_plus_one", argument),
            (Function::Erf, [argument]) => ("e_erf_plus_one", argument),
            (Function::Tanh, [argument]) if self.is_narrow(argument) => ("e_quick_tanh_plus_one", argument),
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

    /// The other term of a sum with 1.
    fn raised_curve<'v>(&self, function: Function, dtype: DType, operands: &'v [View]) -> Option<&'v View> {
        let ([first, second], Function::Add, false) = (operands, function, dtype == DType::F64) else { return None };
        if self.is_one(second) { Some(first) } else { self.is_one(first).then_some(second) }
    }

    /// `y * 0.5 * (1 + erf(x / sqrt(2)))` of 16 bits, in any order. Its constants join the curve's own, which spares
    /// a product's epilogue a sixth of its instructions.
    pub fn gelu(&mut self, function: Function, dtype: DType, operands: &[View], at: &Index) -> Option<String> {
        let ([first, second], Function::Mul) = (operands, function) else { return None };
        let factors = [(first, second), (second, first)].into_iter().find_map(|(inner, outer)| {
            let (Function::Mul, [a, b]) = self.inlined_map(inner).filter(|_| inner.layout().is_dense())? else {
                return None;
            };
            Some([a, b, outer])
        })?;
        let half = factors.iter().position(|factor| self.literal(factor) == Some(0.5))?;
        let (step, (x, scale)) = (0..3).find_map(|index| Some((index, self.erf_step(factors[index], dtype)?)))?;
        let [y, x] = [factors[3 - half - step], x].map(|view| self.read(view, at));
        Some(format!("e_mul({y}, e_quick_erf_step({x}, {scale:?}))"))
    }

    /// The `x` and `c` of `1 + erf(c x)`, if `c` is about that of GELU and each step keeps its elements' positions.
    fn erf_step(&self, view: &View, dtype: DType) -> Option<(&'a View, f32)> {
        let in_place = |view: &View| self.inlined_map(view).filter(|_| view.layout().is_dense());
        let (function, terms) = in_place(view)?;
        let (Function::Erf, [argument]) = in_place(self.raised_curve(function, dtype, terms)?)? else { return None };
        let (x, scale) = match in_place(argument).filter(|_| self.is_narrow(argument))? {
            (Function::Div, [x, divisor]) => (x, 1.0 / self.literal(divisor)?),
            (Function::Mul, [a, b]) => {
                self.literal(b).map(|scale| (a, scale)).or_else(|| Some((b, self.literal(a)?)))?
            }
            _ => return None,
        };
        (0.7..0.72).contains(&scale).then_some((x, scale as f32))
    }

    /// `x * sigmoid(x)` of f16 numbers, whose sigmoid need not keep a NaN.
    pub fn silu(&mut self, function: Function, dtype: DType, operands: &[View], at: &Index) -> Option<String> {
        let ([first, second], Function::Mul, DType::F16 | DType::F32) = (operands, function, dtype) else {
            return None;
        };
        let gates = |x: &View, gate: &View| match self.inlined_map(self.before_copies(gate)?)? {
            (Function::Sigmoid, [argument]) => {
                let is_moderate = self.request.source.magnitude(argument.id()) == Magnitude::Moderate;
                (is_moderate && self.before_copies(argument)?.id() == self.before_copies(x)?.id()).then_some(())
            }
            _ => None,
        };
        let x = gates(first, second).map(|()| first).or_else(|| gates(second, first).map(|()| second))?;
        Some(format!("e_quick_silu({})", self.read(x, at)))
    }

    /// What was copied, if every step keeps each element's position.
    fn before_copies<'v>(&self, view: &'v View) -> Option<&'v View>
    where
        'a: 'v,
    {
        view.layout().is_dense().then_some(())?;
        match self.inlined_map(view) {
            Some((Function::Copy, [source])) => self.before_copies(source),
            _ => Some(view),
        }
    }

    /// Whether it has 16 bits, or is only widened on its way between such numbers, as within a Gelu node.
    fn is_narrow(&self, view: &View) -> bool {
        let source = self.request.source;
        let has_16_bits = |id: PrimitiveId| source.primitive(id).dtype.bits() == 16;
        let before = |view: &&View| self.inlined_map(view).map(|(_, operands)| &operands[0]);
        let mut steps = std::iter::successors(Some(view), before).take(MOST_WIDE_STEPS);
        has_16_bits(view.id()) || (has_16_bits(source.kernel.root) && steps.any(|step| has_16_bits(step.id())))
    }
}
