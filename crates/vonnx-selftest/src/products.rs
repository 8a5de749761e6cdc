//! Products, convolutions and attention, with their references.

use std::rc::Rc;

use vonnx_ir::Attribute::{Int, Ints};
use vonnx_ir::DType;

use crate::model::{Known, Model, Op, unravel};

/// The weights that share a scale.
const BLOCK: usize = 32;

/// A power of two that keeps a sum of this many products near 1.
fn weight_scale(terms: usize) -> f64 {
    4.0 / f64::from(1 << (terms.ilog2() / 2))
}

impl Model {
    pub fn matmul(&mut self, a: &Known, b: &Known) -> Known {
        let (left, right, [m, k], [_, n]) = (a.clone(), b.clone(), a.sizes(), b.sizes());
        self.multiply_adds += m * n * k;
        self.node(Op("MatMul", &[]), &[a, b], &[m, n], move |at| {
            (0..k).map(|i| left.at(at / n * k + i) * right.at(i * n + at % n)).sum()
        })
    }

    /// A product with weights, which have this many `bits` if they are quantised.
    pub fn linear(&mut self, x: &Known, n: usize, bits: Option<usize>) -> Known {
        let (left, [m, k]) = (x.clone(), x.sizes());
        let Some(bits) = bits else {
            let weights = self.weight(&[k, n], weight_scale(k));
            return self.matmul(x, &weights);
        };
        let (steps, zero) = (self.random_bytes(&[n, k / BLOCK, BLOCK * bits / 8]), f64::from(1 << (bits - 1)));
        let scales = self.weight(&[n * k / BLOCK], weight_scale(k) / zero);
        let attributes = [("K", k), ("N", n), ("bits", bits), ("block_size", BLOCK)];
        let op = Op("com.microsoft:MatMulNBits", &attributes.map(|(name, value)| (name, Int(value as i64))));
        self.multiply_adds += m * n * k;
        self.node(op, &[x, &steps.clone(), &scales.clone()], &[m, n], move |at| {
            let step = |at: usize| (steps.at(at * bits / 8) as u32 >> (at * bits % 8)) % (1 << bits);
            let weight = |at: usize| (f64::from(step(at)) - zero) * scales.at(at / BLOCK);
            (0..k).map(|i| left.at(at / n * k + i) * weight(at % n * k + i)).sum()
        })
    }

    /// Square filters with a bias, padded by half their `size`.
    pub fn conv(&mut self, x: &Known, filters: usize, [size, stride, groups]: [usize; 3]) -> Known {
        let depth = x.shape[1] / groups;
        let weights = self.weight(&[filters, depth, size, size], weight_scale(depth * size * size));
        self.convolve(x, weights, [stride, groups])
    }

    /// The same in QDQ form, on an image of bytes with its channels last.
    pub fn conv_of_bytes(&mut self, [channels, side, filters]: [usize; 3], size: usize) -> Known {
        let [pixels, steps] =
            [[1, side, side, channels], [filters, channels, size, size]].map(|shape| self.random_bytes(&shape));
        let pixels = self.fed(pixels);
        let pixels = self.transposed(&pixels, [0, 3, 1, 2]);
        let x = self.dequantized(pixels, 1.0 / 128.0, 100.0);
        let weights = self.dequantized(steps, weight_scale(channels * size * size) / 128.0, 128.0);
        self.convolve(&x, weights, [1, 1])
    }

    fn dequantized(&mut self, steps: Known, scale: f64, zero: f64) -> Known {
        let parameters = [self.constant(DType::F32, &[], move |_| scale), self.constant(DType::U8, &[], move |_| zero)];
        let (inputs, shape) = ([&steps.clone(), &parameters[0], &parameters[1]], steps.shape.clone());
        self.node(Op("DequantizeLinear", &[]), &inputs, &shape, move |at| (steps.at(at) - zero) * scale)
    }

    fn convolve(&mut self, x: &Known, weights: Known, [stride, groups]: [usize; 2]) -> Known {
        let (source, [_, _, side, _], [filters, depth, size, _]) = (x.clone(), x.sizes(), weights.sizes());
        let (out, taps, bias) = (side.div_ceil(stride), depth * size * size, self.weight(&[filters], 1.0));
        let (pads, strides) = (Ints(vec![size as i64 / 2; 4]), Ints(vec![stride as i64; 2]));
        let op = Op("Conv", &[("pads", pads), ("strides", strides), ("group", Int(groups as i64))]);
        self.multiply_adds += filters * out * out * taps;
        self.node(op, &[x, &weights.clone(), &bias.clone()], &[1, filters, out, out], move |at| {
            let [filter, row, col] = unravel(at, [filters, out, out]);
            let inside =
                |place: usize, tap: usize| (place * stride + tap).checked_sub(size / 2).filter(|at| *at < side);
            let term = |tap: usize| {
                let [channel, down, across] = unravel(tap, [depth, size, size]);
                let plane = filter / (filters / groups) * depth + channel;
                let pixel = source.at((plane * side + inside(row, down)?) * side + inside(col, across)?);
                Some(pixel * weights.at(filter * taps + tap))
            };
            bias.at(filter) + (0..taps).filter_map(term).sum::<f64>()
        })
    }

