//! The kernels of a key/value cache: appending tokens to it, and attending with a single token as it is appended.

mod tile;
mod tuning;
mod variant;

use vonnx_gpu::Args;
use vonnx_ir::DType;

pub use tile::DecodeTile;

use crate::matrix::{check_span, chunk_length, count, element_bytes, push_divisor};
use crate::{Launch, Launches, Matrix, OUTPUT, Target, WORKSPACE, operand};
use variant::Variant;

/// Normalises and rotates new queries and keys, and writes the keys and values into their caches.
///
/// In each matrix the batch strides are those of the batch and the head, and rows are tokens. The operands are `new`,
/// the two dense caches `[batch, kv_heads, capacity, head_size]`, and int32 bounds `[batch, 2]`: the rows that each
/// entry has before and after. Then come, where they are used, two norms' gains, the angles and the counters.
/// The result is dense, `[batch, tokens, heads, head_size]`: the queries, or with `decode` what they attend to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Append {
    /// F16 or F32, or without `decode` BF16.
    pub dtype: DType,
    pub batch: u64,
    pub heads: u64,
    pub kv_heads: u64,
    pub tokens: u64,
    pub head_size: u64,
    pub capacity: u64,
    /// The queries, keys and values.
    pub new: [Matrix; 3],
    /// The type of quantised caches, which are only for decoding without new keys: I8, F8E4M3FN, or U8 for pairs of 4 bits.
    pub codes: Option<DType>,
    /// Without them, the caches are only read.
    pub has_new_keys: bool,
    pub norms: Option<Norms>,
    pub rotation: Option<Rotation>,
    pub decode: Option<Decode>,
}

/// RMSNorm over each head of the queries and of the keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norms {
    pub epsilons: [f32; 2],
    /// The gains are f32, whatever the tokens' type.
    pub has_wide_gains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotation {
    /// The cosines and the sines are its two heads.
    pub angles: Matrix,
    pub pairs: u64,
    pub interleaved: bool,
    /// The angles are f32, whatever the tokens' type.
    pub has_wide_angles: bool,
}

/// Attention of a single token. It needs an int32 zero for each head of each entry, which it leaves zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decode {
    pub scale: f32,
    pub softcap: Option<f32>,
    /// How many keys the token sees, its own included.
    pub window: Option<u64>,
    /// The operand after the counters has one more score for each head, as in [`Attention`](crate::Attention).
    pub has_sinks: bool,
}

impl Append {
    pub fn launches(&self, target: &Target) -> Result<Launches, String> {
        self.check()?;
        if self.decode.is_some() {
            return self.decode_with(target, target.choose(self).expect("the usual tile is always a candidate"));
        }
        let variant = Variant::appending(self, target);
        let rows = self.batch * self.tokens * self.token_rows();
        let grid = target.fold_grid(rows.div_ceil(variant.rows_at_once()))?;
        Ok(single(Launch { shader: variant.shader(), grid, args: self.arguments(rows, None) }, 0))
    }

    /// The dispatch for any tile that [fits](DecodeTile::fits).
    pub fn decode_with(&self, target: &Target, tile: DecodeTile) -> Result<Launches, String> {
        self.check()?;
        if self.decode.is_none() || !tile.fits(self, target) {
            return Err(format!("{tile} cannot decode heads of {} on this device", self.head_size));
        }
        let workgroups = tile.tiles(self) * u64::from(tile.splits);
        let (shader, grid) = (Variant::decoding(self, target, tile).shader(), target.fold_grid(workgroups)?);
        let partial_bytes = if tile.splits > 1 { workgroups * tile.partial_bytes(self) } else { 0 };
        Ok(single(Launch { shader, grid, args: self.arguments(workgroups, Some(tile)) }, partial_bytes))
    }

    fn token_rows(&self) -> u64 {
        self.heads + if self.has_new_keys { 2 * self.kv_heads } else { 0 }
    }

    fn group(&self) -> u64 {
        self.heads / self.kv_heads
    }

