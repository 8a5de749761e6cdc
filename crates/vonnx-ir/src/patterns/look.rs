//! The one way in which patterns look back from a tensor: through views, conversions and elementwise functions.

use crate::DType;
use crate::builder::{Builder, split_batch};
use crate::primitive::{Function, Layout, Op, Reduction, View};
use crate::symbolic::{Dim, product};

/// How many conversions and copies in a row are looked through.
const MOST_CONVERSIONS: usize = 8;

/// What it gives has the shape of what it was asked about, so a pattern never deals with a primitive's own layout.
/// Only the axes before the last two may come back split or merged.
#[derive(Clone, Copy)]
pub(super) struct Look<'a> {
    pub b: &'a Builder<'a>,
    /// A conversion to this type or a wider one is looked through, as the result would not show its rounding.
    pub dtype: DType,
}

impl Look<'_> {
    /// The last function that made `view`, other than a conversion, and its operands.
    pub fn function(&self, view: &View) -> Option<(Function, Vec<View>)> {
        self.step(&self.unconverted(view))
    }

    pub fn operands<const N: usize>(&self, view: &View, function: Function) -> Option<[View; N]> {
        self.function(view).filter(|(found, _)| *found == function)?.1.try_into().ok()
    }

    /// What `find` makes of the operands of a commutative function, in either order.
    pub fn either<T>(&self, view: &View, function: Function, find: impl Fn(&View, &View) -> Option<T>) -> Option<T> {
        let [a, b] = self.operands(view, function)?;
        find(&a, &b).or_else(|| find(&b, &a))
    }

    /// What `find` makes of a dividend and a divisor. The division may be a product with the reciprocal.
    pub fn quotient<T>(&self, view: &View, find: impl Fn(&View, &View) -> Option<T>) -> Option<T> {
        let by_reciprocal = |dividend: &View, factor: &View| {
            let [one, divisor] = self.operands(factor, Function::Div)?;
            find(dividend, &divisor).filter(|_| self.b.uniform_value(&one) == Some(1.0))
        };
        match self.operands(view, Function::Div) {
            Some([dividend, divisor]) => find(&dividend, &divisor),
            None => self.either(view, Function::Mul, by_reciprocal),
        }
    }

    /// `view` before the conversions and copies that made it.
    pub fn unconverted(&self, view: &View) -> View {
        let before = |view: &View| {
            let Op::Map(function, operands) = self.b.op(view) else { return None };
            function.keeps_values(operands[0].dtype, view.dtype, self.dtype).then(|| self.step(view)?.1.pop())?
        };
        std::iter::successors(Some(view.clone()), before).take(MOST_CONVERSIONS).last().expect("there is the first")
    }

    /// The f16 that an f32 tensor was widened from, which a kernel may as well load, or else the tensor.
    pub fn before_widening(&self, view: &View) -> View {
        let step = self.step(view).filter(|(function, _)| matches!(function, Function::Copy | Function::Cast));
        let narrow = step.and_then(|(_, mut operands)| operands.pop());
        narrow.filter(|narrow| (narrow.dtype, view.dtype) == (DType::F16, DType::F32)).unwrap_or(view.clone())
    }

    /// The very function that made `view`, even if it is a conversion, and its operands.
    pub fn step(&self, view: &View) -> Option<(Function, Vec<View>)> {
        let Op::Map(function, operands) = self.b.op(view) else { return None };
        let seen_from = |view: &View| operands.iter().map(|operand| through(view, operand)).collect::<Option<Vec<_>>>();
        Some((function, seen_from(view).or_else(|| seen_from(&self.with_axes_of(view, operands[0].shape())?))?))
    }

    /// The tensor of whose rows `view` repeats this reduction.
    pub fn reduced(&self, view: &View, reduction: Reduction) -> Option<View> {
        let view = self.unconverted(view);
        let Op::Reduce { reduction: found, source, length } = self.b.op(&view) else { return None };
        let (last, outer) = view.layout.strides.split_last()?;
        (found == reduction && *last == 0 && self.agree(&length, view.shape().last()?)).then_some(())?;
        let strides = outer.iter().map(|stride| stride * &length).chain([Dim::ONE]).collect();
        let shape = [&view.shape()[..outer.len()], std::slice::from_ref(&length)].concat();
        through(&view.with_layout(Layout::new(shape, strides, &view.layout.offset * &length)), &source)
    }

    /// Whether `view` repeats this reduction of each row of `x`.
    pub fn reduces(&self, view: &View, reduction: Reduction, x: &View) -> bool {
        // Long rows are reduced in two steps. Equal primitives are one, so making it again shows whether it was made so.
        let is_made_so = || {
            matches!(self.b.op(&self.unconverted(view)), Op::Reduce { .. }).then_some(())?;
            let again = self.b.reduce(reduction, &self.b.widen(x), &[x.rank().checked_sub(1)?]).ok()?;
            Some(self.same(view, &self.b.expand(&again, x.shape()).ok()?))
        };
        self.reduced(view, reduction).map_or_else(|| is_made_so() == Some(true), |source| self.same(&source, x))
    }

    /// The two matrices, with the batch axes of `view`, if it is the whole of a plain product.
    pub fn factors(&self, view: &View) -> Option<[View; 2]> {
        let view = self.unconverted(view);
        let Op::Product(found) = self.b.op(&view) else { return None };
        (found.patches.is_none() && found.is_plain() && view.rank() >= 2 && self.is_row_major(&view)).then_some(())?;
        let (left, right, (batch, matrix)) = (&found.left.values, &found.right.values, split_batch(&view));
        let shaped = |matrix: [&Dim; 2]| [batch, &matrix.map(Dim::clone)].concat();
        let is_whole = self.agree(&view.count(), &(product(&left.shape()[..3]) * found.columns()));
        let has_rows = found.is_single() || self.agree(&matrix[0], &left.shape()[2]);
        (is_whole && has_rows && self.agree(&matrix[1], found.columns())).then_some(())?;
        let right_shape = shaped([&right.shape()[2], found.columns()]);
        let right = match found.is_single() {
            true => self.b.expand(&right.select(&[2, 3]), &right_shape),
            false => self.b.reshape(right, &right_shape),
        };
        Some([self.b.reshape(left, &shaped([&matrix[0], found.depth()])).ok()?, right.ok()?])
    }

    /// Whether two tensors have the same elements in the same order, but for conversions.
    pub fn same(&self, a: &View, b: &View) -> bool {
        let [a, b] = [a, b].map(|view| self.unconverted(view));
        let [own, other] = [&a, &b].map(|view| view.layout.runs());
        let is_alike = |(a, b): (&(Dim, Dim), &(Dim, Dim))| self.agree(&a.0, &b.0) && a.1 == b.1;
        (a.id, &a.layout.offset, own.len()) == (b.id, &b.layout.offset, other.len())
            && own.iter().zip(&other).all(is_alike)
    }

    /// Sizes that are equal only because they happen to be 0 or 1 do not count, lest each need a trace of its own.
    fn agree(&self, a: &Dim, b: &Dim) -> bool {
        a == b || (self.b.typical(a) == self.b.typical(b) && self.b.equal(a, b))
    }

    fn is_row_major(&self, view: &View) -> bool {
        let expected = Layout::row_major(view.shape()).strides;
        view.layout.offset == 0 && view.layout.strides.iter().zip(&expected).all(|(a, b)| self.agree(a, b))
    }

    /// The same matrices with the batch axes of `shape`, which leaves out axes of size 1.
    fn with_axes_of(&self, view: &View, shape: &[Dim]) -> Option<View> {
        (view.rank() >= 2 && self.is_row_major(view) && self.agree(&view.count(), &product(shape))).then_some(())?;
        let mut batch = shape.to_vec();
        let mut own =
            |size: &Dim| if *size == 1 { Some(Dim::ONE) } else { batch.pop().filter(|own| self.agree(own, size)) };
        let (columns, rows) = (own(&split_batch(view).1[1])?, own(&split_batch(view).1[0])?);
        Some(view.with_layout(Layout::row_major(&[batch, vec![rows, columns]].concat())))
    }
}

/// The elements of `operand` at the positions that `view` takes from the primitive whose operand it is.
pub(super) fn through(view: &View, operand: &View) -> Option<View> {
    let layout = match &operand.layout {
        layout if layout.is_dense() => view.layout.clone(),
        layout if layout.strides.iter().all(|stride| *stride == 0) => {
            Layout { offset: layout.offset.clone(), ..Layout::ordered(view.shape(), &[]) }
        }
        layout => view.layout.through(layout)?,
    };
    Some(operand.with_layout(layout))
}
