//! The layers that are tested: some for each family of kernels, at sizes that lead to different tiles.

use vonnx_ir::DType::{self, BF16, F16, F32};

use crate::model::{Known, Model};

/// A device that starts below this many multiply-adds in a second gets fewer rows, tokens and pixels.
const SLOW: u64 = 10_000_000_000;

pub struct Case {
    pub name: String,
    pub(crate) dtype: DType,
    pub(crate) build: Box<dyn Fn(&mut Model) -> Known>,
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &str, dtypes: &[DType], build: impl Fn(&mut Model) -> Known + Copy + 'static) {
        self.0.extend(dtypes.iter().map(|&dtype| Case {
            name: format!("{name}-{dtype:?}").to_lowercase(),
            dtype,
            build: Box::new(build),
        }));
    }
}

pub fn all(starting_rate: u64) -> Vec<Case> {
    let (mut cases, shrink) = (Cases::default(), if starting_rate < SLOW { 4 } else { 1 });
    let rows = 2048 / (shrink * shrink);
    products(&mut cases, rows);
    convolutions(&mut cases, 64 / shrink);
    attention(&mut cases, 1024 / shrink);
    others(&mut cases, rows, 64 / shrink);
    routines(&mut cases);
    cases.0
}

/// The three kinds of layer in a transformer.
#[derive(Clone, Copy)]
enum Layer {
    Gelu,
    Residual,
    /// With an RMS norm before it.
    SwiGlu,
}

fn products(cases: &mut Cases, many: usize) {
    let layers: [(_, &[DType], _, _, _); 20] = [
        ("matmul-large", &[F16, F32, BF16], Layer::Gelu, [many, 2048, 1024], None),
        ("matmul-medium", &[F16, F32], Layer::Residual, [128, 768, 768], None),
        ("matmul-short", &[F16], Layer::Residual, [8 * many, 512, 128], None),
        ("matmul-small", &[F16], Layer::Residual, [24, 384, 1536], None),
        ("matmul-ragged", &[F16, F32], Layer::Residual, [many - 3, 333, 203], None),
        ("matmul-swiglu", &[F16], Layer::SwiGlu, [many / 4, 1536, 1024], None),
        ("matmul-int4", &[F16, F32], Layer::Residual, [many / 4, 2048, 2048], Some(4)),
        ("matmul-int4-swiglu", &[F16], Layer::SwiGlu, [many / 4, 2048, 2048], Some(4)),
        ("matmul-int8", &[F16], Layer::Gelu, [many / 4, 2048, 1024], Some(8)),
        ("gemv", &[F16, F32], Layer::Residual, [1, 2048, 2048], None),
        ("gemv-swiglu", &[F16], Layer::SwiGlu, [1, 2560, 1024], None),
        ("gemv-4-rows", &[F16], Layer::Gelu, [4, 2048, 2048], None),
        ("gemv-4-rows-swiglu", &[F16], Layer::SwiGlu, [4, 2560, 1024], None),
        ("gemv-int4", &[F16, F32], Layer::Residual, [1, 4096, 4096], Some(4)),
        ("gemv-int4-swiglu", &[F16], Layer::SwiGlu, [1, 4096, 4096], Some(4)),
        ("gemv-int4-4-rows", &[F16, F32], Layer::SwiGlu, [4, 4096, 2048], Some(4)),
        ("gemv-int4-8-rows", &[F16], Layer::SwiGlu, [8, 4096, 2048], Some(4)),
        ("gemv-int4-32-rows", &[F16], Layer::Residual, [32, 2048, 2048], Some(4)),
        ("gemv-int8", &[F16], Layer::Residual, [1, 8192, 2048], Some(8)),
        ("gemv-int8-4-rows", &[F16], Layer::Residual, [4, 2048, 2048], Some(8)),
    ];
    for (name, dtypes, layer, [m, n, k], bits) in layers {
        cases.add(name, dtypes, move |model| {
            let x = model.input(&[m, k], 1.0);
            if let Layer::SwiGlu = layer {
                let x = model.rms_norm(&x);
                let [gate, up] = [(); 2].map(|()| model.linear(&x, n, bits));
                let gate = model.silu(&gate);
                return model.times(&gate, &up);
            }
            let y = model.linear(&x, n, bits);
            let y = model.biased(&y);
            if let Layer::Gelu = layer { model.gelu(&y) } else { model.with_residual(&y) }
        });
    }
    cases.add("matmul-narrow-mlp", &[F16], move |model| {
        let x = model.input(&[10 * many, 96], 1.0);
        let y = model.linear(&x, 384, None);
        let y = model.biased(&y);
        let y = model.gelu(&y);
        let y = model.linear(&y, 96, None);
        model.with_residual(&y)
    });
    // Products of two inputs, which cannot be packed.
    for (name, rows, depth) in [("matmul-inputs", many, 512), ("matvec", 1, 1001), ("matvec-6-rows", 6, 1001)] {
        cases.add(name, &[F16], move |model| {
            let [a, b] = [[rows, depth], [depth, 1024]].map(|shape| model.input(&shape, 1.0));
            model.matmul(&a, &b)
        });
    }
}

