//! Recurrence, sampling, scattering, determinants and the suppression of boxes, with their references.

use vonnx_ir::Attribute::{self, Int};
use vonnx_ir::DType::{F32, I64, U32};

use crate::model::{Known, Model, Op, noise, remembered, unravel};

/// The tokens of a row that can be drawn.
const LIKELY: usize = 5;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

impl Model {
    /// An LSTM, or with three gates a GRU, whose input is as wide as its state.
    pub fn recurrence(&mut self, gates: usize, [steps, batch, width]: [usize; 3]) -> Known {
        let x = self.input(&[steps, batch, width], 1.0);
        let [w, r] = [(); 2].map(|()| self.weight(&[1, gates * width, width], 0.125));
        self.multiply_adds += 2 * steps * batch * gates * width * width;
        let inputs = [x.clone(), w.clone(), r.clone()];
        let history = remembered(batch, move |entry| {
            let [w, r] = [&w, &r].map(|weight| (0..weight.count()).map(|at| weight.at(at)).collect::<Vec<_>>());
            let (mut hidden, mut cell, mut history) = (vec![0.0; width], vec![0.0; width], Vec::new());
            for step in 0..steps {
                let input: Vec<_> = (0..width).map(|col| x.at((step * batch + entry) * width + col)).collect();
                let sum = |gate: usize, unit: usize, state: &[f64]| {
                    let row = (gate * width + unit) * width;
                    (0..width).map(|col| w[row + col] * input[col] + r[row + col] * state[col]).sum::<f64>()
                };
                let gate = |gate, unit| sigmoid(sum(gate, unit, &hidden));
                hidden = if gates == 4 {
                    let next = |(unit, cell): (usize, &mut f64)| {
                        *cell = gate(2, unit) * *cell + gate(0, unit) * sum(3, unit, &hidden).tanh();
                        gate(1, unit) * cell.tanh()
                    };
                    cell.iter_mut().enumerate().map(next).collect()
                } else {
                    let reset: Vec<_> = (0..width).map(|unit| gate(1, unit) * hidden[unit]).collect();
                    let next =
                        |unit| (1.0 - gate(0, unit)) * sum(2, unit, &reset).tanh() + gate(0, unit) * hidden[unit];
                    (0..width).map(next).collect()
                };
                history.extend(&hidden);
            }
            std::rc::Rc::<[f64]>::from(history)
        });
        let op = Op(if gates == 4 { "LSTM" } else { "GRU" }, &[("hidden_size", Int(width as i64))]);
        self.node(op, &inputs.each_ref(), &[steps, 1, batch, width], move |at| {
            let [step, entry, unit] = unravel(at, [steps, batch, width]);
            history(entry)[step * width + unit]
        })
    }

    /// Each row has a few equally likely tokens, far apart, and a random number that falls in the middle of one's share.
    /// With a `top_k` of 1, that token is the likeliest instead.
    pub fn sampling(&mut self, [rows, tokens]: [usize; 2], top_k: usize) -> Known {
        let stretch = tokens / LIKELY;
        let likely = move |row: usize, nth: usize| nth * stretch + noise(row, nth) as usize % (stretch / 2);
        let logits = self.constant(self.dtype, &[rows, tokens], move |at| {
            let (row, token) = (at / tokens, at % tokens);
            match (0..LIKELY).position(|nth| likely(row, nth) == token) {
                Some(nth) => 32.0 + f64::from(top_k == 1 && nth == row % LIKELY),
                None => (noise(0, at) >> 56) as f64 / 64.0,
            }
        });
        let logits = self.fed(logits);
        let marks = self.constant(U32, &[rows, 1], |_| 0.0);
        let settings = self.constant(F32, &[rows, 7], move |at| {
            let draw = ((at / 7 % LIKELY) as f64 + 0.5) / LIKELY as f64;
            // The penalty, the temperature, top-k, top-p, the two random numbers, and where the marks start.
            [1.0, 0.75, top_k as f64, 0.95, draw, draw, 0.0][at % 7]
        });
        let most = self.constant(I64, &[], move |_| top_k as f64);
        let inputs = [&logits, &marks, &settings, &most];
        self.node(Op("SampleToken", &[]), &inputs, &[rows], move |row| likely(row, row % LIKELY) as f64)
    }

