//! Key/value caches, which a kernel updates in part.

use super::{AttentionOptions, Builder, Result};
use crate::DType;
use crate::primitive::{Append, Decode, Element, Function, Layout, Op, RmsNorm, Rotation, Routine, View};
use crate::symbolic::Dim;

/// The largest head that the appending kernel holds in its registers.
const MAX_HEAD_SIZE: i64 = 8192;

/// The tokens that one step adds to a cache. See [`Append`] for the shapes, which must fit each other.
pub struct Tokens {
    pub new: [View; 3],
    /// The caches before the step, of one length, which may be below `capacity`.
    pub past: [View; 2],
    pub capacity: Dim,
    pub bounds: View,
    pub norms: Option<[RmsNorm; 2]>,
    pub rotation: Option<Rotation>,
}

impl Builder<'_> {
    /// Attention over the first `length` rows of the caches once `tokens` are in them, and those caches.
    ///
    /// `options` have the bounds of `tokens`. Rows that get no token keep what they held, and added rows are zero.
    pub fn cached_attention(&self, tokens: Tokens, length: &Dim, options: &AttentionOptions) -> Result<[View; 3]> {
        let Tokens { new, past, capacity, bounds, norms, rotation } = tokens;
        let [batch, heads, queries, size] = std::array::from_fn(|axis| new[0].shape()[axis].clone());
        let width = self.specialize(&size);
        ensure!(width <= MAX_HEAD_SIZE, "its heads have {width} elements, but the most is {MAX_HEAD_SIZE}");
        let (dtype, has_new_keys) = (new[0].dtype, new[1].shape()[2] != 0);
        let decodes = self.decodes(&new[0], length, options);
        let [keys, values] = past.each_ref().map(|past| {
            let padded = self.with_capacity(past, &capacity)?;
            Ok(if has_new_keys { self.private_copy(&padded) } else { self.dense(&padded) })
        });
        let caches = [keys?, values?];
        let sinks = self.stored_sinks(options, &new[0])?;
        let decode = decodes.then(|| Decode {
            scale: (options.scale as f32).to_bits(),
            softcap: options.softcap.map(|cap| (cap as f32).to_bits()),
            window: options.window,
            counters: self.counters(&(&batch * &heads)),
            sinks,
        });
        let append = Append {
            new: new.each_ref().map(|x| self.forward_strided(x)),
            caches: caches.clone(),
            bounds: self.dense(&bounds),
            norms: norms.map(|norms| norms.map(|norm| RmsNorm { gain: self.dense(&norm.gain), ..norm })),
            rotation: rotation.map(|rotation| Rotation { angles: self.forward_strided(&rotation.angles), ..rotation }),
            decode,
        };
        let result =
            self.rewritten(self.push_dense(Op::Append(Box::new(append)), dtype, &[batch, queries, heads, size]));
        let [keys, values] = caches.map(|cache| if has_new_keys { self.updated(&cache, &result) } else { cache });
        let mut result = self.move_axis(&result, 2, 1);
        if !decodes {
            let shape = [&new[1].shape()[..2], &[capacity, width.into()]].concat();
            let used = |cache: &View| self.slice(&self.expand(cache, &shape)?, 2, &Dim::ZERO, length, 1);
            result = self.attention(&result, &used(&keys)?, &used(&values)?, options)?;
        }
        Ok([result, keys, values])
    }

    /// Whether one kernel appends these queries' token and attends with it.
    pub fn decodes(&self, query: &View, length: &Dim, options: &AttentionOptions) -> bool {
        let (queries, size) = (&query.shape()[2], &query.shape()[3]);
        self.features.decodes
            && options.mask.is_none()
            && self.specialize(size) % 8 == 0
            && query.dtype != DType::BF16
            && self.can_fuse_attention([query.dtype; 2], length, [size; 2]).is_ok()
            && self.equal(queries, 1)
    }

    /// A cache of bytes with room for `capacity` rows, once `rows` are written between the `bounds`.
    pub fn write_rows(&self, past: &View, capacity: &Dim, rows: &View, bounds: &View) -> Result<View> {
        let padded = self.with_capacity(past, capacity)?;
        if rows.shape()[2] == 0 {
            return Ok(padded);
        }
        let cache = self.private_copy(&padded);
        Ok(self.updated(&cache, &self.routine(Routine::WriteRows, &[rows, bounds, &cache], DType::I32, &[Dim::ONE])))
    }

    fn with_capacity(&self, past: &View, capacity: &Dim) -> Result<View> {
        let mut amounts = vec![[Dim::ZERO; 2]; 4];
        if !self.equal(capacity, &past.shape()[2]) {
            amounts[2][1] = capacity - &past.shape()[2];
        }
        self.pad(past, &amounts, 0)
    }

    /// A copy that nothing else reads.
    pub(super) fn private_copy(&self, x: &View) -> View {
        let id = self.push_distinct(Op::Map(Function::Copy, vec![x.clone()]), x.dtype, x.count());
        View { id, dtype: x.dtype, layout: Layout::row_major(x.shape()) }
    }

    pub(super) fn updated(&self, target: &View, by: &View) -> View {
        self.push_dense(Op::Updated { target: target.clone(), by: by.clone() }, target.dtype, target.shape())
    }

    /// Zeros in memory that kernels may write. All layers share them.
    fn counters(&self, count: &Dim) -> View {
        let shape = std::slice::from_ref(count);
        let zeros = self.literal(DType::I32, shape, vec![Element::Int(Dim::ZERO)]);
        self.push_dense(Op::Map(Function::Store, vec![zeros]), DType::I32, shape)
    }
}
