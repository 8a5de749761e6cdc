//! Applies an elementwise function to the elements of its operands.

use vonnx_ir::DType;
use vonnx_ir::primitive::{Element, Function, Op, View};
use vonnx_ir::symbolic::Dim;

use super::emitter::Emitter;
use super::fields::Field;
use super::functions::expression;
use super::index::Index;
use super::magnitude::{rougher_form, shorter_form};
use super::types::{fit, scalar};

impl<'a> Emitter<'a> {
    pub fn map(&mut self, function: Function, dtype: DType, operands: &[View], position: &Index) -> String {
        if let Some(step) = self
            .smooth_step(function, dtype, operands, position)
            .or_else(|| self.gelu(function, dtype, operands, position))
            .or_else(|| self.silu(function, dtype, operands, position))
            .or_else(|| self.inverse_root(function, dtype, operands, position))
        {
            return step;
        }
        let mut values: Vec<_> = operands.iter().map(|view| self.operand(function, dtype, view, position)).collect();
        let workarounds = self.request.source.target.profile().workarounds;
        let is_long = dtype.is_integer() && dtype.bits() == 64;
        if matches!(function, Function::Div | Function::Rem) && is_long && workarounds.misdivides_by_constants {
            values[1] = format!("{} | {}", values[1], self.hidden_zero(dtype));
        }
        if let Function::Check(code) = function {
            self.declare(
                "layout(buffer_reference, buffer_reference_align = 4) buffer e_Flag { uint code; };".to_owned(),
            );
            let flag = self.interface.error_flag();
            // Later failures may only follow from the first, whose code is the lowest.
            self.line(&format!("if (!{}) atomicMax(e_Flag({flag}).code, ~{code}u);", values[1]));
        }
        let (source, from) = (self.request.source, operands[0].dtype());
        let magnitudes: Vec<_> = operands.iter().map(|view| source.magnitude(view.id())).collect();
        let result = rougher_form(function, dtype, &magnitudes, &values)
            .or_else(|| shorter_form(function, &magnitudes, &values))
            .unwrap_or_else(|| expression(function, from, dtype, &values));
        let widens = function == Function::Cast && scalar(from) == "int" && is_long;
        match widens && workarounds.miscompares_widened_integers {
            // Added zeros would cancel in a difference.
            true => format!("{result} | {}", self.hidden_zero(dtype)),
            false => result,
        }
    }

    pub fn inlined_map(&self, view: &View) -> Option<(Function, &'a [View])> {
        match &self.request.source.primitive(view.id()).op {
            Op::Map(function, operands) if !self.request.source.stored[view.id().0] => Some((*function, operands)),
            _ => None,
        }
    }

    /// The value of a constant that has one element.
    pub fn literal(&self, view: &View) -> Option<f64> {
        match &self.request.source.primitive(view.id()).op {
            Op::Literal(all) if all.len() == 1 => all[0].as_f64(),
            _ => None,
        }
    }

    pub fn is_one(&self, view: &View) -> bool {
        self.literal(view) == Some(1.0)
    }

    fn operand(&mut self, function: Function, dtype: DType, view: &View, position: &Index) -> String {
        let (source, own) = (self.request.source, view.dtype());
        let is_arithmetic = matches!(function, Function::Add | Function::Sub | Function::Mul | Function::Div);
        // Without `SignedZeroInfNanPreserve`, drivers fold `x * 0` and `x + 0` even where the result is `precise`.
        let is_zero = matches!(&source.primitive(view.id()).op, Op::Literal(all) if all[..] == [Element::Float(0)]);
        if is_arithmetic && is_zero {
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
