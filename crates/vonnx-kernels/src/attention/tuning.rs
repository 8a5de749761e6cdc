//! What `vonnx tune` needs to know of attention.

use std::sync::LazyLock;

use super::{Attention, AttentionTile};
use crate::Target;
use crate::source::hash_folder;
use crate::tuning::{Tunable, coarse};

impl Tunable for Attention {
    type Candidate = AttentionTile;

    fn source() -> blake3::Hash {
        static HASH: LazyLock<blake3::Hash> = LazyLock::new(|| hash_folder("attention"));
        *HASH
    }

    fn key(&self) -> String {
        let lengths = [self.batch * self.heads, self.q_len, self.kv_len].map(coarse);
        let sizes = [self.heads / self.kv_heads, self.head_size, self.value_size];
        format!(
            "attention {} {lengths:?} {sizes:?} {:?}",
            self.dtype,
            [self.mask.is_some(), self.causal_offset.is_some()]
        )
    }

    fn describe(&self) -> String {
        let Attention { dtype, batch, heads, q_len, kv_len, head_size, .. } = self;
        format!("{dtype} attention, {} of {q_len}x{kv_len}x{head_size}", batch * heads)
    }

    fn costed_candidates(&self, target: &Target) -> Vec<(AttentionTile, f32)> {
        self.candidates(target).map(|tile| (tile, tile.cost(self, target))).collect()
    }
}
