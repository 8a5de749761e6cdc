//! The layers of well-known models, with how often each occurs.

use vonnx_ir::DType::{self, F16, F32, I8};
use vonnx_kernels::{
    Attention, Blocks, Conv, Gemm, Matrix, Product, Right, Target, WeightOrder, ZeroPoints, weight_order,
};

use crate::epilogues::Fused::{self, Bias, Gelu, Residual};

pub struct Layer {
    pub name: String,
    pub count: u32,
    pub work: Work,
}

pub enum Work {
    /// A GEMM is a pointwise convolution. Its weights are laid out by [`packed`].
    Product(Conv, Fused),
    /// The same, on 4-bit weights.
    Quantized(Conv, Fused),
    Attention(Attention),
}

pub fn models() -> Vec<(&'static str, Vec<Layer>)> {
    vec![
        ("resnet50-f16-b1", resnet50(F16, 1)),
        ("resnet50-f16-b32", resnet50(F16, 32)),
        ("resnet50-f32-b1", resnet50(F32, 1)),
        ("resnet50-f32-b32", resnet50(F32, 32)),
        ("resnet50-int8-b1", resnet50(I8, 1).split_off(1)),
        ("resnet50-int8-b32", resnet50(I8, 32).split_off(1)),
        ("bert-int8-b1", without_attention(encoder(I8, [1, 128], 768, 12))),
        ("bert-int8-b32", without_attention(encoder(I8, [32, 128], 768, 12))),
        ("bert-f16-b1", encoder(F16, [1, 128], 768, 12)),
        ("bert-f16-b32", encoder(F16, [32, 128], 768, 12)),
        ("minilm-f32-b1", encoder(F32, [1, 128], 384, 6)),
        ("minilm-f32-b32", encoder(F32, [32, 128], 384, 6)),
        ("unet-f16-b2", unet()),
        ("wav2vec2-f32", encoder(F32, [1, 499], 768, 12)),
        ("vit-f16-b1", encoder(F16, [1, 197], 768, 12)),
        ("vit-f32-b1", encoder(F32, [1, 197], 768, 12)),
        ("whisper-f16", encoder(F16, [1, 1500], 384, 4)),
        ("whisper-f32", encoder(F32, [1, 1500], 384, 4)),
        ("llama-f16-512", llama(512)),
        ("llama-f16-48", llama(48)),
        ("llama-f16-1", llama(1)),
        ("llama-f16-int4-512", quantized(llama(512))),
        ("llama-f16-int4-128", quantized(llama(128))),
        ("llama-f16-int4-24", quantized(llama(24))),
        ("attention-f16", attentions()),
        ("attention-f32", wide_attentions()),
        ("vae-f16", vae()),
        ("vision-f16", vision()),
        ("short-f16", short_sums()),
        ("narrow-f16", narrow_convolutions()),
        ("short-int8", short_bytes()),
        ("darknet-f32", darknet()),
        ("vocoder-f32", vocoder(F32)),
        ("vocoder-f16", vocoder(F16)),
        ("assorted-f16", assorted(F16)),
        ("assorted-f32", assorted(F32)),
    ]
}

/// `conv` with its weights in the order that `target` prefers.
pub fn packed(conv: &Conv, target: &Target) -> Conv {
    let k = conv.kernel[0] * conv.kernel[1] * conv.in_channels / conv.groups;
    let (row_stride, col_stride) = match weight_order(target, conv.dtype) {
        WeightOrder::KContiguous => (1, k.next_multiple_of(8)),
        WeightOrder::NContiguous => (conv.out_channels.next_multiple_of(8), 1),
    };
    Conv { weights: Matrix { row_stride, col_stride, ..Matrix::default() }, ..*conv }
}

/// The GEMM that `conv` stands for, with 4-bit weights.
pub fn in_blocks(&Conv { dtype, batch: m, in_channels: k, out_channels: n, .. }: &Conv) -> Result<Product, String> {
    let rows = Matrix { row_stride: k, col_stride: 1, ..Matrix::default() };
    let blocks = Some(Blocks { bits: 4, length: 32, zero_points: ZeroPoints::Middle, exact_inputs: false });
    Gemm { dtype, batch: [1, 1], m, n, k, a: rows, b: rows.transposed() }
        .product_with(Right { blocks, ..Right::default() })
}

