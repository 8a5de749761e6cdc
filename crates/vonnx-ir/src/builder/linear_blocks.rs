//! Linear attention with no loop over the tokens, for the devices and sizes that its kernel does not take.
//!
//! What a token writes to the state, and what its queries read, is affine in the state at the start of its block.
//! Blocks start as single tokens. Neighbours merge, by putting the first's effect on the state into the second's rows,
//! until one block is left. Decays are only ever multiplied, so nothing overflows.

use super::{Builder, LinearAttention, Result};
use crate::DType;
use crate::primitive::{Function, View};
use crate::symbolic::Dim;

/// The axis that numbers blocks. Tensors are `[batch, heads, blocks, rows, columns]`.
const BLOCKS: usize = 2;
const ROWS: usize = 3;
const COLUMNS: usize = 4;

/// Rows that are `factors * state + constants`.
struct Affine {
    factors: View,
    constants: View,
}

/// What a block does to the state.
enum Effect {
    /// `decay * state + transposed keys * writes`, which is the smaller form while there are few tokens.
    Writes {
        decay: View,
        keys: View,
        writes: Affine,
    },
    State(Affine),
}

/// The first or second of each two blocks.
fn half(b: &Builder, x: &View, second: bool) -> Result<View> {
    b.slice(x, BLOCKS, &i64::from(second).into(), &x.shape()[BLOCKS].floor_div(&2.into()), 2)
}

fn transposed(b: &Builder, x: &View) -> View {
    b.move_axis(x, COLUMNS, ROWS)
}

impl Affine {
    fn map(&self, change: impl Fn(&View) -> Result<View>) -> Result<Affine> {
        Ok(Affine { factors: change(&self.factors)?, constants: change(&self.constants)? })
    }

    fn at(&self, b: &Builder, state: &View) -> Result<View> {
        b.add(b.matmul(&self.factors, state)?, &self.constants)
    }

    /// The same rows in terms of the state before `effect`.
    fn before(&self, b: &Builder, effect: &Effect) -> Result<Affine> {
        let (added, kept) = match effect {
            Effect::State(state) => (state.map(|x| b.matmul(&self.factors, x))?, None),
            Effect::Writes { decay, keys, writes } => {
                let weights = b.matmul(&self.factors, &transposed(b, keys))?;
                (writes.map(|x| b.matmul(&weights, x))?, Some(b.mul(&self.factors, decay)?))
            }
        };
        let factors = kept.iter().try_fold(added.factors, |sum, kept| b.add(sum, kept))?;
        Ok(Affine { factors, constants: b.add(added.constants, &self.constants)? })
    }

    /// The rows of each two blocks as one block's. `first` is the effect of the first of them.
    fn merged(&self, b: &Builder, first: &Effect) -> Result<Affine> {
        let (early, late) = (self.map(|x| half(b, x, false))?, self.map(|x| half(b, x, true))?.before(b, first)?);
        let factors = b.concat(&[early.factors, late.factors], ROWS)?;
        Ok(Affine { factors, constants: b.concat(&[early.constants, late.constants], ROWS)? })
    }
}

impl Effect {
    fn half(&self, b: &Builder, second: bool) -> Result<Effect> {
        let half = |x: &View| half(b, x, second);
        Ok(match self {
            Effect::State(state) => Effect::State(state.map(half)?),
            Effect::Writes { decay, keys, writes } => {
                Effect::Writes { decay: half(decay)?, keys: half(keys)?, writes: writes.map(half)? }
            }
        })
    }

    /// The same effect in whichever form is smaller.
    fn compact(self, b: &Builder) -> Result<Effect> {
        let Effect::Writes { decay, keys, writes } = &self else { return Ok(self) };
        let size = &keys.shape()[COLUMNS];
        if b.below(&keys.shape()[ROWS], size) {
            return Ok(self);
        }
        let Affine { factors, constants } = writes.map(|x| b.matmul(&transposed(b, keys), x))?;
        let is_diagonal = b.eq(b.coordinate(factors.shape(), ROWS), b.coordinate(factors.shape(), COLUMNS))?;
        Ok(Effect::State(Affine { factors: b.add(&factors, b.select(&is_diagonal, decay, 0)?)?, constants }))
    }

