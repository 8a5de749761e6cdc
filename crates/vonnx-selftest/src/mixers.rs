//! Linear attention and mixtures of experts, with their references.

use std::rc::Rc;

use vonnx_ir::Attribute::{self, Int};

use crate::model::{Known, Model, Op, remembered, unravel};

impl Model {
    /// The gated delta rule, from a random state.
    pub fn linear_attention(&mut self, [tokens, heads, size]: [usize; 3]) -> Known {
        let shape = [1, tokens, heads * size];
        let [query, key, value] = [1.0, 0.125, 1.0].map(|scale| self.input(&shape, scale));
        let past = self.input(&[1, heads, size, size], 1.0);
        let [decay, rate] = [-1.0 / 64.0, 1.0 / 8.0]
            .map(|step| self.constant(self.dtype, &[1, tokens, heads], move |at| step * (1 + at % 7) as f64));
        self.multiply_adds += 3 * tokens * heads * size * size;
        let inputs = [&query, &key, &value, &past, &decay, &rate].map(Known::clone);
        // A column of a head's state depends on no other.
        let history = remembered(heads * size, move |column| {
            let (head, col) = (column / size, column % size);
            let mut state: Vec<_> = (0..size).map(|row| past.at((head * size + row) * size + col)).collect();
            let step = |token: usize| {
                let (gate, first) = (token * heads + head, (token * heads + head) * size);
                let read =
                    |with: &Known, state: &[f64]| (first..).zip(state).map(|(at, s)| with.at(at) * s).sum::<f64>();
                state.iter_mut().for_each(|element| *element *= decay.at(gate).exp());
                let change = rate.at(gate) * (value.at(first + col) - read(&key, &state));
                (first..).zip(&mut state).for_each(|(at, element)| *element += key.at(at) * change);
                read(&query, &state) / (size as f64).sqrt()
            };
            (0..tokens).map(step).collect::<Rc<[f64]>>()
        });
        let attributes = ["q_num_heads", "kv_num_heads"].map(|name| (name, Int(heads as i64)));
        self.node(Op("com.microsoft:LinearAttention", &attributes), &inputs.each_ref(), &shape, move |at| {
            history(at % (heads * size))[at / (heads * size)]
        })
    }

    /// Each token goes to two experts, which are two layers with a ReLU between them.
    pub fn mixture(&mut self, [tokens, experts, width]: [usize; 3]) -> Known {
        let x = self.input(&[tokens, width], 1.0);
        // A token's scores all differ, since 7 is prime to the number of experts.
        let scores =
            self.constant(self.dtype, &[tokens, experts], move |at| ((7 * at + at / experts) % experts) as f64 / 4.0);
        let scores = self.fed(scores);
        let [up, down] = [(); 2].map(|()| self.weight(&[experts, width, width], 0.125));
        let [up_bias, down_bias] = [(); 2].map(|()| self.weight(&[experts, width], 1.0));
        self.multiply_adds += 4 * tokens * width * width;
        let inputs = [&x, &scores, &up, &up_bias, &down, &down_bias].map(Known::clone);
        let hidden = remembered(tokens * experts, move |pair| {
            let [token, expert] = unravel(pair, [tokens, experts]);
            let unit =
                |row: usize| (0..width).map(|col| up.at(row * width + col) * x.at(token * width + col)).sum::<f64>();
            (expert * width..).take(width).map(|row| (unit(row) + up_bias.at(row)).max(0.0)).collect::<Rc<[f64]>>()
        });
        let attributes = [("k", Int(2)), ("activation_type", Attribute::String("relu".into()))];
        self.node(Op("com.microsoft:MoE", &attributes), &inputs.each_ref(), &[tokens, width], move |at| {
            let [token, unit] = unravel(at, [tokens, width]);
            let odds = |expert: usize| scores.at(token * experts + expert).exp();
            let mut ranked: Vec<_> = (0..experts).collect();
            ranked.sort_by(|&a, &b| odds(b).total_cmp(&odds(a)));
            let share = |&expert: &usize| {
                let (row, hidden) = (expert * width + unit, hidden(token * experts + expert));
                let sum: f64 = (row * width..).zip(hidden.iter()).map(|(at, value)| down.at(at) * value).sum();
                odds(expert) * (sum + down_bias.at(row))
            };
            ranked[..2].iter().map(share).sum::<f64>() / (0..experts).map(odds).sum::<f64>()
        })
    }
}