/// A square convolution that keeps the image's size, apart from its stride. Few channels come first, as in an image.
fn conv(dtype: DType, batch: u64, size: u64, [from, to]: [u64; 2], kernel: u64, stride: u64) -> Conv {
    let pixels = size * size;
    Conv {
        dtype,
        batch,
        in_size: [size; 2],
        upsampled_size: None,
        out_size: [size / stride; 2],
        in_channels: from,
        out_channels: to,
        groups: 1,
        kernel: [kernel; 2],
        strides: [stride; 2],
        dilations: [1; 2],
        pads: [kernel / 2; 2],
        input_offset: 0,
        input_strides: if from < 8 { [pixels * from, size, 1, pixels] } else { [pixels * from, size * from, from, 1] },
        weights: Matrix::default(),
        planes: None,
        ends_halfway: false,
        is_phased: false,
        rectifier: None,
    }
}

fn layer(count: u32, conv: Conv, fused: Fused) -> Layer {
    let Conv {
        in_size: [size, _], in_channels, out_channels, kernel: [kernel, _], strides: [stride, _], groups, ..
    } = conv;
    let kernel = if conv.dilations[0] > 1 { format!("{kernel} d{}", conv.dilations[0]) } else { kernel.to_string() };
    let name = match size {
        1 => format!("{}x{out_channels}x{in_channels} {fused:?}", conv.batch),
        _ => format!("{size}px {in_channels}>{out_channels} k{kernel} s{stride} g{groups} {fused:?}"),
    };
    Layer { name, count, work: Work::Product(conv, fused) }
}

fn linear(count: u32, dtype: DType, rows: u64, channels: [u64; 2], fused: Fused) -> Layer {
    layer(count, conv(dtype, rows, 1, channels, 1, 1), fused)
}

fn attention(count: u32, dtype: DType, [batch, heads, q_len, kv_len, size]: [u64; 5], masked: bool) -> Layer {
    let rows =
        |len| Matrix { offset: 0, batch_strides: [len * heads * size, size], row_stride: heads * size, col_stride: 1 };
    let padding = Matrix { offset: 0, batch_strides: [kv_len, 0], row_stride: 0, col_stride: 1 };
    let attention = Attention {
        dtype,
        batch,
        heads,
        kv_heads: heads,
        q_len,
        kv_len,
        head_size: size,
        value_size: size,
        q: rows(q_len),
        k: rows(kv_len),
        v: rows(kv_len),
        mask: masked.then_some((dtype, padding)),
        scale: 1.0 / (size as f32).sqrt(),
        causal_offset: None,
        window: None,
        bounded: false,
        has_sinks: false,
        masking: Default::default(),
        softcap: None,
        zero_when_all_masked: false,
        zero_when_nan: false,
        mask_extent: None,
    };
    Layer {
        name: format!("attention {}x{q_len}x{kv_len}x{size}", batch * heads),
        count,
        work: Work::Attention(attention),
    }
}

/// Those of SD3, ViT-L, Whisper, a larger ViT and Whisper, and Flux, and then of DeBERTa and Swin, which have a bias for each score.
fn attentions() -> Vec<Layer> {
    let plain = [
        [1, 24, 4250, 4250, 64],
        [16, 16, 197, 197, 64],
        [1, 6, 1500, 1500, 64],
        [8, 12, 577, 577, 64],
        [1, 20, 1500, 1500, 64],
        [1, 24, 4608, 4608, 128],
    ];
    let biased = |sizes @ [_, heads, q_len, kv_len, _]: [u64; 5], entries: u64| {
        let (mut layer, pitch) = (attention(1, F16, sizes, false), kv_len.next_multiple_of(8));
        if let Work::Attention(attention) = &mut layer.work {
            let batch_strides = [heads * q_len * pitch, q_len * pitch];
            attention.mask = Some((F16, Matrix { offset: 0, batch_strides, row_stride: pitch, col_stride: 1 }));
            attention.mask_extent = Some([entries, pitch]);
        }
        layer
    };
    let biased = [biased([8, 12, 512, 512, 64], 8), biased([2048, 3, 49, 49, 32], 64)];
    plain.into_iter().map(|sizes| attention(1, F16, sizes, false)).chain(biased).collect()
}

