//! Cases of products of bytes, which must be exact.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{Bytes, Choice, Family, Matrix, Target, Tile};

use crate::convolution::{signals, strips, three_by_three};
use crate::patches::{self, Shape};
use crate::runner::{Case, Expected, Targets, compiles_slowly};
use crate::tensor::{Order, Tensor, awkward_sizes};
use crate::{epilogue, products};

/// For A and B: whether they are unsigned, and whether they have zero points.
type Form = [[bool; 2]; 2];

const FORMS: [Form; 4] = [
    [[false, true], [false, false]],
    [[true, true], [true, true]],
    [[true, false], [false, true]],
    [[false, false], [true, false]],
];

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (index, (target, tile)) in products::tiles(targets, dtype).into_iter().enumerate() {
        let is_own = products::is_own(target, &tile);
        // A software device has run the other profiles' tiles on f16.
        if compiles_slowly(target) && !is_own && index % 4 != 0 {
            continue;
        }
        // First layers are of floats.
        if tile.family == Family::Rolling && !tile.k.is_multiple_of(16) {
            continue;
        }
        let first = cases.len();
        let is_tried =
            |number: &usize| *number == 0 || (is_own && (compiles_slowly(target) || *number == 1 + index % 3));
        for number in (0..FORMS.len()).filter(is_tried) {
            let shapes = match tile.family {
                Family::Halo => three_by_three(rng, tile, false),
                Family::Rolling => strips(rng, tile, false),
                Family::Sliding => signals(rng, tile),
                _ => shapes(rng, tile, number % 2 == 0, number < 2),
            };
            for (shape, splits) in shapes {
                cases.extend(case(rng, target, shape, FORMS[number], Choice { tile, splits }));
            }
        }
        products::assert_reached(&cases[first..], target, &tile);
    }
    cases
}

/// Sums that end inside a step, with and without a split.
fn shapes(rng: &mut Rng, tile: Tile, has_gemms: bool, has_convs: bool) -> Vec<(Shape, u32)> {
    let unit = if tile.family.splits() { 4 } else { 8 };
    let (pixels, filters, depth) = (awkward_sizes(tile.m, 1), awkward_sizes(tile.n, unit), u64::from(tile.k));
    let (mut shapes, longest) = (Vec::new(), if tile.family.splits() { 2 * depth + 16 } else { depth - 16 });
    for (i, splits) in [(0, 1), (1, 3), (3, 1)] {
        let conv = Shape::random(
            rng,
            pixels[i],
            1 + i as u64 % 2,
            [if splits > 1 { depth + 16 } else { 48 }, filters[i]],
            true,
        );
        let (kernel, strides, pads, channels) = ([1, 1], [1, 1], [0, 0], [longest, filters[i]]);
        shapes.extend(
            (has_gemms || tile.family == Family::Persistent)
                .then_some((Shape { groups: 1, kernel, strides, pads, channels, ..conv }, splits)),
        );
        let conv = if tile.family.splits() {
            conv
        } else {
            Shape { kernel: [2, 2], strides: [1, 2], channels: [16, filters[i].max(40)], ..conv }
        };
        shapes.extend((has_convs || !has_gemms).then_some((conv, splits)));
    }
    shapes
}

fn case(rng: &mut Rng, target: &Target, shape: Shape, form: Form, Choice { tile, splits }: Choice) -> Option<Case> {
    let mut conv = shape.conv(DType::I8, Order::Columns);
    let pitch = shape.kernel[0] * shape.kernel[1] * shape.channels[0] + 16;
    conv.weights = Matrix { offset: 16, row_stride: 1, col_stride: pitch, ..Matrix::default() };
    let known_padding = (!form[0][1] && rng.bool()).then(|| rng.u8(..));
    let zero_points = |at: usize| form[at][1].then_some((3 + at, 1, 2));
    let bytes = [0, 1].map(|at| Bytes { is_unsigned: form[at][0], zero_points: zero_points(at), known_padding });
    let product = conv.product().unwrap().of_bytes(bytes);
    let choice = Choice { tile, splits: product.max_splits(&tile).min(splits) };
    let (epilogue, args) = epilogue::residual(DType::F32, conv.out_channels);
    let launches =
        product.accepts(target, &tile).then(|| product.launches(target, choice, &epilogue, &args).unwrap())?;

    let middle = |at: usize| if form[at][0] { 128.0 } else { 0.0 };
    let as_bytes = |at: usize, Tensor { values, .. }| {
        let byte = |value: f64| if value.is_nan() { 85.0 } else { (128.0 * value).floor() + middle(at) };
        Tensor {
            dtype: if form[at][0] { DType::U8 } else { DType::I8 },
            values: values.into_iter().map(byte).collect(),
        }
    };
    let [input, weights] = patches::operands(rng, &conv);
    let factors = [as_bytes(0, input), as_bytes(1, weights)];
    let zeros = [0, 1].map(|at| as_bytes(at, Tensor::random(rng, DType::F32, 1, &[(conv.out_channels, 2)])));
    let zero = |at: usize, index: u64| if form[at][1] { zeros[at].values[1 + 2 * index as usize] } else { middle(at) };
    let padding = known_padding.map_or(zero(0, 0), |byte| if form[0][0] { byte.into() } else { (byte as i8).into() });
    let sums = patches::terms(&conv, &factors, Some(padding)).map(|(filter, pairs)| {
        let value: f64 = pairs.map(|[a, b]| (a - middle(0)) * (b - zero(1, filter))).sum();
        // Only the epilogue rounds.
        Expected { value, slack: 1e-7 * value.abs() }
    });
    let mut expected: Vec<_> = sums.collect();
    let operands = factors.into_iter().chain([epilogue::apply(rng, &mut expected)]).chain(zeros).collect();
    Some(Case { name: format!("{conv:?} {form:?}"), launches, operands, output: DType::F32, expected })
}
