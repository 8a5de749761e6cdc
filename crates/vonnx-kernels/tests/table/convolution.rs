//! Cases of convolution.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{Choice, Conv, Family, Rectifier, Target, Tile, WeightOrder, weight_order};

use crate::patches::{self, Shape};
use crate::runner::{Case, Targets, compiles_slowly};
use crate::tensor::{Order, awkward_sizes, chunk, pick};
use crate::{epilogue, products};

/// Its slope is a power of two, so that it rounds nothing.
const LEAKY: Option<Rectifier> = Some(Rectifier::Leaky(0.25f32.to_bits()));

fn packed(target: &Target, dtype: DType) -> Order {
    if weight_order(target, dtype) == WeightOrder::KContiguous { Order::Columns } else { Order::Rows }
}

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (index, (target, tile)) in products::tiles(targets, dtype).into_iter().enumerate() {
        // A software device is slow to compile, and has run every GPU's tile as a GEMM.
        let is_for_gemm =
            !matches!(tile.family, Family::Winograd | Family::Depthwise | Family::Rolling | Family::Sliding);
        if index % 3 != 0 && !products::is_own(target, &tile) && (is_for_gemm || dtype == DType::F16) {
            continue;
        }
        let convs = match tile.family {
            Family::Matvec | Family::Persistent => continue,
            Family::Coopmat2 if tile.stages == 0 => continue,
            Family::Depthwise => depthwise(rng, dtype, tile, products::is_own(target, &tile)),
            Family::Halo | Family::Winograd => {
                let mut shapes = three_by_three(rng, tile, products::is_own(target, &tile));
                if tile.family == Family::Halo && products::is_own(target, &tile) {
                    shapes.extend(other_filters(rng, tile));
                }
                // Winograd's kernel takes its weights in either order.
                let order =
                    |splits| if tile.family == Family::Halo || splits > 1 { Order::Columns } else { Order::Rows };
                shapes.into_iter().map(|(shape, splits)| (shape.conv(dtype, order(splits)), splits)).collect()
            }
            Family::Rolling if !tile.k.is_multiple_of(16) => first_layers(rng, dtype, tile),
            Family::Rolling => {
                let shapes = strips(rng, tile, products::is_own(target, &tile));
                shapes.into_iter().map(|(shape, splits)| (shape.conv(dtype, Order::Columns), splits)).collect()
            }
            Family::Sliding => signals(rng, tile)
                .into_iter()
                .map(|(shape, splits)| (shape.conv(dtype, Order::Columns), splits))
                .collect(),
            Family::Toeplitz => bands(rng, dtype, tile),
            Family::Diagonal => small_groups(rng, dtype, tile),
            Family::Stationary => short(rng, dtype, tile),
            _ => grouped(rng, dtype, tile, packed(target, dtype)),
        };
        let rectifier = if rng.bool() { LEAKY } else { Some(Rectifier::Relu) };
        let rectified = convs.iter().find(|(conv, _)| conv.in_size[1] > 1 && conv.kernel != [1, 1]);
        let rectified = rectified.filter(|_| products::is_own(target, &tile) && tile.family != Family::Depthwise);
        let rectified = rectified.map(|&(conv, splits)| (Conv { rectifier, ..conv }, splits));
        let first = cases.len();
        for (conv, splits) in convs.into_iter().chain(rectified) {
            let splits = conv.product().unwrap().max_splits(&tile).min(splits);
            cases.extend(case(rng, target, &conv, Some(Choice { tile, splits })));
            if matches!(tile.family, Family::Rolling | Family::Sliding) {
                cases.extend(case(rng, &products::narrowed(target), &conv, Some(Choice { tile, splits })));
            }
        }
        products::assert_reached(&cases[first..], target, &tile);
    }
    for target in targets {
        let convs = chosen(rng).into_iter().map(|shape| shape.conv(dtype, packed(target, dtype))).collect::<Vec<_>>();
        cases.extend(convs.iter().filter_map(|conv| case(rng, target, conv, None)));
    }
    let target = targets.last().expect("a device has a tier");
    let convs = upsampled(rng).map(|shape| shape.conv(dtype, packed(target, dtype)));
    // A software device is slow to compile, so there one type is enough for the last two.
    let most = if compiles_slowly(target) && dtype == DType::F16 { 3 } else { convs.len() };
    cases.extend(convs.iter().take(most).filter_map(|conv| case(rng, target, conv, None)));
    cases
}