/// Those of MiniLM, MPNet, ViT, wav2vec 2.0, Whisper and DETR.
fn wide_attentions() -> Vec<Layer> {
    let masked = [[1, 12, 128, 128, 32], [32, 12, 128, 128, 32], [8, 12, 256, 256, 64]];
    let plain = [
        [1, 12, 197, 197, 64],
        [16, 12, 197, 197, 64],
        [1, 12, 499, 499, 64],
        [1, 6, 1500, 1500, 64],
        [1, 8, 850, 850, 32],
        [1, 8, 100, 850, 32],
        [2, 8, 1024, 1024, 80],
    ];
    let masked = masked.map(|sizes| attention(1, F32, sizes, true));
    masked.into_iter().chain(plain.map(|sizes| attention(1, F32, sizes, false))).collect()
}

fn resnet50(dtype: DType, batch: u64) -> Vec<Layer> {
    let mut layers = vec![layer(1, conv(dtype, batch, 224, [3, 64], 7, 2), Bias)];
    let mut from = 64;
    for (blocks, size, width, stride) in [(3, 56, 64, 1), (4, 28, 128, 2), (6, 14, 256, 2), (3, 7, 512, 2)] {
        layers.extend([
            layer(1, conv(dtype, batch, size * stride, [from, width], 1, 1), Bias),
            layer(1, conv(dtype, batch, size * stride, [width, width], 3, stride), Bias),
            layer(1, conv(dtype, batch, size * stride, [from, 4 * width], 1, stride), Bias),
            layer(blocks - 1, conv(dtype, batch, size, [4 * width, width], 1, 1), Bias),
            layer(blocks - 1, conv(dtype, batch, size, [width, width], 3, 1), Bias),
            layer(blocks, conv(dtype, batch, size, [width, 4 * width], 1, 1), Residual),
        ]);
        from = 4 * width;
    }
    layers.push(linear(1, dtype, batch, [2048, 1000], Bias));
    layers
}

/// A transformer's layers, with the three products that feed attention merged.
fn encoder(dtype: DType, [batch, tokens]: [u64; 2], width: u64, blocks: u32) -> Vec<Layer> {
    let (rows, heads) = (batch * tokens, if tokens > 512 { width / 64 } else { 12 });
    vec![
        linear(blocks, dtype, rows, [width, 3 * width], Bias),
        attention(blocks, dtype, [batch, heads, tokens, tokens, width / heads], true),
        linear(blocks, dtype, rows, [width, width], Residual),
        linear(blocks, dtype, rows, [width, 4 * width], Gelu),
        linear(blocks, dtype, rows, [4 * width, width], Residual),
    ]
}

/// The commonest layers of Stable Diffusion 1.5's UNet at 512 x 512.
fn unet() -> Vec<Layer> {
    let mut layers = Vec::new();
    for (size, width) in [(64, 320), (32, 640), (16, 1280)] {
        let rows = 2 * size * size;
        layers.extend([
            layer(7, conv(F16, 2, size, [width, width], 3, 1), Residual),
            layer(3, conv(F16, 2, size, [2 * width, width], 3, 1), Bias),
            linear(25, F16, rows, [width, width], Residual),
            linear(5, F16, rows, [width, 3 * width], Bias),
            linear(5, F16, rows, [width, 8 * width], Bias),
            linear(5, F16, rows, [4 * width, width], Residual),
            linear(5, F16, 2 * 77, [768, 2 * width], Bias),
            attention(5, F16, [2, 8, size * size, size * size, width / 8], false),
            attention(5, F16, [2, 8, size * size, 77, width / 8], false),
        ]);
    }
    layers.push(layer(11, conv(F16, 2, 8, [1280, 1280], 3, 1), Residual));
    layers.push(layer(3, conv(F16, 2, 8, [2560, 1280], 3, 1), Bias));
    layers.push(linear(22, F16, 2, [1280, 1280], Bias));
    layers
}

/// The products of Llama 3.2 1B, in f16.
fn llama(tokens: u64) -> Vec<Layer> {
    vec![
        linear(16, F16, tokens, [2048, 3072], Bias),
        linear(16, F16, tokens, [2048, 2048], Residual),
        linear(16, F16, tokens, [2048, 16384], Bias),
        linear(16, F16, tokens, [8192, 2048], Residual),
    ]
}

