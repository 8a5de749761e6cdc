//! Cases of convolution.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{Choice, Conv, Family, Target, Tile, WeightOrder, weight_order};

use crate::runner::{Case, Targets, compiles_slowly};
use crate::tensor::{Order, Tensor, awkward_sizes, chunk, indices, pick};
use crate::{epilogue, products};

/// A convolution's sizes, before its operands are laid out.
#[derive(Clone, Copy)]
struct Shape {
    batch: u64,
    out_size: [u64; 2],
    groups: u64,
    /// The input and output channels of one group.
    channels: [u64; 2],
    kernel: [u64; 2],
    strides: [u64; 2],
    dilations: [u64; 2],
    pads: [u64; 2],
    channels_last: bool,
    /// The input is stored smaller, by about these factors.
    upsampling: Option<[u64; 2]>,
}

impl Shape {
    fn random(rng: &mut Rng, pixels: u64, groups: u64, channels: [u64; 2], channels_last: bool) -> Shape {
        let kernel = pick(rng, &[[3, 3], [1, 3], [2, 1], [5, 4]]);
        let factors: Vec<_> = (1..=pixels).filter(|factor| pixels.is_multiple_of(*factor)).collect();
        let height = pick(rng, &factors);
        Shape {
            batch: pick(rng, &[1, 1, 3]),
            out_size: [height, pixels / height],
            groups,
            channels,
            kernel,
            strides: [rng.u64(1..3), rng.u64(1..4)],
            dilations: [rng.u64(1..3), rng.u64(1..3)],
            pads: kernel.map(|size| rng.u64(..=size / 2)),
            channels_last,
            upsampling: None,
        }
    }

