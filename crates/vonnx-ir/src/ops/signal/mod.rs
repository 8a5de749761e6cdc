//! Spectra, and the windows and filters that go with them.

mod fourier;

use super::call::axis;
use super::prelude::*;
use crate::builder::Window;
use fourier::{LONGEST, Transform, cosine};

const NO_F64: &str = "no float64";

pub(super) const OPERATORS: &[Operator] = &[
    operator("BlackmanWindow", 1..=1, window_types, |b, call| window(b, call, &[0.42, -0.5, 0.08])).limits(NO_F64),
    operator("DFT", 1..=3, dft_types, dft).limits(NO_F64),
    operator("HammingWindow", 1..=1, window_types, hamming_window).limits(NO_F64),
    operator("HannWindow", 1..=1, window_types, |b, call| window(b, call, &[0.5, -0.5])).limits(NO_F64),
    operator("MelWeightMatrix", 5..=5, mel_types, mel_weight_matrix),
    operator("STFT", 2..=4, stft_types, stft).limits(NO_F64),
];

/// The edges of the bands are listed on the host.
const MOST_MEL_BANDS: i64 = 1 << 16;

/// The share of the size of a frame's middle sample that is added to its spectrum, far below rounding error.
///
/// Exported vocoders spell the phase as atan(imaginary / real), plus pi if imaginary > 0 and otherwise minus pi. Exact
/// zeros break that: a weak frequency whose sums cancel gives NaN, and a real one gives -pi where PyTorch has pi.
const RESIDUE: f64 = 1e-18;

fn output_type(node: &Node) -> Result<DType> {
    Ok(node.dtype_attribute("output_datatype")?.unwrap_or(DType::F32))
}

fn window_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], INTEGER)?;
    ensure!(output_type(site)? != DType::F64, "Vulkan has no cosine in float64");
    Ok(vec![output_type(site)?])
}

fn hamming_window(b: &Builder, call: &Call) -> Result<Vec<View>> {
    match call.opset {
        ..29 => window(b, call, &[25.0 / 46.0, -21.0 / 46.0]),
        _ => window(b, call, &[call.float("alpha", 0.54)?, -call.float("beta", 0.46)?]),
    }
}

/// A sum of cosines, with a coefficient for each harmonic from the zeroth on.
fn window(b: &Builder, call: &Call, coefficients: &[f64]) -> Result<Vec<View>> {
    let size = b.read_dim(call.input(0))?;
    b.check_shape(std::slice::from_ref(&size))?;
    let (period, index) = (&size - i64::from(!call.flag("periodic", true)?), b.iota(DType::I64, &size));
    let mut sum = b.full(DType::F32, &[], coefficients[0])?;
    for (harmonic, coefficient) in coefficients.iter().enumerate().skip(1) {
        let wave = cosine(b, &b.mul(&index, harmonic as i64)?, &period, &b.full(DType::I64, &[], 0)?)?;
        sum = b.add(sum, b.mul(wave, coefficient)?)?;
    }
    Ok(vec![b.narrow(&sum, output_type(call)?)])
}

fn dft_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], SHORT_FLOAT).and(rearranged(site))
}

/// Input 0, widened, with a last axis that is known to hold one part or two.
fn signal(b: &Builder, call: &Call) -> Result<View> {
    let x = call.input_of_rank(0, 2)?;
    let parts = b.specialize(&x.shape()[x.rank() - 1]);
    ensure!(matches!(parts, 1 | 2), "the last axis of its input has size {parts}, but must have 1 or 2");
    Ok(b.widen(&b.slice(x, x.rank() - 1, &Dim::ZERO, &parts.into(), 1)?))
}

fn forward(b: &Builder, length: Dim, is_one_sided: bool) -> Result<Transform> {
    let is_sane = b.below(0, &length) && b.at_most(&length, LONGEST);
    ensure!(is_sane, "the length of its transform is {}, but must be from 1 to {LONGEST}", b.hint(&length));
    let bins = if is_one_sided { length.floor_div(&2.into()) + 1 } else { length.clone() };
    Ok(Transform { length, bins, parts: 2, sign: -1 })
}

fn dft(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, is_inverse, is_one_sided) = (signal(b, call)?, call.flag("inverse", false)?, call.flag("onesided", false)?);
    let named = match call.optional(2) {
        Some(named) => b.specialize(&b.read_dim(named)?),
        None => call.int("axis", if call.opset < 20 { 1 } else { -2 })?,
    };
    let (along, samples) = (axis(named, x.rank())?, x.rank() - 2);
    ensure!(along <= samples, "axis {named} holds the real and imaginary parts");
    let (given, gives_real) = (&x.shape()[along], is_inverse && is_one_sided);
    let natural = if gives_real { (given - 1) * 2 } else { given.clone() };
    let forward = forward(b, call.optional(1).map_or(Ok(natural), |length| b.read_dim(length))?, is_one_sided)?;
    let length = forward.length.clone();
    let used = b.smaller(given, if is_inverse { &forward.bins } else { &length });
    let mut x = b.slice(&b.move_axis(&x, along, samples), samples, &Dim::ZERO, &used, 1)?;
    if gives_real {
        // A frequency stands for its mirror image too, unless it is that itself.
        let bin = b.unsqueeze(&b.iota(DType::I64, &used), 1);
        let is_own_image = b.or(b.eq(&bin, 0)?, b.eq(b.mul(&bin, 2)?, &length)?)?;
        x = b.mul(x, b.sub(2, b.cast(&is_own_image, DType::F32))?)?;
    }
    let result = if is_inverse {
        let inverse = Transform { bins: length.clone(), parts: if gives_real { 1 } else { 2 }, sign: 1, ..forward };
        b.div(inverse.apply(b, &x)?, length)?
    } else {
        forward.apply(b, &x)?
    };
    Ok(vec![b.move_axis(&b.narrow(&result, call.input(0).dtype()), samples, along)])
}