fn without_attention(mut layers: Vec<Layer>) -> Vec<Layer> {
    layers.retain(|layer| !matches!(layer.work, Work::Attention(_)));
    layers
}

/// Of upscalers, segmenters, and mobile and modern classifiers.
fn vision() -> Vec<Layer> {
    let grouped = |size, channels, kernel, stride, group: u64| {
        layer(1, Conv { groups: channels / group, ..conv(F16, 32, size, [channels; 2], kernel, stride) }, Bias)
    };
    let dilated =
        |channels, by| layer(1, Conv { dilations: [by; 2], pads: [by; 2], ..conv(F16, 1, 128, channels, 3, 1) }, Bias);
    let mut layers = vec![
        layer(1, conv(F16, 32, 224, [3, 32], 3, 2), Gelu),
        layer(1, conv(F16, 1, 720, [3, 64], 3, 1), Bias),
        layer(1, conv(F16, 1, 720, [64, 64], 3, 1), Bias),
        layer(1, conv(F16, 1, 720, [64, 3], 3, 1), Bias),
        layer(1, conv(F16, 1, 480, [96, 32], 3, 1), Bias),
        layer(1, conv(F16, 1, 480, [192, 64], 3, 1), Residual),
        layer(1, conv(F16, 1, 360, [64, 64], 5, 1), Bias),
        layer(1, conv(F16, 1, 256, [256, 1024], 2, 1), Bias),
        dilated([256, 256], 2),
        dilated([512, 512], 4),
        dilated([2048, 256], 12),
        linear(1, F16, 16_384, [1024, 2048], Bias),
        linear(1, F16, 16_384, [2048, 512], Bias),
        linear(1, F16, 16_384, [512, 2048], Residual),
        linear(1, F16, 4096, [1536, 6144], Gelu),
        linear(1, F16, 4096, [6144, 1536], Residual),
        linear(1, F16, 401_408, [16, 96], Gelu),
        linear(1, F16, 401_408, [32, 16], Bias),
        linear(1, F16, 3152, [1024, 1024], Residual),
        linear(1, F16, 3152, [1024, 4096], Gelu),
        linear(1, F16, 3152, [4096, 1024], Residual),
    ];
    for (size, width) in [(56, 96), (28, 192), (14, 384), (7, 768)] {
        let rows = 32 * size * size;
        layers.extend([
            grouped(size, width, 7, 1, 1),
            linear(1, F16, rows, [width, 4 * width], Gelu),
            linear(1, F16, rows, [4 * width, width], Residual),
        ]);
    }
    let mobile = [(112, 32, 3, 1), (112, 96, 3, 2), (56, 144, 3, 1), (56, 144, 5, 2), (14, 672, 5, 1), (7, 1152, 3, 1)];
    layers.extend(mobile.map(|(size, channels, kernel, stride)| grouped(size, channels, kernel, stride, 1)));
    let plain = [(28, 240, 5), (7, 1152, 5), (14, 480, 3), (28, 192, 3)];
    layers.extend(plain.map(|(size, channels, kernel)| grouped(size, channels, kernel, 1, 1)));
    let alone = |(size, groups, kernel)| layer(1, Conv { groups, ..conv(F16, 1, size, [groups; 2], kernel, 1) }, Bias);
    layers.extend([(56, 128, 7), (14, 512, 7), (256, 64, 3), (28, 120, 5), (160, 80, 9)].map(alone));
    layers.extend([(56, 4), (28, 8), (14, 16), (7, 32)].map(|(size, group)| grouped(size, 32 * group, 3, 1, group)));
    layers
}

