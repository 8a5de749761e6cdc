//! `sigmoid(layer(activation(layer(mean(x)))))`, with a mean over each image's pixels, becomes one primitive.
//!
//! Its steps are so small that each takes little more than its dispatch. It ends in no product, so this waits until the
//! stage is complete.

use super::look::Look;
use crate::DType;
use crate::builder::{Builder, MAX_COUNT};
use crate::primitive::{Activation, Curve, Excitation, Function, Layer, Layout, Op, PrimitiveId, Reduction, View};
use crate::symbolic::{Dim, product};

/// Each image reads the weights for itself. Beyond this many of a layer's over all images, a product is faster.
const MOST_WEIGHTS_READ: i64 = 1 << 22;
/// A workgroup goes through all the hidden units, and through all the slabs of channels.
const MOST_HIDDEN_UNITS: i64 = 256;
const MOST_CHANNELS: i64 = 1 << 14;

pub(crate) fn rewrite_all(b: &Builder) {
    let found = Vec::from_iter(candidates(b).iter().filter_map(|gate| {
        let of_type = |dtype| find(Look { b, dtype }, gate);
        Some((gate.id, of_type(DType::F16).or_else(|| of_type(DType::F32))?))
    }));
    for (id, excitation) in found {
        b.primitives.borrow_mut()[id.0].op = Op::Excitation(Box::new(excitation));
    }
}

/// Each sigmoid, hard or not, and each conversion of one, as a vector.
fn candidates(b: &Builder) -> Vec<View> {
    let primitives = b.primitives.borrow();
    let is_gate = |id: PrimitiveId| matches!(primitives[id.0].op, Op::Map(Function::Sigmoid | Function::Min, _));
    let as_vector = |id: PrimitiveId| {
        let own = &primitives[id.0];
        let is_converted = matches!(&own.op, Op::Map(Function::Copy, x) if is_gate(x[0].id));
        let layout = || Layout::row_major(std::slice::from_ref(&own.count));
        (is_gate(id) || is_converted).then(|| View { id, dtype: own.dtype, layout: layout() }).filter(is_loadable)
    };
    (0..primitives.len()).map(PrimitiveId).filter_map(as_vector).collect()
}

fn find(look: Look, gate: &View) -> Option<Excitation> {
    let (hidden, second) = layer(look, gate)?;
    let (mean, first) = layer(look, &hidden)?;
    let [channels, units] = [0, 1].map(|axis| first.weights.shape()[axis].fixed());
    let (channels, units, batch) = (channels?, units?, &mean.shape()[0]);
    let fits = (1..=MOST_CHANNELS).contains(&channels) && (1..=MOST_HIDDEN_UNITS).contains(&units);
    // Both ways are right at any batch, so the first run's may choose.
    let pays = look.b.hint(batch).saturating_mul(channels).saturating_mul(units) <= MOST_WEIGHTS_READ;
    let mirrors = second.weights.shape() == [units, channels].map(Dim::from);
    (fits && pays && mirrors && !second.is_self_gated).then_some(())?;
    let [sums, pixels] = look.operands(&mean, Function::Div)?;
    Some(Excitation { source: summed(look, &sums)?, pixels: whole_number(look, &pixels)?, layers: [first, second] })
}

/// The `[batch, inputs]` from which a layer makes all of `results`.
fn layer(look: Look, results: &View) -> Option<(View, Layer)> {
    let self_gated = |x: &View, gate: &View| activated(look, gate).filter(|(own, _)| look.same(own, x));
    let gated = look.either(results, Function::Mul, self_gated);
    let is_self_gated = gated.is_some();
    let (sums, activation) = gated.or_else(|| activated(look, results))?;
    let sums = Some(look.unconverted(&sums)).filter(|sums| sums.layout.is_dense())?;
    let biased = |at: usize| {
        let Op::Map(Function::Add, terms) = look.b.op(&sums) else { return None };
        let (inputs, weights) = factors(look, &terms[at], &sums.count())?;
        let bias = terms[1 - at].layout.reshape(&[inputs.shape()[0].clone(), weights.shape()[1].clone()])?;
        let is_by_output = bias.strides[0] == 0 && bias.strides[1].is_never_negative();
        let bias = look.before_widening(&terms[1 - at].with_layout(bias).select(&[1]));
        (is_by_output && is_loadable(&bias)).then_some(((inputs, weights), Some(bias)))
    };
    let ((inputs, weights), bias) =
        biased(0).or_else(|| biased(1)).or_else(|| Some((factors(look, &sums, &sums.count())?, None)))?;
    Some((inputs, Layer { weights, bias, activation, is_self_gated }))
}