    /// The most that a token sees.
    fn visible_keys(&self) -> u64 {
        self.decode.and_then(|decode| decode.window).unwrap_or(u64::MAX).min(self.capacity)
    }

    fn turning(&self) -> Option<Rotation> {
        self.rotation.filter(|rotation| rotation.pairs > 0)
    }

    /// The pieces of 16 bytes in a head.
    fn chunks(&self) -> u64 {
        self.head_size / chunk_length(self.dtype)
    }

    fn check(&self) -> Result<(), String> {
        let Append { heads, kv_heads, head_size, .. } = *self;
        if kv_heads == 0 || heads % kv_heads != 0 {
            return Err(format!("{kv_heads} key and value heads do not divide {heads} query heads"));
        }
        count("the number of new tokens' heads", &[self.batch, self.tokens, self.token_rows()])?;
        count("twice the cache's capacity", &[2, self.capacity])?;
        check_span("a head of the cache", &[(self.capacity, head_size)])?;
        let angles = self.rotation.iter().map(|rotation| &rotation.angles);
        self.new.iter().chain(angles).try_for_each(|matrix| matrix.check_span("a new token's head", 1, head_size))
    }

    /// Fills the uniform block of `shaders/cache/tokens.glsl`.
    fn arguments(&self, count: u64, tile: Option<DecodeTile>) -> Args {
        let angles_index = if self.norms.is_some() { 8 } else { 6 };
        let counters_index = angles_index + usize::from(self.rotation.is_some());
        let [q, k, v] = self.new.map(Some);
        let matrices = [q, k, v, self.turning().map(|rotation| rotation.angles)];
        let [splits, row_tiles] = tile.map_or([1, 1], |tile| [tile.splits.into(), tile.row_tiles(self)]);
        let decode = self.decode.unwrap_or(Decode { scale: 0.0, softcap: None, window: None, has_sinks: false });
        let window = decode.window.unwrap_or(u64::MAX).min(self.capacity + 1);

        let mut args = Args::default();
        args.pointer(operand(3), 0).pointer(operand(4), 0).u32(self.capacity as u32).u32(count as u32);
        for divisor in [splits, row_tiles, self.kv_heads] {
            push_divisor(&mut args, divisor);
        }
        args.u32(self.group() as u32).pointer(operand(5), 0).pointer(OUTPUT, 0);
        args.pointer_if(splits > 1, WORKSPACE, 0).pointer_if(splits > 1, operand(counters_index), 0);
        for matrix in matrices {
            args.u32(matrix.map_or(0, |matrix| matrix.col_stride as u32));
        }
        args.u32(self.rotation.map_or(0, |rotation| rotation.pairs as u32));
        args.u32(self.heads as u32).u32(self.has_new_keys.into()).u32(window as u32);
        for (matrix, index) in matrices.iter().zip([0, 1, 2, angles_index]) {
            let is_wide = index == angles_index && self.rotation.is_some_and(|rotation| rotation.has_wide_angles);
            let bytes = element_bytes(if is_wide { DType::F32 } else { self.dtype });
            let Matrix { offset, batch_strides: [batch, head], row_stride, .. } = matrix.unwrap_or_default();
            args.pointer_if(matrix.is_some(), operand(index), offset * bytes);
            args.u64(batch * bytes).u64(head * bytes).u64(row_stride * bytes);
        }
        args.pointer_if(self.norms.is_some(), operand(6), 0).pointer_if(self.norms.is_some(), operand(7), 0);
        args.pointer_if(decode.has_sinks, operand(counters_index + 1), 0);
        let [query_epsilon, key_epsilon] = self.norms.map_or([0.0; 2], |norms| norms.epsilons);
        args.f32(query_epsilon).f32(key_epsilon).f32(decode.softcap.unwrap_or(0.0)).f32(decode.scale);
        for divisor in [self.tokens, self.token_rows()] {
            push_divisor(&mut args, divisor);
        }
        args
    }
}

fn single(launch: Launch, workspace_bytes: u64) -> Launches {
    Launches { label: launch.shader.name().to_owned(), phases: vec![vec![launch]], workspace_bytes, prepares: None }
}
