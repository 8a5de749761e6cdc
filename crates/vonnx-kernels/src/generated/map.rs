//! Applies an elementwise function to the elements of its operands.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Element, Function, Op, PrimitiveId, View};
use vonnx_ir::symbolic::Dim;

use super::Source;
use super::emitter::Emitter;
use super::fields::Field;
use super::functions::{expression, for_moderate_floats};
use super::index::Index;
use super::types::{fit, scalar};

impl Emitter<'_> {
    pub fn map(&mut self, function: Function, dtype: DType, operands: &[View], position: &Index) -> String {
        let values: Vec<String> = operands.iter().map(|view| self.operand(function, dtype, view, position)).collect();
        if let Function::Check(code) = function {
            self.declare(
                "layout(buffer_reference, buffer_reference_align = 4) buffer e_Flag { uint code; };".to_owned(),
            );
            let flag = self.interface.error_flag();
            // Later failures may only follow from the first, whose code is the lowest.
            self.line(&format!("if (!{}) atomicMax(e_Flag({flag}).code, ~{code}u);", values[1]));
        }
        let (source, from) = (self.request.source, operands[0].dtype());
        let is_moderate: Vec<bool> = operands.iter().map(|view| source.is_moderate(view.id())).collect();
        let result = for_moderate_floats(function, &is_moderate, &values)
            .unwrap_or_else(|| expression(function, from, dtype, &values));
        let widens = function == Function::Cast && scalar(from) == "int" && dtype.is_integer() && dtype.bits() == 64;
        match widens && source.target.profile().workarounds.miscompares_widened_integers {
            // Added zeros would cancel in a difference.
            true => format!("{result} | {}", self.hidden_zero(dtype)),
            false => result,
        }
    }

    fn operand(&mut self, function: Function, dtype: DType, view: &View, position: &Index) -> String {
        let (source, own) = (self.request.source, view.dtype());
        let is_arithmetic = matches!(function, Function::Add | Function::Sub | Function::Mul | Function::Div);
        // Without `SignedZeroInfNanPreserve`, drivers fold `x * 0` and `x + 0` even where the result is `precise`.
        if is_arithmetic && source.float_constant(view.id()) == Some(0.0f64.to_bits()) {
            return self.hidden_zero(own);
        }
        let value = self.read(view, position);
        let is_sensitive = function.is_discontinuous() && !(function == Function::Cast && dtype.is_float());
        let is_unrounded = own.is_float() && !source.stored[view.id().0];
        if is_sensitive && is_unrounded { self.bind(scalar(own), fit(own, &value)) } else { value }
    }

    /// A zero that the driver's compiler cannot see to be one.
    fn hidden_zero(&mut self, dtype: DType) -> String {
        let field = if dtype.is_float() { Field::Float(0) } else { Field::Uint64(Dim::ZERO) };
        format!("{}({})", scalar(dtype), self.interface.field(field))
    }
}

impl Source<'_> {
    /// Whether it holds floats that are never subnormal, and never so tiny or huge that dividing by them needs care.
    /// Shaders hold f16 values as f32, so that is true of all of those.
    pub(super) fn is_moderate(&self, id: PrimitiveId) -> bool {
        if let Some(size) = self.float_constant(id).map(|bits| f64::from_bits(bits).abs()) {
            return size == 0.0 || (1e-18..1e18).contains(&size) || !size.is_finite();
        }
        let primitive = self.primitive(id);
        let is_widened = |operand: &View| operand.dtype() == DType::F16 && primitive.dtype.is_float();
        primitive.dtype == DType::F16
            || matches!(&primitive.op, Op::Map(Function::Copy | Function::Cast, operands) if is_widened(&operands[0]))
    }

    /// The bits of an `f64`, if the primitive is one constant float.
    fn float_constant(&self, id: PrimitiveId) -> Option<u64> {
        let Op::Literal(elements) = &self.primitive(id).op else { return None };
        if let [Element::Float(bits)] = elements[..] { Some(bits) } else { None }
    }
}