    /// The input is as large as the patches reach, less the same padding at both ends.
    fn conv(self, dtype: DType, weights: Order) -> Conv {
        let Shape { batch, out_size, groups, kernel, strides, dilations, pads, .. } = self;
        let reach = |axis: usize| (out_size[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
        let seen = [0, 1].map(|axis| reach(axis).saturating_sub(2 * pads[axis]).max(1));
        let [height, width] = [0, 1].map(|axis| seen[axis].div_ceil(self.upsampling.unwrap_or([1, 1])[axis]));
        let [in_channels, out_channels] = self.channels.map(|channels| groups * channels);
        let pixel = in_channels.next_multiple_of(8) + 8;
        let input_strides = match self.channels_last {
            true => [height * width * pixel, width * pixel, pixel, 1],
            false => [in_channels * height * width, width, 1, height * width],
        };
        let weights = weights.matrix([1, 1, kernel[0] * kernel[1] * self.channels[0], out_channels]);
        let (in_size, input_offset) = ([height, width], 8);
        Conv {
            dtype,
            batch,
            in_size,
            upsampled_size: self.upsampling.map(|_| seen),
            out_size,
            in_channels,
            out_channels,
            groups,
            kernel,
            strides,
            dilations,
            pads,
            input_offset,
            input_strides,
            weights,
        }
    }
}

fn packed(target: &Target, dtype: DType) -> Order {
    if weight_order(target, dtype) == WeightOrder::KContiguous { Order::Columns } else { Order::Rows }
}

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (index, (target, tile)) in products::tiles(targets, dtype).into_iter().enumerate() {
        // A software device is slow to compile, and has run every GPU's tile as a GEMM.
        if index % 3 != 0 && Tile::all(target, dtype).all(|own| own != tile) {
            continue;
        }
        let convs = match tile.family {
            Family::Matvec => continue,
            Family::Coopmat2 if tile.stages == 0 => continue,
            Family::Depthwise => depthwise(rng, dtype, tile),
            Family::Halo => three_by_three(rng, dtype, tile),
            _ => grouped(rng, dtype, tile, packed(target, dtype)),
        };
        let first = cases.len();
        for (conv, splits) in convs {
            let splits = conv.product().unwrap().max_splits(&tile).min(splits);
            cases.extend(case(rng, target, &conv, Some(Choice { tile, splits })));
        }
        products::assert_reached(
            &cases[first..],
            target,
            &tile,
            !matches!(tile.family, Family::Direct | Family::Depthwise | Family::Halo),
        );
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

/// Images that end inside a tile in both directions, and filters that end inside a quad.
fn three_by_three(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let (n, k) = (u64::from(tile.n), u64::from(tile.k));
    let sizes = [
        ([1, 1], [k, 8], None),
        ([35, 17], [2 * k, n + 8], None),
        ([9, 33], [3 * k, 3], None),
        ([6, 18], [k, 8], Some([2, 3])),
    ];
    let conv = |(out_size, channels, upsampling): (_, _, Option<_>)| {
        let pads = if upsampling.is_some() { [1, 1] } else { [rng.u64(..2), rng.u64(..2)] };
        let plain =
            Shape { kernel: [3, 3], strides: [1, 1], dilations: [1, 1], ..Shape::random(rng, 1, 1, channels, true) };
        (Shape { batch: 2, out_size, pads, upsampling, ..plain }.conv(dtype, Order::Columns), 1)
    };
    sizes.map(conv).into()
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
    convs
}

fn depthwise(rng: &mut Rng, dtype: DType, tile: Tile) -> Vec<(Conv, u32)> {
    let layouts = [
        (chunk(dtype), true, Order::Rows),
        (8, true, Order::Columns),
        (1, true, Order::Rows),
        (1, false, Order::Columns),
    ];
    let mut convs = Vec::new();
    for (unit, channels_last, weights) in layouts {
        for (pixels, groups) in awkward_sizes(tile.m, 1).into_iter().rev().zip(awkward_sizes(tile.n, unit)) {
            convs.push((Shape::random(rng, pixels, groups, [1, 1], channels_last).conv(dtype, weights), 1));
        }
    }
    for (group, groups) in [(2, 19), (4, 10), (chunk(dtype), 5)] {
        let shape = Shape { kernel: [3, 3], ..Shape::random(rng, u64::from(tile.m) + 1, groups, [group; 2], true) };
        convs.push((shape.conv(dtype, Order::Columns), 1));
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
        // An image's first layer.
        Shape { channels: [3, 64], kernel: [7, 7], strides: [2, 2], pads: [3, 3], channels_last: false, ..plain },
        // Some patches lie wholly in the padding.
        Shape { out_size: [9, 9], pads: [3, 2], ..pointwise },
        // Depthwise: with two filters for each channel, and with more taps than its own kernel holds.
        Shape { groups: 9, channels: [1, 2], ..plain },
        Shape { groups: 16, channels: [1, 1], kernel: [1, 129], pads: [0, 64], ..plain },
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
    let Conv { dtype, in_size, kernel, groups, input_strides, .. } = *conv;
    let (product, (epilogue, args)) = (conv.product().unwrap(), epilogue::residual(dtype, conv.out_channels));
    let choice = match choice {
        Some(choice) if !product.accepts(target, &choice.tile) => return None,
        given => given.unwrap_or_else(|| product.choose(target).unwrap()),
    };
    let launches = product.launches(target, choice, &epilogue, &args);
    let channels = conv.in_channels / groups;
    let axes: Vec<_> = [conv.batch, in_size[0], in_size[1], conv.in_channels].into_iter().zip(input_strides).collect();
    let input = Tensor::random(rng, dtype, conv.input_offset, &axes);
    let weights =
        Tensor::of_matrix(rng, dtype, &conv.weights, [1, 1, kernel[0] * kernel[1] * channels, conv.out_channels]);
    let taps: Vec<_> = indices([1, kernel[0], kernel[1], channels]).collect();
    let element = |[image, y, x, filter]: [u64; 4]| {
        let first_channel = filter / (conv.out_channels / groups) * channels;
        let inside = |axis: usize, out: u64, tap: u64| {
            let padded = out * conv.strides[axis] + tap * conv.dilations[axis];
            let seen = conv.upsampled_size.unwrap_or(in_size)[axis];
            padded.checked_sub(conv.pads[axis]).filter(|at| *at < seen).map(|at| at * in_size[axis] / seen)
        };
        products::sum((0..).zip(&taps).filter_map(|(k, &[_, tap_y, tap_x, channel])| {
            let index = [image, inside(0, y, tap_y)?, inside(1, x, tap_x)?, first_channel + channel];
            let place = conv.input_offset + index.iter().zip(input_strides).map(|(i, stride)| i * stride).sum::<u64>();
            Some(input.values[place as usize] * weights.at(&conv.weights, [0, 0, k, filter]))
        }))
    };
    let mut expected: Vec<_> =
        indices([conv.batch, conv.out_size[0], conv.out_size[1], conv.out_channels]).map(element).collect();
    let operands = vec![input, weights, epilogue::apply(rng, &mut expected)];
    Some(Case { name: format!("{conv:?}"), launches: launches.unwrap(), operands, output: dtype, expected })
}
