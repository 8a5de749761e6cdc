//! Recognises an RMS norm in whatever pieces it was written, so that the kernel which reads it can take it in.

use super::Builder;
use crate::DType;
use crate::primitive::{Function, Layout, Op, Reduction, RmsNorm, View};
use crate::symbolic::Dim;

/// A kernel that normalises loads this many elements at once, from such a multiple.
pub(super) const ALIGNMENT: i64 = 8;
const LONGEST_NORM: i64 = 1 << 17;

impl Builder<'_> {
    /// What `[rows, depth]` is the RMS norm of, if it is one of up to `most_rows`.
    pub(super) fn match_rms_norm(&self, normed: &View, most_rows: i64) -> Option<(View, RmsNorm)> {
        let (shape, depth) = (normed.shape(), normed.shape()[1].fixed()?);
        (self.features.fuses && depth % ALIGNMENT == 0 && depth <= LONGEST_NORM).then_some(())?;
        let matcher = Matcher { builder: self, shape, dtype: normed.dtype };
        let factors = matcher.operands_of(normed, Function::Mul)?;
        let (input, gain, epsilon) = [(0, 1), (1, 0)].into_iter().find_map(|(standard, gain)| {
            let gain = matcher.gain(&factors[gain])?;
            let (input, epsilon) = matcher.standard(&factors[standard])?;
            Some((input, gain, epsilon))
        })?;
        let is_loadable = |view: &View| matches!(view.dtype, DType::F16 | DType::F32);
        let suits = is_loadable(&input) && is_loadable(&gain) && self.at_most(&shape[0], most_rows);
        let norm = RmsNorm { gain, epsilon: (epsilon as f32).to_bits() };
        suits.then(|| (input.with_layout(Layout::row_major(shape)), norm))
    }
}

/// Looks back from a tensor of this shape and type.
struct Matcher<'a> {
    builder: &'a Builder<'a>,
    shape: &'a [Dim],
    dtype: DType,
}

impl Matcher<'_> {
    /// The vector that every row repeats.
    fn gain(&self, view: &View) -> Option<View> {
        let layout = view.layout.reshape(self.shape).filter(|layout| layout.strides[0] == 0)?;
        let gain = view.with_layout(layout.select(&[1]));
        self.is_whole(&gain).then(|| self.before_widening(&gain).with_layout(gain.layout))
    }

    /// The `x` and `epsilon` of `x / sqrt(mean(x * x) + epsilon)`, which may multiply by a reciprocal instead.
    fn standard(&self, view: &View) -> Option<(View, f64)> {
        let per_row = |view: &View| {
            let layout = view.layout.reshape(self.shape).filter(|layout| layout.strides[1] == 0)?;
            Some(view.with_layout(layout.select(&[0])))
        };
        let by_reciprocal = |x: &View, factor: &View| {
            let quotient = self.operands_of(&per_row(factor)?, Function::Div)?;
            (self.builder.uniform_value(&quotient[0])? == 1.0).then(|| (x.clone(), quotient[1].clone()))
        };
        let (x, root) = match self.operands_of(view, Function::Mul) {
            Some(terms) => by_reciprocal(&terms[0], &terms[1]).or_else(|| by_reciprocal(&terms[1], &terms[0]))?,
            None => self.operands_of(view, Function::Div).and_then(|x| Some((x[0].clone(), per_row(&x[1])?)))?,
        };
        let terms = self.operands_of(&self.operands_of(&root, Function::Sqrt)?[0], Function::Add)?;
        let (mean, epsilon) = (0..2).find_map(|at| Some((&terms[at], self.builder.uniform_value(&terms[1 - at])?)))?;
        let quotient = self.operands_of(mean, Function::Div)?;
        let sum = self.before_casts(&quotient[0])?;
        let Op::Reduce { reduction: Reduction::Sum, source, length } = self.builder.op(&sum) else { return None };
        (length == self.shape[1] && self.builder.uniform_value(&quotient[1])? == length.fixed()? as f64)
            .then_some(())?;

        let squared = self.operands_of(&source, Function::Mul)?;
        let input = self.before_widening(&x);
        let is_input = |view: &View| self.is_whole(view) && self.before_widening(view).id == input.id;
        (is_input(&x) && squared.iter().all(is_input)).then_some((input, epsilon))
    }

    /// The operands of the `function` that made a whole tensor, element for element, perhaps in another float type.
    fn operands_of(&self, view: &View, function: Function) -> Option<Vec<View>> {
        match self.builder.op(&self.before_casts(view)?) {
            Op::Map(found, operands) if found == function => Some(operands),
            _ => None,
        }
    }

    fn before_casts(&self, view: &View) -> Option<View> {
        let is_float = view.dtype.is_float() && self.is_whole(view);
        is_float.then(|| std::iter::successors(Some(view.clone()), |view| self.converted(view)).last())?
    }

    fn before_widening(&self, view: &View) -> View {
        let widened = |view: &View| self.converted(view).filter(|x| x.dtype == DType::F16 && view.dtype == DType::F32);
        widened(view).unwrap_or(view.clone())
    }

    /// The whole float tensor that `view`'s primitive converts.
    fn converted(&self, view: &View) -> Option<View> {
        let Op::Map(function, operands) = self.builder.op(view) else { return None };
        let is_skipped = |x: &View| function.keeps_values(x.dtype, view.dtype, self.dtype) && self.is_whole(x);
        operands.into_iter().next().filter(is_skipped)
    }

    fn is_whole(&self, view: &View) -> bool {
        view.layout.is_dense() && view.count() == self.builder.primitives.borrow()[view.id.0].count
    }
}
