//! Builds primitives from tensor operations. Operator definitions are written against this.

/// Returns [`Stop::Invalid`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::builder::Stop::Invalid(format!($($message)*))) };
}

/// Returns [`Stop::Invalid`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { match $condition { true => {} false => bail!($($message)*) } };
}

mod abbreviation;
mod attention;
mod bit_fields;
mod bytes;
mod cache;
mod convolution;
mod elementwise;
mod exact;
mod experts;
mod few_channels;
mod fold;
mod formula;
mod gather;
mod groups;
mod host;
mod linear_attention;
mod linear_blocks;
mod masks;
mod movement;
pub(crate) mod packing;
mod phases;
mod products;
mod random;
mod reduce;
mod routines;
mod upsampling;
mod wide_heads;
mod window;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;

pub use attention::AttentionOptions;
pub(crate) use bytes::suits_byte_kernels;
pub use cache::Tokens;
pub(crate) use convolution::CHUNK;
pub use elementwise::Operand;
pub(crate) use experts::{Columns, Routes};
pub use gather::Coordinate;
pub use groups::WIDEST_GROUP;
pub use host::{DeclaredInputs, Slots, Symbol};
pub use linear_attention::LinearAttention;
pub(crate) use products::split_batch;
pub use random::SEED_SLOT;
pub use window::Window;

use crate::Features;
use crate::import::limits::MAX_RANK;
use crate::primitive::{Element, Layout, Op, Primitive, PrimitiveId, View};
use crate::symbolic::{Dim, Shapes};
use crate::{DType, HostTensor, Miss};

/// No tensor has this many elements, which keeps every size in bytes far from overflow.
pub const MAX_COUNT: i64 = 1 << 48;

/// Why lowering a node did not finish.
#[derive(Debug)]
pub enum Stop {
    /// The node cannot run on these inputs.
    Invalid(String),
    /// These tensors must be computed before lowering can go on. The number tells which request this is.
    Needs(usize, Vec<View>),
}

impl Stop {
    /// The message, where nothing can have asked for a tensor's contents.
    pub(crate) fn into_cause(self) -> String {
        match self {
            Stop::Invalid(cause) => cause,
            Stop::Needs(..) => unreachable!("only lowering an instruction reads tensors"),
        }
    }
}

pub type Result<T, E = Stop> = std::result::Result<T, E>;

/// Is given the result of each product and each append as it is made, and gives an equal tensor that may cost less.
pub(crate) type Rewrite = fn(&Builder, View) -> View;

/// Methods take `&self`, so that calls nest. Questions about sizes go to the [`Shapes`] that it dereferences to.
pub struct Builder<'a> {
    pub features: Features,
    pub(crate) shapes: Shapes,
    pub(crate) primitives: RefCell<Vec<Primitive>>,
    /// Where each symbol added by this builder gets its value.
    pub(crate) symbols: RefCell<Vec<Symbol>>,
    /// The instruction and the message of each [`Function::Check`](crate::primitive::Function::Check).
    pub(crate) checks: RefCell<Vec<(usize, String)>>,
    /// The answers to the current instruction's earlier [`Stop::Needs`].
    pub(crate) settled: RefCell<Vec<(usize, Vec<View>)>>,
    /// The true positions of each tensor of flags whose count the host has read, in this stage or an earlier one.
    pub(crate) counted: RefCell<Vec<[View; 2]>>,
    /// For a weight of bytes that is packed in lines: each line's total, less the middle byte for each element.
    pub(crate) line_totals: RefCell<HashMap<PrimitiveId, View>>,
    /// The patterns that did not apply, each with its instruction.
    pub(crate) misses: RefCell<Vec<(usize, Miss)>>,
    slots: &'a dyn Slots,
    rewrite: Rewrite,
    known: RefCell<HashMap<(Op, DType, Dim), PrimitiveId>>,
    /// The code of each condition and message that has been checked.
    check_codes: RefCell<HashMap<(View, String), u32>>,
    values_read: RefCell<HashMap<(usize, usize), Element>>,
    values_computed: RefCell<HashMap<formula::Formula, Element>>,
    abbreviations: RefCell<HashMap<Dim, Dim>>,
    /// How many random tensors there are so far.
    draws: Cell<i64>,
    origin: Cell<usize>,
    requests: Cell<usize>,
}

impl Deref for Builder<'_> {
    type Target = Shapes;

    fn deref(&self) -> &Shapes {
        &self.shapes
    }
}

