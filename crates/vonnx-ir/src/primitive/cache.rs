//! The primitive that adds tokens to a key/value cache.

use super::{RmsNorm, View};

/// Normalises and rotates queries and keys, and writes the keys and values into their caches.
///
/// The result is `[batch, tokens, heads, size]`: the queries, or with `decode` what they attend to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Append {
    /// The queries, keys and values, each `[batch, heads, tokens, size]`. The last two may have no tokens.
    pub new: [View; 3],
    /// Dense, `[batch, key heads, capacity, size]`. They are [updated](super::Op::Updated) if there are new keys.
    ///
    /// Otherwise, and with `decode`, they may hold codes that stand for their own values: int8, float8e4m3fn, or in
    /// uint8 two values of 4 bits, each 8 too high.
    pub caches: [View; 2],
    /// Dense int32, `[batch, 2]`: the position of each entry's first token, and how many rows it has after its last.
    pub bounds: View,
    /// Of the queries and of the keys. Both gains are dense, and have the tokens' type or else f32.
    pub norms: Option<[RmsNorm; 2]>,
    pub rotation: Option<Rotation>,
    pub decode: Option<Decode>,
}

/// A rotary embedding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rotation {
    /// `[batch, 2, tokens, pairs]`: the cosine and the sine by which each of a head's first pairs turns.
    /// They have the tokens' type, or else f32.
    pub angles: View,
    /// A pair is two neighbours, rather than one element from each half of those that turn.
    pub interleaved: bool,
}

/// Attention of a single token over the caches. Its floats are held as the bits of an `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decode {
    pub scale: u32,
    pub softcap: Option<u32>,
    /// How many keys the token sees, its own included.
    pub window: Option<i64>,
    /// An int32 zero for each head of each entry. The kernel counts in them, and leaves them zero.
    pub counters: View,
    /// As in [`Attention`](super::Attention).
    pub sinks: Option<View>,
}

impl Append {
    pub fn has_new_keys(&self) -> bool {
        self.new[1].shape()[2] != 0
    }

    pub(super) fn operands(&self) -> Vec<&View> {
        let mut operands = Vec::from_iter(self.new.iter().chain(&self.caches).chain([&self.bounds]));
        operands.extend(self.norms.iter().flatten().map(|norm| &norm.gain));
        operands.extend(self.rotation.iter().map(|rotation| &rotation.angles));
        operands.extend(self.decode.iter().flat_map(|decode| [&decode.counters].into_iter().chain(&decode.sinks)));
        operands
    }

    pub(super) fn operands_mut(&mut self) -> Vec<&mut View> {
        let mut operands = Vec::from_iter(self.new.iter_mut().chain(&mut self.caches).chain([&mut self.bounds]));
        operands.extend(self.norms.iter_mut().flatten().map(|norm| &mut norm.gain));
        operands.extend(self.rotation.iter_mut().map(|rotation| &mut rotation.angles));
        operands.extend(
            self.decode.iter_mut().flat_map(|decode| [&mut decode.counters].into_iter().chain(&mut decode.sinks)),
        );
        operands
    }

    pub(super) fn written_operands(&self) -> Vec<&View> {
        let caches = self.caches.iter().filter(|_| self.has_new_keys());
        caches.chain(self.decode.iter().map(|decode| &decode.counters)).collect()
    }
}
