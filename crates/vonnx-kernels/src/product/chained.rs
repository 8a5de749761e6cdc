//! A product whose left matrix is the result of another, which `chained.comp` computes on the way.

use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_ir::schedule::ChainLimits;

use super::problem::Loads;
use super::{Family, Gemm, Product, Tile};
use crate::matrix::chunk_length;
use crate::{Matrix, Target, operand};

/// Of a thread's registers, so many may hold its rows and its sums.
const MOST_HELD_REGISTERS: u32 = 150;
const FEWEST_ROWS_A_UNIT: i64 = 96;

/// The first of two products. Its left matrix takes the place of the second one's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feeder {
    pub depth: u64,
    /// In operand 2.
    b: Matrix,
    pub b_loads: Loads,
}

impl Gemm {
    /// The product whose left matrix is `feeder_epilogue` of each of `first`'s sums, as the [`Epilogue`](crate::Epilogue)
    /// defines that. The matrices of `first` are in the operands 0 and 2.
    pub fn fed_by(&self, first: &Gemm) -> Result<Product, String> {
        if [self.batch, first.batch] != [[1, 1]; 2] || (first.m, first.n) != (self.m, self.k) {
            return Err("chained products have no batches, and one's result is the other's left matrix".to_owned());
        }
        let along_k = |loads: Loads| if loads.along_k { loads } else { Loads::GATHER };
        let (first, second) = (first.product()?, self.product()?);
        let feeder = Some(Feeder { depth: first.k, b: first.b, b_loads: along_k(first.b_loads) });
        Ok(Product { a: first.a, a_loads: along_k(first.a_loads), b_loads: along_k(second.b_loads), feeder, ..second })
    }
}

impl Feeder {
    /// What a subgroup holds of each row, in runs of four chunks.
    pub fn held_depth(&self) -> u32 {
        self.depth.next_multiple_of(4 * chunk_length(DType::F16)).min(u16::MAX.into()) as u32
    }

    pub fn push(&self, args: &mut Args) {
        args.pointer(operand(2), 2 * self.b.offset);
        args.u32(self.depth as u32).u32(self.b.col_stride as u32).u32(self.b.row_stride as u32).u32(0);
    }
}

impl Product {
    pub(super) fn suits_chained(&self, target: &Target, tile: &Tile) -> bool {
        let (lanes, depth) = (target.capabilities.subgroup_size, self.feeder.map_or(0, |feeder| feeder.held_depth()));
        let fits = tile.part[0] * (depth / 2 + tile.n) / lanes <= MOST_HELD_REGISTERS;
        let stores = self.has_known_places(target, tile) || self.suits_pads(target, tile);
        fits && stores && self.n <= tile.n.into() && self.k.is_multiple_of(tile.k.into())
    }

    /// In chunks: a subgroup's pad, and a step's weights of both products.
    pub(super) fn chained_chunks(&self, target: &Target, tile: &Tile) -> [u32; 2] {
        let (depth, rows) = (self.feeder.map_or(0, |feeder| feeder.held_depth()), tile.part[0]);
        let of_sums = if self.has_known_places(target, tile) { 0 } else { rows * (tile.n.max(tile.k) / 4 + 2 + 5) };
        [(5 * rows).max(of_sums), tile.k * (depth / 8 + 1) + tile.n * (tile.k / 8 + 1)]
    }
}

/// The chains that some tile of `target` is sure to take.
pub fn chain_limits(target: &Target) -> Option<ChainLimits> {
    let takes_squares = |tile: &Tile| {
        let matrix = |row_stride, col_stride| Matrix { row_stride, col_stride, ..Matrix::default() };
        let gemm = |n: u32, k: u32| {
            let (a, b) = (matrix(k.into(), 1), matrix(1, k.into()));
            Gemm { dtype: DType::F16, batch: [1, 1], m: 1, n: n.into(), k: k.into(), a, b }
        };
        gemm(tile.n, tile.k).fed_by(&gemm(tile.k, tile.n)).is_ok_and(|product| product.accepts(target, tile))
    };
    let tiles = Tile::all(target, DType::F16).filter(|tile| tile.family == Family::Chained);
    let widest = tiles.filter(takes_squares).max_by_key(|tile| tile.n)?;
    let fewest_rows = FEWEST_ROWS_A_UNIT * i64::from(target.capabilities.compute_units);
    Some(ChainLimits { widest: widest.n.into(), step: widest.k.into(), fewest_rows })
}