/// Images that end inside a tile in both directions, each with its number of splits. The `rare` forms take a shader
/// each: filters that end inside a quad, dilation and upsampling.
pub fn three_by_three(rng: &mut Rng, tile: Tile, has_rare_forms: bool) -> Vec<(Shape, u32)> {
    let (n, k) = (u64::from(tile.n), u64::from(tile.k));
    let mut plain = |out_size, channels| {
        let (kernel, strides, dilations, pads) = ([3, 3], [1, 1], [1, 1], [rng.u64(..2), rng.u64(..2)]);
        Shape { batch: 2, out_size, kernel, strides, dilations, pads, ..Shape::random(rng, 1, 1, channels, true) }
    };
    let mut shapes = vec![
        (plain([1, 1], [k, 8]), 1),
        (plain([35, 17], [2 * k, n + 8]), 1),
        (Shape { groups: 3, ..plain([5, 18], [3 * k + 16, 8]) }, 3),
    ];
    if has_rare_forms {
        let is_any_layout = tile.family == Family::Winograd;
        shapes.extend([
            (Shape { channels_last: !is_any_layout, ..plain([9, 33], [3 * k + u64::from(is_any_layout), 3]) }, 1),
            (Shape { dilations: [2, 3], pads: [2, 3], ..plain([19, 52], [k, 8]) }, 1),
            (Shape { dilations: [12, 1], ..plain([7, 5], [k, 8]) }, 1),
            (Shape { upsampling: Some([2, 3]), pads: [1, 1], ..plain([6, 18], [k, 8]) }, 1),
            (plain([6, 18], [2 * k, 8]).by_phases(), 1),
        ]);
    }
    shapes
}

/// For the kernel that rolls down an image, with the rare forms of [`three_by_three`]. Workgroups start and end within strips.
pub fn strips(rng: &mut Rng, tile: Tile, has_rare_forms: bool) -> Vec<(Shape, u32)> {
    let (n, k) = (u64::from(tile.n), u64::from(tile.k));
    let mut plain = |batch, out_size, channels| {
        let (kernel, strides, dilations, pads) = ([3, 3], [1, 1], [1, 1], [rng.u64(..2), rng.u64(..2)]);
        Shape { batch, out_size, kernel, strides, dilations, pads, ..Shape::random(rng, 1, 1, channels, true) }
    };
    let mut shapes = vec![
        plain(2, [1, 1], [k, 8]),
        plain(1, [23, 3], [k, n + 8]),
        plain(3, [11, 17], [(k - 16).max(16), 8]),
        Shape { groups: 3, ..plain(2, [5, 18], [16, 8]) },
    ];
    if has_rare_forms {
        shapes.push(plain(1, [9, 33], [k, 3]));
        shapes.push(Shape { upsampling: Some([2, 3]), pads: [1, 1], ..plain(2, [6, 18], [k, 8]) });
        shapes.push(plain(2, [7, 18], [k, 8]).by_phases());
    }
    shapes.into_iter().map(|shape| (shape, 1)).collect()
}

/// Filters of one row, up to the greatest reach.
pub fn signals(rng: &mut Rng, tile: Tile) -> Vec<(Shape, u32)> {
    let [m, n, k] = [tile.m, tile.n, tile.k].map(u64::from);
    let forms = [
        (3, 1, [1, 5], [k, 8]),
        (3, 32, [1, 3 * m + 1], [k, n + 8]),
        (3, 3, [3, m], [16, n]),
        (7, 5, [1, 2 * m - 1], [k, 8]),
        (7, 1, [1, m + 9], [k, 1]),
    ];
    let shape = |(taps, dilation, out_size, channels): (u64, u64, [u64; 2], _)| {
        let (dilations, pads) = ([1, dilation], [out_size[0] / 2, taps / 2 * dilation]);
        let random = Shape::random(rng, 1, 1 + taps / 7, channels, true);
        (Shape { batch: 2, out_size, kernel: [1, taps], strides: [1, 1], dilations, pads, ..random }, 1)
    };
    forms.map(shape).into()
}

