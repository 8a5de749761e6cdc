//! GEMV: products of a few rows with a matrix of weights, as a language model has them for each token.

mod fragments;
mod tile;
mod tuning;
mod variant;

use std::sync::Arc;

use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;

pub use tile::{GemvForm, GemvTile};

use crate::matrix::{Access, MAX_COUNT, chunk_length, element_bytes, push_divisor};
use crate::{Epilogue, Gemm, Launch, Launches, OUTPUT, Right, Target, WORKSPACE, loader, operand};
use variant::Variant;

/// Inputs and plain weights are loaded this many at a time.
const OCTET: u64 = 8;
/// With more, a thread could outrun lavapipe's limit on loops.
const LONGEST_SUM: u64 = 1 << 17;

/// K and the weights' strides are compiled into the shader, so they should not change from run to run.
#[derive(Clone, Copy, Debug)]
pub struct Gemv {
    pub gemm: Gemm,
    pub right: Right,
    pub norm: Option<Norm>,
}

/// An RMS norm of A's rows. Its gain is the operand after the first right matrix's.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// A's type, which need not be the product's.
    pub input: DType,
    pub gain: DType,
    pub epsilon: f32,
}

impl Gemv {
    /// Whether a kernel can load these operands, and take so many rows.
    pub fn is_possible(&self, target: &Target) -> bool {
        self.is_loadable() && (self.gemm.m <= FEW_ROWS as u64 || !self.fragment_tiles(target).is_empty())
    }

    fn is_loadable(&self) -> bool {
        let Gemm { dtype, batch, m, n, k, a, b } = self.gemm;
        let reach = self.right.reach(n);
        let is_whole = |access| access == Access::Whole;
        let b_suits = match (self.right.blocks, self.along_k()) {
            (Some(blocks), _) => reach * blocks.count(k) <= MAX_COUNT,
            (None, true) => is_whole(b.transposed().row_access(chunk_length(dtype), batch, reach, k)),
            (None, false) => is_whole(b.row_access(chunk_length(dtype), batch, k, n)),
        };
        let a_suits = is_whole(a.row_access(chunk_length(self.input()), batch, m, k));
        let b_suits = b_suits && (self.right.blocks.is_some() || b.check_span("", k, reach).is_ok());
        let sizes_suit = n >= OCTET && k.is_multiple_of(OCTET) && k <= LONGEST_SUM;
        dtype != DType::BF16 && sizes_suit && a_suits && b_suits && self.row_stride().is_some()
    }

    /// The tile that was measured to be fastest, or else that is expected to be.
    pub fn choose(&self, target: &Target) -> Result<GemvTile, String> {
        target.choose(self).ok_or_else(|| "no kernel fits this product on this device".to_owned())
    }

    pub fn launches(
        &self,
        target: &Target,
        tile: GemvTile,
        epilogue: &Arc<Epilogue>,
        epilogue_args: &Args,
    ) -> Result<Launches, String> {
        if !self.is_loadable() || !self.accepts(target, &tile) {
            return Err(format!("{tile} cannot run this product on this device"));
        }
        let (Gemm { dtype, n, a, b, .. }, splits) = (self.gemm, u64::from(tile.splits()));
        let row_tiles = self.all_rows().div_ceil(tile.rows.into());
        let workgroups = self.tile_count(&tile) * splits;
        let mut args = Args::default();
        args.pointer(OUTPUT, 0).pointer_if(splits > 1, WORKSPACE, 0);
        args.pointer(operand(0), a.offset * element_bytes(self.input()));
        args.pointer_if(self.norm.is_some(), operand(1 + self.right.operands()), 0);
        args.pointer(operand(1), b.offset * element_bytes(dtype));
        self.right.push_other_pointers(&self.gemm, &mut args);
        for value in [self.all_rows(), n, self.row_stride().unwrap_or(0), workgroups] {
            args.u32(value as u32);
        }
        args.f32(self.norm.map_or(0.0, |norm| norm.epsilon));
        push_divisor(&mut args, row_tiles);
        self.right.push_picks(&mut args);
        args.extend(epilogue_args);
        let (variant, grid) = (Variant::of(self, target, tile), target.fold_grid(workgroups)?);
        let variants = [variant].into_iter().chain((splits > 1).then(|| variant.merging()));
        let phase = |variant: Variant| vec![Launch { shader: variant.shader(epilogue), grid, args: args.clone() }];
        let phases: Vec<_> = variants.map(phase).collect();
        let sums = if splits > 1 { workgroups * u64::from(tile.rows * tile.parts * tile.columns) } else { 0 };
        Ok(Launches { label: phases[0][0].shader.name().to_owned(), phases, workspace_bytes: 4 * sums, prepares: None })
    }

    /// The rows of all batches, which the kernels take as one tall matrix.
    fn all_rows(&self) -> u64 {
        self.gemm.batch[0] * self.gemm.batch[1] * self.gemm.m
    }

    /// From one row of that matrix to the next, if they are evenly spaced. The second batch axis may repeat a row.
    fn row_stride(&self) -> Option<u64> {
        let Gemm { batch: [outer, inner], m, k, a, .. } = self.gemm;
        let stride = if m == 1 { a.batch_strides[0] } else { a.row_stride };
        let is_even = outer == 1 || a.batch_strides[0] == m * stride;
        let repeats = inner == 1 || (m == 1 && a.batch_strides[1] == 0);
        let fits = outer * m * stride + k <= u32::MAX.into() && self.all_rows() <= MAX_COUNT;
        (is_even && repeats && fits && (self.right.picks.is_some() || outer * inner == 1)).then_some(stride)
    }

    fn tile_count(&self, tile: &GemvTile) -> u64 {
        self.all_rows().div_ceil(tile.rows.into()) * self.gemm.n.div_ceil((tile.parts * self.results(tile)).into())
    }

    fn input(&self) -> DType {
        self.norm.map_or(self.gemm.dtype, |norm| norm.input)
    }

    fn along_k(&self) -> bool {
        self.right.blocks.is_some() || self.gemm.b.row_stride == 1
    }

    /// The elements of K that a thread takes at a time.
    fn unit(&self) -> u32 {
        self.right.blocks.map_or(OCTET as u32, |blocks| loader::unit(blocks, 32))
    }

    fn matrices(&self) -> u32 {
        1 + u32::from(self.right.second.is_some())
    }

    /// The results of one part.
    fn results(&self, tile: &GemvTile) -> u32 {
        tile.columns / self.matrices()
    }
}
