//! Small unsigned integers that are packed into bytes, the first in the low bits.

use super::{Builder, Operand, Result};
use crate::DType;
use crate::primitive::{Function, Op, View};
use crate::symbolic::Dim;

impl Builder<'_> {
    /// The bytes along the last axis as uint32 words of four each, if they are a whole weight, and else of one each.
    /// Also gives the bits in a word.
    fn words(&self, bytes: &View) -> (View, i64) {
        let primitive = self.primitives.borrow()[bytes.id.0].clone();
        let is_whole = matches!(primitive.op, Op::Weight(_)) && bytes.layout.is_dense();
        let mut shape = bytes.shape().to_vec();
        match shape.pop().and_then(|size| size.exact_div(&4.into())).filter(|_| is_whole) {
            Some(words) => {
                shape.push(words);
                (self.push_dense(primitive.op, DType::U32, &shape), 32)
            }
            None => (self.cast(bytes, DType::U32), 8),
        }
    }

    /// The `bits` bits of each uint32 word that start at the bit `shift`.
    fn bit_field(&self, words: &View, shift: impl Operand, bits: i64) -> Result<View> {
        self.and(self.binary(Function::ShiftRight, words, shift)?, (1i64 << bits) - 1)
    }

    /// The values of 2, 4 or 8 bits along the last axis of `bytes`, as uint32.
    pub fn unpack_bits(&self, bytes: &View, bits: i64) -> Result<View> {
        let (words, word_bits) = self.words(bytes);
        let (last, fields) = (words.rank() - 1, Dim::from(word_bits / bits));
        let shifts = self.mul(self.cast(&self.iota(DType::I32, &fields), DType::U32), bits)?;
        let values = self.bit_field(&self.unsqueeze(&words, last + 1), shifts, bits)?;
        self.reshape(&values, &[&words.shape()[..last], &[&words.shape()[last] * fields]].concat())
    }
}
