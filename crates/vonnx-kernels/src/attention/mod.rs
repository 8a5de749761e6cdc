//! Fused attention: softmax(scale * Q K^T + mask) V, with no score ever in global memory.

mod merge;
mod tile;
mod tuning;
mod variant;

use vonnx_gpu::Args;
use vonnx_ir::DType;

pub use tile::{AttentionFamily, AttentionTile};

use crate::matrix::{check_float, count, element_bytes, push_divisor};
use crate::{Launch, Launches, Masking, Matrix, OUTPUT, Target, WORKSPACE, operand};
use variant::Variant;

/// The largest head that the kernels take.
const MAX_HEAD_SIZE: u64 = 512;

/// In each matrix the batch strides are those of the batch and the head, and rows are positions.
/// The result is dense, `[batch, q_len, heads, value_size]`, and of `dtype`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// F16, BF16 or F32.
    pub dtype: DType,
    pub batch: u64,
    pub heads: u64,
    /// Each serves `heads / kv_heads` consecutive heads.
    pub kv_heads: u64,
    pub q_len: u64,
    pub kv_len: u64,
    pub head_size: u64,
    pub value_size: u64,
    /// In operand 0.
    pub q: Matrix,
    /// In operand 1.
    pub k: Matrix,
    /// In operand 2.
    pub v: Matrix,
    /// F16 or F32 values, `q_len` x `kv_len` in operand 3.
    pub mask: Option<(DType, Matrix)>,
    /// The mask's entries, which the batch goes through again and again, and the length of its rows with their
    /// padding. Without this they are `batch` and `kv_len`.
    pub mask_extent: Option<[u64; 2]>,
    pub masking: Masking,
    pub scale: f32,
    /// Scaled scores become `softcap * tanh(score / softcap)` before the mask is added.
    pub softcap: Option<f32>,
    /// Query `i` sees the keys up to `i + causal_offset`.
    pub causal_offset: Option<i64>,
    /// Of the keys up to there, it sees only this many.
    pub window: Option<u64>,
    /// The next operand is int32 `[batch, 2]`: what each entry adds to the causal offset, and how many keys it has.
    /// Later keys and values are not read.
    pub bounded: bool,
    /// The last operand has one more score for each head, which takes part in the softmax but has no value.
    pub has_sinks: bool,
    /// A query whose scores are all minus infinity gives zeros rather than NaN.
    pub zero_when_all_masked: bool,
    /// So does a query whose scores make its softmax NaN.
    pub zero_when_nan: bool,
}

impl Attention {
    /// Whether there is a kernel for heads of this type and size.
    pub fn fits(target: &Target, dtype: DType, head_size: u64, value_size: u64) -> bool {
        check_float("", dtype).is_ok()
            && [head_size, value_size].iter().all(|size| (1..=MAX_HEAD_SIZE).contains(size))
            && AttentionTile::all(target, dtype).any(|tile| tile.fits(target, head_size, value_size))
    }

    pub fn launches(&self, target: &Target) -> Result<Launches, String> {
        self.launches_with(target, self.choose(target)?)
    }

    /// The tiles that [`Attention::choose`] weighs.
    pub fn candidates(&self, target: &Target) -> impl Iterator<Item = AttentionTile> {
        let tiles = AttentionTile::all(target, self.dtype).flat_map(move |tile| tile.with_splits(self, target));
        tiles.filter(move |tile| self.accepts(target, tile))
    }

    /// The candidate that was measured to be fastest, or else that the cost model expects to be.
    pub fn choose(&self, target: &Target) -> Result<AttentionTile, String> {
        self.check()?;
        target.choose(self).ok_or_else(|| "no attention kernel fits this device".to_owned())
    }

    /// The dispatch for any tile that this attention [accepts](Attention::accepts).
    pub fn launches_with(&self, target: &Target, tile: AttentionTile) -> Result<Launches, String> {
        self.check()?;
        if !self.accepts(target, &tile) {
            return Err(format!("{tile} cannot run this attention on this device"));
        }
        if tile.iterations(self, target, true) > target.max_iterations() {
            return Err(format!("attention over {} keys is too long for a software device; use a GPU", self.kv_len));
        }
        let args = self.arguments(target, &tile);
        let launch = |shader, workgroups: u64| {
            Ok::<_, String>(vec![Launch { shader, grid: target.fold_grid(workgroups)?, args: args.clone() }])
        };
        let mut launches = Launches {
            prepares: None,
            phases: vec![launch(Variant::of(self, target, tile).shader(), tile.workgroups(self, target))?],
            workspace_bytes: 0,
            label: format!("attention {tile}"),
        };
        if tile.splits > 1 {
            launches.phases.push(launch(
                merge::shader(self, target),
                (self.rows() * self.value_size).div_ceil(merge::THREADS.into()),
            )?);
            launches.workspace_bytes = 4 * u64::from(tile.splits) * self.rows() * (self.value_size + 2);
        }
        Ok(launches)
    }

