//! The dispatch that cuts an f32 right matrix into pieces of f16, ahead of a `precut` tile.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{Args, Shader};
use vonnx_ir::DType;

use super::{Product, Tile};
use crate::matrix::{Access, push_divisor};
use crate::source::{Dialect, Source};
use crate::{Launch, ShaderCache, Target, WORKSPACE, operand};

const WORKGROUP_COLUMNS: u64 = 8;
/// A thread takes 32 numbers in a turn.
const THREADS: [u32; 2] = [256, 512];

/// The pieces take as much scratch memory as the matrix does.
pub(super) const MOST_BYTES: u64 = 64 << 20;

/// How the pieces lie in the workspace. The peak of each column follows them.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    tile: Tile,
    batches: u64,
    /// The parts of columns in a batch, and the steps along K.
    bands: u64,
    steps: u64,
}

impl Cut {
    pub fn new(product: &Product, tile: Tile) -> Cut {
        let (bands, steps) = (product.n.div_ceil(tile.part[1].into()), product.k.div_ceil(tile.k.into()));
        Cut { tile, batches: product.batches(), bands, steps }
    }

    /// Whether a lane loads its own elements of a fragment.
    pub fn is_by_places(target: &Target) -> bool {
        target.knows_places() && target.fragment(DType::F16) == Some([16; 3])
    }

    /// Not where they would far outgrow the weight: by padding, or because each batch that shares it has its own.
    pub fn is_kept(&self, product: &Product, target: &Target) -> bool {
        let distinct = (0..2).filter(|&axis| product.b.batch_strides[axis] != 0).map(|axis| product.batch[axis]);
        let weight_bytes = distinct.chain([product.k, product.n]).fold(4, u64::saturating_mul);
        target.keeps_prepared && product.has_constant_b && self.bytes() / 5 <= weight_bytes / 4
    }

    fn columns(&self) -> u64 {
        self.batches.saturating_mul(self.bands * u64::from(self.tile.part[1]))
    }

    fn piece_bytes(&self) -> u64 {
        self.columns().saturating_mul(4 * self.steps * u64::from(self.tile.k))
    }

    pub fn bytes(&self) -> u64 {
        self.piece_bytes().saturating_add(self.columns().saturating_mul(4))
    }

    /// The fields that the product's own arguments have for it.
    pub fn push_places(&self, args: &mut Args) {
        args.pointer(WORKSPACE, 0).pointer(WORKSPACE, self.piece_bytes());
        args.u32(self.bands as u32).u32(self.steps as u32);
    }

    pub fn launch(&self, product: &Product, target: &Target) -> Result<Launch, String> {
        let (b, workgroups) = (product.b, self.columns() / WORKGROUP_COLUMNS);
        let mut args = Args::default();
        args.pointer(WORKSPACE, 0).pointer(WORKSPACE, self.piece_bytes()).pointer(operand(1), 4 * b.offset);
        args.u64(4 * b.batch_strides[0]).u64(4 * b.batch_strides[1]);
        for value in [b.col_stride, b.row_stride, product.n, product.k, self.steps, workgroups] {
            args.u32(value as u32);
        }
        push_divisor(&mut args, workgroups / self.batches);
        push_divisor(&mut args, product.batch[1]);
        Ok(Launch { shader: self.shader(product, target), grid: target.fold_grid(workgroups)?, args })
    }

    fn shader(&self, product: &Product, target: &Target) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<([u32; 4], bool, Dialect)>> = LazyLock::new(ShaderCache::default);
        let is_long = WORKGROUP_COLUMNS * product.k > 32 * u64::from(THREADS[0]);
        let threads = THREADS[usize::from(is_long)].min(target.capabilities.max_workgroup_threads);
        let access = if product.b_loads.along_k { Access::Gather } else { product.b_loads.access.whole_or_gather() };
        let key @ (_, is_by_places, dialect) =
            ([threads, self.tile.k, self.tile.part[1], access as u32], Cut::is_by_places(target), target.dialect());
        SHADERS.get(key, || {
            let mut source = Source::new(DType::F32, DType::F32, dialect);
            source
                .define("THREADS", threads)
                .define("ACCESS", access as u32)
                .define("TILE_K", self.tile.k)
                .define("PART_N", self.tile.part[1])
                .define("BY_PLACES", is_by_places);
            Shader::new("cut into pieces", source.finish("product/cut.comp", &[]), None)
        })
    }
}
