//! Matrix products.

use super::{Builder, Result};
use crate::format::Format;
use crate::primitive::{Factor, Op, Patches, Product, View};
use crate::symbolic::{Dim, product};

impl Builder<'_> {
    /// The matrix product, as in NumPy.
    pub fn matmul(&self, a: &View, b: &View) -> Result<View> {
        self.matmul_then(a, b, Builder::rewritten)
    }

    /// `finish` gets the result of the product itself.
    pub(super) fn matmul_then(&self, a: &View, b: &View, finish: fn(&Self, View) -> View) -> Result<View> {
        let shapes = || format!("{:?} and {:?}", self.hints(a.shape()), self.hints(b.shape()));
        ensure!(a.dtype == b.dtype, "its operands must have one type, but are {} and {}", a.dtype, b.dtype);
        match (a.rank(), b.rank()) {
            (0, _) | (_, 0) => bail!("the shapes {} cannot be multiplied: one is a scalar", shapes()),
            (_, 1) => return self.squeeze(&self.matmul_then(a, &self.unsqueeze(b, 1), finish)?, &[a.rank() - 1]),
            (1, _) => return self.squeeze(&self.matmul_then(&self.unsqueeze(a, 0), b, finish)?, &[b.rank() - 2]),
            _ => {}
        }
        let ((a_batch, a_matrix), (b_batch, b_matrix)) = (split_batch(a), split_batch(b));
        ensure!(self.equal(&a_matrix[1], &b_matrix[0]), "the shapes {} cannot be multiplied", shapes());
        let batch = self.broadcast_shape(&[a_batch, b_batch])?;
        let shape = [&batch[..], &[a_matrix[0].clone(), b_matrix[1].clone()]].concat();
        self.check_shape(&shape)?;
        let a = self.expand(a, &[&batch, a_matrix].concat())?;
        let b = self.expand(b, &[&batch, b_matrix].concat())?;
        if self.equal(&a_matrix[1], 0) {
            return self.full(a.dtype, &shape, 0);
        }
        if Format::plain(a.dtype).is_none() {
            let inner = a.rank() - 1;
            let terms = self.mul(self.unsqueeze(&a, inner + 1), self.unsqueeze(&b, inner - 1))?;
            return self.squeeze(&self.sum(&terms, &[inner])?, &[inner]);
        }
        let [left, right] = self.with_two_batch_axes(&a, &b)?;
        Ok(finish(self, self.plain_product(&left, None, &right, &shape)))
    }

    /// `[rows, depth]` times quantised weights whose scales have its type: f16 or f32.
    pub fn quantized_matmul(&self, x: &View, weights: Factor) -> View {
        let dense = |view: &Option<View>| view.as_ref().map(|view| self.dense(view));
        let (values, scales, zero_points) =
            (self.dense(&weights.values), dense(&weights.scales), dense(&weights.zero_points));
        let right = Factor { values, scales, zero_points, ..weights };
        let left = Factor::plain(&self.along(&self.forward_strided(x), 2, 4)).expect("it has the type of the scales");
        let product = Product { left, patches: None, prologue: None, right, picks: None };
        let shape = [x.shape()[0].clone(), product.columns().clone()];
        self.rewritten(self.push_dense(Op::Product(Box::new(product)), x.dtype, &shape))
    }

    /// Of two tensors of one type that has a [plain format](Format::plain).
    pub(crate) fn plain_product(&self, left: &View, patches: Option<Patches>, right: &View, shape: &[Dim]) -> View {
        let [left, right] = [left, right].map(|view| Factor::plain(view).expect("it has a plain format"));
        let dtype = left.values.dtype;
        let product = Product { left, patches: patches.map(Box::new), prologue: None, right, picks: None };
        self.push_dense(Op::Product(Box::new(product)), dtype, shape)
    }

    /// Brings operands with the same batch axes to the two that the kernels take.
    fn with_two_batch_axes(&self, a: &View, b: &View) -> Result<[View; 2]> {
        let (a, b) = (self.forward_strided(a), self.forward_strided(b));
        let ((batch, a_matrix), (_, b_matrix)) = (split_batch(&a), split_batch(&b));
        let shaped = |outer: [Dim; 2], matrix: &[Dim]| [&outer[..], matrix].concat();
        if b.layout.strides[..batch.len()].iter().all(|stride| *stride == 0) {
            let rows = product(batch) * &a_matrix[0];
            let stacked = self.reshape(&a, &shaped([Dim::ONE, Dim::ONE], &[rows, a_matrix[1].clone()]))?;
            return Ok([stacked, self.along(&b.select(&[batch.len(), batch.len() + 1]), 2, 4)]);
        }
        if let Some(parted) = self.before_merging(batch, [&a, &b]) {
            return Ok(parted);
        }
        let cut = |at: usize| [product(&batch[..at]), product(&batch[at..])];
        let is_free = |at: &usize| {
            a.layout.reshape(&shaped(cut(*at), a_matrix)).and(b.layout.reshape(&shaped(cut(*at), b_matrix))).is_some()
        };
        let outer = cut((0..batch.len()).find(is_free).unwrap_or(0));
        Ok([self.reshape(&a, &shaped(outer.clone(), a_matrix))?, self.reshape(&b, &shaped(outer, b_matrix))?])
    }

    /// The operands with two batch axes, if merging those into their single one has taken a copy that is then needless.
    fn before_merging(&self, batch: &[Dim], operands: [&View; 2]) -> Option<[View; 2]> {
        let [batch] = batch else { return None };
        let outer = operands.iter().find_map(|view| self.copied_from(view)?.layout.runs().into_iter().next())?.0;
        let batch = [outer.clone(), batch.exact_div(&outer)?];
        let parted = |view: &View| {
            let layout = view.layout.reshape(&[&batch, split_batch(view).1].concat())?;
            let Some(original) = self.copied_from(view) else { return Some(view.with_layout(layout)) };
            let found = layout.through(&original.layout)?;
            let has_runs = found.strides[2..].contains(&Dim::ONE) && found.strides.iter().all(Dim::is_never_negative);
            has_runs.then(|| original.with_layout(found))
        };
        Some([parted(operands[0])?, parted(operands[1])?])
    }

    /// The tuned kernels take no negative strides.
    pub(crate) fn forward_strided(&self, x: &View) -> View {
        if x.layout.strides.iter().all(|stride| self.at_most(0, stride)) { x.clone() } else { self.row_major(x) }
    }
}

/// The batch axes and the last two.
pub(crate) fn split_batch(view: &View) -> (&[Dim], &[Dim]) {
    view.shape().split_at(view.rank() - 2)
}
