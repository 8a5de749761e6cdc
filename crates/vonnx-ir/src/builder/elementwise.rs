//! Elementwise functions with broadcasting.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Element, Function, Layout, Op, View};
use crate::symbolic::{Dim, product};

/// A tensor, or a number that takes the type of the tensor beside it.
pub trait Operand {
    fn tensor_dtype(&self) -> Option<DType> {
        None
    }

    fn to_view(self, builder: &Builder, dtype: DType) -> View;
}

impl Operand for View {
    fn tensor_dtype(&self) -> Option<DType> {
        Some(self.dtype)
    }

    fn to_view(self, _: &Builder, _: DType) -> View {
        self
    }
}

impl Operand for f64 {
    fn to_view(self, builder: &Builder, dtype: DType) -> View {
        builder.literal(dtype, &[], vec![Element::from_f64(dtype, self)])
    }
}

impl Operand for i64 {
    fn to_view(self, builder: &Builder, dtype: DType) -> View {
        builder.literal(dtype, &[], vec![Element::from_i64(dtype, self)])
    }
}

impl Operand for i32 {
    fn to_view(self, builder: &Builder, dtype: DType) -> View {
        i64::from(self).to_view(builder, dtype)
    }
}

impl Operand for Dim {
    fn to_view(self, builder: &Builder, dtype: DType) -> View {
        builder.cast(&builder.literal(DType::I64, &[], vec![Element::Int(self)]), dtype)
    }
}

impl<T: Operand + Clone> Operand for &T {
    fn tensor_dtype(&self) -> Option<DType> {
        (*self).tensor_dtype()
    }

    fn to_view(self, builder: &Builder, dtype: DType) -> View {
        self.clone().to_view(builder, dtype)
    }
}

macro_rules! binary_methods {
    ($($name:ident: $function:ident),*) => {$(
        pub fn $name(&self, a: impl Operand, b: impl Operand) -> Result<View> {
            self.binary(Function::$function, a, b)
        }
    )*};
}