    /// Updates along the rows, of which several fall on one element. They are added to it, or else the last one counts.
    pub fn scattering(&mut self, [rows, width]: [usize; 2], adds: bool) -> Known {
        let [data, updates] = [(); 2].map(|()| self.input(&[rows, width], 1.0));
        let indices = self.constant(I64, &[rows, width], move |at| (noise(1, at) as usize % width) as f64);
        let inputs = [data.clone(), self.fed(indices.clone()), updates.clone()];
        let attributes = [("axis", Int(1)), ("reduction", Attribute::String(if adds { "add" } else { "none" }.into()))];
        self.node(Op("ScatterElements", &attributes), &inputs.each_ref(), &[rows, width], move |at| {
            let hits = (at - at % width..).take(width).filter(|&other| indices.at(other) as usize == at % width);
            hits.fold(data.at(at), |value, hit| updates.at(hit) + if adds { value } else { 0.0 })
        })
    }

    /// Each matrix is a triangular one with its rows in reverse, so every pivot has to be searched for.
    pub fn determinants(&mut self, count: usize, size: usize) -> Known {
        let element = move |at: usize| match unravel(at, [count, size, size]) {
            [_, row, col] if size - 1 - row > col => 0.0,
            _ => 0.75 + (noise(2, at) >> 56) as f64 / 512.0,
        };
        let matrices = self.constant(self.dtype, &[count, size, size], element);
        let (matrices, sign) = (self.fed(matrices), if (size / 2).is_multiple_of(2) { 1.0 } else { -1.0 });
        self.node(Op("Det", &[]), &[&matrices], &[count], move |matrix| {
            sign * (0..size).map(|row| element((matrix * size + row) * size + size - 1 - row)).product::<f64>()
        })
    }

    /// NonMaxSuppression of squares in a crowded picture.
    pub fn suppression(&mut self, count: usize, most: usize) -> Known {
        const SIDE: f64 = 64.0;
        const THRESHOLD: f64 = 0.3;
        self.reads_a_size = true;
        let corner = |index: usize, axis: usize| (noise(axis, index) >> 54) as f64;
        // They are all different, since the factor is a prime beyond the count.
        let score = move |index: usize| (index * 100_003 % count + 1) as f64 / count as f64;
        let boxes = self.constant(F32, &[1, count, 4], move |at| corner(at / 4, at % 2) + SIDE * (at % 4 / 2) as f64);
        let scores = self.constant(F32, &[1, 1, count], score);
        let limits =
            [(I64, most as f64), (F32, THRESHOLD)].map(|(dtype, value)| self.constant(dtype, &[1], move |_| value));

        let (mut order, mut kept): (Vec<_>, Vec<usize>) = ((0..count).collect(), Vec::new());
        order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        for index in order {
            let shared = |other| [0, 1].map(|axis| (SIDE - (corner(index, axis) - corner(other, axis)).abs()).max(0.0));
            let overlaps =
                |[height, width]: [f64; 2]| height * width > THRESHOLD * (2.0 * SIDE * SIDE - height * width);
            kept.extend((kept.len() < most && !kept.iter().copied().map(shared).any(overlaps)).then_some(index));
        }
        let (inputs, shape) = ([&self.fed(boxes), &self.fed(scores), &limits[0], &limits[1]], [kept.len(), 3]);
        self.node(
            Op("NonMaxSuppression", &[]),
            &inputs,
            &shape,
            move |at| if at % 3 == 2 { kept[at / 3] as f64 } else { 0.0 },
        )
    }
}
