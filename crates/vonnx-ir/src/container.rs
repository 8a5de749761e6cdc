//! Values that are not tensors: sequences, and optionals that hold nothing.
//!
//! Each is stood for by a tensor of its element type and of a rank that no model's tensor may have. So an If or a Loop
//! passes it on like any other, and a trace tells them apart as it does ranks. An optional that holds something is
//! that thing.

use crate::import::limits::MAX_RANK;
use crate::primitive::Element;
use crate::{DType, HostTensor};

/// A sequence's tensor spells a number for the engine in this many zeros and ones, which every type can hold.
const DIGITS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Sequence,
    Nothing,
}

impl Container {
    pub fn of_rank(rank: usize) -> Option<Container> {
        [Container::Sequence, Container::Nothing].get(rank.checked_sub(MAX_RANK + 1)?).copied()
    }

    pub fn shape(self) -> Vec<usize> {
        match self {
            Container::Sequence => [vec![1; MAX_RANK], vec![DIGITS]].concat(),
            Container::Nothing => [vec![1; MAX_RANK + 1], vec![0]].concat(),
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Container::Sequence => "a sequence",
            Container::Nothing => "an empty optional",
        }
    }
}

/// An optional that holds nothing.
pub fn nothing(dtype: DType) -> HostTensor {
    HostTensor::new(dtype, Container::Nothing.shape(), Default::default()).expect("it has no elements")
}

/// The sequence with this number. The empty one has 0. `dtype` has at least 8 bits.
pub fn sequence(dtype: DType, number: u64) -> HostTensor {
    let digit = |place: usize| Element::from_i64(dtype, (number >> place & 1) as i64).to_bytes(dtype, &[]);
    HostTensor::new(dtype, Container::Sequence.shape(), (0..DIGITS).flat_map(digit).collect()).expect("it has them all")
}

/// The number of a [`sequence`].
pub fn sequence_number(tensor: &HostTensor) -> Option<u64> {
    (tensor.shape() == Container::Sequence.shape()).then_some(())?;
    (0..DIGITS).map(|place| Some(u64::from(tensor.bits_at(place)? != 0) << place)).sum()
}
