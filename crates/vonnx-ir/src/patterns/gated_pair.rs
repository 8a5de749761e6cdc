//! `f(x A, x B)`, as in SwiGLU and GEGLU, is one kernel that gives its epilogue a sum from each matrix.
//!
//! `A` and `B` may also be the two halves of one matrix's columns.

use crate::miss::{Match, Mismatch, require};
use crate::primitive::Product;

pub(crate) const NAME: &str = "gated pair";

/// Kernels take the columns of the two in turn, this many at a time.
const PAIRED_COLUMNS: i64 = 8;

/// For two products that meet in one epilogue.
pub(crate) fn of_two(first: &Product, second: &Product) -> Match<()> {
    if !(first.is_single() || first.picks.is_some()) || !first.has_same_left(second) {
        return Err(Mismatch::Unrelated);
    }
    check_columns(first.columns().fixed())
}

/// For a product whose epilogue joins the two halves of rows that are twice `columns` long.
pub(crate) fn of_halves(product: &Product, columns: i64) -> Match<()> {
    if !product.is_single() || *product.columns() != 2 * columns {
        return Err(Mismatch::Unrelated);
    }
    check_columns(Some(columns))
}

fn check_columns(columns: Option<i64>) -> Match<()> {
    let fits = columns.is_some_and(|columns| columns % PAIRED_COLUMNS == 0);
    require(fits, "the number of columns is not a fixed multiple of 8")
}