/// The input of a Relu, a Sigmoid or a HardSigmoid.
fn activated(look: Look, view: &View) -> Option<(View, Activation)> {
    let with_constant = |view: &View, function| {
        look.either(view, function, |x, constant| Some((x.clone(), look.b.uniform_value(constant)? as f32)))
    };
    let bounded = |view: &View, function, bound| Some(with_constant(view, function).filter(|by| by.1 == bound)?.0);
    let plain = |x, curve| (x, Activation { curve, ..Activation::default() });
    let hard_sigmoid = || {
        let line = bounded(&bounded(view, Function::Min, 1.0)?, Function::Max, 0.0)?;
        let (scaled, beta) = with_constant(&line, Function::Add)?;
        let (x, alpha) = with_constant(&scaled, Function::Mul)?;
        Some((x, Activation { curve: Curve::HardSigmoid, alpha: alpha.to_bits(), beta: beta.to_bits() }))
    };
    (look.operands(view, Function::Sigmoid).map(|[x]| plain(x, Curve::Sigmoid)))
        .or_else(|| Some(plain(bounded(view, Function::Max, 0.0)?, Curve::Relu)))
        .or_else(hard_sigmoid)
}

/// The two matrices, if `view` is all `count` results of a plain product, or of a convolution of single pixels.
fn factors(look: Look, view: &View, count: &Dim) -> Option<(View, View)> {
    let view = look.unconverted(view);
    let Op::Product(product) = look.b.op(&view) else { return None };
    let (left, weights) = (product.left_matrix()?, &product.right.values);
    let is_whole = view.layout.is_dense() && &left.shape()[0] * product.columns() == *count;
    (is_whole && weights.dtype == look.dtype).then(|| (left, weights.select(&[2, 3])))
}

/// `[batch, rows, channels]`, if `sums` adds up its rows and the kernel can load it.
fn summed(look: Look, sums: &View) -> Option<View> {
    let Op::Reduce { reduction: Reduction::Sum, source, length } = look.b.op(sums) else { return None };
    let shape = [sums.shape(), &[length]].concat();
    (sums.layout.is_dense() && source.count() == product(&shape)).then_some(())?;
    let rows = look.before_widening(&source.with_layout(source.layout.reshape(&shape)?).select(&[0, 2, 1]));
    let Layout { shape, strides, offset } = &rows.layout;
    let is_in_fours = |size: &Dim| size.is_never_negative() && size.exact_div(&4.into()).is_some();
    let is_aligned = strides[2] == 1 && [&shape[2], &strides[0], &strides[1], offset].into_iter().all(is_in_fours);
    (is_aligned && is_loadable(&rows)).then_some(rows)
}

/// The size, if `view` repeats one as a float.
fn whole_number(look: Look, view: &View) -> Option<Dim> {
    if let Some(value) = look.b.uniform_value(view) {
        return ((1.0..MAX_COUNT as f64).contains(&value) && value.fract() == 0.0).then(|| Dim::from(value as i64));
    }
    let (Function::Cast, integers) = look.step(view)? else { return None };
    integers[0].layout.strides.iter().all(|stride| *stride == 0).then_some(())?;
    look.b.elements(&integers[0].select(&[]))?.first()?.as_dim().filter(|size| size.is_never_negative()).cloned()
}

fn is_loadable(view: &View) -> bool {
    matches!(view.dtype, DType::F16 | DType::F32)
}
