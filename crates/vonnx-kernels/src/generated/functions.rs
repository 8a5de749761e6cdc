//! The GLSL for each elementwise function.

use std::sync::LazyLock;

use vonnx_ir::DType;
use vonnx_ir::primitive::Function;

use super::types::{fit, scalar};
use crate::source::expand;

/// The functions that `body` may call.
pub(super) fn library(body: &str) -> String {
    static FLOATS: LazyLock<String> = LazyLock::new(|| expand("generated/math.glsl"));
    static DOUBLES: LazyLock<String> = LazyLock::new(|| expand("generated/math64.glsl"));
    FLOATS.clone() + if body.contains("double") { &DOUBLES } else { "" }
}

/// `source` is the type of the first operand. Operands are names or constants, so they need no brackets.
pub(super) fn expression(function: Function, source: DType, dtype: DType, x: &[String]) -> String {
    use Function::*;
    let (a, b, is_bool) = (&x[0], &x[x.len() - 1], source == DType::Bool);
    let call = |name: &str| format!("{name}({})", x.join(", "));
    let infix = |operator: &str| format!("{a} {operator} {b}");
    let wrapped = |value: String| if dtype.is_integer() { fit(dtype, &value) } else { value };
    match function {
        Copy | Store | Check(_) => convert(source, dtype, a),
        Cast => cast(source, dtype, a),
        Bitcast => bitcast(source, dtype, a),
        Neg if source.is_float() => call("e_neg"),
        Abs if source.is_float() => call("e_abs"),
        Add if source.is_float() => call("e_add"),
        Sub if source.is_float() => call("e_sub"),
        Mul if source.is_float() => call("e_mul"),
        Equal if source.is_float() => call("e_equal"),
        Less if source.is_float() => call("e_less"),
        LessOrEqual if source.is_float() => call("e_at_most"),
        Neg => wrapped(format!("-{a}")),
        Abs if source.is_integer() && !source.is_signed_integer() => a.clone(),
        Abs => wrapped(call("abs")),
        Sqrt => call("e_sqrt"),
        Exp => call("e_exp"),
        Expm1 => call("e_expm1"),
        Log => call("e_log"),
        Log1p => call("e_log1p"),
        Sin => call("e_sin"),
        Cos => call("e_cos"),
        Atan => call("e_atan"),
        Tanh => call("e_tanh"),
        Sigmoid => call("e_sigmoid"),
        Erf => call("e_erf"),
        Floor => format!("floor(e_for_rounding({a}))"),
        Ceil => format!("ceil(e_for_rounding({a}))"),
        Round => call("roundEven"),
        IsNan => call("isnan"),
        Not if is_bool => format!("!{a}"),
        And | Min if is_bool => infix("&&"),
        Or | Max if is_bool => infix("||"),
        Xor if is_bool => infix("!="),
        Not => wrapped(format!("~{a}")),
        And => infix("&"),
        Or => infix("|"),
        Xor => infix("^"),
        Add => wrapped(infix("+")),
        Sub => wrapped(infix("-")),
        Mul => wrapped(infix("*")),
        Div => wrapped(call("e_div")),
        Rem => call("e_rem"),
        Pow => call("e_pow"),
        Max => call("e_max"),
        Min => call("e_min"),
        Saturate => call("e_saturate"),
        ShiftLeft => wrapped(call("e_shift_left")),
        ShiftRight => call("e_shift_right"),
        Equal => infix("=="),
        Less => infix("<"),
        LessOrEqual => infix("<="),
        Select => format!("{a} ? {} : {b}", x[1]),
    }
}

fn cast(source: DType, dtype: DType, value: &str) -> String {
    let converted = match dtype {
        DType::Bool if source.is_float() => return format!("e_is_nonzero({value})"),
        // A float beyond the target's range is undefined, so go by a type that holds more, and wrap as CPUs do.
        DType::U2 | DType::U4 | DType::U8 | DType::U16 if source.is_float() => format!("uint(int({value}))"),
        DType::U32 if source.is_float() => format!("uint(int64_t({value}))"),
        _ => convert(source, dtype, value),
    };
    fit(dtype, &converted)
}

fn convert(source: DType, dtype: DType, value: &str) -> String {
    let function = match (scalar(source), scalar(dtype)) {
        ("float", "double") => "e_widen",
        ("double", "float") => "e_narrow",
        (_, constructor) => constructor,
    };
    format!("{function}({value})")
}

fn bitcast(source: DType, dtype: DType, value: &str) -> String {
    match (source, dtype) {
        (DType::F32, _) => format!("{}(floatBitsToUint({value}))", scalar(dtype)),
        (DType::F64, _) => format!("{}(doubleBitsToUint64({value}))", scalar(dtype)),
        (_, DType::F32) => format!("uintBitsToFloat(uint({value}))"),
        (_, DType::F64) => format!("uint64BitsToDouble(uint64_t({value}))"),
        _ => format!("{}({value})", scalar(dtype)),
    }
}
