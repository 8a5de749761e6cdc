//! `gain * x / sqrt(mean(x * x) + epsilon)` along the last axis.

use super::look::Look;
use crate::DType;
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{Function, Reduction, RmsNorm, View};

/// A kernel that normalises loads this many elements at once, from such a multiple.
pub(super) const ALIGNMENT: i64 = 8;
const LONGEST_NORM: i64 = 1 << 17;

/// The `x` and the norm.
pub(super) fn find(look: Look, normed: &View) -> Match<(View, RmsNorm)> {
    let found = |standard: &View, gain: &View| {
        let (last, outer) = gain.layout.strides.split_last()?;
        (*last == 1 && outer.iter().all(|stride| *stride == 0) && gain.layout.offset == 0).then_some(())?;
        let (x, epsilon) = look.quotient(standard, |x, root| Some((x.clone(), epsilon(look, x, root)?)))?;
        let gain = look.before_widening(&gain.select(&[outer.len()]));
        Some((look.before_widening(&x), RmsNorm { gain, epsilon: (epsilon as f32).to_bits() }))
    };
    look.b.features.fuses.then(|| look.either(normed, Function::Mul, found)).flatten().ok_or(Mismatch::Unrelated)
}

/// Whether a kernel can compute a norm that has been found.
pub(super) fn check(x: &View, norm: &RmsNorm) -> Match<()> {
    let is_loadable = |view: &View| matches!(view.dtype, DType::F16 | DType::F32);
    require(is_loadable(x) && is_loadable(&norm.gain), "the norm is not of float16 or float32")?;
    require(norm.gain.layout.is_dense(), "the norm's gain is not contiguous")?;
    let fits = norm.gain.shape()[0].fixed().is_some_and(|depth| depth % ALIGNMENT == 0 && depth <= LONGEST_NORM);
    require(fits, "the norm's length is not a fixed multiple of 8, up to 131,072")
}

/// That of `root`, if it is the root mean square of `x`.
fn epsilon(look: Look, x: &View, root: &View) -> Option<f64> {
    let [sum] = look.operands(root, Function::Sqrt)?;
    look.either(&sum, Function::Add, |mean, epsilon| {
        let [total, length] = look.operands(mean, Function::Div)?;
        let squared: [View; 2] = look.operands(&look.reduced(&total, Reduction::Sum)?, Function::Mul)?;
        let is_mean = look.b.uniform_value(&length)? == x.shape().last()?.fixed()? as f64;
        look.b.uniform_value(epsilon).filter(|_| is_mean && squared.iter().all(|factor| look.same(factor, x)))
    })
}
