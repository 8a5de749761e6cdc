//! Operations on single elements.

use crate::DType;

/// What [`Op::Map`](super::Op::Map) computes. Integers wrap. 16-bit floats are computed as f32 and rounded only when
/// they are stored or cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// The same value, perhaps as another float type or as an integer type that holds it, with no rounding of its own.
    Copy,
    /// The same value, in memory: it is never computed inside the kernels that read it.
    Store,
    /// The nearest value of the result's type, or for integers the value toward zero.
    Cast,
    /// The same bits, between 32-bit or between 64-bit types.
    Bitcast,
    Neg,
    Abs,
    Sqrt,
    Exp,
    /// `exp(x) - 1`, accurate near 0.
    Expm1,
    Log,
    /// `log(1 + x)`, accurate near 0.
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    /// `1 / (1 + exp(-x))`, which needs no exact division.
    Sigmoid,
    Erf,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    IsNan,
    /// Logical on booleans and bitwise on integers, as are the next three.
    Not,
    And,
    Or,
    Xor,
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and give 0 for a divisor of 0.
    Div,
    /// Has the sign of the dividend.
    Rem,
    Pow,
    /// NaN wins, here and in `Min`. Of two zeros, the first does.
    Max,
    Min,
    /// The first operand within the finite bounds that follow it, in f32. NaN gives the lower one.
    Saturate,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
    /// The second operand where the first is true, and otherwise the third.
    Select,
    /// The first operand. Where the second is false, the run fails with the message of this number, counted from 1.
    Check(u32),
}

impl Function {
    /// Whether it converts between floats, with no rounding that a result of type `final_type` would show.
    pub(crate) fn keeps_values(self, from: DType, to: DType, final_type: DType) -> bool {
        let rounds_coarsely = self == Function::Cast && to.bits() < 32 && to != final_type;
        matches!(self, Function::Copy | Function::Cast) && from.is_float() && to.is_float() && !rounds_coarsely
    }

    pub fn gives_bool(self) -> bool {
        matches!(self, Function::IsNan | Function::Equal | Function::Less | Function::LessOrEqual)
    }

    /// Whether a tiny change of an operand can change the result much, so that 16-bit operands must be rounded first.
    pub fn is_discontinuous(self) -> bool {
        use Function::*;
        matches!(self, Cast | Floor | Ceil | Round | Rem | Equal | Less | LessOrEqual)
    }

    /// Whether computing it again costs more than loading it.
    pub fn is_costly(self) -> bool {
        use Function::*;
        matches!(self, Exp | Expm1 | Log | Log1p | Sin | Cos | Atan | Tanh | Sigmoid | Erf | Pow)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

impl Reduction {
    pub fn function(self) -> Function {
        match self {
            Reduction::Sum => Function::Add,
            Reduction::Product => Function::Mul,
            Reduction::Max => Function::Max,
            Reduction::Min => Function::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: crate::DType) -> super::Element {
        match self {
            Reduction::Sum => super::Element::from_f64(dtype, 0.0),
            Reduction::Product => super::Element::from_f64(dtype, 1.0),
            Reduction::Max => super::Element::from_f64(dtype, f64::NEG_INFINITY),
            Reduction::Min => super::Element::from_f64(dtype, f64::INFINITY),
        }
    }
}
