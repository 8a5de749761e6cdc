//! Elementwise operators, norms and routines, with their references.

use vonnx_ir::Attribute::{Int, Ints};
use vonnx_ir::DType;

use crate::model::{Known, Model, Op, remembered, unravel};

/// ONNX's default.
const EPSILON: f64 = 1e-5;

impl Model {
    fn unary(&mut self, name: &str, x: &Known, function: fn(f64) -> f64) -> Known {
        let source = x.clone();
        self.node(Op(name, &[]), &[x], &x.shape, move |at| function(source.at(at)))
    }

    fn binary(&mut self, name: &str, x: &Known, y: &Known, function: fn(f64, f64) -> f64) -> Known {
        let (left, right) = (x.clone(), y.clone());
        self.node(Op(name, &[]), &[x, y], &x.shape, move |at| function(left.at(at), right.at(at)))
    }

    /// Adds a bias along the last axis.
    pub fn biased(&mut self, x: &Known) -> Known {
        let bias = self.weight(&x.shape[x.shape.len() - 1..], 1.0);
        self.binary("Add", x, &bias, |x, y| x + y)
    }

    pub fn with_residual(&mut self, x: &Known) -> Known {
        let residual = self.input(&x.shape, 1.0);
        self.binary("Add", x, &residual, |x, y| x + y)
    }

    pub fn times(&mut self, x: &Known, y: &Known) -> Known {
        self.binary("Mul", x, y, |x, y| x * y)
    }

    pub fn gelu(&mut self, x: &Known) -> Known {
        self.unary("Gelu", x, |x| 0.5 * x * (1.0 + libm::erf(x * std::f64::consts::FRAC_1_SQRT_2)))
    }

    pub fn silu(&mut self, x: &Known) -> Known {
        let gate = self.sigmoid(x);
        self.times(x, &gate)
    }

    fn sigmoid(&mut self, x: &Known) -> Known {
        self.unary("Sigmoid", x, |x| 1.0 / (1.0 + (-x).exp()))
    }

    /// Of one image.
    pub fn squeeze_and_excite(&mut self, x: &Known, units: usize) -> Known {
        let (source, [_, channels, height, width]) = (x.clone(), x.sizes());
        let area = height * width;
        let mean = move |channel| (0..area).map(|at| source.at(channel * area + at)).sum::<f64>() / area as f64;
        let means = self.node(Op("GlobalAveragePool", &[]), &[x], &[1, channels, 1, 1], remembered(channels, mean));
        let hidden = self.conv(&means, units, [1; 3]);
        let hidden = self.silu(&hidden);
        let gates = self.conv(&hidden, channels, [1; 3]);
        let (source, gates) = (x.clone(), self.sigmoid(&gates));
        self.node(Op("Mul", &[]), &[x, &gates.clone()], &x.shape, move |at| source.at(at) * gates.at(at / area))
    }

    pub fn transposed(&mut self, x: &Known, order: [usize; 4]) -> Known {
        let (source, sizes @ [_, b, c, d]) = (x.clone(), x.sizes());
        let [shape, strides] = [sizes, [b * c * d, c * d, d, 1]].map(|values| order.map(|axis| values[axis]));
        self.node(Op("Transpose", &[("perm", Ints(order.map(|axis| axis as i64).into()))]), &[x], &shape, move |at| {
            source.at(unravel(at, shape).iter().zip(strides).map(|(index, stride)| index * stride).sum())
        })
    }

    /// An input that lies channels last, as a convolution leaves it.
    pub fn image(&mut self, channels: usize, side: usize) -> Known {
        let pixels = self.input(&[1, side, side, channels], 1.0);
        self.transposed(&pixels, [0, 3, 1, 2])
    }

    pub fn rms_norm(&mut self, x: &Known) -> Known {
        let [_, width] = x.sizes();
        let (gain, normal) = (self.weight(&[width], 1.0), normalised(x, width, false));
        self.node(Op("RMSNormalization", &[]), &[x, &gain.clone()], &x.shape, move |at| normal(at) * gain.at(at))
    }

    pub fn layer_norm(&mut self, x: &Known) -> Known {
        let [_, width] = x.sizes();
        let (gain, normal) = (self.weight(&[width], 1.0), normalised(x, width, true));
        self.node(Op("LayerNormalization", &[]), &[x, &gain.clone()], &x.shape, move |at| normal(at) * gain.at(at))
    }

    pub fn group_norm(&mut self, x: &Known, groups: usize) -> Known {
        let [_, channels, height, width] = x.sizes();
        let [gain, bias] = [(); 2].map(|()| self.weight(&[channels], 1.0));
        let (normal, area) = (normalised(x, channels / groups * height * width, true), height * width);
        let op = Op("GroupNormalization", &[("num_groups", Int(groups as i64))]);
        self.node(op, &[x, &gain.clone(), &bias.clone()], &x.shape, move |at| {
            normal(at) * gain.at(at / area) + bias.at(at / area)
        })
    }

    pub fn softmax(&mut self, x: &Known) -> Known {
        let (source, [_, width]) = (x.clone(), x.sizes());
        self.node(Op("Softmax", &[]), &[x], &x.shape, move |at| {
            source.at(at).exp() / (0..width).map(|col| source.at(at - at % width + col).exp()).sum::<f64>()
        })
    }

    pub fn running_sum(&mut self, x: &Known) -> Known {
        let (source, [_, width], axis) = (x.clone(), x.sizes(), self.constant(DType::I64, &[], |_| 1.0));
        self.node(Op("CumSum", &[]), &[x, &axis], &x.shape, move |at| {
            (at - at % width..=at).map(|at| source.at(at)).sum()
        })
    }

    pub fn largest(&mut self, x: &Known, count: usize) -> Known {
        let (source, [rows, width], k) = (x.clone(), x.sizes(), self.constant(DType::I64, &[1], move |_| count as f64));
        let sorted = remembered(rows, move |row| {
            let mut values: Vec<_> = (0..width).map(|col| source.at(row * width + col)).collect();
            values.sort_by(|a, b| b.total_cmp(a));
            values[..count].to_vec()
        });
        self.node(Op("TopK", &[]), &[x, &k], &[rows, count], move |at| sorted(at / count)[at % count])
    }
}

/// Each run of `length` elements, scaled to a mean square of 1.
fn normalised(x: &Known, length: usize, centres: bool) -> impl Fn(usize) -> f64 + use<> {
    let (source, x) = (x.clone(), x.clone());
    let statistics = remembered(x.count() / length, move |run| {
        let values = || (run * length..(run + 1) * length).map(|at| source.at(at));
        let mean = if centres { values().sum::<f64>() / length as f64 } else { 0.0 };
        (mean, (values().map(|value| (value - mean).powi(2)).sum::<f64>() / length as f64 + EPSILON).sqrt())
    });
    move |at| {
        let (mean, deviation) = statistics(at / length);
        (x.at(at) - mean) / deviation
    }
}