/// Filters of several sizes over exactly the tile's channels. Some end halfway, or within a fragment.
fn first_layers(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let forms = [
        ([7, 4], 2, true, [21, 19]),
        ([7, 4], 2, true, [2, 5]),
        ([3, 2], 2, false, [9, 33]),
        ([3, 3], 1, false, [18, 17]),
    ];
    let conv = |(kernel, step, ends_halfway, out_size): ([u64; 2], u64, bool, _)| {
        let (strides, dilations, pads) = ([step, 1], [1, 1], [kernel[0] / 2, 0]);
        let random = Shape::random(rng, 1, 1, [tile.k.into(), u64::from(tile.n) + 8], true);
        let shape = Shape { batch: 2, out_size, kernel, strides, dilations, pads, ..random };
        (Conv { ends_halfway, ..shape.conv(dtype, Order::Columns) }, 1)
    };
    forms.map(conv).into()
}

/// Of each size that may lie on a diagonal, plain and dilated.
fn small_groups(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let forms = [(4, [35, 17], 1), (4, [1, 1], 1), (8, [9, 17], 2), (8, [5, 33], 2), (16, [18, 17], 1)];
    let shape = |(channels, out_size, dilation): (u64, _, u64)| {
        let (kernel, strides, dilations, pads) = ([3, 3], [1, 1], [dilation; 2], [rng.u64(..2), 1]);
        let random = Shape::random(rng, 1, 3 * u64::from(tile.n) / channels, [channels; 2], true);
        (Shape { batch: 2, out_size, kernel, strides, dilations, pads, ..random }.conv(dtype, Order::Columns), 1)
    };
    forms.map(shape).into()
}

/// Depthwise filters of each reach. Strips end within images, and tall ones are cut into parts.
fn bands(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let channels = u64::from(tile.n);
    let forms = [
        ([3, 3], [1, 1], 1, [1, 1], 8),
        ([3, 3], [0, 2], 3, [41, 17], channels + 8),
        ([5, 5], [2, 2], 11, [7, 7], channels),
        ([7, 7], [3, 3], 2, [30, 17], 8),
        ([7, 7], [6, 0], 5, [14, 14], 2 * channels),
        ([7, 7], [1, 6], 1, [9, 131], 24),
        ([4, 9], [2, 4], 3, [12, 17], 8),
        ([9, 6], [4, 3], 2, [19, 28], channels),
    ];
    let shape = |(kernel, pads, batch, out_size, groups)| {
        let shape = Shape {
            batch,
            out_size,
            kernel,
            pads,
            strides: [1, 1],
            dilations: [1, 1],
            ..Shape::random(rng, 1, groups, [1, 1], true)
        };
        (shape.conv(dtype, if rng.bool() { Order::Rows } else { Order::Columns }), 1)
    };
    forms.map(shape).into()
}

/// Filters other than 3 x 3, for the halo kernel. Those over one row fold it.
fn other_filters(rng: &mut Rng, tile: Tile) -> Vec<(Shape, u32)> {
    let (m, k) = (u64::from(tile.m), u64::from(tile.k));
    let forms = [
        ([1, 11], [1, 2 * m + 3], 1, 1),
        ([1, 11], [1, 5], 1, 2),
        ([1, 3], [1, 4 * m + 7], 3, 1),
        ([1, 3], [3, 20], 1, 1),
        ([2, 2], [35, 17], 1, 1),
        ([5, 4], [19, 18], 1, 2),
    ];
    let shape = |(kernel, out_size, dilation, splits): ([u64; 2], _, u64, u32)| {
        let (dilations, pads) = ([1, dilation], [kernel[0] / 2, kernel[1] / 2 * dilation]);
        let random = Shape::random(rng, 1, 1, [2 * k + 8, u64::from(tile.n) + 8], true);
        (Shape { batch: 2, out_size, kernel, strides: [1, 1], dilations, pads, ..random }, splits)
    };
    forms.map(shape).into()
}

