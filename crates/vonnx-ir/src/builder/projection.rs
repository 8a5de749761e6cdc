//! Products with quantised weights, and the RMS norm that a product of few rows takes in.

use super::Builder;
use crate::DType;
use crate::primitive::{FEW_ROWS, Function, Layout, Op, Projection, Quantized, Reduction, RmsNorm, View, Weights};
use crate::symbolic::Dim;

/// The kernel that normalises loads this many elements at once, from such a multiple.
const ALIGNMENT: i64 = 8;
const LONGEST_NORM: i64 = 1 << 17;

impl Builder<'_> {
    /// `[rows, depth]` times the weights, whose scales have its type: f16 or f32.
    pub fn quantized_matmul(&self, x: &View, weights: Quantized) -> View {
        let weights = Quantized {
            steps: self.in_memory(&weights.steps),
            scales: self.in_memory(&weights.scales),
            zero_points: weights.zero_points.as_ref().map(|view| self.in_memory(view)),
            ..weights
        };
        let shape = [x.shape()[0].clone(), weights.scales.shape()[0].clone()];
        let normed =
            shape[1].fixed().filter(|&columns| columns >= ALIGNMENT).and_then(|_| self.match_rms_norm(x, FEW_ROWS));
        let (input, norm) = normed.map_or_else(|| (self.forward_strided(x), None), |(input, norm)| (input, Some(norm)));
        let projection = Projection { input, norm, weights: Weights::Quantized(weights) };
        self.push_dense(Op::Projection(Box::new(projection)), x.dtype, &shape)
    }

    /// A product of few normalised rows and a packed weight as a projection. Any other stays as it is.
    pub(super) fn with_norm(&self, product: Op) -> Op {
        let projection = || {
            let (Op::MatMul(left, right), Some(columns)) = (&product, product.columns()) else { return None };
            let matrix = right.select(&[2, 3]);
            let is_aligned = |size: &Dim| size.fixed().is_some_and(|size| size % ALIGNMENT == 0);
            let is_packed = match &matrix.layout.strides[..] {
                [step, pitch] if *step == 1 => is_aligned(pitch),
                [pitch, step] => *step == 1 && is_aligned(pitch) && is_aligned(columns),
                _ => false,
            };
            let is_weight = matches!(self.op(&matrix), Op::Weight(_)) && is_aligned(&matrix.layout.offset);
            (is_packed && is_weight && columns.fixed()? >= ALIGNMENT).then_some(())?;
            let (input, norm) = self.match_rms_norm(&left.select(&[2, 3]), FEW_ROWS)?;
            Some(Op::Projection(Box::new(Projection { input, norm: Some(norm), weights: Weights::Dense(matrix) })))
        };
        projection().unwrap_or(product)
    }

    /// A dense tensor with every element in memory. A uniform literal has only one.
    fn in_memory(&self, x: &View) -> View {
        match x.layout.is_dense() {
            true => x.clone(),
            false => self.push_dense(Op::Map(Function::Copy, vec![x.clone()]), x.dtype, x.shape()),
        }
    }

    /// What `[rows, depth]` is the RMS norm of, if it is one of up to `most_rows`.
    pub(super) fn match_rms_norm(&self, normed: &View, most_rows: i64) -> Option<(View, RmsNorm)> {
        let (shape, depth) = (normed.shape(), normed.shape()[1].fixed()?);
        (self.features.fuses && depth % ALIGNMENT == 0 && depth <= LONGEST_NORM).then_some(())?;
        let factors = self.operands_of(normed, Function::Mul)?;
        let (input, gain, epsilon) = [(0, 1), (1, 0)].into_iter().find_map(|(standard, gain)| {
            let gain = self.match_gain(&factors[gain], shape)?;
            let (input, epsilon) = self.match_standard(&factors[standard], shape)?;
            Some((input, gain, epsilon))
        })?;
        let is_loadable = |view: &View| matches!(view.dtype, DType::F16 | DType::F32);
        let suits = is_loadable(&input) && is_loadable(&gain) && self.at_most(&shape[0], most_rows);
        let norm = RmsNorm { gain, epsilon: (epsilon as f32).to_bits() };
        suits.then(|| (input.with_layout(Layout::row_major(shape)), norm))
    }

    /// The vector that every row repeats.
    fn match_gain(&self, view: &View, shape: &[Dim]) -> Option<View> {
        let layout = view.layout.reshape(shape).filter(|layout| layout.strides[0] == 0)?;
        let gain = view.with_layout(layout.select(&[1]));
        self.is_whole(&gain).then(|| self.before_widening(&gain).with_layout(gain.layout))
    }

    /// The `x` and `epsilon` of `x / sqrt(mean(x * x) + epsilon)`, which may multiply by a reciprocal instead.
    fn match_standard(&self, view: &View, shape: &[Dim]) -> Option<(View, f64)> {
        let per_row = |view: &View| {
            let layout = view.layout.reshape(shape).filter(|layout| layout.strides[1] == 0)?;
            Some(view.with_layout(layout.select(&[0])))
        };
        let by_reciprocal = |x: &View, factor: &View| {
            let quotient = self.operands_of(&per_row(factor)?, Function::Div)?;
            (self.uniform_value(&quotient[0])? == 1.0).then(|| (x.clone(), quotient[1].clone()))
        };
        let (x, root) = match self.operands_of(view, Function::Mul) {
            Some(terms) => by_reciprocal(&terms[0], &terms[1]).or_else(|| by_reciprocal(&terms[1], &terms[0]))?,
            None => self.operands_of(view, Function::Div).and_then(|x| Some((x[0].clone(), per_row(&x[1])?)))?,
        };
        let terms = self.operands_of(&self.operands_of(&root, Function::Sqrt)?[0], Function::Add)?;
        let (mean, epsilon) = (0..2).find_map(|at| Some((&terms[at], self.uniform_value(&terms[1 - at])?)))?;
        let quotient = self.operands_of(mean, Function::Div)?;
        let sum = self.before_casts(&quotient[0])?;
        let Op::Reduce { reduction: Reduction::Sum, source, length } = self.op(&sum) else { return None };
        (length == shape[1] && self.uniform_value(&quotient[1])? == length.fixed()? as f64).then_some(())?;

        let squared = self.operands_of(&source, Function::Mul)?;
        let input = self.before_widening(&x);
        let is_input = |view: &View| self.is_whole(view) && self.before_widening(view).id == input.id;
        (is_input(&x) && squared.iter().all(is_input)).then_some((input, epsilon))
    }

    /// The operands of the `function` that made a whole tensor, element for element, perhaps in another float type.
    fn operands_of(&self, view: &View, function: Function) -> Option<Vec<View>> {
        match self.op(&self.before_casts(view)?) {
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
        let Op::Map(Function::Copy | Function::Cast, operands) = self.op(view) else { return None };
        operands.into_iter().next().filter(|x| x.dtype.is_float() && self.is_whole(x))
    }

    fn is_whole(&self, view: &View) -> bool {
        view.layout.is_dense() && view.count() == self.primitives.borrow()[view.id.0].count
    }

    fn op(&self, view: &View) -> Op {
        self.primitives.borrow()[view.id.0].op.clone()
    }
}
