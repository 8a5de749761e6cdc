//! GEMV: products of a few rows with a matrix of weights, as a language model has them for each token.

mod tile;
mod tuning;
mod variant;

use std::sync::Arc;

use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_ir::primitive::FEW_ROWS;

pub use tile::GemvTile;

use crate::matrix::{Access, MAX_COUNT, chunk_length, element_bytes, push_divisor};
use crate::{Epilogue, Gemm, Launch, Launches, OUTPUT, Right, Target, loader, operand};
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
    /// Whether the kernel can load these operands.
    pub fn is_possible(&self) -> bool {
        let Gemm { dtype, batch, m, n, k, a, b } = self.gemm;
        let is_whole = |access| access == Access::Whole;
        let b_suits = match (self.right.blocks, self.along_k()) {
            (Some(blocks), _) => n * blocks.count(k) <= MAX_COUNT,
            (None, true) => is_whole(b.transposed().row_access(chunk_length(dtype), batch, n, k)),
            (None, false) => is_whole(b.row_access(chunk_length(dtype), batch, k, n)),
        };
        let a_suits = is_whole(a.row_access(chunk_length(self.input()), batch, m, k)) && a.check_span("", m, k).is_ok();
        let sizes_suit = m <= FEW_ROWS as u64 && n >= OCTET && k.is_multiple_of(OCTET) && k <= LONGEST_SUM;
        dtype != DType::BF16 && batch == [1, 1] && sizes_suit && a_suits && b_suits && b.check_span("", k, n).is_ok()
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
        if !self.is_possible() || !self.accepts(target, &tile) {
            return Err(format!("{tile} cannot run this product on this device"));
        }
        let Gemm { dtype, m, n, a, b, .. } = self.gemm;
        let row_tiles = m.div_ceil(tile.rows.into());
        let workgroups = row_tiles * n.div_ceil((tile.parts * self.results(&tile)).into());
        let mut args = Args::default();
        args.pointer(OUTPUT, 0).pointer(operand(0), a.offset * element_bytes(self.input()));
        args.pointer_if(self.norm.is_some(), operand(1 + self.right.operands()), 0);
        args.pointer(operand(1), b.offset * element_bytes(dtype));
        self.right.push_other_pointers(&self.gemm, &mut args);
        for value in [m, n, a.row_stride, workgroups] {
            args.u32(value as u32);
        }
        args.f32(self.norm.map_or(0.0, |norm| norm.epsilon));
        push_divisor(&mut args, row_tiles);
        args.extend(epilogue_args);
        let shader = Variant::of(self, target, tile).shader(epilogue);
        let label = shader.name().to_owned();
        let launch = Launch { shader, grid: target.fold_grid(workgroups)?, args };
        Ok(Launches { phases: vec![vec![launch]], workspace_bytes: 0, label })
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