/// Aligned channels-last inputs, and unaligned ones in either layout; each with its number of splits.
fn grouped(rng: &mut Rng, dtype: DType, tile: Tile, weights: Order) -> Vec<(Conv, u32)> {
    let mut convs = Vec::new();
    for unit in [8, 1] {
        let (pixels, filters) = (awkward_sizes(tile.m, 1), awkward_sizes(tile.n, unit));
        for i in 0..7 {
            let channels = if unit == 8 { pick(rng, &[8, 24]) } else { pick(rng, &[1, 3, 9]) };
            let (groups, channels_last) = (pick(rng, &[1, 1, 3]), unit == 8 || rng.bool());
            let shape = Shape::random(rng, pixels[i], groups, [channels, filters[(2 * i) % 7]], channels_last);
            convs.push((shape.conv(dtype, weights), 1));
        }
    }
    let deep = Shape::random(rng, u64::from(tile.m) + 1, 2, [u64::from(tile.k).next_multiple_of(8) + 8, 8], true);
    convs.push((deep.conv(dtype, weights), 3));
    // Every step lies within one tap.
    for (kernel, pads, splits) in [([3, 3], [5, 1], 1), ([2, 3], [0, 2], 3), ([1, 1], [1, 0], 1)] {
        let channels = [u64::from(tile.k).next_multiple_of(8) * u64::from(splits), 8];
        let shape = Shape::random(rng, 2 * u64::from(tile.m) + 4, 2, channels, true);
        convs.push((Shape { kernel, pads, dilations: [pads[0].max(1), 1], ..shape }.conv(dtype, weights), splits));
    }
    // Whole tiles meet only padding with their first rows of taps, or with their last.
    let (out_size, kernel, strides) = ([9, u64::from(tile.m / 2) + 1], [4, 2], [1, 1]);
    let dilated = Shape { batch: 2, groups: 1, out_size, kernel, strides, dilations: [4, 1], pads: [6, 0], ..deep };
    convs.extend([1, 3].map(|splits| (Shape { channels: [24, 8], ..dilated }.conv(dtype, weights), splits)));
    convs
}

/// Filters that fill the tile's K or a part of it, over whole chunks and over the planes of an image.
fn short(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let (pixels, filters, depth) = (awkward_sizes(tile.m, 1), awkward_sizes(tile.n, 8), u64::from(tile.k));
    let shape = |i: usize| {
        let (kernel, channels) = [([depth / 16, 2], 8), ([3, 1], 8), ([3, 3], 3)][i % 3];
        let shape =
            Shape::random(rng, pixels[i], 1 + i as u64 % 3, [channels, filters[2 * i % 7].max(40)], channels == 8);
        (Shape { kernel, strides: [2, shape.strides[1]], ..shape }.conv(dtype, Order::Columns), 1)
    };
    (0..7).map(shape).collect()
}

/// Each form of window and layout is a shader of its own, so another profile's tile gets only the first two.
fn depthwise(rng: &mut Rng, dtype: DType, tile: Tile, has_rare_forms: bool) -> Vec<(Conv, u32)> {
    // What the channels are a multiple of, whether they are last, the weights, a group, and a window's taps, stride and
    // dilation across.
    let forms = [
        (chunk(dtype), true, Order::Rows, [1, 1], [3, 1, 1]),
        (4, true, Order::Columns, [1, 1], [5, 4, 2]),
        (1, true, Order::Rows, [1, 1], [4, 3, 2]),
        (1, false, Order::Columns, [1, 1], [2, 2, 2]),
        (1, true, Order::Columns, [2, 2], [3, 1, 1]),
        (1, true, Order::Columns, [4, 4], [1, 2, 1]),
        (1, true, Order::Rows, [8, 8], [3, 2, 1]),
        (1, true, Order::Columns, [1, 2], [7, 2, 1]),
        (1, false, Order::Rows, [1, 8], [3, 1, 1]),
    ];
    let mut convs = Vec::new();
    for (unit, channels_last, weights, group, [taps, stride, dilation]) in
        forms.into_iter().take(if has_rare_forms { forms.len() } else { 2 })
    {
        for (pixels, groups) in awkward_sizes(tile.m, 1).into_iter().rev().zip(awkward_sizes(tile.n, unit)) {
            let mut shape = Shape::random(rng, pixels, groups, group, channels_last);
            shape.kernel = [shape.kernel[0].min(3), taps];
            (shape.strides[1], shape.dilations[1]) = (stride, dilation);
            // Only then do two rows of a strip share their loads.
            if tile.part[0] > 8 {
                (shape.kernel[0], shape.strides[0], shape.pads[0]) = (4, shape.dilations[0], rng.u64(..4));
            }
            convs.push((shape.conv(dtype, weights), 1));
        }
    }
    convs
}

