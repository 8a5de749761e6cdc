//! Random numbers, each a function of a seed and its position, so that kernels need no state.

use std::f64::consts::TAU;

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Function, Op, View};
use crate::symbolic::Dim;

/// The slot with two uint64 for random operators: a seed for the session, and a number that no earlier stage has had.
///
/// They are data, so a recording is replayed with new numbers.
pub const SEED_SLOT: usize = usize::MAX;

/// The increment of the SplitMix64 generator.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

impl Builder<'_> {
    /// Numbers from 0 up to but not including 1, each exact in the float type `dtype`.
    ///
    /// With a `seed`, every session draws the same numbers on its first run, on its second, and so on.
    pub fn uniform(&self, dtype: DType, shape: &[Dim], seed: Option<f32>) -> Result<View> {
        let digits = match dtype {
            DType::BF16 => 8,
            DType::F16 => 11,
            DType::F64 => 53,
            _ => 24,
        };
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        Ok(self.narrow(&self.unit(&self.random_bits(shape, seed)?, digits, wide)?, dtype))
    }

    /// Standard normal numbers in f32, by the Box-Muller transform.
    pub fn normal(&self, shape: &[Dim], seed: Option<f32>) -> Result<View> {
        let bits = self.random_bits(shape, seed)?;
        let positive = self.sub(1, self.unit(&bits, 24, DType::F32)?)?;
        let radius = self.unary(Function::Sqrt, &self.mul(self.unary(Function::Log, &positive), -2)?);
        let turns = self.unit(&self.binary(Function::ShiftLeft, bits, 32)?, 24, DType::F32)?;
        self.mul(radius, self.unary(Function::Cos, &self.mul(turns, TAU)?))
    }

    /// Integers from 0 up to but not including `limit`, which is int64 and far below 2^63.
    pub fn uniform_below(&self, limit: &View, seed: Option<f32>) -> Result<View> {
        let bits = self.binary(Function::ShiftRight, self.random_bits(limit.shape(), seed)?, 1)?;
        self.binary(Function::Rem, self.cast(&bits, DType::I64), limit)
    }

    /// The highest bits as a binary fraction.
    fn unit(&self, bits: &View, digits: i32, dtype: DType) -> Result<View> {
        self.mul(self.cast(&self.binary(Function::ShiftRight, bits, 64 - digits)?, dtype), 0.5f64.powi(digits))
    }

    fn random_bits(&self, shape: &[Dim], seed: Option<f32>) -> Result<View> {
        self.check_shape(shape)?;
        let given = self.push_dense(Op::Input(SEED_SLOT), DType::U64, &[2.into()]);
        let word = |index: i64| self.scalar(&self.slice(&given, 0, &index.into(), &Dim::ONE, 1)?);
        let seed = seed.map_or_else(|| word(0), |seed| self.full(DType::U64, &[], i64::from(seed.to_bits())))?;
        let draw = self.full(DType::U64, &[], self.draws.replace(self.draws.get() + 1))?;
        let stream = self.split_mix(&self.split_mix(&seed, &word(1)?)?, &draw)?;
        self.split_mix(&stream, &self.cast(&self.push_dense(Op::Iota, DType::I64, shape), DType::U64))
    }

    /// The number at an index of the SplitMix64 sequence that starts from `state`.
    fn split_mix(&self, state: &View, index: &View) -> Result<View> {
        let fold = |x: &View, shift: i32| self.binary(Function::Xor, x, self.binary(Function::ShiftRight, x, shift)?);
        let x = self.add(state, self.mul(self.add(index, 1)?, GAMMA as i64)?)?;
        let x = self.mul(fold(&x, 30)?, 0xbf58_476d_1ce4_e5b9_u64 as i64)?;
        fold(&self.mul(fold(&x, 27)?, 0x94d0_49bb_1331_11eb_u64 as i64)?, 31)
    }
}
