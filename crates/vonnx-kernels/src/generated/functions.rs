//! The GLSL for each elementwise function.

use vonnx_ir::DType;
use vonnx_ir::primitive::Function;

use super::types::{fit, scalar};

/// The functions that `body` may call.
pub(super) fn library(body: &str) -> String {
    let doubles = if body.contains("double") { include_str!("../../shaders/generated/math64.glsl") } else { "" };
    format!("{}{doubles}", include_str!("../../shaders/generated/math.glsl"))
}

/// `source` is the type of the first operand. Operands are names or constants, so they need no brackets.
pub(super) fn expression(function: Function, source: DType, dtype: DType, x: &[String]) -> String {
    use Function::*;
    let (a, b, is_bool) = (&x[0], &x[x.len() - 1], source == DType::Bool);
    let call = |name: &str| format!("{name}({})", x.join(", "));
    let infix = |operator: &str| format!("{a} {operator} {b}");
    let wrapped = |value: String| if dtype.is_integer() { fit(dtype, &value) } else { value };
    match function {
        Copy | Store | Check(_) => format!("{}({a})", scalar(dtype)),
        Cast => cast(source, dtype, a),
        Bitcast => bitcast(source, dtype, a),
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
        Floor => call("floor"),
        Ceil => call("ceil"),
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
        DType::Bool if source.is_float() => return format!("!({value} == {}(0))", scalar(source)),
        // A float beyond the target's range is undefined, so go by a type that holds more, and wrap as CPUs do.
        DType::U4 | DType::U8 | DType::U16 if source.is_float() => format!("uint(int({value}))"),
        DType::U32 if source.is_float() => format!("uint(int64_t({value}))"),
        _ => format!("{}({value})", scalar(dtype)),
    };
    fit(dtype, &converted)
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