/// Convolutions for which the cost model chooses.
fn chosen(rng: &mut Rng) -> Vec<Shape> {
    let plain = Shape { batch: 2, strides: [1, 1], dilations: [1, 1], ..Shape::random(rng, 36, 1, [16, 24], true) };
    let pointwise = Shape { kernel: [1, 1], pads: [0, 0], ..plain };
    vec![
        pointwise,
        Shape { channels_last: false, ..pointwise },
        Shape { strides: [2, 2], ..pointwise },
        Shape { out_size: [9, 1], ..pointwise },
        Shape { groups: 3, ..pointwise },
        Shape { channels: [64, 24], ..plain.by_phases() },
        // An image's first layer.
        Shape { channels: [3, 64], kernel: [7, 7], strides: [2, 2], pads: [3, 3], channels_last: false, ..plain },
        // Some patches lie wholly in the padding.
        Shape { out_size: [9, 9], pads: [3, 2], ..pointwise },
        // Depthwise: with two filters for each channel, and with more taps than its own kernel holds.
        Shape { groups: 9, channels: [1, 2], ..plain },
        Shape { groups: 16, channels: [1, 1], kernel: [1, 257], pads: [0, 128], ..plain },
    ]
}

/// By whole factors and by others: in chunks, in single elements, and depthwise.
fn upsampled(rng: &mut Rng) -> [Shape; 5] {
    let plain = Shape { strides: [1, 1], dilations: [1, 1], ..Shape::random(rng, 108, 1, [16, 24], true) };
    [
        Shape { out_size: [12, 9], upsampling: Some([2, 3]), kernel: [1, 1], pads: [0, 0], ..plain },
        Shape { out_size: [11, 14], upsampling: Some([2, 3]), kernel: [3, 3], pads: [1, 1], ..plain },
        Shape { upsampling: Some([1, 2]), ..Shape::random(rng, 130, 2, [16, 24], true) },
        Shape { upsampling: Some([3, 2]), ..Shape::random(rng, 130, 1, [3, 24], false) },
        Shape { upsampling: Some([2, 2]), ..Shape::random(rng, 130, 32, [1, 1], true) },
    ]
}

/// None if the convolution does not accept the tile.
fn case(rng: &mut Rng, target: &Target, conv: &Conv, choice: Option<Choice>) -> Option<Case> {
    let dtype = conv.dtype;
    let (product, (epilogue, args)) = (conv.product().unwrap(), epilogue::residual(dtype, conv.out_channels));
    let choice = match choice {
        Some(choice) if !product.accepts(target, &choice.tile) => return None,
        given => given.unwrap_or_else(|| product.choose(target).unwrap()),
    };
    // The cases of GEMM have the shaders that serve with and without a split.
    let launches = product.resizable(false).backward(rng.bool()).launches(target, choice, &epilogue, &args);
    let mut operands = patches::operands(rng, conv);
    // Neither Winograd's transforms nor the zeros off a diagonal or a band may make NaN of an infinity.
    if conv.out_size[1] == 17 && matches!(choice.tile.family, Family::Winograd | Family::Diagonal | Family::Toeplitz) {
        operands[0].values[conv.input_offset as usize] = f64::INFINITY;
    }
    let sums = patches::terms(conv, &operands, None).map(|(_, pairs)| products::sum(pairs.map(|[a, b]| a * b)));
    let mut expected: Vec<_> = sums.collect();
    let operands = operands.into_iter().chain([epilogue::apply(rng, &mut expected)]).collect();
    Some(Case { name: format!("{conv:?}"), launches: launches.unwrap(), operands, output: dtype, expected })
}
