//! Estimates how many clock cycles a choice takes.

use super::{Choice, Family, Product, Tile};
use crate::Target;
use crate::matrix::element_bytes;

const SPLITS: [u32; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
const MEMORY_LATENCY: f32 = 800.0;
const MERGE_LATENCY: f32 = 5000.0;
const LOAD_BYTES_PER_CYCLE: f32 = 32.0;

/// The cheapest number of splits for `tile`, and its cost.
pub(super) fn best_split(product: &Product, target: &Target, tile: Tile) -> (Choice, f32) {
    let product = product.seen_by(&tile);
    let units = u64::from(target.capabilities.compute_units);
    if tile.family == Family::Direct {
        let results = (product.batches() * product.m * product.n).div_ceil(units) as f32;
        return (Choice { tile, splits: 1 }, product.k as f32 * (results / 6.0).max(MEMORY_LATENCY / 4.0));
    }
    let tiles = product.batches() * product.m.div_ceil(tile.m.into()) * product.n.div_ceil(tile.n.into());
    let [m, n] = [tile.m, tile.n].map(|size| size as f32);
    let k = if tile.family == Family::Depthwise { product.k as f32 } else { tile.k as f32 };
    let lanes = if tile.uses_matrix_units() { 1200.0 } else { 100.0 };
    let work = m * n * k / lanes + (m + n) * k * element_bytes(product.dtype) as f32 / LOAD_BYTES_PER_CYCLE;
    let most = if tiles < 2 * units { product.max_splits(&tile) } else { 1 };
    let costs = SPLITS.into_iter().take_while(|splits| *splits <= most).map(|splits| {
        let steps = product.k.div_ceil(u64::from(tile.k * splits)) as f32;
        let turns = (tiles * u64::from(splits)).div_ceil(units) as f32;
        let merge = if splits > 1 { MERGE_LATENCY + turns * m * n * 4.0 / LOAD_BYTES_PER_CYCLE } else { 0.0 };
        (Choice { tile, splits }, steps * (turns * work).max(MEMORY_LATENCY) + turns * m * n / 8.0 + merge)
    });
    costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("one split is always allowed")
}
