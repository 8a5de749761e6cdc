//! Gives long expressions symbols of their own.
//!
//! A size that is used twice in the next, as when a tensor is halved and joined again, would double in length with
//! each node. A symbol loses only what the form would have proved, and guards make up for that.

use super::{Builder, Symbol};
use crate::primitive::{Layout, View};
use crate::symbolic::Dim;

/// Several times the [complexity](Dim::complexity) that the sizes in a deep convolutional network reach.
const LONGEST_SIZE: usize = 256;
/// Strides and offsets are products of sizes.
const LONGEST_STRIDE: usize = 16 * LONGEST_SIZE;

impl Builder<'_> {
    pub(super) fn abbreviate(&self, dim: &Dim) -> Dim {
        self.abbreviate_beyond(LONGEST_SIZE, dim)
    }

    /// The same tensor, with no long expression in its layout.
    pub(crate) fn abbreviate_view(&self, view: View) -> View {
        let Layout { shape, strides, offset } = &view.layout;
        let short: Vec<Dim> = shape.iter().map(|size| self.abbreviate(size)).collect();
        if short != *shape && view.layout.is_dense() {
            return view.with_layout(Layout::row_major(&short));
        }
        let stride = |dim: &Dim| self.abbreviate_beyond(LONGEST_STRIDE, dim);
        view.with_layout(Layout::new(short, strides.iter().map(stride).collect(), stride(offset)))
    }

    fn abbreviate_beyond(&self, longest: usize, dim: &Dim) -> Dim {
        if dim.complexity() <= longest {
            return dim.clone();
        }
        let hint = self.hint(dim);
        if hint.unsigned_abs() >= Symbol::DERIVED_LIMIT as u64 {
            return self.specialize(dim).into();
        }
        // Symbols are never negative.
        let (magnitude, sign) = if hint < 0 { (-dim, -1) } else { (dim.clone(), 1) };
        let mut known = self.abbreviations.borrow_mut();
        &*known.entry(magnitude).or_insert_with_key(|long| self.bind(Symbol::Derived(long.clone()), hint.abs())) * sign
    }
}