fn convolutions(cases: &mut Cases, side: usize) {
    // The input's channels and side, the filters, and their size, stride and groups.
    let layers: [(_, &[DType], _, _); 8] = [
        ("conv", &[F16, F32], [320, side, 320], [3, 1, 1]),
        ("conv-deep", &[F16], [512, 7, 512], [3, 1, 1]),
        ("conv-narrow", &[F16], [64, 6 * side, 64], [3, 1, 1]),
        ("conv-stem", &[F16, F32], [3, 4 * side, 64], [7, 2, 1]),
        ("conv-depthwise", &[F16, F32], [192, side, 192], [3, 1, 192]),
        ("conv-depthwise-7", &[F16], [96, side - side / 8, 96], [7, 1, 96]),
        ("conv-grouped", &[F16], [128, side, 128], [3, 2, 16]),
        ("conv-grouped-narrow", &[F16], [256, 2 * side, 256], [3, 1, 32]),
    ];
    for (name, dtypes, [channels, side, filters], window) in layers {
        cases.add(name, dtypes, move |model| {
            let x = model.image(channels, side);
            let y = model.conv(&x, filters, window);
            let y = model.silu(&y);
            model.transposed(&y, [0, 2, 3, 1])
        });
    }
    for (name, sizes, size) in [("conv-bytes", [256, side, 256], 3), ("conv-bytes-1x1", [1024, side, 512], 1)] {
        cases.add(name, &[F32], move |model| {
            let y = model.conv_of_bytes(sizes, size);
            model.transposed(&y, [0, 2, 3, 1])
        });
    }
}

fn attention(cases: &mut Cases, tokens: usize) {
    cases.add("attention-40", &[F16], move |model| model.attention([8, tokens, 40], false, false));
    cases.add("attention-64-masked", &[F16, F32], move |model| model.attention([12, tokens / 2, 64], false, true));
    cases.add("attention-128-causal", &[F16, F32, BF16], move |model| model.attention([16, tokens, 128], true, false));
    cases.add("attention-160", &[F16], move |model| model.attention([8, tokens / 4, 160], false, false));
    cases.add("attention-256-causal", &[F16], move |model| model.attention([4, tokens, 256], true, false));
    cases.add("attention-512", &[F16, F32], move |model| model.attention([1, tokens, 512], false, false));
    cases.add("prefill-64", &[F16], move |model| model.cached_attention([9, 3, 64], tokens / 4, tokens / 4));
    cases.add("decode-64", &[F16, F32], move |model| model.cached_attention([32, 8, 64], 1, tokens));
    cases.add("decode-96", &[F16], move |model| model.cached_attention([8, 8, 96], 1, tokens));
    cases.add("decode-128", &[F16, F32], move |model| model.cached_attention([32, 8, 128], 1, tokens));
    cases.add("decode-128-long", &[F16], move |model| model.cached_attention([32, 8, 128], 1, 6 * tokens));
    cases.add("decode-256", &[F16], move |model| model.cached_attention([8, 4, 256], 1, tokens));
}

fn routines(cases: &mut Cases) {
    cases.add("recurrence-lstm", &[F16, F32], |model| model.recurrence(4, [24, 2, 128]));
    cases.add("recurrence-lstm-wide", &[F32], |model| model.recurrence(4, [4, 3, 512]));
    cases.add("recurrence-gru", &[F32], |model| model.recurrence(3, [24, 2, 128]));
    cases.add("linear-attention", &[F16, F32], |model| model.linear_attention([48, 8, 128]));
    cases.add("linear-decode", &[F16], |model| model.linear_attention([1, 16, 128]));
    cases.add("experts", &[F16], |model| model.mixture([96, 8, 256]));
    cases.add("experts-1-token", &[F16], |model| model.mixture([1, 8, 512]));
    cases.add("determinant", &[F32], |model| model.determinants(64, 12));
    for (name, top_k) in [("sample-greedy", 1), ("sample-top-k", 40), ("sample-top-p", 0)] {
        cases.add(name, &[F16], move |model| model.sampling([10, 32_000], top_k));
    }
    cases.add("scatter", &[F16], |model| model.scattering([64, 1000], false));
    cases.add("scatter-add", &[F32], |model| model.scattering([64, 1000], true));
    cases.add("suppress", &[F32], |model| model.suppression(4000, 300));
}

fn others(cases: &mut Cases, rows: usize, side: usize) {
    type Operator = fn(&mut Model, &Known) -> Known;
    let operators: [(_, &[DType], _, Operator); 6] = [
        ("elementwise", &[F16, F32], [rows, 1024], Model::gelu),
        ("layer-norm", &[F16, F32], [rows, 768], Model::layer_norm),
        ("rms-norm", &[F16], [rows / 4, 4096], Model::rms_norm),
        ("softmax", &[F32], [8, 32_000], Model::softmax),
        ("scan", &[F32], [64, 4096], Model::running_sum),
        ("sort", &[F32], [8, 4096], |model, x| model.largest(x, 100)),
    ];
    for (name, dtypes, shape, operator) in operators {
        cases.add(name, dtypes, move |model| {
            let x = model.input(&shape, 4.0);
            operator(model, &x)
        });
    }
    cases.add("squeeze-excite", &[F16], move |model| {
        let x = model.image(144, side / 2);
        let y = model.squeeze_and_excite(&x, 6);
        model.transposed(&y, [0, 2, 3, 1])
    });
    cases.add("group-norm", &[F16], move |model| {
        let x = model.image(320, side);
        let y = model.group_norm(&x, 32);
        let y = model.silu(&y);
        model.transposed(&y, [0, 2, 3, 1])
    });
}