impl Builder<'_> {
    binary_methods!(add: Add, sub: Sub, mul: Mul, div: Div, max: Max, min: Min, and: And, or: Or);
    binary_methods!(eq: Equal, lt: Less, le: LessOrEqual);

    pub fn unary(&self, function: Function, x: &View) -> View {
        let dtype = if function.gives_bool() { DType::Bool } else { x.dtype };
        self.map_aligned(function, dtype, vec![x.clone()])
    }

    /// At least one operand is a tensor, and two tensors must have one type.
    pub fn binary(&self, function: Function, a: impl Operand, b: impl Operand) -> Result<View> {
        let [a, b] = self.pair(a, b)?;
        let dtype = if function.gives_bool() { DType::Bool } else { a.dtype };
        self.map(function, dtype, vec![a, b])
    }

    pub fn select(&self, condition: &View, if_true: impl Operand, if_false: impl Operand) -> Result<View> {
        ensure!(condition.dtype == DType::Bool, "a condition must be bool, but is {}", condition.dtype);
        let [a, b] = self.pair(if_true, if_false)?;
        self.map(Function::Select, a.dtype, vec![condition.clone(), a, b])
    }

    pub fn clamp(&self, x: &View, low: impl Operand, high: impl Operand) -> Result<View> {
        self.min(self.max(x, low)?, high)
    }

    /// See [`Function::Saturate`].
    pub fn saturate(&self, x: &View, [low, high]: [View; 2]) -> Result<View> {
        self.map(Function::Saturate, DType::F32, vec![x.clone(), low, high])
    }

    /// Integers that are known to fit `dtype`, as that type.
    pub fn fitting(&self, x: &View, dtype: DType) -> View {
        self.map_aligned(Function::Copy, dtype, vec![x.clone()])
    }

    /// `x`, on the condition that `valid` is true everywhere. Otherwise the run fails with `message`.
    pub fn check(&self, x: &View, valid: &View, message: &str) -> Result<View> {
        if let Some(elements) = self.elements(valid) {
            ensure!(elements.iter().all(|element| element.as_dim().is_some_and(|dim| self.equal(dim, 1))), "{message}");
            return Ok(x.clone());
        }
        // Layers that check the same thing share the work, and the first of them gets the blame.
        let code = *self.check_codes.borrow_mut().entry((valid.clone(), message.to_owned())).or_insert_with(|| {
            self.checks.borrow_mut().push((self.origin.get(), message.to_owned()));
            self.checks.borrow().len() as u32
        });
        self.map(Function::Check(code), x.dtype, vec![x.clone(), valid.clone()])
    }

    pub fn cast(&self, x: &View, dtype: DType) -> View {
        if x.dtype == dtype { x.clone() } else { self.map_aligned(Function::Cast, dtype, vec![x.clone()]) }
    }

    /// The same bits as another type of the same size, which is 32 or 64 bits.
    pub fn bitcast(&self, x: &View, dtype: DType) -> View {
        self.map_aligned(Function::Bitcast, dtype, vec![x.clone()])
    }

    /// A 16-bit float as f32, so that an operator's inner results keep their range and precision. Others are unchanged.
    pub fn widen(&self, x: &View) -> View {
        if matches!(x.dtype, DType::F16 | DType::BF16) { self.narrow(x, DType::F32) } else { x.clone() }
    }

    /// Like [`widen`](Self::widen), but integers become the widest float that the device has.
    pub fn real(&self, x: &View) -> View {
        match x.dtype.is_float() {
            true => self.widen(x),
            false => self.cast(x, if self.features.f64 { DType::F64 } else { DType::F32 }),
        }
    }

    /// Undoes [`widen`](Self::widen). Unlike a cast, it rounds only if the result is stored.
    pub fn narrow(&self, x: &View, dtype: DType) -> View {
        match x.dtype != dtype && x.dtype.is_float() && dtype.is_float() {
            true => self.map_aligned(Function::Copy, dtype, vec![x.clone()]),
            false => self.cast(x, dtype),
        }
    }

    fn pair(&self, a: impl Operand, b: impl Operand) -> Result<[View; 2]> {
        let dtype = a.tensor_dtype().or(b.tensor_dtype()).expect("one operand is a tensor");
        let (a, b) = (a.to_view(self, dtype), b.to_view(self, dtype));
        ensure!(a.dtype == b.dtype, "its operands must have one type, but are {} and {}", a.dtype, b.dtype);
        Ok([a, b])
    }

    fn map(&self, function: Function, dtype: DType, operands: Vec<View>) -> Result<View> {
        let shape = self.broadcast_shape(&operands.iter().map(View::shape).collect::<Vec<_>>())?;
        let operands = operands.iter().map(|operand| self.expand(operand, &shape)).collect::<Result<_>>()?;
        Ok(self.map_aligned(function, dtype, operands))
    }

    /// The result is laid out like its largest operand, which keeps channels last from one convolution to the next,
    /// and stays broadcast along axes where every operand is.
    fn map_aligned(&self, function: Function, dtype: DType, operands: Vec<View>) -> View {
        let shape = operands[0].shape();
        let varies = |axis: &usize| shape[*axis] == 0 || operands.iter().any(|x| x.layout.strides[*axis] != 0);
        let order: Vec<usize> = self.memory_order(self.dominant(&operands)).into_iter().filter(varies).collect();
        let flat: Vec<View> = operands.iter().map(|operand| operand.select(&order)).collect();
        let count = product(flat[0].shape());
        let layout = Layout::ordered(shape, &order);
        if let Some(elements) = self.fold_map(function, dtype, &flat) {
            let folded = self.literal(dtype, &[count], elements);
            let is_uniform = folded.layout.strides[0] == 0;
            return folded.with_layout(if is_uniform { Layout::ordered(shape, &[]) } else { layout });
        }
        self.push(Op::Map(function, flat), dtype, count, layout)
    }

    /// The operand that is broadcast along the fewest axes, and among those one that is computed.
    pub(super) fn dominant<'v>(&self, operands: &'v [View]) -> &'v View {
        let primitives = self.primitives.borrow();
        let rank = |view: &&View| {
            let broadcast = view.layout.strides.iter().filter(|stride| **stride == 0).count();
            (broadcast, primitives[view.id.0].op.is_given())
        };
        operands.iter().min_by_key(rank).expect("there is an operand")
    }

    /// The axes from the largest stride to the smallest. Broadcast axes keep their places.
    pub(super) fn memory_order(&self, view: &View) -> Vec<usize> {
        let strides = &view.layout.strides;
        let mut moving: Vec<usize> = (0..view.rank()).filter(|&axis| strides[axis] != 0).collect();
        moving.sort_by_cached_key(|&axis| std::cmp::Reverse(self.typical(&strides[axis]).unsigned_abs()));
        let mut moving = moving.into_iter();
        (0..view.rank()).map(|axis| if strides[axis] == 0 { axis } else { moving.next().unwrap_or(axis) }).collect()
    }
}
