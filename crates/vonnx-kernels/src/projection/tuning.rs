//! What `vonnx tune` needs to know of a projection.

use super::{Projection, Spread};
use crate::tuning::{Tunable, fine, near};
use crate::{Blocks, Gemm, Target};

/// More sums than this leave a thread's registers.
const MOST_SUMS: u32 = 32;

impl Projection {
    /// The spread that was measured to be fastest, or else that is expected to be.
    pub fn choose(&self, target: &Target) -> Result<Spread, String> {
        target.choose(self).ok_or_else(|| "no kernel fits this product on this device".to_owned())
    }
}

impl Tunable for Projection {
    type Way = Spread;

    fn key(&self) -> String {
        let Gemm { dtype, m, n, k, .. } = self.gemm;
        let form = (self.right.blocks, self.matrices(), self.along_k(), self.norm.is_some());
        format!("projection {dtype} {:?} {form:?}", [m.next_power_of_two(), fine(n), k])
    }

    fn describe(&self) -> String {
        let Gemm { dtype, m, n, k, .. } = self.gemm;
        format!("{dtype} gemm{}, {m}x{}x{k}", Blocks::label(self.right.blocks), n * u64::from(self.matrices()))
    }

    fn ways(&self, target: &Target) -> Vec<(Spread, f32)> {
        let Ok(usual) = self.usual_spread(target) else { return Vec::new() };
        let spread = |[columns, slices, parts]: [u32; 3]| {
            let spread = self.spread(target, [usual.rows, columns, slices, parts], usual.digits);
            (columns >= 2 && usual.rows * columns <= MOST_SUMS && self.accepts(target, &spread)).then_some(spread)
        };
        near(usual, [usual.columns, usual.slices, usual.parts], spread)
    }
}
