//! Scans, sorting and scattering.

use super::{Builder, Coordinate, Result};
use crate::DType;
use crate::primitive::{Function, Op, Reduction, Routine, View};
use crate::symbolic::{Dim, product};

impl Builder<'_> {
    /// The same tensor in row-major order from the start of its primitive, with no element shared.
    pub(crate) fn dense(&self, x: &View) -> View {
        match x.layout.is_dense() {
            true => x.clone(),
            false => self.push_dense(Op::Map(Function::Copy, vec![x.clone()]), x.dtype, x.shape()),
        }
    }

    /// The operands must have the shapes and types that the routine describes.
    pub(crate) fn routine(&self, routine: Routine, operands: &[&View], dtype: DType, shape: &[Dim]) -> View {
        self.push_dense(Op::Routine(routine, operands.iter().map(|x| self.dense(x)).collect()), dtype, shape)
    }

    /// The running sums or products along an axis, each element's own included.
    pub fn scan(&self, x: &View, axis: usize, multiplies: bool) -> Result<View> {
        let shape = x.shape();
        let lines = [product(&shape[..axis]), shape[axis].clone(), product(&shape[axis + 1..])];
        let wide = self.reshape(&self.at_least_32_bits(x), &lines)?;
        Ok(self.narrow(&self.routine(Routine::Scan { multiplies }, &[&wide], wide.dtype, shape), x.dtype))
    }

    /// Signed integers that are ordered and equal as the elements are. NaN is greater than all else.
    pub fn sort_keys(&self, x: &View) -> Result<View> {
        let (dtype, least) = if x.dtype.bits() == 64 { (DType::I64, i64::MIN) } else { (DType::I32, i32::MIN.into()) };
        if !x.dtype.is_float() {
            let keys = self.cast(x, dtype);
            let needs_offset = matches!(x.dtype, DType::U32 | DType::U64);
            return if needs_offset { self.binary(Function::Xor, keys, least) } else { Ok(keys) };
        }
        let infinity =
            if dtype == DType::I64 { f64::INFINITY.to_bits() as i64 } else { f32::INFINITY.to_bits().into() };
        let bits = self.bitcast(&self.widen(x), dtype);
        let size = self.and(&bits, !least)?;
        let signed = self.select(&self.lt(&bits, 0)?, self.unary(Function::Neg, &size), &size)?;
        self.select(&self.le(&size, infinity)?, signed, !least)
    }

    /// The positions of the `keep` least [keys](Self::sort_keys) along the last axis, ascending and stable, as int32.
    pub fn arg_sort(&self, keys: &View, keep: &Dim) -> Result<View> {
        let (size, outer) = keys.shape().split_last().expect("there is an axis to sort");
        let fits = self.at_most(0, keep) && self.at_most(keep, size);
        ensure!(fits, "{} elements cannot be taken from an axis of size {}", self.hint(keep), self.hint(size));
        let rows = self.reshape(keys, &[product(outer), size.clone()])?;
        Ok(self.routine(Routine::Sort, &[&rows], DType::I32, &[outer, std::slice::from_ref(keep)].concat()))
    }

    /// The elements at `positions` along the last axis. The other axes of the two are alike.
    pub fn take_last(&self, x: &View, positions: &View) -> Result<View> {
        let coordinates = (0..x.rank() - 1).map(Coordinate::Axis).chain([Coordinate::Index(positions.clone())]);
        self.take(x, positions.shape(), &coordinates.collect::<Vec<_>>())
    }

    /// How many of the ascending `keys` along the last axis each query exceeds, as int32.
    pub fn search(&self, keys: &View, queries: &View) -> Result<View> {
        let rows = |x: &View| self.reshape(x, &[product(&x.shape()[..x.rank() - 1]), x.shape()[x.rank() - 1].clone()]);
        Ok(self.routine(Routine::Search, &[&rows(keys)?, &rows(queries)?], DType::I32, queries.shape()))
    }

    /// The row-major positions of the true elements, as a vector of int32.
    ///
    /// Their number ends the stage. The tensors of `costly` come back too, and are then not computed again.
    pub fn true_positions<const N: usize>(&self, flags: &View, costly: [&View; N]) -> Result<(View, [View; N])> {
        if flags.count() == 0 {
            return Ok((self.full(DType::I32, &[Dim::ZERO], 0)?, costly.map(View::clone)));
        }
        let tallies = self.scan(&self.never_empty(&self.cast(&self.flatten(flags)?, DType::I32), 0)?, 0, false)?;
        // The cast gives the total a place of its own, which does not depend on the length.
        let total = self.cast(&self.slice(&tallies, 0, &(tallies.count() - 1), &Dim::ONE, 1)?, DType::I64);
        let settled = self.settle(&[tallies, total].into_iter().chain(costly.map(View::clone)).collect::<Vec<_>>())?;
        let ordinals = self.add(self.iota(DType::I32, &self.read_dim(&settled[1])?), 1)?;
        Ok((self.search(&settled[0], &ordinals)?, std::array::from_fn(|index| settled[2 + index].clone())))
    }

    /// `x` with a zero after the elements of an axis that may be empty, so that one trace can add them up either way.
    pub fn never_empty(&self, x: &View, axis: usize) -> Result<View> {
        let mut shape = x.shape().to_vec();
        match std::mem::replace(&mut shape[axis], Dim::ONE).fixed() {
            Some(1..) => Ok(x.clone()),
            _ => self.concat(&[x.clone(), self.full(x.dtype, &shape, 0)?], axis),
        }
    }

    /// The same, but flags that were counted before end no stage. The node must ask the host for nothing afterwards.
    pub fn shared_true_positions(&self, flags: &View) -> Result<View> {
        if let Some([_, positions]) = self.counted.borrow().iter().find(|[known, _]| known == flags) {
            return Ok(positions.clone());
        }
        let (positions, []) = self.true_positions(flags, [])?;
        self.counted.borrow_mut().push([flags.clone(), positions.clone()]);
        Ok(positions)
    }

    /// `data` of `[rows, ..]` with each of `updates` of `[count, ..]` put in the row that `targets` of `[count]` names.
    ///
    /// Updates take effect in order: each replaces the row, or is combined with it. One whose target is no row is
    /// dropped, so use [`checked_indices`](Self::checked_indices) where that is an error.
    pub fn scatter(&self, data: &View, targets: &View, updates: &View, reduction: Option<Reduction>) -> Result<View> {
        let (rows, count) = (&data.shape()[0], &updates.shape()[0]);
        let fits = self.equal_shapes(targets.shape(), std::slice::from_ref(count))
            && self.equal_shapes(&data.shape()[1..], &updates.shape()[1..]);
        ensure!(fits, "updates of {:?} do not fit data of {:?}", self.hints(updates.shape()), self.hints(data.shape()));
        ensure!(self.below(rows, i64::from(i32::MAX)), "{} places are too many to scatter to", self.hint(rows));
        let targets = self.cast(&self.clamp(&self.cast(targets, DType::I64), -1, rows)?, DType::I32);
        let Some(reduction) = reduction else {
            let writers = self.routine(Routine::LastWriter, &[&targets], DType::I32, std::slice::from_ref(rows));
            let is_written = self.along(&self.le(0, &writers)?, 0, data.rank());
            return self.select(&is_written, self.take_along(updates, 0, &writers)?, data);
        };
        let order = self.arg_sort(&targets, count)?;
        let bounds = self.search(&self.take_last(&targets, &order)?, &self.iota(DType::I32, &(rows + 1)))?;
        let width = product(&data.shape()[1..]);
        let matrix = |x: &View| self.reshape(&self.at_least_32_bits(x), &[x.shape()[0].clone(), width.clone()]);
        let (initial, updates) = (matrix(data)?, matrix(&self.take_along(updates, 0, &order)?)?);
        let operands = [&initial, &bounds, &updates];
        Ok(self
            .narrow(&self.routine(Routine::ReduceRuns(reduction), &operands, initial.dtype, data.shape()), data.dtype))
    }

    fn at_least_32_bits(&self, x: &View) -> View {
        if x.dtype.is_float() || x.dtype.bits() >= 32 { self.widen(x) } else { self.cast(x, DType::I32) }
    }
}