    /// With `is_masked`, each key has a bias, as padding gives it.
    pub fn attention(&mut self, shape @ [heads, tokens, size]: [usize; 3], is_causal: bool, is_masked: bool) -> Known {
        let [q, k, v] = [8.0, 1.0, 1.0].map(|scale| self.input(&[1, heads, tokens, size], scale));
        let mask = is_masked.then(|| self.input(&[tokens, tokens], 2.0));
        let inputs: Vec<_> = [&q, &k, &v].into_iter().chain(&mask).cloned().collect();
        self.multiply_adds += heads * tokens * tokens * size * if is_causal { 1 } else { 2 };
        let op = Op("Attention", &[("is_causal", Int(is_causal.into()))]);
        self.node(op, &inputs.iter().collect::<Vec<_>>(), &inputs[0].shape, move |at| {
            let [head, token, col] = unravel(at, shape);
            let query: Vec<_> = (0..size).map(|i| q.at(at - col + i)).collect();
            weighted_mean((0..if is_causal { token + 1 } else { tokens }).map(|key| {
                let (start, bias) =
                    ((head * tokens + key) * size, mask.as_ref().map_or(0.0, |mask| mask.at(token * tokens + key)));
                (score(&query, &k, start) + bias, v.at(start + col))
            }))
        })
    }

    /// Rotates `tokens`, adds them to a cache that then holds `length`, and attends with them.
    pub fn cached_attention(&mut self, [heads, kv_heads, size]: [usize; 3], tokens: usize, length: usize) -> Known {
        let q = self.input(&[1, tokens, heads * size], 8.0);
        let [k, v] = [(); 2].map(|()| self.input(&[1, tokens, kv_heads * size], 1.0));
        let [past_k, past_v] = [(); 2].map(|()| self.input(&[1, kv_heads, length, size], 1.0));
        let last = self.constant(DType::I32, &[1], move |_| (length - 1) as f64);
        let total = self.constant(DType::I32, &[], move |_| length as f64);
        let tables = [(); 2].map(|()| self.weight(&[length, size / 2], 1.0));
        let inputs = [&q, &k, &v, &past_k, &past_v, &last, &total, &tables[0], &tables[1]].map(Known::clone);
        let [q, k] = [q, k].map(|tokens| rotated(tokens, tables.clone()));
        let attributes =
            [("num_heads", Int(heads as i64)), ("kv_num_heads", Int(kv_heads as i64)), ("do_rotary", Int(1))];
        self.multiply_adds += 2 * heads * tokens * (length - tokens / 2) * size;
        self.node(
            Op("com.microsoft:GroupQueryAttention", &attributes),
            &inputs.each_ref(),
            &inputs[0].shape,
            move |at| {
                let ([token, head, col], past) = (unravel(at, [tokens, heads, size]), length - tokens);
                let (query, head) = (Vec::from_iter((0..size).map(|i| q.at(at - col + i))), head / (heads / kv_heads));
                weighted_mean((0..=past + token).map(|key| {
                    let (keys, values, row) = match key.checked_sub(past) {
                        Some(new) => (&k, &v, new * kv_heads + head),
                        None => (&past_k, &past_v, head * length + key),
                    };
                    (score(&query, keys, row * size), values.at(row * size + col))
                }))
            },
        )
    }
}

/// Each head's halves, turned by the last rows of the tables of cosines and sines.
fn rotated(x: Known, [cosines, sines]: [Known; 2]) -> Known {
    let (mut turned, [_, tokens, width], [length, half]) = (x.clone(), x.sizes(), cosines.sizes());
    turned.reference = Rc::new(move |at| {
        let angle = (length - tokens + at / width) * half + at % half;
        let other = if at % (2 * half) < half { -x.at(at + half) } else { x.at(at - half) };
        x.at(at) * cosines.at(angle) + other * sines.at(angle)
    });
    turned
}

fn score(query: &[f64], keys: &Known, start: usize) -> f64 {
    query.iter().zip(start..).map(|(q, at)| q * keys.at(at)).sum::<f64>() / (query.len() as f64).sqrt()
}

/// Of values, by the softmax of their scores.
fn weighted_mean(scored: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, total) =
        scored.fold((0.0, 0.0), |(sum, total), (score, value)| (sum + score.exp() * value, total + score.exp()));
    sum / total
}
