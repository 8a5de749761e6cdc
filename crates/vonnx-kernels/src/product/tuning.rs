//! What `vonnx tune` needs to know of a product.

use std::sync::LazyLock;

use super::{Choice, Product};
use crate::source::hash_folder;
use crate::tuning::{Tunable, coarse, fine};
use crate::{Target, loader};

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
        format!("product {} {sizes:?} {window:?} {:?} {:?} {right:?}", self.dtype, self.a_loads, self.b_loads)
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
}