/// First layers, and the products that widen few channels.
fn short_sums() -> Vec<Layer> {
    let stem = conv(F16, 32, 224, [8, 64], 7, 2);
    let input_strides = [224 * 115 * 8, 115 * 8, 8, 1];
    let (in_size, kernel, strides, pads) = ([224, 115], [7, 4], [2, 1], [3, 0]);
    let joined = Conv { in_size, kernel, strides, pads, input_strides, ends_halfway: true, ..stem };
    let input_strides = [112 * 59 * 24, 59 * 24, 24, 1];
    let video = Conv { batch: 64, in_size: [112, 59], out_size: [56; 2], in_channels: 24, input_strides, ..joined };
    let mut layers = vec![
        layer(1, joined, Bias),
        layer(1, Conv { batch: 1, ..joined }, Residual),
        layer(1, Conv { kernel: [3, 2], out_channels: 32, pads: [1, 0], ..joined }, Gelu),
        layer(1, conv(F16, 1, 720, [8, 64], 3, 1), Bias),
        layer(1, video, Bias),
        layer(1, conv(F16, 32, 224, [3, 32], 3, 2), Gelu),
        layer(1, conv(F16, 1, 1440, [3, 64], 3, 1), Bias),
        layer(1, Conv { pads: [0; 2], ..conv(F16, 32, 224, [3, 96], 4, 4) }, Bias),
    ];
    // Groups of 24, and channels that were padded to 24 and 40.
    layers.extend([(56, 72), (28, 216), (14, 576), (7, 1512)].map(|(size, channels)| {
        layer(1, Conv { groups: channels / 24, ..conv(F16, 32, size, [channels; 2], 3, 1) }, Bias)
    }));
    layers.extend(
        [(56, [24, 18]), (28, [40, 36])]
            .map(|(size, channels)| layer(1, conv(F16, 16, size, channels, 3, 1), Residual)),
    );
    let products = [
        (16_384, [180, 180], Bias),
        (6272, [116, 116], Bias),
        (25_088, [58, 58], Bias),
        (401_408, [16, 96], Gelu),
        (100_352, [24, 144], Gelu),
        (25_088, [40, 240], Gelu),
        (6272, [80, 480], Gelu),
        (6272, [112, 672], Gelu),
        (1568, [192, 1152], Gelu),
        (100_352, [64, 64], Bias),
        (100_352, [64, 256], Bias),
        (100_352, [64, 256], Residual),
        (3136, [64, 256], Residual),
        (49_152, [64, 512], Bias),
        (100_352, [96, 96], Residual),
        (100_352, [96, 288], Bias),
        (100_352, [96, 384], Gelu),
        (100_352, [128, 256], Residual),
        (25_088, [128, 512], Residual),
        (25_088, [192, 192], Residual),
        (25_088, [192, 576], Bias),
        (25_088, [192, 768], Gelu),
        (100_352, [256, 64], Bias),
        (100_352, [256, 128], Bias),
        (25_088, [256, 512], Residual),
        (6272, [256, 1024], Residual),
        (16_384, [256, 1024], Residual),
        (100_352, [256, 256], Bias),
        (4096, [320, 320], Residual),
        (25_088, [768, 192], Residual),
        (6272, [1536, 384], Residual),
        (1568, [3072, 768], Residual),
        (8192, [320, 2560], Bias),
        (1500, [384, 1536], Gelu),
        (6272, [384, 384], Residual),
        (6272, [384, 1152], Bias),
        (6272, [384, 1536], Gelu),
        (25_088, [384, 512], Bias),
        (25_088, [512, 256], Bias),
        (6272, [512, 1024], Residual),
        (16_384, [512, 2048], Residual),
    ];
    layers.extend(products.map(|(rows, channels, fused)| linear(1, F16, rows, channels, fused)));
    layers
}

/// The 3 x 3 layers of upscalers, U-Nets and the first stages of classifiers.
fn narrow_convolutions() -> Vec<Layer> {
    let layers = [
        (1, 720, [64, 64], Bias),
        (1, 720, [64, 3], Bias),
        (1, 720, [64, 12], Bias),
        (1, 512, [128, 3], Bias),
        (1, 480, [64, 32], Bias),
        (1, 480, [96, 32], Bias),
        (1, 480, [128, 32], Bias),
        (1, 512, [32, 32], Bias),
        (1, 512, [48, 48], Residual),
        (1, 256, [64, 64], Residual),
        (1, 256, [64, 128], Bias),
        (1, 256, [128, 64], Bias),
        (1, 256, [128, 128], Residual),
        (1, 128, [64, 64], Bias),
        (1, 56, [64, 64], Bias),
        (8, 56, [64, 64], Residual),
        (32, 56, [64, 64], Bias),
        (32, 56, [128, 32], Bias),
        (32, 28, [128, 128], Bias),
    ];
    layers.map(|(batch, size, channels, fused)| layer(1, conv(F16, batch, size, channels, 3, 1), fused)).into()
}

