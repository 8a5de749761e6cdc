//! How a kernel reaches a primitive.

use crate::primitive::Layout;
use crate::symbolic::Dim;

/// Which of a primitive's elements a kernel reads when it is at one position. Equal accesses read the same one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// The one at the root's position.
    Root,
    /// The one for the run of this length that the root's position is in.
    Row(Dim),
    /// Each in the row that the root's position is reduced from.
    Element,
    /// Some other, known by its number.
    Other(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Use {
    pub group: usize,
    pub access: Access,
    /// If each element is read several times: how many inlined primitives on the way are computed that often.
    pub repeated: Option<u32>,
}

/// The length of the runs, if a layout repeats each of `count` elements in order.
pub(super) fn repeats_rows(layout: &Layout, count: &Dim) -> Option<Dim> {
    match &layout.runs()[..] {
        _ if layout.offset != 0 => None,
        [(length, still)] if *still == 0 && *count == 1 => Some(length.clone()),
        [(rows, step), (length, still)] if *still == 0 && *step == 1 && rows == count => Some(length.clone()),
        _ => None,
    }
}
