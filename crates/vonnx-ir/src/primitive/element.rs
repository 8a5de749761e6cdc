//! Single values that the host knows.

use half::{bf16, f16};

use crate::DType;
use crate::symbolic::Dim;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// An integer or a boolean. A uint64 is held as its bits.
    Int(Dim),
    /// The bits of an `f64`.
    Float(u64),
}

impl Element {
    /// The value of `dtype` that is nearest to `value`, rounding toward zero for integers.
    pub fn from_f64(dtype: DType, value: f64) -> Element {
        let float = |value: f64| Element::Float(value.to_bits());
        match dtype {
            DType::F64 => float(value),
            DType::F32 => float((value as f32).into()),
            DType::F16 => float(f16::from_f64(value).into()),
            DType::BF16 => float(bf16::from_f64(value).into()),
            DType::U64 => Element::Int((value as u64 as i64).into()),
            DType::Bool => Element::Int(i64::from(value > 0.0).into()),
            _ => {
                let (low, high) = dtype.integer_range();
                Element::Int((value as i64).clamp(low, high).into())
            }
        }
    }

    /// The value of `dtype` for an integer, which wraps if it does not fit.
    pub fn from_i64(dtype: DType, value: i64) -> Element {
        let unused = 64 - dtype.bits();
        Element::Int(Dim::from(match dtype {
            // By way of f64 it would be rounded twice.
            DType::F32 => return Element::from_f64(dtype, (value as f32).into()),
            _ if dtype.is_float() => return Element::from_f64(dtype, value as f64),
            DType::Bool => i64::from(value != 0),
            _ if dtype.is_signed_integer() => value << unused >> unused,
            _ => ((value as u64) << unused >> unused) as i64,
        }))
    }

    /// The element whose representation in memory is the low bits of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Element {
        match dtype {
            DType::F64 => Element::Float(bits),
            DType::F32 => Element::from_f64(dtype, f32::from_bits(bits as u32).into()),
            DType::F16 => Element::from_f64(dtype, f16::from_bits(bits as u16).into()),
            DType::BF16 => Element::from_f64(dtype, bf16::from_bits(bits as u16).into()),
            _ => Element::from_i64(dtype, bits as i64),
        }
    }

    /// Its representation in memory, in the low bits.
    pub fn to_bits(&self, dtype: DType, symbols: &[i64]) -> u64 {
        match (self, dtype) {
            (Element::Int(dim), _) => dim.eval(symbols) as u64,
            (Element::Float(bits), DType::F32) => (f64::from_bits(*bits) as f32).to_bits().into(),
            (Element::Float(bits), DType::F16) => f16::from_f64(f64::from_bits(*bits)).to_bits().into(),
            (Element::Float(bits), DType::BF16) => bf16::from_f64(f64::from_bits(*bits)).to_bits().into(),
            (Element::Float(bits), _) => *bits,
        }
    }

    /// The bytes that it takes in a primitive.
    pub fn to_bytes(&self, dtype: DType, symbols: &[i64]) -> impl Iterator<Item = u8> + use<> {
        self.to_bits(dtype, symbols).to_le_bytes().into_iter().take(dtype.bits().div_ceil(8))
    }

    pub fn as_dim(&self) -> Option<&Dim> {
        match self {
            Element::Int(dim) => Some(dim),
            Element::Float(_) => None,
        }
    }

    /// `None` if it is symbolic.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Element::Int(dim) => dim.fixed().map(|value| value as f64),
            Element::Float(bits) => Some(f64::from_bits(*bits)),
        }
    }
}
