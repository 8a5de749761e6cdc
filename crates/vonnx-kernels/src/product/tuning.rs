//! What `vonnx tune` needs to know of a product.

use std::sync::LazyLock;

use vonnx_gpu::Tier;

use super::{Choice, Family, Product};
use crate::source::hash_folder;
use crate::tuning::{Tunable, coarse, fine};
use crate::{Target, loader};

const LONG_SHOTS: usize = 3;

impl Tunable for Product {
    type Candidate = Choice;

    fn source() -> blake3::Hash {
        static HASH: LazyLock<blake3::Hash> = LazyLock::new(|| hash_folder("product"));
        *HASH
    }

    fn key(&self) -> String {
        let sizes = [coarse(self.batches()), coarse(self.m), fine(self.n), fine(self.k), self.together.into()];
        let window =
            self.patches.map(|conv| (conv.kernel, conv.strides, conv.dilations, conv.upsampled_size.is_some()));
        let right = (self.right.blocks, self.matrices(), self.right.column_step());
        let feeder = self.feeder.map_or(String::new(), |feeder| format!(" after {}", feeder.depth));
        format!("product {} {sizes:?} {window:?} {:?} {:?} {right:?}{feeder}", self.dtype, self.a_loads, self.b_loads)
    }

    fn describe(&self) -> String {
        let [batches, m, n, k] = self.sizes();
        let kind = match self.patches.map(|conv| conv.kernel) {
            Some([height, width]) => format!("{height}x{width} conv"),
            None => format!("gemm{}", loader::label(self.right.blocks)),
        };
        let batches = if batches > 1 { format!("{batches} of ") } else { String::new() };
        format!("{} {kind}, {batches}{m}x{n}x{k}", self.dtype)
    }

    fn costed_candidates(&self, target: &Target) -> Vec<(Choice, f32)> {
        self.candidates(target).flat_map(|tile| self.estimates(target, tile)).collect()
    }

    /// A driver may offer matrix units that are slower than plain code.
    fn long_shots(&self, target: &Target) -> Vec<Choice> {
        if Family::Portable.serves(target, self.dtype) {
            return Vec::new();
        }
        let plain = Target::new(&target.capabilities, Some(Tier::Portable));
        let tiles = self.candidates(&plain).filter(|tile| tile.family == Family::Portable);
        let mut choices: Vec<_> = tiles.flat_map(|tile| self.estimates(target, tile)).collect();
        choices.sort_by(|a, b| a.1.total_cmp(&b.1));
        choices.into_iter().take(LONG_SHOTS).map(|(choice, _)| choice).collect()
    }
}
