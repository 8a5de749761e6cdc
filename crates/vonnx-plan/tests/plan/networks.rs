//! Programs with the steps and activation sizes of well-known networks, in f16.

use vonnx_plan::Home;

use crate::program::Program;

const F16: u64 = 2;

/// Whether elementwise operators are part of the step before them, or steps of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    Fused,
    Unfused,
}

struct Network {
    program: Program,
    fusion: Fusion,
}

impl Network {
    fn new(fusion: Fusion) -> Self {
        Self { program: Program::default(), fusion }
    }

    /// A product or convolution, then an activation or the addition of `residual`.
    fn layer(&mut self, input: usize, residual: Option<usize>, size: u64) -> usize {
        let weights = self.program.buffer(1 << 20, Home::Weight);
        let with_residual = |reads: &[usize]| reads.iter().copied().chain(residual).collect::<Vec<_>>();
        if self.fusion == Fusion::Fused {
            return self.program.compute(&with_residual(&[input, weights]), size);
        }
        let product = self.program.compute(&[input, weights], size);
        self.program.elementwise(&with_residual(&[product]))
    }

    fn norm(&mut self, input: usize) -> usize {
        let size = self.program.size(input);
        if self.fusion == Fusion::Fused {
            return self.program.compute(&[input], size);
        }
        let moments = self.program.compute(&[input], 4096);
        self.program.elementwise(&[input, moments])
    }

    fn attention(&mut self, input: usize, context: usize, residual: usize, score_bytes: u64) -> usize {
        let [query, key, value] = [input, context, context].map(|from| self.layer(from, None, self.program.size(from)));
        let size = self.program.size(input);
        let mixed = if self.fusion == Fusion::Fused {
            self.program.compute(&[query, key, value], size)
        } else {
            let scores = self.program.compute(&[query, key], score_bytes);
            let weights = self.program.elementwise(&[scores]);
            self.program.compute(&[weights, value], size)
        };
        self.layer(mixed, Some(residual), size)
    }

    fn residual_block(&mut self, input: usize, time: usize, size: u64) -> usize {
        let normed = self.norm(input);
        let shift = self.layer(time, None, 5120);
        let hidden = self.layer(normed, Some(shift), size);
        let normed = self.norm(hidden);
        let shortcut = if self.program.size(input) == size { input } else { self.layer(input, None, size) };
        self.layer(normed, Some(shortcut), size)
    }

    fn spatial_transformer(&mut self, input: usize, text: usize, batch: u64, pixels: u64) -> usize {
        let size = self.program.size(input);
        let normed = self.norm(input);
        let mut x = self.layer(normed, None, size);
        let normed = self.norm(x);
        x = self.attention(normed, normed, x, batch * 8 * pixels * pixels * F16);
        let normed = self.norm(x);
        x = self.attention(normed, text, x, batch * 8 * pixels * 77 * F16);
        let normed = self.norm(x);
        let doubled = self.layer(normed, None, 8 * size);
        let gated = self.program.compute(&[doubled], 4 * size);
        x = self.layer(gated, Some(x), size);
        self.layer(x, Some(input), size)
    }

    fn concat(&mut self, first: usize, second: usize) -> usize {
        self.program.compute(&[first, second], self.program.size(first) + self.program.size(second))
    }
}

pub fn resnet50(batch: u64, fusion: Fusion) -> Program {
    let image = |side: u64, channels: u64| batch * side * side * channels * F16;
    let mut net = Network::new(fusion);
    let input = net.program.buffer(image(224, 3), Home::Input);
    let channels_last = net.program.compute(&[input], image(224, 4));
    let stem = net.layer(channels_last, None, image(112, 64));
    let (mut x, mut input_side) = (net.program.compute(&[stem], image(56, 64)), 56);
    for (blocks, side, width) in [(3, 56, 64), (4, 28, 128), (6, 14, 256), (3, 7, 512)] {
        for block in 0..blocks {
            let narrowed = net.layer(x, None, image(input_side, width));
            let filtered = net.layer(narrowed, None, image(side, width));
            let shortcut = if block == 0 { net.layer(x, None, image(side, 4 * width)) } else { x };
            (x, input_side) = (net.layer(filtered, Some(shortcut), image(side, 4 * width)), side);
        }
    }
    let pooled = net.program.compute(&[x], image(1, 2048));
    net.program.output(&[pooled], image(1, 1000));
    net.program
}

/// BERT-base when it has 12 layers.
pub fn bert(batch: u64, length: u64, layers: usize, fusion: Fusion) -> Program {
    let hidden = batch * length * 768 * F16;
    let mut net = Network::new(fusion);
    let tokens = net.program.buffer(batch * length * 8, Home::Input);
    let embedded = net.layer(tokens, None, hidden);
    let mut x = net.norm(embedded);
    for _ in 0..layers {
        let attended = net.attention(x, x, x, batch * 12 * length * length * F16);
        let normed = net.norm(attended);
        let wide = net.layer(normed, None, 4 * hidden);
        let sum = net.layer(wide, Some(normed), hidden);
        x = net.norm(sum);
    }
    net.program.output(&[x], hidden);
    net.program
}

/// Stable Diffusion 1.5, for latents of `side` by `side`.
pub fn unet(batch: u64, side: u64, fusion: Fusion) -> Program {
    let pixels = |level: usize| (side >> level).pow(2);
    let image = |level: usize, channels: u64| batch * pixels(level) * channels * F16;
    let levels = [(0, 320), (1, 640), (2, 1280), (3, 1280)];
    let mut net = Network::new(fusion);
    let [latents, text, step] =
        [image(0, 4), batch * 77 * 768 * F16, 8].map(|size| net.program.buffer(size, Home::Input));
    let time = net.layer(step, None, batch * 1280 * F16);
    let block = |net: &mut Network, x: usize, level: usize, channels: u64| {
        let x = net.residual_block(x, time, image(level, channels));
        if level < 3 { net.spatial_transformer(x, text, batch, pixels(level)) } else { x }
    };
    let mut x = net.layer(latents, None, image(0, 320));
    let mut skips = vec![x];
    for (level, channels) in levels {
        for _ in 0..2 {
            x = block(&mut net, x, level, channels);
            skips.push(x);
        }
        if level < 3 {
            x = net.layer(x, None, image(level + 1, channels));
            skips.push(x);
        }
    }
    x = block(&mut net, x, 3, 1280);
    x = net.spatial_transformer(x, text, batch, pixels(3));
    x = block(&mut net, x, 3, 1280);
    for (level, channels) in levels.into_iter().rev() {
        for _ in 0..3 {
            let joined = net.concat(x, skips.pop().unwrap());
            x = block(&mut net, joined, level, channels);
        }
        if level > 0 {
            let enlarged = net.program.compute(&[x], image(level - 1, channels));
            x = net.layer(enlarged, None, image(level - 1, channels));
        }
    }
    let normed = net.norm(x);
    net.program.output(&[normed], image(0, 4));
    net.program
}

/// Independent chains of `length` steps on buffers of `size`, given one after the other, then a step that joins them.
pub fn branches(count: usize, length: usize, size: u64) -> Program {
    let mut program = Program::default();
    let input = program.buffer(size, Home::Input);
    let ends: Vec<usize> = (0..count).map(|_| (0..length).fold(input, |x, _| program.compute(&[x], size))).collect();
    program.output(&ends, size);
    program
}