impl<'a> Builder<'a> {
    pub(crate) fn new(features: Features, slots: &'a dyn Slots, rewrite: Rewrite) -> Builder<'a> {
        Builder {
            features,
            shapes: Shapes::default(),
            primitives: RefCell::default(),
            symbols: RefCell::default(),
            checks: RefCell::default(),
            settled: RefCell::default(),
            counted: RefCell::default(),
            line_totals: RefCell::default(),
            misses: RefCell::default(),
            slots,
            rewrite,
            known: RefCell::default(),
            check_codes: RefCell::default(),
            values_read: RefCell::default(),
            values_computed: RefCell::default(),
            abbreviations: RefCell::default(),
            draws: Cell::new(0),
            origin: Cell::new(0),
            requests: Cell::new(0),
        }
    }

    pub(crate) fn start_instruction(&self, index: usize) {
        self.origin.set(index);
        self.requests.set(0);
    }

    /// Adds a primitive even if there is an equal one.
    pub(crate) fn push_distinct(&self, op: Op, dtype: DType, count: Dim) -> PrimitiveId {
        let mut primitives = self.primitives.borrow_mut();
        primitives.push(Primitive { op, dtype, count, origin: self.origin.get() });
        PrimitiveId(primitives.len() - 1)
    }

    /// A primitive of `count` elements, seen through `layout`.
    pub(crate) fn push(&self, op: Op, dtype: DType, count: Dim, layout: Layout) -> View {
        let mut known = self.known.borrow_mut();
        let entry = known.entry((op, dtype, count));
        let id = *entry.or_insert_with_key(|(op, _, count)| self.push_distinct(op.clone(), dtype, count.clone()));
        View { id, dtype, layout }
    }

    /// A primitive whose elements are those of `shape` in row-major order.
    pub(crate) fn push_dense(&self, op: Op, dtype: DType, shape: &[Dim]) -> View {
        let layout = Layout::row_major(shape);
        self.push(op, dtype, layout.count(), layout)
    }

    /// What makes the primitive that `view` looks into.
    pub(crate) fn op(&self, view: &View) -> Op {
        self.primitives.borrow()[view.id.0].op.clone()
    }

    fn rewritten(&self, view: View) -> View {
        (self.rewrite)(self, view)
    }

    pub(crate) fn note(&self, miss: Miss) {
        self.misses.borrow_mut().push((self.origin.get(), miss));
    }

    /// Refuses negative dimensions and sizes that no device could hold.
    pub fn check_shape(&self, shape: &[Dim]) -> Result<()> {
        // Lowering may split each axis of a tensor in a few. The tracer holds a node's results to the limit itself.
        ensure!(shape.len() <= 4 * MAX_RANK, "a shape's rank is {}, and the limit is {MAX_RANK}", shape.len());
        let hints = || self.hints(shape);
        ensure!(shape.iter().all(|size| self.at_most(0, size)), "the shape {:?} has a negative size", hints());
        let count = hints().into_iter().fold(1, |count: i64, size| count.saturating_mul(size.max(1)));
        ensure!(count < MAX_COUNT, "a tensor of shape {:?} is too large", hints());
        Ok(())
    }

    /// A tensor that the host knows. `elements` must fit `shape` and `dtype`.
    pub(crate) fn literal(&self, dtype: DType, shape: &[Dim], mut elements: Vec<Element>) -> View {
        let is_uniform = !elements.is_empty() && elements.iter().all(|element| *element == elements[0]);
        if !is_uniform {
            return self.push_dense(Op::Literal(elements.into()), dtype, shape);
        }
        elements.truncate(1);
        self.push(Op::Literal(elements.into()), dtype, Dim::ONE, Layout::ordered(shape, &[]))
    }

    /// A small constant, such as an attribute or a table of coefficients.
    pub fn constant(&self, tensor: &HostTensor) -> View {
        let shape: Vec<Dim> = tensor.shape().iter().map(|&size| Dim::from(size as i64)).collect();
        let bits = (0..).map_while(|position| tensor.bits_at(position));
        self.literal(tensor.dtype(), &shape, bits.map(|bits| Element::from_bits(tensor.dtype(), bits)).collect())
    }

    /// A vector of int64.
    pub fn vector(&self, dims: &[Dim]) -> View {
        self.literal(DType::I64, &[(dims.len() as i64).into()], dims.iter().cloned().map(Element::Int).collect())
    }

    /// A vector of the nearest values of `dtype`.
    pub fn numbers(&self, dtype: DType, values: &[f64]) -> View {
        let elements = values.iter().map(|&value| Element::from_f64(dtype, value)).collect();
        self.literal(dtype, &[(values.len() as i64).into()], elements)
    }

    /// A tensor with one value everywhere. It takes no memory.
    pub fn full(&self, dtype: DType, shape: &[Dim], value: impl Operand) -> Result<View> {
        self.expand(&value.to_view(self, dtype), shape)
    }

    /// The vector 0, 1, 2 and so on. It takes no memory.
    pub fn iota(&self, dtype: DType, count: &Dim) -> View {
        let native = if dtype == DType::I32 { dtype } else { DType::I64 };
        self.cast(&self.push_dense(Op::Iota, native, std::slice::from_ref(count)), dtype)
    }

    /// Each element's index along `axis`, in a shape that broadcasts to `shape`, as the cheapest integer that holds it.
    pub fn coordinate(&self, shape: &[Dim], axis: usize) -> View {
        // The margin leaves room for the arithmetic that callers do on coordinates.
        let dtype = if self.at_most(&shape[axis], 1 << 29) { DType::I32 } else { DType::I64 };
        self.along(&self.iota(dtype, &shape[axis]), axis, shape.len())
    }
}
