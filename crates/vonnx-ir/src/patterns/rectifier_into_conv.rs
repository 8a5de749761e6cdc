//! `conv(relu(x))`, where `x` is stored for another reader too, becomes a convolution that rectifies as it loads.
//!
//! That is how a residual block starts in a vocoder or a depth model. With no other reader, the kernel that makes `x`
//! rectifies it for nothing. So this waits until the stage is complete.

use super::look::Look;
use crate::builder::{Builder, CHUNK};
use crate::primitive::{Function, Op, PrimitiveId, Product, Readers, Rectifier, View};
use crate::symbolic::product;

/// Each tile of filters rectifies the pixels again, which with more filters costs what a kernel of its own would.
const MOST_FILTERS: i64 = 256;
/// A leaky rectifier of 16 bits widens, compares, selects and narrows.
const MOST_STEPS: usize = 4;

pub(crate) fn rewrite_all(b: &Builder, exports: impl Iterator<Item = PrimitiveId>) {
    for (id, x, rectifier) in find(b, exports) {
        if let Op::Product(conv) = &mut b.primitives.borrow_mut()[id.0].op {
            conv.left.values = x;
            conv.patches.iter_mut().for_each(|patches| patches.rectifier = Some(rectifier));
        }
    }
}

/// Each convolution that is to rectify, with its images before that. All of a tensor's readers do so, or none.
fn find(b: &Builder, exports: impl Iterator<Item = PrimitiveId>) -> Vec<(PrimitiveId, View, Rectifier)> {
    let primitives = b.primitives.borrow();
    if !primitives.iter().filter_map(|each| each.op.as_product()).any(|conv| suits(b, conv)) {
        return Vec::new();
    }
    let readers = Readers::new(&primitives, exports);
    let as_conv = |&(id, rectified): &(PrimitiveId, &View)| {
        let conv =
            primitives[id.0].op.as_product().filter(|conv| conv.left.values.id == rectified.id && suits(b, conv))?;
        let (x, rectifier) = before_rectifier(b, &conv.left.values)?;
        let is_stored = primitives[x.id.0].op.is_given() || is_shared(&readers, x.id, rectified.id, MOST_STEPS);
        is_stored.then_some((id, x, rectifier))
    };
    let inner = (0..primitives.len()).map(PrimitiveId).filter(|&id| !readers.is_exported(id));
    inner.filter_map(|id| readers.of(id).iter().map(as_conv).collect::<Option<Vec<_>>>()).flatten().collect()
}

/// Whether its kernel is likely to stage each pixel once for all taps.
fn suits(b: &Builder, conv: &Product) -> bool {
    let Some(patches) = conv.patches.as_deref().filter(|_| conv.left.values.dtype.is_float()) else { return false };
    let is_plain = patches.planes.is_none() && patches.upsampled_size.is_none();
    (is_plain && (patches.strides, patches.groups) == ([1, 1], 1))
        && product(&patches.kernel).fixed().is_some_and(|taps| taps > 1)
        && conv.left.values.shape()[3].fixed().is_some_and(|channels| channels % CHUNK == 0)
        && b.hint(conv.columns()) <= MOST_FILTERS
}

fn before_rectifier(b: &Builder, images: &View) -> Option<(View, Rectifier)> {
    let look = Look { b, dtype: images.dtype };
    let is_zero = |view: &View| b.uniform_value(view) == Some(0.0);
    let relu = || look.either(images, Function::Max, |x, zero| is_zero(zero).then(|| (x.clone(), Rectifier::Relu)));
    let leaky = || {
        let [is_negative, scaled, x] = look.operands(images, Function::Select)?;
        let [tested, zero] = look.operands(&is_negative, Function::Less)?;
        let slope =
            look.either(&scaled, Function::Mul, |of, slope| b.uniform_value(slope).filter(|_| *of == x))? as f32;
        (tested == x && is_zero(&zero) && 0.0 < slope && slope < 1.0).then(|| (x, Rectifier::Leaky(slope.to_bits())))
    };
    let (x, rectifier) = relu().or_else(leaky)?;
    let x = if x.dtype == images.dtype { x } else { look.step(&x).filter(|step| step.0 == Function::Copy)?.1.pop()? };
    (x.dtype == images.dtype && x.layout == images.layout).then_some((x, rectifier))
}

/// Whether anything depends on `id` other than through `end`, which is a few steps on.
fn is_shared(readers: &Readers, id: PrimitiveId, end: PrimitiveId, steps: usize) -> bool {
    let escapes = |&(reader, _): &(PrimitiveId, &View)| is_shared(readers, reader, end, steps - 1);
    id != end && (steps == 0 || readers.is_exported(id) || readers.of(id).iter().any(escapes))
}
