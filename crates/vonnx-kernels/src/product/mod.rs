//! Matrix products and convolutions, which share their kernels.

mod arguments;
mod chained;
mod conv;
mod cost;
mod cover;
mod cut;
mod family;
mod fit;
mod footprint;
mod halo;
mod persistent;
mod problem;
mod rolling;
mod tile;
mod toeplitz;
mod tuning;
mod turns;
mod variant;

use std::sync::{Arc, LazyLock};

use vonnx_gpu::Args;
use vonnx_ir::DType;

pub use chained::chain_limits;
pub use conv::{Conv, Planes};
pub use family::Family;
pub use problem::{Bytes, Gemm, Product};
pub use tile::Tile;

use crate::{Epilogue, Launch, Launches, Prepares, Target};
use arguments::Numbering;
use cut::Cut;
use variant::Variant;

/// A candidate for running a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub tile: Tile,
    /// How many workgroups share out K. With more than one, a second dispatch adds up their sums.
    pub splits: u32,
}

impl Product {
    /// The tiles that [`Product::choose`] weighs.
    pub fn candidates(&self, target: &Target) -> impl Iterator<Item = Tile> {
        Tile::all(target, self.dtype).filter(move |tile| self.accepts(target, tile))
    }

    /// The candidate and split that were measured to be fastest, or else that the cost model expects to be.
    pub fn choose(&self, target: &Target) -> Result<Choice, String> {
        target.choose(self).ok_or_else(|| "no kernel fits this product on this device".to_owned())
    }

    /// The splits of `tile` that are worth weighing, each with its estimated cycles.
    pub fn estimates(&self, target: &Target, tile: Tile) -> impl Iterator<Item = (Choice, f32)> {
        cost::estimates(self, target, tile)
    }

    /// The most splits that `tile` allows: each needs a step of K, and the partial sums need 32-bit indices.
    pub fn max_splits(&self, tile: &Tile) -> u32 {
        if !tile.family.splits() {
            return 1;
        }
        self.depth(tile).div_ceil(tile.k.into()).min((1 << 28) / self.partial_sums()).max(1) as u32
    }

    /// The dispatches for any choice whose tile this product [accepts](Product::accepts).
    pub fn launches(
        &self,
        target: &Target,
        choice: Choice,
        epilogue: &Arc<Epilogue>,
        epilogue_args: &Args,
    ) -> Result<Launches, String> {
        let Choice { tile, splits } = choice;
        if !(self.stores_integers && matches!(epilogue.output, DType::I8 | DType::U8 | DType::I32)) {
            crate::matrix::check_float("a product's result", epilogue.output)?;
        }
        if !self.accepts(target, &tile) || !(1..=self.max_splits(&tile)).contains(&splits) {
            return Err(format!("{tile} with {splits} splits cannot run this product on this device"));
        }
        let product = self.seen_by(&tile);
        let cut = (tile.family == Family::Precut).then(|| Cut::new(&product, tile));
        let launch = |variant: Variant, numbering: &Numbering, (own, own_args): (&Arc<Epilogue>, &Args)| {
            let mut args = arguments::arguments(&product, numbering, cut, epilogue.output);
            args.extend(own_args);
            Ok::<_, String>(Launch { shader: variant.shader(own), grid: target.fold_grid(numbering.workgroups)?, args })
        };
        let numbering = Numbering::of(&product, target, choice);
        let (variant, finishing) = (Variant::of(&product, target, tile), (epilogue, epilogue_args));
        let first = match numbering.splits {
            _ if self.has_other_sizes && tile.family.splits() => launch(variant, &numbering, finishing),
            1 => launch(variant.only(false), &numbering, finishing),
            // The epilogue of a pair has another form, and that of a chain includes its feeder's.
            _ if self.matrices() > 1 || self.feeder.is_some() => launch(variant.only(true), &numbering, finishing),
            _ => launch(variant.only(true), &numbering, (self.unused_epilogue(), &Args::default())),
        }?;
        let mut launches =
            Launches { label: first.shader.name().to_owned(), phases: vec![vec![first]], ..Launches::default() };
        if let Some(cut) = cut {
            launches.phases.insert(0, vec![cut.launch(self, target)?]);
            launches.prepares = Some(Prepares { operand: 1, bytes: cut.bytes(), is_kept: cut.is_kept(self, target) });
            launches.workspace_bytes = cut.bytes();
        }
        if numbering.splits > 1 {
            let merging = Numbering::merging(&product, numbering.splits);
            launches.phases.push(vec![launch(Variant::merging(&product, target), &merging, finishing)?]);
            launches.workspace_bytes += 4 * numbering.splits * product.partial_sums();
            launches.label += &format!(" split {}", numbering.splits);
        }
        Ok(launches)
    }

    /// Stands in for the epilogue while partial sums are made, so that products which end differently share that shader.
    fn unused_epilogue(&self) -> &'static Arc<Epilogue> {
        static EPILOGUES: LazyLock<[Arc<Epilogue>; 2]> =
            LazyLock::new(|| [DType::F32, DType::I32].map(|sums| Epilogue::identity(sums).into()));
        &EPILOGUES[usize::from(self.bytes.is_some())]
    }
}
