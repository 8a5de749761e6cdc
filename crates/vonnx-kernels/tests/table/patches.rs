//! Seeded convolutions, and the terms of their results.

use fastrand::Rng;
use vonnx_ir::DType;
use vonnx_kernels::{Conv, Rectifier};

use crate::tensor::{Order, Tensor, chunk, indices, pick};

/// A convolution's sizes, before its operands are laid out.
#[derive(Clone, Copy)]
pub struct Shape {
    pub batch: u64,
    pub out_size: [u64; 2],
    pub groups: u64,
    /// The input and output channels of one group.
    pub channels: [u64; 2],
    pub kernel: [u64; 2],
    pub strides: [u64; 2],
    pub dilations: [u64; 2],
    pub pads: [u64; 2],
    pub channels_last: bool,
    /// The input is stored smaller, by about these factors.
    pub upsampling: Option<[u64; 2]>,
    pub is_phased: bool,
}

impl Shape {
    pub fn random(rng: &mut Rng, pixels: u64, groups: u64, channels: [u64; 2], channels_last: bool) -> Shape {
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
            is_phased: false,
        }
    }

    /// The same channels, in four phases of 2 x 2 taps.
    pub fn by_phases(self) -> Shape {
        let (kernel, strides, dilations, pads) = ([2, 2], [1, 1], [1, 1], [1, 1]);
        Shape { groups: 4, kernel, strides, dilations, pads, is_phased: true, ..self }
    }

    /// The input is as large as the patches reach, less the same padding at both ends.
    pub fn conv(self, dtype: DType, weights: Order) -> Conv {
        let Shape { batch, out_size, groups, kernel, strides, dilations, pads, .. } = self;
        let reach = |axis: usize| (out_size[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
        let seen = [0, 1].map(|axis| reach(axis).saturating_sub(2 * pads[axis]).max(1));
        let seen = if self.is_phased { out_size } else { seen };
        let [height, width] = [0, 1].map(|axis| seen[axis].div_ceil(self.upsampling.unwrap_or([1, 1])[axis]));
        let [in_channels, out_channels] = self.channels.map(|channels| groups * channels);
        let unit = chunk(dtype).max(8);
        let pixel = in_channels.next_multiple_of(unit) + unit;
        let input_strides = match self.channels_last {
            true => [height * width * pixel, width * pixel, pixel, 1],
            false => [in_channels * height * width, width, 1, height * width],
        };
        let weights = weights.matrix([1, 1, kernel[0] * kernel[1] * self.channels[0], out_channels]);
        let (in_size, input_offset) = ([height, width], unit);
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
            planes: None,
            ends_halfway: false,
            is_phased: self.is_phased,
            rectifier: None,
        }
    }
}

/// Seeded images and weights.
pub fn operands(rng: &mut Rng, conv: &Conv) -> [Tensor; 2] {
    let sizes = [conv.batch, conv.in_size[0], conv.in_size[1], conv.in_channels];
    let axes: Vec<_> = sizes.into_iter().zip(conv.input_strides).collect();
    let depth = conv.kernel[0] * conv.kernel[1] * conv.in_channels / conv.groups;
    let input = Tensor::random(rng, conv.dtype, conv.input_offset, &axes);
    [input, Tensor::of_matrix(rng, conv.dtype, &conv.weights, [1, 1, depth, conv.out_channels])]
}

fn rectified(conv: &Conv, x: f64) -> f64 {
    match conv.rectifier {
        Some(Rectifier::Relu) if x < 0.0 => 0.0,
        Some(Rectifier::Leaky(slope)) if x < 0.0 => x * f64::from(f32::from_bits(slope)),
        _ => x,
    }
}

/// For each result, its filter and the pairs of an input and a weight that it multiplies.
pub fn terms<'a>(
    conv: &'a Conv,
    [input, weights]: &'a [Tensor; 2],
    padding: Option<f64>,
) -> impl Iterator<Item = (u64, impl Iterator<Item = [f64; 2]>)> + 'a {
    let Conv { in_size, kernel, groups, input_strides, .. } = *conv;
    let channels = conv.in_channels / groups;
    let inside = move |axis: usize, out: u64, tap: u64, group: u64| {
        let phase = if conv.is_phased { [group / 2, group % 2][axis] } else { 0 };
        let padded = phase + out * conv.strides[axis] + tap * conv.dilations[axis];
        let seen = conv.upsampled_size.unwrap_or(in_size)[axis];
        padded.checked_sub(conv.pads[axis]).filter(|at| *at < seen).map(|at| at * in_size[axis] / seen)
    };
    indices([conv.batch, conv.out_size[0], conv.out_size[1], conv.out_channels]).map(move |[image, y, x, filter]| {
        let group = filter / (conv.out_channels / groups);
        let first_channel = if conv.is_phased { 0 } else { group * channels };
        let pair = move |(k, [_, tap_y, tap_x, channel]): (u64, [u64; 4])| {
            let pixel = inside(0, y, tap_y, group).zip(inside(1, x, tap_x, group)).map(|(y, x)| {
                let steps = [image, y, x, first_channel + channel].into_iter().zip(input_strides);
                let place = conv.input_offset + steps.map(|(i, stride)| i * stride).sum::<u64>();
                rectified(conv, input.values[place as usize])
            });
            let is_cut = conv.ends_halfway && tap_x + 1 == kernel[1] && 2 * channel >= channels;
            Some([pixel.filter(|_| !is_cut).or(padding)?, weights.at(&conv.weights, [0, 0, k, filter])])
        };
        (filter, (0..).zip(indices([1, kernel[0], kernel[1], channels])).filter_map(pair))
    })
}
