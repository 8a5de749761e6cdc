//! Linear attention: each token writes to a matrix of state, which its queries then read.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, LinearRule, Op, Routine, View};
use crate::symbolic::Dim;

/// The kernel holds a column of the state in the registers of a few lanes.
const LARGEST_KEY: i64 = 256;

/// The tokens are `[batch, heads, tokens, size]`, with heads of fixed number and size. Neighbouring values may share
/// a key. They may share a query too, or else have several each.
pub struct LinearAttention {
    pub query: View,
    pub key: View,
    pub value: View,
    /// In f32, what is left of the state as a token comes: one factor for each head, or for each of the key's elements.
    pub decay: Option<View>,
    /// In f32, one for each head. With it a token writes this share of what the state lacks of its value.
    pub rate: Option<View>,
    /// `[batch, value heads, key size, value size]`, with the last two exchanged if `is_transposed`.
    pub state: View,
    pub is_transposed: bool,
    pub scale: f64,
    /// Queries and keys are scaled to length 1, with this added to their squared lengths.
    pub unit_epsilon: Option<f64>,
}

impl Builder<'_> {
    /// The result in f32, as `[batch, tokens, heads, value size]`, and the state after the last token.
    pub fn linear_attention(&self, given: &LinearAttention) -> Result<[View; 2]> {
        let [size, value_size] = [&given.key, &given.value].map(|x| self.specialize(&x.shape()[3]));
        let fits = [size, value_size].iter().all(|&size| size > 0 && size % 4 == 0) && size <= LARGEST_KEY;
        if fits && self.features.decodes { self.token_by_token(given) } else { self.linear_in_blocks(given) }
    }

    fn token_by_token(&self, given: &LinearAttention) -> Result<[View; 2]> {
        let [batch, value_heads, tokens, value_size] = std::array::from_fn(|axis| given.value.shape()[axis].clone());
        let heads = Dim::from(self.specialize(&given.query.shape()[1]).max(self.specialize(&value_heads)));
        // Queries that share a state each get a copy of it.
        let state = self.private_copy(&self.repeat_heads(&given.state, &heads)?);
        let one = self.full(DType::F32, &[Dim::ONE, Dim::ONE, tokens.clone(), Dim::ONE], 1)?;
        let gates = [&given.decay, &given.rate].map(|gate| gate.as_ref().unwrap_or(&one));
        let read = [&given.query, &given.key, &given.value].into_iter().chain(gates);
        let operands = read.map(|x| self.forward_strided(x)).chain([state.clone()]).collect();
        let rule = LinearRule {
            decays: given.decay.is_some(),
            corrects: given.rate.is_some(),
            is_transposed: given.is_transposed,
            scale: (given.scale as f32).to_bits(),
            unit_epsilon: given.unit_epsilon.map(|epsilon| (epsilon as f32).to_bits()),
        };
        let shape = [batch, tokens, heads.clone(), value_size];
        let result = self.push_dense(Op::Routine(Routine::LinearAttention(rule), operands), DType::F32, &shape);
        let copies = self.specialize(&heads) / self.specialize(&value_heads);
        let present = self.slice(&self.updated(&state, &result), 1, &Dim::ZERO, &value_heads, copies)?;
        Ok([result, present])
    }

    /// Repeats each head of a tensor of rank 4 until there are at least `heads`.
    pub(super) fn repeat_heads(&self, x: &View, heads: &Dim) -> Result<View> {
        let copies = self.specialize(heads) / self.specialize(&x.shape()[1]);
        if copies <= 1 {
            return Ok(x.clone());
        }
        let [batch, own, rows, columns] = std::array::from_fn(|axis| x.shape()[axis].clone());
        let apart = [batch.clone(), own, copies.into(), rows.clone(), columns.clone()];
        self.reshape(&self.expand(&self.unsqueeze(x, 2), &apart)?, &[batch, heads.clone(), rows, columns])
    }

    /// Each row in f32, divided by its length.
    pub(super) fn unit_rows(&self, x: &View, epsilon: f64) -> Result<View> {
        let x = self.widen(x);
        let squared = self.add(self.sum(&self.mul(&x, &x)?, &[x.rank() - 1])?, epsilon)?;
        self.div(x, self.unary(Function::Sqrt, &squared))
    }
}