fn stft_types(site: &Site) -> Result<Vec<DType>> {
    site.expect([1, 3], INTEGER)?;
    Ok(vec![site.same([0, 2], SHORT_FLOAT)?])
}

fn stft(b: &Builder, call: &Call) -> Result<Vec<View>> {
    // PyTorch leaves out the axis of a real signal's one part.
    let x = if call.input(0).rank() == 2 { b.unsqueeze(&b.widen(call.input(0)), 2) } else { signal(b, call)? };
    let [_, samples, _] = x.shape() else { bail!("its signal has rank {}, but must have 3", x.rank()) };
    let length = match (call.optional(3), call.optional(2)) {
        (Some(length), _) => b.read_dim(length)?,
        (None, window) => window.map_or(samples.clone(), View::count),
    };
    let stride = b.specialize(&b.read_dim(call.input(1))?);
    ensure!((1..=LONGEST).contains(&stride), "its frame_step is {stride}, but must be from 1 to {LONGEST}");
    ensure!(b.at_most(&length, samples), "a frame of {} is longer than its signal", b.hint(&length));
    let transform = forward(b, length.clone(), call.flag("onesided", true)?)?;
    let count = (samples - &length).floor_div(&stride.into()) + 1;
    let sliding = Window { size: length.clone(), stride, dilation: 1, before: Dim::ZERO, count };
    let mut frames = b.move_axis(&b.windows(&b.move_axis(&x, 2, 1), &[sliding], 0)?, 1, 3);
    let centres =
        b.slice(&b.slice(&frames, 3, &Dim::ZERO, &Dim::ONE, 1)?, 2, &length.floor_div(&2.into()), &Dim::ONE, 1)?;
    if let Some(window) = call.optional(2) {
        frames = b.mul(frames, b.reshape(&b.widen(window), &[length, Dim::ONE])?)?;
    }
    let residue = b.mul(b.unary(Function::Abs, &centres), RESIDUE)?;
    Ok(vec![b.narrow(&b.add(transform.apply(b, &frames)?, residue)?, call.input(0).dtype())])
}

fn mel_types(site: &Site) -> Result<Vec<DType>> {
    site.expect(0..3, INTEGER).and(site.expect(3.., FLOAT))?;
    Ok(vec![output_type(site)?])
}

fn mel_weight_matrix(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let number = |index: usize| Ok(b.read_floats(&b.scalar(call.input(index))?)?[0]);
    let (bands, length, rate, low, high) = (number(0)? as i64, number(1)?, number(2)?, number(3)?, number(4)?);
    ensure!((0..=MOST_MEL_BANDS).contains(&bands), "it asks for {bands} bands, but may for 0 to {MOST_MEL_BANDS}");
    ensure!(length > 0.0 && rate > 0.0, "its dft_length and sample_rate must be positive");
    let bins = length as i64 / 2 + 1;
    let bin_of = |hertz: f64| ((length + 1.0) * hertz / rate).floor();
    let fits = 0.0 <= low && low <= high && bin_of(high) < bins as f64;
    ensure!(fits, "the band from {low} to {high} Hz does not lie between 0 and half the sample rate of {rate}");
    // The mel scale's constant factor cancels.
    let (start, end) = (libm::log1p(low / 700.0), libm::log1p(high / 700.0));
    let hertz = |edge: i64| 700.0 * libm::expm1(start + (end - start) * edge as f64 / (bands + 2) as f64);
    let edge = |edge: i64| bin_of(if edge == 0 { low } else { hertz(edge) });
    let float = if output_type(call)? == DType::F64 { DType::F64 } else { DType::F32 };
    let edges = |first: i64| b.numbers(float, &(first..first + bands).map(edge).collect::<Vec<_>>());
    let (left, centre, right) = (edges(0), edges(1), edges(2));

    b.check_shape(&[bins.into(), bands.into()])?;
    let bin = b.unsqueeze(&b.iota(float, &bins.into()), 1);
    let width = b.select(&b.lt(&bin, &centre)?, b.sub(&centre, left)?, b.sub(right, &centre)?)?;
    let width = b.max(width, 1)?;
    let height = b.max(b.sub(&width, b.unary(Function::Abs, &b.sub(bin, centre)?))?, 0)?;
    Ok(vec![b.narrow(&b.div(height, width)?, output_type(call)?)])
}
