//! Shorter code for floats that are known to need no care for subnormals.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Element, Function, Op, PrimitiveId, View};

use super::Source;

/// What is known of the size of a primitive's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Magnitude {
    /// Nothing, or they are no floats.
    Any,
    /// Never subnormal, and never so tiny or huge that dividing by them needs care. Shaders hold f16 values as f32,
    /// so that is true of all of those.
    Moderate,
    /// Moderate and not zero, so it compares with a subnormal as it does with zero.
    Nonzero,
    Zero,
    /// Within a quantised type's bounds, times the scale that then divides it.
    Saturated,
}

impl Source<'_> {
    pub(super) fn magnitude(&self, id: PrimitiveId) -> Magnitude {
        let primitive = self.primitive(id);
        let is_widened = |operand: &View| operand.dtype() == DType::F16 && primitive.dtype.is_float();
        match &primitive.op {
            Op::Literal(elements) if matches!(elements[..], [Element::Float(_)]) => {
                match elements[0].as_f64().map(f64::abs) {
                    Some(0.0) => Magnitude::Zero,
                    Some(1e-18..1e18 | f64::INFINITY) => Magnitude::Nonzero,
                    _ => Magnitude::Any,
                }
            }
            Op::Map(Function::Copy | Function::Cast, operands) if is_widened(&operands[0]) => Magnitude::Moderate,
            Op::Map(Function::Saturate, _) => Magnitude::Saturated,
            _ if primitive.dtype == DType::F16 => Magnitude::Moderate,
            _ => Magnitude::Any,
        }
    }
}

/// The GLSL for a function of two operands, if their magnitudes allow a shorter form than the usual one.
pub(super) fn shorter_form(function: Function, magnitudes: &[Magnitude], operands: &[String]) -> Option<String> {
    use Magnitude::*;
    let (&[first, second], [a, b]) = (magnitudes, operands) else { return None };
    let compares_plainly = magnitudes.contains(&Nonzero) || !magnitudes.contains(&Any);
    let less =
        |(low, low_magnitude): (&str, _), (high, high_magnitude): (&str, _)| match (low_magnitude, high_magnitude) {
            _ if compares_plainly => Some(format!("{low} < {high}")),
            (_, Zero) => Some(format!("e_is_negative({low})")),
            (Zero, _) => Some(format!("e_is_positive({high})")),
            _ => None,
        };
    match function {
        Function::Div if first == Saturated => Some(format!("e_finite_quotient({a}, {b})")),
        Function::Div if second != Any => Some(format!("e_quotient({a}, {b})")),
        Function::Max => Some(format!("e_pick({a}, {b}, {})", less((a, first), (b, second))?)),
        Function::Min => Some(format!("e_pick({a}, {b}, {})", less((b, second), (a, first))?)),
        Function::Less => less((a, first), (b, second)),
        Function::Equal if compares_plainly => Some(format!("{a} == {b}")),
        Function::LessOrEqual if compares_plainly => Some(format!("{a} <= {b}")),
        _ => None,
    }
}

/// The GLSL for a function of f16 numbers, if it has a form whose error is a thousandth of their rounding.
pub(super) fn rougher_form(
    function: Function,
    dtype: DType,
    magnitudes: &[Magnitude],
    operands: &[String],
) -> Option<String> {
    match (function, magnitudes, operands) {
        // Exact quotients round to themselves.
        (Function::Div, [_, Magnitude::Nonzero], [a, b]) if dtype == DType::F16 => Some(format!("{a} * (1.0 / {b})")),
        (Function::Sigmoid, [Magnitude::Moderate], [x]) => Some(format!("e_quick_sigmoid({x})")),
        _ => None,
    }
}