    fn rows(&self) -> u64 {
        self.batch * self.heads * self.q_len
    }

    fn mask_extent(&self) -> [u64; 2] {
        self.mask_extent.unwrap_or([self.batch, self.kv_len])
    }

    fn check(&self) -> Result<(), String> {
        let Attention { heads, kv_heads, q_len, kv_len, head_size, value_size, .. } = *self;
        check_float("attention's input", self.dtype)?;
        count("the number of attention's queries", &[self.batch, heads, q_len])?;
        count("the number of attention's queries and keys", &[q_len.saturating_add(kv_len)])?;
        // Positions are sums of up to three lengths.
        count("the number of attention's keys", &[kv_len, if self.bounded || self.window.is_some() { 3 } else { 1 }])?;
        if self.window.is_some() && self.causal_offset.is_none_or(|offset| !(0..=kv_len as i64).contains(&offset)) {
            return Err("a window needs a causal offset within the keys".to_owned());
        }
        if kv_heads == 0 || heads % kv_heads != 0 {
            return Err(format!("{kv_heads} key and value heads do not divide {heads} query heads"));
        }
        if let Some(size) = [head_size, value_size].iter().find(|size| !(1..=MAX_HEAD_SIZE).contains(size)) {
            return Err(format!("a head of size {size} is outside attention's range, 1 to {MAX_HEAD_SIZE}"));
        }
        self.q.check_span("a head of queries", q_len, head_size)?;
        self.k.check_span("a head of keys", kv_len, head_size)?;
        self.v.check_span("a head of values", kv_len, value_size)?;
        if let Some((dtype, mask)) = self.mask {
            check_float("attention's mask", dtype)?;
            mask.check_span("a head's mask", q_len, self.mask_extent()[1])?;
        }
        Ok(())
    }

    /// Fills the uniform block of `shaders/attention/head.glsl`.
    fn arguments(&self, target: &Target, tile: &AttentionTile) -> Args {
        let tensors = [Some((self.dtype, self.q)), Some((self.dtype, self.k)), Some((self.dtype, self.v)), self.mask];
        let mut args = Args::default();
        args.pointer(OUTPUT, 0).pointer_if(tile.splits > 1, WORKSPACE, 0);
        for (index, tensor) in tensors.iter().enumerate() {
            let (dtype, matrix) = tensor.unwrap_or((self.dtype, Matrix::default()));
            let (bytes, [batch, head]) = (element_bytes(dtype), matrix.batch_strides);
            args.pointer_if(tensor.is_some(), operand(index), matrix.offset * bytes);
            args.u64(batch * bytes).u64(head * bytes);
        }
        let bounds = 3 + usize::from(self.mask.is_some());
        args.pointer_if(self.bounded, operand(bounds), 0);
        args.pointer_if(self.has_sinks, operand(bounds + usize::from(self.bounded)), 0);
        for matrix in tensors.map(|tensor| tensor.map_or(Matrix::default(), |(_, matrix)| matrix)) {
            args.u32(matrix.row_stride as u32).u32(matrix.col_stride as u32);
        }
        let [mask_entries, mask_length] = self.mask_extent();
        for size in [self.q_len, self.kv_len, self.head_size, self.value_size, mask_length] {
            args.u32(size as u32);
        }
        let causal_offset = self.causal_offset.unwrap_or(i64::MAX).clamp(-(self.q_len as i64), self.kv_len as i64);
        args.f32(self.scale).f32(self.softcap.unwrap_or(0.0));
        let zero_or_nan = |is_zero: bool| if is_zero { 0.0 } else { f32::NAN };
        args.i32(causal_offset as i32).i32(self.window.unwrap_or(0).min(self.q_len + 2 * self.kv_len) as i32);
        args.f32(zero_or_nan(self.zero_when_all_masked)).f32(zero_or_nan(self.zero_when_nan));
        args.u32(tile.workgroups(self, target) as u32).u32(self.rows() as u32);
        let query_tiles = self.q_len.div_ceil(tile.queries.into());
        let value_tiles = tile.value_tiles(target, self.value_size);
        for divisor in
            [tile.splits.into(), value_tiles, query_tiles, self.heads, self.heads / self.kv_heads, mask_entries]
        {
            push_divisor(&mut args, divisor);
        }
        args
    }
}
