//! The few operations that every ONNX operator is lowered to.
//!
//! A primitive's result is a flat run of elements, and its operands are [`View`]s of earlier results. Elements of
//! the 4-bit types take a byte each here.

mod cache;
mod carried;
mod element;
mod excitation;
mod function;
mod product;
mod readers;
mod routine;
mod view;

use std::sync::Arc;

pub use cache::{Append, Decode, Rotation};
pub(crate) use carried::Source;
pub use carried::{Carried, Form};
pub use element::Element;
pub use excitation::{Excitation, Layer};
pub use function::{Function, Reduction};
pub use product::{FEW_ROWS, Factor, Patches, Picks, Product, Rectifier, RmsNorm};
pub(crate) use readers::Readers;
pub use routine::{Activation, Candidates, Cell, Curve, LinearRule, Recurrence, Routine};
pub use view::{Layout, View};

use crate::DType;
use crate::symbolic::Dim;

/// The position of a [`Primitive`] in its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PrimitiveId(pub usize);

#[derive(Clone, Debug)]
pub struct Primitive {
    pub op: Op,
    pub dtype: DType,
    pub count: Dim,
    /// The instruction of the [`Script`](crate::trace::Script) that made it.
    pub origin: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The tensor in this slot of the run: an input of the model or a result of an earlier stage.
    Input(usize),
    Weight(usize),
    /// Elements that the host knows.
    Literal(Arc<[Element]>),
    /// Each element is its own position.
    Iota,
    /// A function of the operands' elements at the same position.
    Map(Function, Vec<View>),
    /// The element of `source` at the same position, moved on by each pick.
    Take {
        source: View,
        picks: Vec<Pick>,
    },
    /// Combines each run of `length` elements.
    Reduce {
        reduction: Reduction,
        source: View,
        length: Dim,
    },
    /// Each source, written to its place. What no place covers is padding, or is left to the assemblies that
    /// [share its memory](crate::trace::Stage::homes).
    /// The first source is the newest, and if a product makes it, that may write straight to its place.
    Assemble(Vec<(View, Layout)>),
    Product(Box<Product>),
    Attention(Box<Attention>),
    /// `[batch, pixels, channels]` with mean 0 and variance 1 in each image's groups of `each` channels.
    /// Channels have stride 1, and `epsilon` is the bits of an `f32`.
    GroupNorm {
        source: View,
        each: i64,
        epsilon: u32,
    },
    Excitation(Box<Excitation>),
    Routine(Routine, Vec<View>),
    Append(Box<Append>),
    /// What `target` holds once the kernel of `by` has written parts of it. The two share their memory.
    ///
    /// The target is a copy that only that kernel reads. If it lies on its source, the update is in place, with no copy.
    Updated {
        target: View,
        by: View,
    },
}

/// A step along one axis of a source by an amount that data decides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pick {
    /// Clamped to the extent, so that no value reaches outside the source.
    pub index: View,
    pub extent: Dim,
    pub stride: Dim,
}

/// Scaled dot-product attention, whose result is `[batch, queries, heads, value size]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Each is `[batch, heads, positions, size]`.
    pub query: View,
    pub key: View,
    pub value: View,
    /// `[entries, heads, queries, at least the keys]`. A longer batch goes through the entries again and again.
    pub mask: Option<View>,
    pub masking: Masking,
    /// The bits of an `f32`.
    pub scale: u32,
    /// The bits of the `f32` toward which a tanh limits the scaled scores, before the mask.
    pub softcap: Option<u32>,
    /// A query sees the keys up to its own position plus this.
    pub causal_offset: Option<Dim>,
    /// Of the keys up to there, it sees only this many.
    pub window: Option<i64>,
    /// Dense int32, `[batch, 2]`: what each entry adds to the causal offset, and how many keys it has.
    pub bounds: Option<View>,
    /// Dense and of the queries' type: for each head, one more score that takes part in the softmax but has no value.
    pub sinks: Option<View>,
    /// A query that sees no key gives zeros rather than NaN.
    pub zero_when_all_masked: bool,
    /// So does a query whose scores make its softmax NaN.
    pub zero_when_nan: bool,
}

/// What a mask does to the scaled and capped scores. One that replaces a score also hides its NaN or infinity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Masking {
    #[default]
    Adds,
    /// Each value but zero replaces its score.
    Replaces,
    /// Plus infinity replaces its score by the `f32` with these bits. Any other value is added.
    AddsOrFills(u32),
    /// A float32 value replaces its score if it is infinite or its lowest bit is set, and is added to it otherwise.
    /// That bit is no part of the value.
    AddsOrReplaces,
}

impl Op {
    pub fn operands(&self) -> Vec<&View> {
        match self {
            Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Iota => Vec::new(),
            Op::Map(_, operands) | Op::Routine(_, operands) => operands.iter().collect(),
            Op::Take { source, picks } => [source].into_iter().chain(picks.iter().map(|pick| &pick.index)).collect(),
            Op::Reduce { source, .. } | Op::GroupNorm { source, .. } => vec![source],
            Op::Assemble(parts) => parts.iter().map(|(source, _)| source).collect(),
            Op::Product(product) => product.operands(),
            Op::Attention(a) => {
                [&a.query, &a.key, &a.value].into_iter().chain(&a.mask).chain(&a.bounds).chain(&a.sinks).collect()
            }
            Op::Excitation(excitation) => excitation.operands(),
            Op::Append(append) => append.operands(),
            Op::Updated { target, by } => vec![target, by],
        }
    }

    pub(crate) fn operands_mut(&mut self) -> Vec<&mut View> {
        match self {
            Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Iota => Vec::new(),
            Op::Map(_, operands) | Op::Routine(_, operands) => operands.iter_mut().collect(),
            Op::Take { source, picks } => {
                [source].into_iter().chain(picks.iter_mut().map(|pick| &mut pick.index)).collect()
            }
            Op::Reduce { source, .. } | Op::GroupNorm { source, .. } => vec![source],
            Op::Assemble(parts) => parts.iter_mut().map(|(source, _)| source).collect(),
            Op::Product(product) => product.operands_mut(),
            Op::Attention(a) => {
                let optional = [&mut a.mask, &mut a.bounds, &mut a.sinks].into_iter().flatten();
                [&mut a.query, &mut a.key, &mut a.value].into_iter().chain(optional).collect()
            }
            Op::Excitation(excitation) => excitation.operands_mut(),
            Op::Append(append) => append.operands_mut(),
            Op::Updated { target, by } => vec![target, by],
        }
    }

    /// The operands that its kernel also writes.
    pub fn written_operands(&self) -> Vec<&View> {
        match self {
            Op::Append(append) => append.written_operands(),
            Op::Routine(Routine::LinearAttention(_) | Routine::WriteRows, operands) => Vec::from_iter(operands.last()),
            _ => Vec::new(),
        }
    }

    pub fn as_product(&self) -> Option<&Product> {
        if let Op::Product(product) = self { Some(product) } else { None }
    }

    /// Whether its elements exist before any kernel runs.
    pub fn is_given(&self) -> bool {
        matches!(self, Op::Input(_) | Op::Weight(_) | Op::Literal(_))
    }
}
