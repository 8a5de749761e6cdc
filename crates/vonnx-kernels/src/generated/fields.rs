//! The arguments of generated code.

use std::fmt::Write;

use vonnx_gpu::{Args, ERROR_SLOT};
use vonnx_ir::symbolic::Dim;

use crate::matrix::reciprocal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Pointer(u32),
    /// The low 32 bits.
    Uint(Dim),
    Uint64(Dim),
    /// The multiplier and the shift that divide by a size.
    Reciprocal(Dim),
    /// By its bits.
    Float(u32),
}

/// What generated code expects of its caller.
#[derive(Clone, Debug, Default)]
pub(super) struct Interface {
    fields: Vec<Field>,
    /// Sizes that the code takes to be multiples of 4.
    pub multiples: Vec<Dim>,
}

impl Interface {
    /// The expression that reads a field, which is added if it is new.
    pub fn field(&mut self, field: Field) -> String {
        let known = self.fields.iter().position(|known| *known == field);
        let index = known.unwrap_or(self.fields.len());
        self.fields.extend(known.is_none().then_some(field));
        format!("args.e_{index}")
    }

    pub fn error_flag(&mut self) -> String {
        self.field(Field::Pointer(ERROR_SLOT))
    }

    /// Members of a uniform block, starting with an aligned one.
    pub fn declarations(&self) -> String {
        let mut text = "uint64_t e_start;\n".to_owned();
        for (index, field) in self.fields.iter().enumerate() {
            let glsl_type = match field {
                Field::Pointer(_) | Field::Uint64(_) => "uint64_t",
                Field::Uint(_) => "uint",
                Field::Reciprocal(_) => "uvec2",
                Field::Float(_) => "float",
            };
            writeln!(text, "{glsl_type} e_{index};").expect("strings take any text");
        }
        text
    }

    pub fn suits(&self, symbols: &[i64]) -> bool {
        self.multiples.iter().all(|size| size.eval(symbols) % 4 == 0)
    }

    pub fn args(&self, symbols: &[i64]) -> Args {
        let mut args = Args::default();
        args.u64(0);
        for field in &self.fields {
            match field {
                Field::Pointer(slot) => args.pointer(*slot, 0),
                Field::Uint(dim) => args.u32(dim.eval(symbols) as u32),
                Field::Uint64(dim) => args.i64(dim.eval(symbols)),
                Field::Reciprocal(dim) => {
                    let (multiplier, shift) = reciprocal(dim.eval(symbols).clamp(1, u32::MAX.into()) as u64);
                    args.u64(u64::from(shift) << 32 | u64::from(multiplier))
                }
                Field::Float(bits) => args.u32(*bits),
            };
        }
        args
    }
}
