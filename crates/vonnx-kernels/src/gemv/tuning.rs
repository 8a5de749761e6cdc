//! What `vonnx tune` needs to know of a GEMV.

use std::sync::LazyLock;

use super::{Gemv, GemvTile};
use crate::source::hash_folder;
use crate::tuning::{Tunable, coarse, fine};
use crate::{Gemm, Target, loader};

impl Tunable for Gemv {
    type Candidate = GemvTile;

    fn source() -> blake3::Hash {
        static HASH: LazyLock<blake3::Hash> = LazyLock::new(|| hash_folder("gemv"));
        *HASH
    }

    fn key(&self) -> String {
        let Gemm { dtype, m, n, k, .. } = self.gemm;
        let kind = (self.right.blocks, self.along_k(), self.matrices(), self.norm.is_some(), self.right.column_step());
        format!("gemv {dtype} {:?} {kind:?}", [coarse(self.all_rows() / m), m.next_power_of_two(), fine(n), k])
    }

    fn describe(&self) -> String {
        let (Gemm { dtype, n, k, .. }, m) = (self.gemm, self.all_rows());
        format!("{dtype}{} gemv, {m}x{}x{k}", loader::label(self.right.blocks), n * u64::from(self.matrices()))
    }

    /// There is no cost model, only an order.
    fn costed_candidates(&self, target: &Target) -> Vec<(GemvTile, f32)> {
        self.tiles(target).into_iter().zip((100..).map(|rank: u16| rank.into())).collect()
    }
}
