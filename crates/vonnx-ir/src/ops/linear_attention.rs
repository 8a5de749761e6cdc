//! Linear attention, with no loop over the tokens.
//!
//! What a token writes to the state, and what its queries read, is affine in the state at the start of its block.
//! Blocks start as single tokens. Neighbours merge, by putting the first's effect on the state into the second's rows,
//! until one block is left. Decays are only ever multiplied, so nothing overflows.

use super::heads::{head_count, merge_heads, scale_or_default, shape_of, shaped, split_heads};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[operator("LinearAttention", 3..=6, types, linear_attention).since(27)];

const PAST: usize = 3;
const DECAY: usize = 4;
const RATE: usize = 5;

/// The axis that numbers blocks. Tensors are `[batch, heads, blocks, rows, columns]`.
const BLOCKS: usize = 2;
const ROWS: usize = 3;
const COLUMNS: usize = 4;

fn types(site: &Site) -> Result<Vec<DType>> {
    let (heads, kv_heads) = (head_count(site, "q_num_heads")?, head_count(site, "kv_num_heads")?);
    ensure!(heads % kv_heads == 0, "its {kv_heads} key and value heads do not divide its {heads} query heads");
    let rule = site.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let fits = site.has_input(DECAY) == rule.starts_with("gated") && site.has_input(RATE) == rule.ends_with("delta");
    ensure!(fits, "its inputs decay and beta do not fit the update_rule {rule}");
    site.expect([PAST], SHORT_FLOAT)?;
    let dtype = site.same([0, 1, 2, DECAY, RATE], SHORT_FLOAT)?;
    Ok(vec![dtype, if site.has_input(PAST) { site.dtype(PAST) } else { dtype }])
}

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

fn linear_attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (heads, kv_heads) = (head_count(call, "q_num_heads")?, head_count(call, "kv_num_heads")?);
    let [batch, tokens, _] = shape_of::<3>(b, call.input(0), "query")?;
    // Tokens that are all zeros change nothing. Lengths up to the same power of two share a trace.
    let levels = (0..62).find(|level| b.at_most(tokens, 1i64 << level)).unwrap_or(62);
    let padding = [[Dim::ZERO, Dim::ZERO], [Dim::ZERO, -tokens + (1i64 << levels)], [Dim::ZERO, Dim::ZERO]];
    let input = |index: usize, heads: i64, what: &str| {
        let width = shape_of::<3>(b, call.input(index), what)?[2].clone();
        let x = shaped(b, call.input(index), &[batch.clone(), tokens.clone(), width], what)?;
        split_heads(b, &b.pad(&b.widen(&x), &padding, 0)?, heads, what)
    };
    let by_token = |index: usize, heads: i64, what: &str| input(index, heads, what).map(|x| b.unsqueeze(&x, ROWS));
    let (query, keys, values) =
        (input(0, heads, "query")?, by_token(1, kv_heads, "key")?, by_token(2, kv_heads, "value")?);
    let (size, value_size, group) = (&keys.shape()[COLUMNS], &values.shape()[COLUMNS], Dim::from(heads / kv_heads));
    ensure!(b.equal(size, &query.shape()[3]), "the heads of its query and key differ in size");
    let scaled = b.mul(&query, scale_or_default(b, call, &query)?)?;
    let queries = b.move_axis(&b.unflatten(&scaled, 1, &[kv_heads.into(), group.clone()])?, 2, ROWS);

    let decay = match call.optional(DECAY) {
        Some(_) => b.unary(Function::Exp, &by_token(DECAY, kv_heads, "decay")?),
        None => b.full(DType::F32, &[], 1)?,
    };
    let decay = b.expand(&decay, keys.shape())?;
    let writes = match call.optional(RATE) {
        Some(rate) => {
            let is_shared = b.equal(&shape_of::<3>(b, rate, "beta")?[2], 1);
            let rate = by_token(RATE, if is_shared { 1 } else { kv_heads }, "beta")?;
            ensure!(rate.shape()[COLUMNS] == 1, "its beta must have one value for each head, or one for all");
            let factors = b.mul(b.mul(&keys, &decay)?, b.unary(Function::Neg, &rate))?;
            Affine { factors, constants: b.mul(&values, rate)? }
        }
        None => Affine { factors: b.full(DType::F32, keys.shape(), 0)?, constants: values.clone() },
    };
    let mut effect = Effect::Writes { decay, keys: keys.clone(), writes };
    let mut reads = Affine { factors: queries, constants: b.full(DType::F32, &[], 0)? }.before(b, &effect)?;
    for _ in 0..levels {
        effect = effect.compact(b)?;
        let first = effect.half(b, false)?;
        (reads, effect) = (reads.merged(b, &first)?, effect.merged(b, &first)?);
    }

    let shape = [batch.clone(), kv_heads.into(), size.clone(), value_size.clone()];
    let past = call
        .optional(PAST)
        .map_or_else(|| b.full(call.input(0).dtype(), &shape, 0), |x| shaped(b, x, &shape, "past_state"))?;
    let state = b.unsqueeze(&b.widen(&past), BLOCKS);
    let present = b.squeeze(&effect.apply(b, &state)?, &[BLOCKS])?;
    let by_head = [batch.clone(), kv_heads.into(), (1i64 << levels).into(), group * value_size];
    let results = b.slice(&b.reshape(&reads.at(b, &state)?, &by_head)?, 2, &Dim::ZERO, tokens, 1)?;
    Ok(vec![b.narrow(&merge_heads(b, &results)?, call.input(0).dtype()), b.narrow(&present, past.dtype())])
}