    fn merged(&self, b: &Builder, first: &Effect) -> Result<Effect> {
        Ok(match self {
            Effect::State(state) => Effect::State(state.map(|x| half(b, x, true))?.before(b, first)?),
            Effect::Writes { decay, keys, writes } => {
                let late_decay = half(b, decay, true)?;
                let keys = b.concat(&[b.mul(half(b, keys, false)?, &late_decay)?, half(b, keys, true)?], ROWS)?;
                Effect::Writes {
                    decay: b.mul(half(b, decay, false)?, late_decay)?,
                    keys,
                    writes: writes.merged(b, first)?,
                }
            }
        })
    }

    fn apply(&self, b: &Builder, state: &View) -> Result<View> {
        match self {
            Effect::State(rows) => rows.at(b, state),
            Effect::Writes { decay, keys, writes } => {
                b.add(b.matmul(&transposed(b, keys), &writes.at(b, state)?)?, b.mul(state, transposed(b, decay))?)
            }
        }
    }
}

impl Builder<'_> {
    /// As [`Builder::linear_attention`].
    pub(super) fn linear_in_blocks(&self, given: &LinearAttention) -> Result<[View; 2]> {
        let (b, [batch, heads, tokens, value_size]) = (self, std::array::from_fn(|axis| &given.value.shape()[axis]));
        // Tokens of zeros, with no decay, change nothing. Lengths up to the same power of two share a trace.
        let levels = (0..62).find(|level| b.at_most(tokens, 1i64 << level)).unwrap_or(62);
        let mut padding = vec![[Dim::ZERO; 2]; 4];
        padding[2][1] = -tokens + (1i64 << levels);
        let padded = |x: &View, filler: i64| b.repeat_heads(&b.pad(&b.widen(x), &padding, filler)?, heads);
        let by_token = |x: &View, filler: i64| padded(x, filler).map(|x| b.unsqueeze(&x, ROWS));
        let unit = |x: &View| given.unit_epsilon.map_or(Ok(x.clone()), |epsilon| b.unit_rows(x, epsilon));
        let (query, keys, values) =
            (padded(&unit(&given.query)?, 0)?, by_token(&unit(&given.key)?, 0)?, by_token(&given.value, 0)?);
        let groups = [heads.clone(), query.shape()[1].floor_div(heads)];
        let queries = b.move_axis(&b.unflatten(&b.mul(&query, given.scale)?, 1, &groups)?, 2, ROWS);

        let decay = given.decay.as_ref().map_or_else(|| b.full(DType::F32, &[], 1), |decay| by_token(decay, 1))?;
        let decay = b.expand(&decay, keys.shape())?;
        let writes = match &given.rate {
            Some(rate) => {
                let rate = by_token(rate, 0)?;
                let factors = b.mul(b.mul(&keys, &decay)?, b.unary(Function::Neg, &rate))?;
                Affine { factors, constants: b.mul(&values, rate)? }
            }
            None => Affine { factors: b.full(DType::F32, keys.shape(), 0)?, constants: values },
        };
        let mut effect = Effect::Writes { decay, keys, writes };
        let mut reads = Affine { factors: queries, constants: b.full(DType::F32, &[], 0)? }.before(b, &effect)?;
        for _ in 0..levels {
            effect = effect.compact(b)?;
            let first = effect.half(b, false)?;
            (reads, effect) = (reads.merged(b, &first)?, effect.merged(b, &first)?);
        }

        let turned = |x: View| if given.is_transposed { b.move_axis(&x, 3, 2) } else { x };
        let state = b.unsqueeze(&turned(b.widen(&given.state)), BLOCKS);
        let present = turned(b.squeeze(&effect.apply(b, &state)?, &[BLOCKS])?);
        let by_head = [batch.clone(), heads.clone(), (1i64 << levels).into(), &groups[1] * value_size];
        let results = b.slice(&b.reshape(&reads.at(b, &state)?, &by_head)?, 2, &Dim::ZERO, tokens, 1)?;
        let shape = [batch, tokens, &query.shape()[1], value_size].map(Dim::clone);
        Ok([b.reshape(&b.move_axis(&results, 1, 2), &shape)?, b.narrow(&present, given.state.dtype)])
    }
}