/// Those of ResNet-50.
fn short_bytes() -> Vec<Layer> {
    let is_short = |layer: &Layer| matches!(layer.work, Work::Product(conv, _) if conv.kernel == [1, 1] && conv.in_channels <= 256);
    resnet50(I8, 32).into_iter().filter(is_short).collect()
}

/// A detector's backbone at 640 x 640.
fn darknet() -> Vec<Layer> {
    let stage = |(count, size, width): (u32, u64, u64)| {
        [
            layer(1, conv(F32, 1, 2 * size, [width, 2 * width], 3, 2), Bias),
            layer(count, conv(F32, 1, size, [width, width], 1, 1), Bias),
            layer(count, conv(F32, 1, size, [width, width], 3, 1), Residual),
        ]
    };
    [(2, 160, 64), (8, 80, 128), (8, 40, 256), (4, 20, 512)].into_iter().flat_map(stage).collect()
}

fn quantized(mut layers: Vec<Layer>) -> Vec<Layer> {
    for Layer { work, .. } in &mut layers {
        if let Work::Product(conv, fused) = *work {
            *work = Work::Quantized(conv, fused);
        }
    }
    layers
}

/// Stable Diffusion's decoder at 512 x 512.
fn vae() -> Vec<Layer> {
    let stages =
        [(10, 64, [512, 512]), (7, 128, [512, 512]), (5, 256, [256, 256]), (5, 512, [128, 128]), (1, 512, [128, 3])];
    stages.map(|(count, size, channels)| layer(count, conv(F16, 1, size, channels, 3, 1), Residual)).into()
}

/// The one-dimensional convolutions that turn 256 frames into sound.
fn vocoder(dtype: DType) -> Vec<Layer> {
    let along = |count, length: u64, [from, to]: [u64; 2], kernel: u64| {
        let (size, input_strides) = ([1, length], [length * from, length * from, from, 1]);
        let square = conv(dtype, 1, 1, [from, to], 1, 1);
        let conv =
            Conv { in_size: size, out_size: size, kernel: [1, kernel], pads: [0, kernel / 2], input_strides, ..square };
        Layer { name: format!("{length} long {from}>{to} k{kernel}"), count, work: Work::Product(conv, Residual) }
    };
    vec![
        along(16, 256, [192, 384], 5),
        along(6, 2048, [128, 128], 5),
        along(6, 5120, [256, 256], 7),
        along(6, 16384, [64, 64], 5),
        along(6, 30720, [128, 128], 7),
        along(6, 65536, [32, 32], 5),
        along(6, 204_800, [32, 32], 11),
        along(6, 204_800, [32, 32], 7),
        along(6, 204_800, [32, 32], 3),
        along(6, 51_200, [64, 64], 11),
        along(6, 51_200, [64, 64], 7),
        along(6, 51_200, [64, 64], 3),
        along(6, 12_800, [128, 128], 3),
        along(6, 12_800, [128, 128], 7),
        along(6, 12_800, [128, 128], 11),
        along(6, 3200, [256, 256], 7),
        along(6, 3200, [256, 256], 11),
        along(1, 65536, [32, 1], 7),
    ]
}

/// Shapes that the models above lack.
fn assorted(dtype: DType) -> Vec<Layer> {
    let grouped = |batch, size, channels, kernel, groups| {
        layer(1, Conv { groups, ..conv(dtype, batch, size, [channels; 2], kernel, 1) }, Bias)
    };
    vec![
        linear(1, dtype, 4096, [4096, 4096], Bias),
        linear(1, dtype, 16, [384, 1536], Bias),
        linear(1, dtype, 1, [384, 384], Bias),
        linear(1, dtype, 1, [1536, 384], Bias),
        linear(1, dtype, 4, [768, 3072], Bias),
        linear(1, dtype, 8, [4096, 4096], Bias),
        linear(1, dtype, 1, [4096, 4096], Bias),
        linear(1, dtype, 1, [512, 32000], Bias),
        grouped(1, 56, 144, 3, 144),
        grouped(32, 14, 384, 7, 384),
        grouped(8, 28, 256, 3, 32),
        attention(1, dtype, [1, 32, 512, 512, 128], false),
        attention(1, dtype, [1, 32, 1, 512, 64], false),
        attention(1, dtype, [1, 1, 1024, 1024, 512], false),
    ]
}
