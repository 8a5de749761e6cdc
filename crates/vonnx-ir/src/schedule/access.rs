//! How a kernel reaches a primitive.

use crate::primitive::{Layout, Primitive, View};
use crate::symbolic::Dim;

/// A product stores at least this many neighbours together, so that it fills whole sectors of memory.
pub(crate) const SHORTEST_SCATTERED_RUN: i64 = 16;

/// Which of a primitive's elements a kernel reads when it is at one position. Equal accesses read the same one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// The one at the root's position.
    Root,
    /// The one for the run of this length that the root's position is in.
    Row(Dim),
    /// Each in the row that the root's position is reduced from.
    Element,
    /// The one at the root's row and column in the first or second half of rows that are twice `columns` long.
    Half { second: bool, columns: i64 },
    /// Each once, in another order. The layout gives the root's position for each of the primitive's.
    Moved(Layout),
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

/// Whether it has all of its primitive's elements, in their order.
pub(super) fn is_whole(primitives: &[Primitive], view: &View) -> bool {
    view.layout.is_dense() && view.count() == primitives[view.id.0].count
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

/// Whether a layout spreads `[batch, channels]` over rows of each image, for `images` of that batch and those channels.
pub(super) fn repeats_channels(layout: &Layout, images: &View) -> bool {
    let [batch, _, channels] = images.shape() else { return false };
    layout.count().exact_div(&(batch * channels)).is_some_and(|rows| {
        let spread = Layout::ordered(&[batch.clone(), rows, channels.clone()], &[0, 2]);
        layout.offset == 0 && layout.runs() == spread.runs()
    })
}

/// The access, if a layout takes one half of each row of a matrix of `count` elements.
pub(super) fn halves_rows(layout: &Layout, count: &Dim) -> Option<Access> {
    let runs = layout.runs();
    let ((length, step), outer) = runs.split_last()?;
    let skips_halves = outer.len() <= 1 && outer.iter().all(|(_, pitch)| *pitch == length * 2);
    let second = layout.offset == *length;
    let is_half = *step == 1 && skips_halves && layout.count() * 2 == *count && (second || layout.offset == 0);
    is_half.then_some(Access::Half { second, columns: length.fixed()? })
}

/// The access, if a layout takes each of `count` elements once, in runs that a product could store.
pub(super) fn moves_runs(layout: &Layout, count: &Dim) -> Option<Access> {
    let (sizes, strides): (Vec<Dim>, Vec<Dim>) = layout.runs().into_iter().unzip();
    let length = sizes.last()?.fixed().filter(|_| strides.last() == Some(&Dim::ONE) && layout.offset == 0)?;
    (length >= SHORTEST_SCATTERED_RUN && length % 8 == 0).then_some(())?;
    let (mut order, mut covered) = (Vec::new(), Dim::ONE);
    while order.len() < sizes.len() {
        let axis = (0..sizes.len()).find(|axis| strides[*axis] == covered && !order.contains(axis))?;
        covered = covered * &sizes[axis];
        order.insert(0, axis);
    }
    (covered == *count).then(|| Access::Moved(Layout::row_major(&sizes).select(&order)))
}
