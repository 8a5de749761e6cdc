//! What `vonnx tune` needs to know of decoding.

use std::sync::LazyLock;

use super::{Append, DecodeTile};
use crate::Target;
use crate::source::hash_folder;
use crate::tuning::{Tunable, coarse, near};

impl Tunable for Append {
    type Candidate = DecodeTile;

    fn source() -> blake3::Hash {
        static HASH: LazyLock<blake3::Hash> = LazyLock::new(|| hash_folder("cache"));
        *HASH
    }

    fn key(&self) -> String {
        let sizes = [coarse(self.batch), self.heads, self.kv_heads, self.head_size, coarse(self.visible_keys())];
        format!("decoding {} {sizes:?}", self.dtype)
    }

    fn describe(&self) -> String {
        format!("{} attention, {} of 1x{}x{}", self.dtype, self.batch * self.heads, self.visible_keys(), self.head_size)
    }

    fn costed_candidates(&self, target: &Target) -> Vec<(DecodeTile, f32)> {
        let usual = DecodeTile::choose(self, target);
        let tile = |[threads, keys, splits]: [u32; 3]| {
            let tile = DecodeTile { threads, keys, splits, ..usual };
            let steps = || tile.blocks(self, target);
            let ends = || u64::from(splits) <= steps() && steps().div_ceil(splits.into()) <= target.max_iterations();
            (tile.fits(self, target) && ends()).then_some(tile)
        };
        near(usual, [usual.threads, usual.keys, usual.splits], tile)
    }
}
