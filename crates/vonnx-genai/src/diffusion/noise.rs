//! Normal noise in the order of PyTorch's generator for the CPU, so that a seed gives the picture that diffusers gives.

use std::f32::consts::TAU;

const WORDS: usize = 624;
/// Box and Muller's transform pairs each number in the first half of a block with one in the second.
const BLOCK: usize = 16;

/// The Mersenne Twister, MT19937.
pub struct Noise {
    words: [u32; WORDS],
    position: usize,
}

impl Noise {
    /// As in PyTorch, only the seed's low 32 bits count.
    pub fn new(seed: u64) -> Noise {
        let mut words = [seed as u32; WORDS];
        for index in 1..WORDS {
            let previous = words[index - 1];
            words[index] = (previous ^ (previous >> 30)).wrapping_mul(1_812_433_253).wrapping_add(index as u32);
        }
        Noise { words, position: 0 }
    }

    /// What `torch.randn(count)` gives in f32, for a count of 16 or more.
    pub fn draw(&mut self, count: usize) -> Vec<f32> {
        let mut values: Vec<f32> = (0..count.max(BLOCK)).map(|_| self.uniform()).collect();
        let (blocks, rest) = values.as_chunks_mut();
        blocks.iter_mut().for_each(make_normal);
        if !rest.is_empty() {
            let last = values.last_chunk_mut().expect("there is at least one block");
            last.fill_with(|| self.uniform());
            make_normal(last);
        }
        values.truncate(count);
        values
    }

    fn uniform(&mut self) -> f32 {
        let at = |offset: usize| self.words[(self.position + offset) % WORDS];
        let joined = (at(0) & 0x8000_0000) | (at(1) & 0x7fff_ffff);
        let mut word = at(397) ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        self.words[self.position] = word;
        self.position = (self.position + 1) % WORDS;
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        word ^= word >> 18;
        (word & 0xff_ffff) as f32 / (1 << 24) as f32
    }
}

fn make_normal(block: &mut [f32; BLOCK]) {
    let (first, second) = block.split_at_mut(BLOCK / 2);
    for (first, second) in first.iter_mut().zip(second) {
        let (radius, (sin, cos)) = ((-2.0 * (1.0 - *first).ln()).sqrt(), (TAU * *second).sin_cos());
        (*first, *second) = (radius * cos, radius * sin);
    }
}
